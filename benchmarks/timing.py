"""Times calls against each other, in alternating rounds, so that noise falls on all alike."""

import contextlib
import os
import time

import numpy as np

from autodiff.specialise import first_budget


def seconds_per_call(call, budget):
    calls, size, start = 0, 1, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < budget:
        for _ in range(size):
            call()
        calls, size = calls + size, min(2 * size, 32)
    return elapsed / calls


def warm_up(config, call):
    """Call a config until it has compiled what it is going to."""
    call()
    deadline = time.perf_counter() + 10
    programs = config._store.paths[0].programs.values()
    waiting = [program for program in programs if first_budget(program)]
    while time.perf_counter() < deadline and not all(one.is_specialised for one in waiting):
        seconds_per_call(call, 0.05)


def race(calls, rounds=15, budget=0.02):
    """The best seconds per call for each of a dict of calls."""
    for call in calls.values():
        call()
    times = [[seconds_per_call(call, budget) for call in calls.values()] for _ in range(rounds)]
    return dict(zip(calls, np.min(times, axis=0).tolist(), strict=True))


@contextlib.contextmanager
def one_core():
    """XLA ignores its thread flags, so the process is pinned where that is possible."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def print_table(title, rows, scale=1e6):
    """`rows` is a dict of dicts, printed as Markdown."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    print(f"\n| {title} | " + " | ".join(columns) + " |\n|" + " --- |" * (len(columns) + 1))
    for name, row in rows.items():
        cells = (figure(row[column] * scale) if column in row else "" for column in columns)
        print(f"| {name} | " + " | ".join(cells) + " |")
    print(flush=True)


def figure(number):
    return f"{number:.0f}" if number >= 100 else f"{number:#.3g}".rstrip(".")


def verdict(claim, ratios, most):
    """Print whether every ratio is within `most`, with the worst of them."""
    worst = max(ratios, key=ratios.get)
    holds = ratios[worst] <= most
    detail = f"worst {ratios[worst]:.2f}, {worst}; limit {most}"
    print(f"{'holds' if holds else 'MISSED'}: {claim} ({detail})")
    return holds
