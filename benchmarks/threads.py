"""Two threads against one on one config: in a batch, in a prange loop, and as plain threads."""

import _thread
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import geometric_mean

import numba
import numpy as np

import autodiff as ad
from benchmarks.timing import print_table, race, seconds_per_call, verdict, warm_up
from benchmarks.workloads import WORKLOADS

MEAN = "geometric mean"


@numba.njit
def in_turn(config, points):
    total = 0.0
    for i in range(len(points)):
        value, gradient = config.value_and_gradient(points[i])
        total += value + gradient[0]
    return total


@numba.njit(parallel=True)
def in_parallel(config, points):
    total = 0.0
    for i in numba.prange(len(points)):
        value, gradient = config.value_and_gradient(points[i])
        total += value + gradient[0]
    return total


def measure(workload, pool):
    config, x = ad.GradientConfig(workload.f, workload.x), workload.x
    warm_up(config, lambda: config.gradient(x))
    count = int(0.01 / seconds_per_call(lambda: config.gradient(x), 0.1))
    points = x + 0.01 * np.random.default_rng(0).standard_normal((count, len(x)))

    def calls(block):
        for point in block:
            config.gradient(point)

    halves = [half.copy() for half in np.array_split(points, 2)]
    times = race({
        "one": lambda: config.batch(points, threads=1),
        "two": lambda: config.batch(points, threads=2),
        "njit": lambda: in_turn(config, points),
    })  # fmt: skip
    # Each kind of worker spins for a while after its work, and would slow down those of another.
    times |= race({
        "serial": lambda: pool.submit(calls, points).result(),
        "threaded": lambda: list(pool.map(calls, halves)),
    })  # fmt: skip
    times |= race({
        "in turn": lambda: in_turn(config, points),
        "prange": lambda: in_parallel(config, points),
    })  # fmt: skip
    gains = {
        "batch": times["one"] / times["two"],
        "prange": times["in turn"] / times["prange"],
        "Python threads": times["serial"] / times["threaded"],
    }
    return gains, {"row of a batch": times["one"] / count, "from njit": times["njit"] / count}


def with_mean(rows):
    columns = next(iter(rows.values()))
    means = {name: geometric_mean(row[name] for row in rows.values()) for name in columns}
    return rows | {MEAN: means}


def seconds_to_stop():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    workload, pressed = WORKLOADS["gaussian_process"](), []
    config = ad.GradientConfig(workload.f, workload.x)
    config.gradient(workload.x)
    threading.Timer(
        1, lambda: (pressed.append(time.perf_counter()), _thread.interrupt_main())
    ).start()
    try:
        config.batch(np.tile(workload.x, (10**7, 1)), threads=2)
    except KeyboardInterrupt:
        return time.perf_counter() - pressed[0]
    return np.inf


def main():
    numba.set_num_threads(2)
    with ThreadPoolExecutor(2) as pool:
        results = {name: measure(build(), pool) for name, build in WORKLOADS.items()}
    gains, times = (with_mean({name: pair[k] for name, pair in results.items()}) for k in (0, 1))
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    print("The GIL is", "on." if has_gil else "off.")
    print_table("times as fast", gains, 1)
    print_table("µs", times)
    # The cost of a call is the same for all. In a long one, the noise is greater than it is.
    short = {name: row for name, row in times.items() if row["row of a batch"] < 1e-6}
    extra = {name: 1e6 * (row["from njit"] - row["row of a batch"]) for name, row in short.items()}
    gain = gains[MEAN]
    verdicts = [
        verdict("µs that a call from njit adds to a row", extra, 0.15),
        verdict("1.7 over the gain of prange", {MEAN: 1.7 / gain["prange"]}, 1),
        has_gil or verdict("1.6 over the gain of threads", {MEAN: 1.6 / gain["Python threads"]}, 1),
        verdict("seconds for Ctrl-C to stop a batch", {"batch": seconds_to_stop()}, 0.5),
    ]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
