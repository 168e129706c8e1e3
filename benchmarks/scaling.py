"""What ten times the inputs, the data rows or the loop length costs, in time and in memory."""

import itertools
import sys
import time
import tracemalloc

import numpy as np

import autodiff as ad
from benchmarks.timing import print_table, race, seconds_per_call, verdict


def inputs(size):
    return lambda x: np.sum(np.sin(x[1:]) * x[:-1]), np.linspace(0, 1, size)


def rows(size):
    design = np.random.default_rng(0).standard_normal((size, 100))
    return lambda beta: np.sum(np.logaddexp(0, design @ beta)), np.full(100, 0.01)


def steps(size):
    def f(x):
        state, rate = x[0], x[1]
        for _ in range(size):
            state = np.sin(state) * rate
        return state

    return f, np.array([0.5, 1.1])


SIZES = {inputs: (10**4, 10**5, 10**6), rows: (10**3, 10**4, 10**5), steps: (10**4, 10**5, 10**6)}


def measure(f, x):
    def record():
        start = time.perf_counter()
        (config := ad.GradientConfig(f, x, check=False)).gradient(x)
        return time.perf_counter() - start, config

    seconds = min(record()[0] for _ in range(3))
    tracemalloc.start()
    _, config = record()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    seconds_per_call(lambda: config.gradient(x), 2)
    return {
        "record, ms": 1e3 * seconds,
        "replay, ms": 1e3 * race({"replay": lambda: config.gradient(x)})["replay"],
        "peak, MB": peak / 1e6,
        "kept, MB": kept / 1e6,
        "buffers, MB": config._first_program().struct.frame_bytes / 1e6,
    }


def main():
    table, ratios = {}, {}
    for build, sizes in SIZES.items():
        names = [f"{size:,} {build.__name__}" for size in sizes]
        table |= {name: measure(*build(size)) for name, size in zip(names, sizes, strict=True)}
        for small, large in itertools.pairwise(names):
            ratios |= {
                f"{large}: {what}": cost / table[small][what] for what, cost in table[large].items()
            }
    print_table("size", table, 1)
    for name, ratio in ratios.items():
        if ratio > 13:
            print(f"{name}: {ratio:.1f} times")
    held = {"100,000 rows": table["100,000 rows"]["kept, MB"] / 80}
    return all(
        [verdict("cost is linear", ratios, 13), verdict("the matrix is held once", held, 1.1)]
    )


if __name__ == "__main__":
    sys.exit(not main())
