"""Latency and throughput of RunHandlerPool, against a ThreadPoolExecutor of the same size.

A request fans out in four stages of gradient work, and each stage waits for the one before.
Run it as `python -m benchmarks.latency`. It exits with 1 if a target is missed.
"""

import argparse
import contextlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import autodiff as ad

STAGES = 4
BURST = 16
LOAD = 0.8
CLIENTS = 128


class Service:
    """Answers requests, each with a few steps of gradient descent from several points."""

    def __init__(self, fan_out, rows=8000, columns=25, steps=8):
        rng = np.random.default_rng(0)
        features = rng.standard_normal((rows, columns))
        labels = rng.integers(0, 2, rows).astype(float)

        def loss(beta):
            eta = features @ beta
            return np.mean(np.logaddexp(0.0, eta) - labels * eta)

        self.starts = list(rng.standard_normal((fan_out, columns)))
        self.config = ad.GradientConfig(loss, self.starts[0])
        self.steps = steps

    def descend(self, beta):
        for _ in range(self.steps):
            beta = beta - self.config.gradient(beta)
        return beta

    def answer(self, take_executor):
        """Serve one request, and return the time at which it was done."""
        points = self.starts
        with take_executor() as executor:
            for _ in range(STAGES):
                points = list(executor.map(self.descend, points))
        return time.perf_counter()


def latencies(service, take_executor, clients, arrivals):
    """Seconds from when each request was due until it was answered."""
    due, answers = time.perf_counter() + arrivals, []
    for moment in due:
        if (early := moment - time.perf_counter()) > 0:
            time.sleep(early)
        answers.append(clients.submit(service.answer, take_executor))
    return np.array([answer.result() for answer in answers]) - due


def measure(threads, rounds, requests):
    """Each figure as (ours, theirs). The two take turns, on the same arrivals.

    The machine's speed drifts, so each round sets the load from its own bursts.
    """
    service, rng = Service(fan_out=2 * threads), np.random.default_rng(1)
    with (
        ad.RunHandlerPool(threads, max_handlers=CLIENTS) as pool,
        ThreadPoolExecutor(threads) as plain,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        contenders, order = (pool.get, lambda: contextlib.nullcontext(plain)), [0, 1]

        def both(arrivals):
            order.reverse()
            times = {k: latencies(service, contenders[k], clients, arrivals) for k in order}
            return times[0], times[1]

        both(np.zeros(BURST))
        bursts, steady = [], []
        for _ in range(rounds):
            bursts += [both(np.zeros(BURST)) for _ in range(2)]
            capacity = BURST / np.mean([theirs.max() for _, theirs in bursts[-2:]])
            steady.append(both(rng.exponential(1 / (LOAD * capacity), requests).cumsum()))
    return {
        "burst": 1e3 * np.median(bursts, axis=2).mean(axis=0),
        "median": 1e3 * np.median(np.hstack(steady), axis=1),
        "tail": 1e3 * np.percentile(np.hstack(steady), 99, axis=1),
        "throughput": BURST / np.max(bursts, axis=2).mean(axis=0),
    }


def main(argv=None):
    """Print the ratios, and return whether every target holds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=ad.global_pool().threads)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--requests", type=int, default=80, help="in each round at steady load")
    options = parser.parse_args(argv)
    figures = measure(options.threads, options.rounds, options.requests)
    targets = [
        ("burst", f"burst of {BURST}, median ms", "at most 0.7", lambda ratio: ratio <= 0.7),
        ("median", f"{LOAD:.0%} load, median ms", "below 1", lambda ratio: ratio < 1),
        ("tail", f"{LOAD:.0%} load, 99th percentile ms", "below 1", lambda ratio: ratio < 1),
        ("throughput", "requests a second", "at least 0.9", lambda ratio: ratio >= 0.9),
    ]
    print(
        f"{f'{options.threads} threads':30}{'RunHandlerPool':>15}{'ThreadPoolExecutor':>20}  ratio"
    )
    held = []
    for key, label, target, holds in targets:
        ours, theirs = figures[key]
        held.append(holds(ours / theirs))
        verdict = "holds" if held[-1] else "MISSED"
        print(f"{label:30}{ours:15.1f}{theirs:20.1f}{ours / theirs:7.2f}  {target}: {verdict}")
    return all(held)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
