"""Your own log densities: a config's value and gradient, beside NumPy's value alone.

Usage: python -m benchmarks.models FILE.py NAME

NAME is a dict in that file. Each entry is a function that builds a problem with `dimension` and
`logdensity`. It is timed at a seeded random point with positive entries.
"""

import runpy
import sys

import numpy as np

import autodiff as ad
from benchmarks.timing import one_core, print_table, race, seconds_per_call, verdict, warm_up


def measure(problem):
    x = np.random.default_rng(0).uniform(0.05, 0.15, problem.dimension)
    config = ad.GradientConfig(problem.logdensity, x)
    assert np.isfinite(config.value_and_gradient(x)[0])
    calls = {
        "specialised": lambda: config.value_and_gradient(x),
        "NumPy value": lambda: problem.logdensity(x),
    }
    interpreted = min(seconds_per_call(calls["specialised"], 0.0005) for _ in range(5))
    warm_up(config, calls["specialised"])
    return {"interpreted": interpreted, **race(calls)}


def main(path, name):
    with one_core():
        times = {label: measure(build()) for label, build in runpy.run_path(path)[name].items()}
    print_table("µs", times)
    ratios = {label: row["specialised"] / row["NumPy value"] for label, row in times.items()}
    return verdict("value and gradient cost less than NumPy's value", ratios, 1)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
