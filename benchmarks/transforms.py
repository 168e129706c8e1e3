"""What ``grad(f, replay=True)`` adds to the call of a config."""

import functools
import sys

import numpy as np

import autodiff as ad
from benchmarks.timing import one_core, print_table, race, verdict, warm_up
from benchmarks.workloads import WORKLOADS

#: The shortest calls, in which a microsecond is not lost in the noise.
SHORT = ("std_normal", "eight_schools")


def measure(f, x, *args):
    config, slope = ad.GradientConfig(f, x, args=args), ad.grad(f, replay=True)
    calls = {
        "config": functools.partial(config.gradient, x, *args),
        "grad": functools.partial(slope, x, *args),
    }
    calls["grad"]()
    warm_up(config, calls["config"])
    warm_up(slope._records._all[0].config, calls["grad"])
    return race(calls)


def layers_loss(layers, batch):
    for weights, bias in layers:
        batch = np.tanh(batch @ weights + bias)
    return np.sum(batch**2)


def main():
    layers = [(np.full((4, n), 0.1), np.zeros(n)) for n in (4, 1)]
    with one_core():
        workloads = {name: WORKLOADS[name]() for name in SHORT}
        rows = {name: measure(workload.f, workload.x) for name, workload in workloads.items()}
        rows["a matrix"] = measure(lambda x: np.sum(x**2), np.ones((3, 3)))
        excess = {name: 1e6 * (row["grad"] - row["config"]) for name, row in rows.items()}
        rows["with data"] = measure(lambda x, y: np.sum((x - y) ** 2), np.ones(8), np.zeros(8))
        rows["two layers, with data"] = measure(layers_loss, layers, np.ones((8, 4)))
    print_table("microseconds a gradient", rows)
    return verdict("microseconds that grad adds to a config's call on one array", excess, 2)


if __name__ == "__main__":
    sys.exit(not main())
