"""Large arrays on one core: beside JAX, and at a tenth of the size and at ten times the size.

Usage: python -m benchmarks.large [WORKLOAD ...]

Each workload runs in a process of its own. The readings of memory need Linux and glibc.
"""

import ctypes
import functools
import itertools
import multiprocessing
import pathlib
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import autodiff as ad
from benchmarks.large_workloads import LARGE_WORKLOADS
from benchmarks.timing import one_core, print_table, race, seconds_per_call, verdict, warm_up

SIZES = (0.1, 1, 10)
#: At this size a first gradient costs little besides loading each library's kernels and compiler.
TINY = 0.02
MEASURES = ("gradient, ms", "first, s", "peak, MB")
MOST_GROWTH = 13
#: For the target on memory, a smaller peak counts as this. A compiler alone can take as much.
LEAST_MEGABYTES = 50
TURN_SECONDS, RACE_SECONDS, LEAST_ROUNDS = 0.003, 5, 15


def _megabytes(file, field):
    lines = pathlib.Path("/proc", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1.024e-3


def _ours(workload):
    """A call for the value and gradient, and a function that makes it reach its full speed."""
    config = ad.GradientConfig(workload.f, workload.x)
    call = functools.partial(config.value_and_gradient, workload.x)
    return call, lambda: warm_up(config, call)


def _jax(name, workload):
    from benchmarks import large_peers

    call = functools.partial(large_peers.value_and_gradient(name, workload), workload.x)
    return call, lambda: [call() for _ in range(3)]


def _start(prepare, build):
    """The warm call, the seconds to its first result, and how far the process's memory rose."""
    call, warm = prepare(build(TINY))
    call(), warm()
    workload = build()
    ctypes.CDLL(None).malloc_trim(0)  # or the second library would reuse the first's pages unseen
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # The peak becomes the present size.
    before, start = _megabytes("self/status", "VmRSS"), time.perf_counter()
    call, warm = prepare(workload)
    call()
    seconds = time.perf_counter() - start
    warm()
    return call, seconds, _megabytes("self/status", "VmHWM") - before


def beside_jax(name):
    """Our figure and JAX's, for each of `MEASURES`."""
    build = LARGE_WORKLOADS[name]
    (ours, theirs), firsts, peaks = zip(
        _start(_ours, build), _start(functools.partial(_jax, name), build), strict=True
    )
    for actual, wanted in zip(ours(), theirs(), strict=True):
        np.testing.assert_allclose(actual, wanted, 0, 1e-9 * np.abs(wanted).max(), err_msg=name)
    times = [1e3 * seconds for seconds in race({"ours": ours, "JAX": theirs}).values()]
    return dict(zip(MEASURES, (times, firsts, peaks), strict=True))


def _rivals(workload):
    """A safe call, a preallocated one, and one plain pass over as much memory as they use."""
    safe, x = ad.GradientConfig(workload.f, workload.x, check=False), workload.x
    warm_up(safe, lambda: safe.gradient(x))
    preallocated = safe.copy()
    preallocated._adopt(safe._store, preallocate=True)  # the same machine code, compiled once
    data = sum(array.nbytes for array in workload.data.values())
    memory = np.ones((safe._first_program().struct.frame_bytes + 2 * x.nbytes + data) // 8)
    return {
        "safe": lambda: safe.gradient(x),
        "preallocated": lambda: preallocated.gradient(x),
        "pass": lambda: np.negative(memory, out=memory),
    }


def across_sizes(name, megabytes):
    """Seconds in each round, for each size and rival. `megabytes` is the peak at size 1."""
    room = _megabytes("meminfo", "MemAvailable")
    calls = {
        (size, rival): call
        for size in SIZES
        if 4 * size * megabytes < room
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


def measure(name):
    with one_core():
        pairs = beside_jax(name)
        return pairs, across_sizes(name, pairs["peak, MB"][0])


def report_jax(results):
    table = {name: {} for name in results}
    for (name, pairs), what in itertools.product(results.items(), MEASURES):
        (ours, theirs), word = pairs[what], what.partition(",")[0]
        table[name] |= {what: ours, f"JAX {word}": theirs, f"{word} ratio": theirs / ours}
    print_table("large", table, 1)
    shares, means = {}, {}
    for what in MEASURES:
        shares[what] = {name: pairs[what][0] / pairs[what][1] for name, pairs in results.items()}
        means[what] = {"geometric mean": statistics.geometric_mean(shares[what].values())}
        mean, least = 1 / means[what]["geometric mean"], 1 / max(shares[what].values())
        print(f"{what.partition(',')[0]} against JAX: {mean:.2f} times, least {least:.2f}")
    gradient, first, peak = MEASURES
    memory = statistics.geometric_mean(
        np.divide(*np.maximum(pairs[peak], LEAST_MEGABYTES)) for pairs in results.values()
    )
    return [
        verdict("no gradient is much slower than JAX's", shares[gradient], 1.11),
        verdict("gradients are 1.5 times as fast as JAX's", means[gradient], 0.667),
        verdict("the first gradient is sooner than JAX's", means[first], 1),
        verdict("memory is about JAX's", {"geometric mean": memory}, 1.11),
    ]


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
    print_table("ratio", table, 1)
    return [
        verdict("safe is near preallocated", overheads, 1.1),
        verdict(f"time grows {MOST_GROWTH} times at most, or as a pass over memory", excesses, 1),
    ]


def main(names=()):
    if unknown := set(names) - LARGE_WORKLOADS.keys():
        sys.exit(f"expected some of {', '.join(LARGE_WORKLOADS)}; received {', '.join(unknown)}")
    pairs, times, context = {}, {}, multiprocessing.get_context("spawn")
    for name in names or LARGE_WORKLOADS:
        with ProcessPoolExecutor(1, context) as process:
            pairs[name], times[name] = process.submit(measure, name).result()
    return all(report_jax(pairs) + report_sizes(times))


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
