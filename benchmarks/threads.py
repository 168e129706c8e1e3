"""Two threads against one: in a batch, and as plain Python threads that call one config."""

import _thread
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import autodiff as ad
from benchmarks.timing import print_table, race, seconds_per_call, verdict, warm_up
from benchmarks.workloads import WORKLOADS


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
        "serial": lambda: calls(points),
        "threaded": lambda: list(pool.map(calls, halves)),
    })  # fmt: skip
    return {
        "batch": times["one"] / times["two"],
        "Python threads": times["serial"] / times["threaded"],
    }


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
    with ThreadPoolExecutor(2) as pool:
        gains = {name: measure(build(), pool) for name, build in WORKLOADS.items()}
    print("The GIL is", "on." if getattr(sys, "_is_gil_enabled", lambda: True)() else "off.")
    print_table("times as fast", gains, 1)
    return verdict("seconds for Ctrl-C to stop a batch", {"batch": seconds_to_stop()}, 0.5)


if __name__ == "__main__":
    sys.exit(not main())
