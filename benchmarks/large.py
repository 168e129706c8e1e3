"""Large arrays on one core: beside JAX, and at a tenth of the size and at ten times the size.

Usage: python -m benchmarks.large [WORKLOAD ...]

Each workload runs in a process of its own. The readings of memory need Linux and glibc.
"""

import itertools
import sys
import time

import numpy as np

import autodiff as ad
from benchmarks.beside_jax import beside_jax, in_a_process, megabytes, report_jax
from benchmarks.large_workloads import LARGE_WORKLOADS
from benchmarks.timing import print_table, seconds_per_call, verdict, warm_up

SIZES = (0.1, 1, 10)
MOST_GROWTH = 13
TURN_SECONDS, RACE_SECONDS, LEAST_ROUNDS = 0.003, 5, 15


def _rivals(workload):
    """Three ways to call, and one plain pass over as much memory as they use."""
    safe, x = ad.GradientConfig(workload.f, workload.x, check=False), workload.x
    warm_up(safe, lambda: safe.gradient(x))
    preallocated = safe.copy()
    preallocated._adopt(safe._store, preallocate=True)  # the same machine code, compiled once
    data = sum(array.nbytes for array in workload.data.values())
    memory = np.ones((safe._first_program().struct.frame_bytes + 2 * x.nbytes + data) // 8)
    out = np.zeros_like(x)
    return {
        "safe": lambda: safe.gradient(x),
        "out": lambda: safe.gradient(x, out=out),
        "preallocated": lambda: preallocated.gradient(x),
        "pass": lambda: np.negative(memory, out=memory),
    }


def across_sizes(name, peak):
    """Seconds in each round, for each size and rival. `peak` is in MB, at size 1."""
    room = megabytes("meminfo", "MemAvailable")
    calls = {
        (size, rival): call
        for size in SIZES
        if 4 * size * peak < room
        for rival, call in _rivals(LARGE_WORKLOADS[name](size)).items()
    }
    times, deadline = {key: [] for key in calls}, time.perf_counter() + RACE_SECONDS
    for rounds in itertools.count(1):
        # Rivals share their data, so the one that goes first warms the caches for the other.
        for key, call in list(calls.items())[:: 1 if rounds % 2 else -1]:
            call()  # The caches are full of another's memory.
            times[key].append(seconds_per_call(call, TURN_SECONDS))
        if rounds >= LEAST_ROUNDS and time.perf_counter() > deadline:
            return times


def _ratio(top, bottom):
    """Of times from the same rounds, so that a change in the core's speed cancels."""
    return float(np.median(np.divide(top, bottom)))


def report_sizes(results):
    table, overheads, excesses = {name: {} for name in results}, {}, {}
    for name, times in results.items():
        sizes = [size for size in SIZES if (size, "safe") in times]
        for size in sizes:
            overhead = _ratio(times[size, "safe"], times[size, "preallocated"])
            table[name][f"safe at {size}"] = overheads[f"{name} at {size}"] = overhead
        for small, large in itertools.pairwise(sizes):
            ours, plain = (_ratio(times[large, k], times[small, k]) for k in ("safe", "pass"))
            table[name] |= {f"growth to {large}": ours, f"pass to {large}": plain}
            excesses[f"{name} to {large}"] = ours / max(MOST_GROWTH, plain)
            if large == SIZES[-1]:  # where the system has to clear fresh pages for a large result
                table[name]["the same with out="] = _ratio(times[large, "out"], times[small, "out"])
    print_table("ratio", table, 1)
    return [
        verdict("safe is near preallocated", overheads, 1.1),
        verdict(f"time grows {MOST_GROWTH} times at most, or as a pass over memory", excesses, 1),
    ]


def main(names=()):
    if unknown := set(names) - LARGE_WORKLOADS.keys():
        sys.exit(f"expected some of {', '.join(LARGE_WORKLOADS)}; received {', '.join(unknown)}")
    pairs, times = {}, {}
    for name in names or LARGE_WORKLOADS:
        pairs[name] = in_a_process(beside_jax, LARGE_WORKLOADS[name], "benchmarks.large_peers")
        times[name] = in_a_process(across_sizes, name, pairs[name]["peak, MB"][0])
    return all(report_jax("large", pairs, each=1.11, mean=0.667, first=1) + report_sizes(times))


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
