"""A large workload beside JAX: the warm gradient, the first one, and the memory."""

import ctypes
import functools
import importlib
import itertools
import multiprocessing
import pathlib
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import autodiff as ad
from benchmarks.timing import one_core, print_table, race, verdict, warm_up

#: At this size a first gradient costs little besides loading each library's kernels and compiler.
TINY = 0.02
MEASURES = ("gradient, ms", "first, s", "peak, MB")
#: For the target on memory, a smaller peak counts as this. A compiler alone can take as much.
LEAST_MEGABYTES = 50


def megabytes(file, field):
    lines = pathlib.Path("/proc", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1.024e-3


def _ours(workload):
    """A call for the value and gradient, and a function that makes it reach its full speed."""
    config = ad.GradientConfig(workload.f, workload.x)
    call = functools.partial(config.value_and_gradient, workload.x)
    return call, lambda: warm_up(config, call)


def _jax(name, peers, workload):
    from benchmarks.large_peers import value_and_gradient

    form = getattr(importlib.import_module(peers), name)
    call = functools.partial(value_and_gradient(form, workload), workload.x)
    return call, lambda: [call() for _ in range(3)]


def _start(prepare, build):
    """The warm call, the seconds to its first result, and how far the process's memory rose."""
    call, warm = prepare(build(TINY))
    call(), warm()
    workload = build()
    ctypes.CDLL(None).malloc_trim(0)  # or the second library would reuse the first's pages unseen
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # The peak becomes the present size.
    before, start = megabytes("self/status", "VmRSS"), time.perf_counter()
    call, warm = prepare(workload)
    call()
    seconds = time.perf_counter() - start
    warm()
    return call, seconds, megabytes("self/status", "VmHWM") - before


def beside_jax(build, peers):
    """Our figure and JAX's, for each of `MEASURES`. The module `peers` has JAX's form."""
    name = build.__name__
    (ours, theirs), firsts, peaks = zip(
        _start(_ours, build), _start(functools.partial(_jax, name, peers), build), strict=True
    )
    for actual, wanted in zip(ours(), theirs(), strict=True):
        np.testing.assert_allclose(actual, wanted, 0, 1e-9 * np.abs(wanted).max(), err_msg=name)
    times = [1e3 * seconds for seconds in race({"ours": ours, "JAX": theirs}).values()]
    return dict(zip(MEASURES, (times, firsts, peaks), strict=True))


def report_jax(title, results, *, each, mean, first):
    """The limits are shares of JAX's time: for each gradient, their mean, and the first ones."""
    table = {name: {} for name in results}
    for (name, pairs), what in itertools.product(results.items(), MEASURES):
        (ours, theirs), word = pairs[what], what.partition(",")[0]
        table[name] |= {what: ours, f"JAX {word}": theirs, f"{word} ratio": theirs / ours}
    print_table(title, table, 1)
    shares, means = {}, {}
    for what in MEASURES:
        shares[what] = {name: pairs[what][0] / pairs[what][1] for name, pairs in results.items()}
        means[what] = {"geometric mean": statistics.geometric_mean(shares[what].values())}
        average, least = 1 / means[what]["geometric mean"], 1 / max(shares[what].values())
        print(f"{what.partition(',')[0]} against JAX: {average:.2f} times, least {least:.2f}")
    gradient, soonest, peak = MEASURES
    memory = statistics.geometric_mean(
        np.divide(*np.maximum(pairs[peak], LEAST_MEGABYTES)) for pairs in results.values()
    )
    return [
        verdict("each gradient keeps up with JAX's", shares[gradient], each),
        verdict(f"gradients are {1 / mean:.2g} times as fast as JAX's", means[gradient], mean),
        verdict("the first gradient keeps up with JAX's", means[soonest], first),
        verdict("memory is about JAX's", {"geometric mean": memory}, 1.11),
    ]


def _on_one_core(function, *args):
    with one_core():
        return function(*args)


def in_a_process(function, *args):
    """Call it in a new process, on one core."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_on_one_core, function, *args).result()
