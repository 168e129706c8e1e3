"""Value and gradient beside JAX, PyTensor, autograd and NumPy's value alone, on one core."""

import functools
import statistics
import sys

import numpy as np

import autodiff as ad
from benchmarks.timing import one_core, print_table, race, verdict, warm_up
from benchmarks.workloads import WORKLOADS

BATCH_ROWS = 5000


def _ours(workload, x):
    options = {
        "auto": {},
        "preallocated": {"preallocate": True},
        "forward": {"mode": "forward"},
        "reverse": {"mode": "reverse"},
    }
    configs = {
        name: ad.GradientConfig(workload.f, workload.x, **one) for name, one in options.items()
    }
    calls = {
        name: functools.partial(config.value_and_gradient, x) for name, config in configs.items()
    }
    for name, call in calls.items():
        warm_up(configs[name], call)
    return configs["auto"], {
        **calls,
        "no config": functools.partial(ad.value_and_gradient, workload.f, x),
    }


def _theirs(name, x):
    import autograd
    import autograd.numpy

    from benchmarks import by_hand, peers, pytensor_peer

    functions = {
        "JAX": peers.value_and_gradient(name, forward=False),
        "JAX jacfwd": peers.value_and_gradient(name, forward=True),
        "PyTensor": pytensor_peer.value_and_gradient(name),
        "autograd": autograd.value_and_grad(WORKLOADS[name](autograd.numpy).f),
    }
    if name in by_hand.KERNELS:
        functions["by hand"] = by_hand.value_and_gradient(name)
    return {peer: functools.partial(function, x) for peer, function in functions.items()}


def _batches(name, config, x):
    import jax

    from benchmarks import peers

    points = x + 0.01 * np.random.default_rng(0).standard_normal((BATCH_ROWS, len(x)))
    looped = jax.jit(functools.partial(jax.lax.map, jax.value_and_grad(peers.jax_function(name))))
    calls = {
        "batch": lambda: config.batch(points, threads=1),
        "JAX loop": lambda: [np.asarray(part) for part in looped(points)],
    }
    np.testing.assert_allclose(calls["batch"]()[1], calls["JAX loop"]()[1], 1e-8, 1e-8)
    return {label: seconds / BATCH_ROWS for label, seconds in race(calls, rounds=5).items()}


def measure(name):
    workload = WORKLOADS[name]()
    x = workload.x + 0.01
    config, calls = _ours(workload, x)
    calls |= _theirs(name, x)
    expected = calls["JAX"]()
    for label, call in calls.items():
        for actual, wanted in zip(call(), expected, strict=True):
            np.testing.assert_allclose(
                actual, wanted, 0, 1e-10 * np.abs(wanted).max(), err_msg=label
            )
    curvature = ad.HessianConfig(workload.f, workload.x)
    calls["hvp"] = functools.partial(curvature.hvp, x, workload.x)
    warm_up(curvature, calls["hvp"])
    return race({**calls, "NumPy value": functools.partial(workload.f, x)}) | _batches(
        name, config, x
    )


def main():
    with one_core():
        times = {name: measure(name) for name in WORKLOADS}

    def only(*columns):
        return {name: {c: row[c] for c in columns if c in row} for name, row in times.items()}

    def ratios(top, bottom, names=WORKLOADS):
        return {name: times[name][top] / times[name][bottom] for name in names}

    print_table("µs", only("auto", "JAX", "PyTensor", "NumPy value", "by hand"))
    print_table("µs", only("preallocated", "reverse", "forward", "JAX jacfwd", "hvp"))
    print_table("µs", only("no config", "autograd", "batch", "JAX loop"))
    for ours, peer in [("auto", "JAX"), ("auto", "PyTensor"), ("forward", "JAX jacfwd")]:
        gains = ratios(peer, ours).values()
        mean = statistics.geometric_mean(gains)
        print(f"{ours} against {peer}: {mean:.1f} times, least {min(gains):.1f}")
    best_mode = {
        name: row["auto"] / min(row["forward"], row["reverse"]) for name, row in times.items()
    }
    targets = {
        "preallocated beats NumPy": (ratios("preallocated", "NumPy value", ["std_normal"]), 1),
        "safe is near preallocated": (ratios("auto", "preallocated"), 1.5),
        "preallocated is never slower": (ratios("preallocated", "auto"), 1),
        "auto is near the better mode": (best_mode, 1.3),
        "hvp costs a few gradients": (ratios("hvp", "auto"), 4),
        "no config keeps up with autograd": (ratios("no config", "autograd"), 1),
        "faster than PyTensor": (ratios("auto", "PyTensor"), 1),
        "batch keeps up with a JAX loop": (ratios("batch", "JAX loop", list(WORKLOADS)[1:]), 1),
        "near a kernel written by hand": (ratios("auto", "by hand", ["logistic", "radon"]), 1.3),
    }
    verdicts = [verdict(claim, *target) for claim, target in targets.items()]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
