"""Python loops on one core, beside JAX's scans; and how long any workload stalls to compile.

Usage: python -m benchmarks.loops [WORKLOAD ...]

Each workload runs in a process of its own. The readings of memory need Linux and glibc.
"""

import statistics
import sys
import time

import numpy as np

import autodiff as ad
from benchmarks.beside_jax import beside_jax, in_a_process, megabytes, report_jax
from benchmarks.large_workloads import LARGE_WORKLOADS
from benchmarks.loop_workloads import LOOP_WORKLOADS
from benchmarks.timing import print_table, race, verdict, warm_up
from benchmarks.workloads import WORKLOADS

WATCHED_SECONDS = 3


def longest_call(build):
    """Of the calls after the first, among which are those that compile."""
    workload, longest = build(), 0.0
    config = ad.GradientConfig(workload.f, workload.x)
    config.gradient(workload.x)
    end = time.perf_counter() + WATCHED_SECONDS
    while (start := time.perf_counter()) < end:
        config.gradient(workload.x)
        longest = max(longest, time.perf_counter() - start)
    return longest


def by_mode():
    workload, calls = LOOP_WORKLOADS["recursion"](), {}
    for mode in ("forward", "reverse"):
        config = ad.GradientConfig(workload.f, workload.x, mode=mode)
        calls[mode] = lambda config=config: config.gradient(workload.x)
        warm_up(config, calls[mode])
    return race(calls)


def wave():
    """The seconds and the process's peak, for a gradient through 1000 steps on 200 by 200."""

    def advance(heights, _):
        old, new = heights
        neighbours = sum(np.roll(new, way, axis) for axis in range(2) for way in (-1, 1))
        return (new, 1.2 * new - old + 0.2 * neighbours - new**3 / 1000), None

    def energy(first):
        return np.sum(ad.scan(advance, (first, first), length=1000)[0][1] ** 2)

    first = np.random.default_rng(25).normal(0, 0.01, (200, 200))
    config = ad.GradientConfig(energy, first)
    seconds = race({"wave": lambda: config.gradient(first)}, rounds=5)["wave"]
    return {"gradient, s": seconds, "peak, MB": megabytes("self/status", "VmHWM")}


def main(names=()):
    if unknown := set(names) - LOOP_WORKLOADS.keys():
        sys.exit(f"expected some of {', '.join(LOOP_WORKLOADS)}; received {', '.join(unknown)}")
    pairs = {
        name: in_a_process(beside_jax, LOOP_WORKLOADS[name], "benchmarks.loop_peers")
        for name in names or LOOP_WORKLOADS
    }
    holds = report_jax("loops", pairs, each=1, mean=0.5, first=1.25)
    if names:
        return all(holds)
    builds = [*WORKLOADS.values(), *LARGE_WORKLOADS.values(), *LOOP_WORKLOADS.values()]
    stalls = {f"{b.__module__}.{b.__name__}": in_a_process(longest_call, b) for b in builds}
    modes, waves = in_a_process(by_mode), in_a_process(wave)
    print_table("ms", {"recursion": modes}, 1e3)
    print_table("scan", {"wave": waves}, 1)
    print(f"The longest call, in seconds: {statistics.median(stalls.values()):.2f} in the median")
    return all(
        [
            *holds,
            verdict("no call stalls for over a second", stalls, 1),
            verdict("forward keeps up with reverse", {"recursion": np.divide(*modes.values())}, 1),
            verdict("the wave peaks below 1 GB", {"wave": waves["peak, MB"] / 1000}, 1),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
