"""Forward mode against reverse, for a point in a batch, and the mode that "auto" takes."""

import functools
import sys

import numpy as np

import autodiff as ad
from benchmarks.timing import figure, one_core, race, seconds_per_call, verdict, warm_up
from benchmarks.workloads import WORKLOADS

MODES = ("forward", "reverse")


def measure(workload):
    """Seconds for a point in each mode, and for a single call in each."""
    x = workload.x
    configs = {mode: ad.GradientConfig(workload.f, x, mode=mode) for mode in MODES}
    calls = {mode: functools.partial(config.gradient, x) for mode, config in configs.items()}
    for mode in MODES:
        warm_up(configs[mode], calls[mode])
    count = int(0.005 / seconds_per_call(calls["reverse"], 0.1))
    points = x + 0.01 * np.random.default_rng(0).standard_normal((count, len(x)))
    batches = race({m: functools.partial(configs[m].batch, points, threads=1) for m in MODES})
    return {mode: batches[mode] / count for mode in MODES}, race(calls)


def main():
    print("\n| microseconds a point | forward | reverse | auto takes |\n|" + " --- |" * 4)
    excess = {}
    with one_core():
        for name, build in WORKLOADS.items():
            workload = build()
            each, single = measure(workload)
            taken = ad.GradientConfig(workload.f, workload.x).mode
            excess[name] = single[taken] / min(single.values())
            cells = " | ".join(figure(1e6 * each[mode]) for mode in MODES)
            print(f"| {name} | {cells} | {taken} |", flush=True)
    print()
    return verdict('a call in "auto" mode, against one in the quicker mode', excess, 1.15)


if __name__ == "__main__":
    sys.exit(not main())
