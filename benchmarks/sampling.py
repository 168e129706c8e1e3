"""NUTS against nutpie and NumPyro on the same densities: ``python -m benchmarks.sampling``.

Every sampler makes four chains of 1000 draws on all cores. ESS is the least bulk ESS of any
coordinate. nutpie keeps its own warm-up, and NumPyro gets one as long as ours.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
import warnings
from typing import NamedTuple

import numpy as np

from benchmarks.posteriors import NAMES, jax_density, posterior

CHAINS, WARMUP, DRAWS = 4, 500, 1000
GOALS = {
    "ESS per gradient, kept draws / nutpie's": ">= 0.9",
    "ESS per gradient, with warm-up / nutpie's": ">= 0.9",
    "ESS per second / NumPyro's": ">= 3",
    "new process to summary / NumPyro's": "<= 0.33",
    "two threads / one": "<= 0.6",
    "pointwise log likelihood by map / sampling": "<= 0.1",
    "the same / sampling on compiled records": "",
}


class Run(NamedTuple):
    ess: float
    gradients: float
    warmup_gradients: float
    seconds: float


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def least_ess(positions):
    from autodiff.sampling.diagnostics import ess_bulk

    return ess_bulk(np.asarray(positions).transpose(2, 0, 1)).min()


def run_ours(wrapped, seed):
    import autodiff as ad

    result, seconds = timed(ad.sample, wrapped, seed=seed, progress=False)
    steps = result.stats["n_steps"].sum()
    return Run(least_ess(result.positions), steps, result.warmup_steps.sum(), seconds)


def run_nutpie(wrapped, seed):
    import autodiff as ad

    # Only its gradients are counted, and with the GIL one thread is the quickest way to them.
    trace, seconds = timed(ad.interop.sample_nutpie, wrapped, seed=seed, threads=1, progress=False)
    steps = (
        group["n_steps"].values.sum() for group in (trace.sample_stats, trace.warmup_sample_stats)
    )
    return Run(least_ess(trace.posterior["x"].values), *steps, seconds)


def numpyro_kernel(name):
    """NumPyro's NUTS on the fastest JAX form of a workload, with a device for each chain."""
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={CHAINS}"
    from numpyro.infer import NUTS

    density = jax_density(name)
    return NUTS(potential_fn=lambda x: -density(x))


def random_starts(name, seed):
    return np.random.default_rng(seed).uniform(-2, 2, (CHAINS, posterior(name).dimension))


def numpyro_runner(name):
    """Whole chains in one compiled function, so that no timing includes any tracing."""
    kernel = numpyro_kernel(name)
    import jax

    @jax.pmap
    def chain(key, start):
        def step(state, _):
            state = kernel.sample(state, (), {})
            return state, (state.z, state.num_steps)

        return jax.lax.scan(step, kernel.init(key, WARMUP, start), length=WARMUP + DRAWS)[1]

    def run(seed):
        inputs = jax.random.split(jax.random.PRNGKey(seed), CHAINS), random_starts(name, seed)
        outputs, seconds = timed(lambda: jax.block_until_ready(chain(*inputs)))
        positions, steps = map(np.asarray, outputs)
        kept, warmup = steps[:, WARMUP:].sum(), steps[:, :WARMUP].sum()
        return Run(least_ess(positions[:, WARMUP:]), kept, warmup, seconds)

    run(0)
    return run


def first_summary(library, name):
    """What a user's script does, from its imports to a printed table."""
    if library == "autodiff":
        import autodiff as ad

        case = posterior(name)
        print(ad.sample(case.f, dimension=case.dimension, seed=0).summary())
        return
    kernel = numpyro_kernel(name)
    import jax
    from numpyro.infer import MCMC

    mcmc = MCMC(kernel, num_warmup=WARMUP, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False)
    mcmc.run(jax.random.PRNGKey(0), init_params=random_starts(name, 0))
    mcmc.print_summary()


def new_process_seconds(library, name):
    code = f"from benchmarks.sampling import first_summary; first_summary({library!r}, {name!r})"
    return timed(subprocess.run, [sys.executable, "-c", code], check=True, capture_output=True)[1]


def thread_ratio(wrapped, seconds=3):
    """The median over alternating runs, of which short ones get more."""
    import autodiff as ad

    ratios, end = [], time.perf_counter() + seconds
    while len(ratios) < 3 or time.perf_counter() < end:
        options = {"seed": len(ratios), "progress": False}
        one, two = (timed(ad.sample, wrapped, threads=count, **options)[1] for count in (1, 2))
        ratios.append(two / one)
    return statistics.median(ratios)


def map_ratios(case, wrapped, seeds=5):
    """Medians of the time of `map`, which records its function, over that of two kinds of run.

    The first records and compiles its density too. The second reuses a wrapper's machine code.
    """
    import autodiff as ad

    ratios = []
    for seed in range(seeds):
        options = {"dimension": case.dimension, "seed": seed, "progress": False}
        result, fresh = timed(ad.sample, case.f, **options)
        again, mapping = (
            timed(ad.sample, wrapped, **options)[1],
            timed(result.map, case.pointwise)[1],
        )
        ratios.append((mapping / fresh, mapping / again))
    return np.median(ratios, axis=0)


def measure(name, seeds):
    """Print each sampler's mean run, and give the ratios in the order of GOALS."""
    import autodiff as ad

    case = posterior(name)
    wrapped = ad.ADGradient(case.f, dimension=case.dimension)
    # A hot density is compiled, which is compile time too.
    end = time.perf_counter() + 2
    while time.perf_counter() < end:
        run_ours(wrapped, 0)
    threads, mapping = thread_ratio(wrapped), map_ratios(case, wrapped)
    run_numpyro = numpyro_runner(name)
    runs = {
        "autodiff": [run_ours(wrapped, seed) for seed in range(seeds)],
        "nutpie": [run_nutpie(wrapped, seed) for seed in range(seeds)],
        "NumPyro": [run_numpyro(seed) for seed in range(seeds)],
    }
    ours, nutpie, numpyro = means = [Run(*np.mean(some, axis=0)) for some in runs.values()]
    cold = {library: new_process_seconds(library, name) for library in ("autodiff", "NumPyro")}
    for library, run in zip(runs, means, strict=True):
        print(
            f"{name:14} {library:9} ESS {run.ess:6.0f}  gradients {run.gradients:7.0f} "
            f"+ {run.warmup_gradients:7.0f}  {run.seconds:7.3f} s"
            + (f"  new process {cold[library]:5.2f} s" if library in cold else ""),
            flush=True,
        )
    gain = ours.ess / nutpie.ess
    totals = [run.gradients + run.warmup_gradients for run in (ours, nutpie)]
    return (
        gain * nutpie.gradients / ours.gradients,
        gain * totals[1] / totals[0],
        ours.ess / ours.seconds / (numpyro.ess / numpyro.seconds),
        cold["autodiff"] / cold["NumPyro"],
        threads,
        *mapping,
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help="the workloads to run")
    parser.add_argument("--seeds", type=int, default=5, help="the runs to average")
    options = parser.parse_args(arguments)
    with warnings.catch_warnings(action="ignore"):
        ratios = np.array([measure(name, options.seeds) for name in options.names])
    print(f"\n{'':42}", *(f"{name:>13}" for name in (*options.names, "geom. mean")), " goal")
    for (title, goal), row in zip(GOALS.items(), ratios.T, strict=True):
        cells = (f"{ratio:13.2f}" for ratio in (*row, statistics.geometric_mean(row)))
        print(f"{title:42}", *cells, f" {goal}")


if __name__ == "__main__":
    main()
