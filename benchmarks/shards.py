"""A million-row logistic regression as a ShardedLogDensity, on two replicas against one.

Two controls go through the same strategies. One reads the same data and does almost no arithmetic,
which shows what memory allows. The other computes inside the cache, which shows that two cores were
free. Run it as `python -m benchmarks.shards`. It exits with 1 if the target is missed and memory
bandwidth is not the reason.
"""

import argparse
import sys
import time

import numpy as np

import autodiff as ad

TARGET = 1.6


def loglikelihood(beta, shard):
    features, labels = shard
    eta = features @ beta
    return np.sum(labels * eta - np.logaddexp(0.0, eta))


def logprior(beta):
    return -0.5 * np.sum(beta**2)


def simulate(rows, columns, count):
    """The true coefficients, and `count` shards of features and labels."""
    rng = np.random.default_rng(0)
    beta = rng.normal(0, 0.4, columns)
    features = rng.standard_normal((rows, columns))
    labels = (rng.logistic(size=rows) < features @ beta).astype(float)
    parts = (np.array_split(array, count) for array in (features, labels))
    return beta, list(zip(*parts, strict=True))


def check(problem, beta, shards):
    """Compare with the closed form, so that a fast wrong answer cannot count."""
    value, gradient = problem.logdensity_and_gradient(beta)
    slopes = [(y - 1 / (1 + np.exp(-(X @ beta)))) @ X for X, y in shards]
    expected = logprior(beta) + sum(loglikelihood(beta, shard) for shard in shards)
    np.testing.assert_allclose(value, expected, rtol=1e-10)
    np.testing.assert_allclose(gradient, sum(slopes) - beta, atol=1e-9 * np.abs(slopes).max())


def gradient_call(strategy, beta, shards):
    problem = ad.ShardedLogDensity(
        loglikelihood, shards, dimension=beta.size, logprior=logprior, strategy=strategy
    )
    check(problem, beta, shards)
    return lambda: problem.logdensity_and_gradient(beta)


def reading_call(strategy, shards):
    def read(own):
        return [
            np.bitwise_or.reduce(array.view(np.int64), None) for shard in own for array in shard
        ]

    parts = strategy.distribute(shards[i :: strategy.replicas] for i in range(strategy.replicas))
    return lambda: strategy.run(read, parts)


def computing_call(strategy):
    angles = np.linspace(0, 100, 30_000)

    def compute():
        for _ in range(60 // strategy.replicas):
            np.sin(angles)

    return lambda: strategy.run(compute)


def best_seconds(calls, rounds):
    """The least time of each call, over rounds in which they take turns."""

    def seconds(call):
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return np.min([[seconds(call) for call in calls] for _ in range(rounds)], axis=0)


def main(argv=None):
    """Print the ratios, and return whether the target holds or memory is the limit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=25)
    parser.add_argument("--shards", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args(argv)
    beta, shards = simulate(options.rows, options.columns, options.shards)
    strategies = [ad.MirroredStrategy(replicas) for replicas in (1, 2)]
    calls = [gradient_call(strategy, beta, shards) for strategy in strategies]
    calls += [reading_call(strategy, shards) for strategy in strategies]
    calls += [computing_call(strategy) for strategy in strategies]
    gradient, reading, computing = times = best_seconds(calls, options.rounds).reshape(3, 2)

    size = sum(array.nbytes for shard in shards for array in shard)
    print(f"{options.rows} rows by {options.columns}, {size / 1e6:.0f} MB in {len(shards)} shards")
    print(f"{'':24}{'1 replica':>12}{'2 replicas':>12}  ratio")
    labels = "value and gradient, ms", "reading only, ms", "computing only, ms"
    for label, (one, two) in zip(labels, times, strict=True):
        print(f"{label:24}{one * 1e3:12.2f}{two * 1e3:12.2f}{one / two:7.2f}")
    print(
        f"{'reading only, GB/s':24}{size / reading[0] / 1e9:12.1f}{size / reading[1] / 1e9:12.1f}"
    )

    holds = gradient[0] / gradient[1] >= TARGET
    # What two replicas would take if the arithmetic halved and the reading went as in the control.
    attainable = max(gradient[0] - reading[0], 0) / 2 + reading[1]
    cores_were_free = computing[0] / computing[1] >= 1.8
    memory_bound = cores_were_free and gradient[0] / attainable < TARGET
    if holds:
        print(f"at least {TARGET}: holds")
    elif memory_bound:
        print(f"at least {TARGET}: memory bandwidth allows only {gradient[0] / attainable:.2f}")
    else:
        print(f"at least {TARGET}: MISSED" + ("" if cores_were_free else ", on busy cores"))
    return bool(holds or memory_bound)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
