"""Five workloads that are written as Python loops, on seeded data.

A builder's `size` multiplies the number of turns.
"""

import numpy as np
from scipy.special import expit

from benchmarks.large_workloads import workload_of


def lstm(size=1):
    """Two layers of 14 cells with diagonal weights read 1024 symbols, and guess each next one."""
    symbols = 1.0 * np.random.default_rng(20).integers(2, size=(round(1024 * size), 14))

    def model(weights, biases, entry, readout, offset):
        outputs, memories, loss = [np.zeros(14)] * 2, [np.zeros(14)] * 2, 0.0
        for t in range(1, len(symbols)):
            below = entry * symbols[t - 1]
            for layer in range(2):
                w, b, own = weights[layer], biases[layer], outputs[layer]
                candidate = expit(w[1] * own + b[1]) * np.tanh(w[3] * own + b[3])
                memories[layer] = expit(w[0] * below + b[0]) * memories[layer] + candidate
                below = outputs[layer] = expit(w[2] * below + b[2]) * np.tanh(memories[layer])
            logits = readout * below + offset
            loss -= symbols[t] @ (logits - np.log(np.sum(np.exp(logits))))
        return loss

    return workload_of(model, [(2, 4, 14)] * 2 + [(14,)] * 3, 0.3, symbols=symbols)


def kalman(size=1):
    """The likelihood of 5000 observations of 3 numbers, from a hidden state of 6."""
    random = np.random.default_rng(21)
    view, observations = random.normal(size=(3, 6)), random.normal(size=(round(5000 * size), 3))

    def model(change, log_process, log_noise):
        a = 0.6 * np.eye(6) + 0.2 * change
        q, r = np.diag(np.exp(log_process)), np.diag(np.exp(log_noise))
        m, p, deviance = np.zeros(6), np.eye(6), 0.0
        for y in observations:
            m, p = a @ m, a @ p @ a.T + q
            seen, innovation = view @ p, y - view @ m
            s = seen @ view.T + r
            inverse = np.linalg.inv(s)
            deviance += np.linalg.slogdet(s)[1] + innovation @ inverse @ innovation
            k = seen.T @ inverse
            m, p = m + k @ innovation, p - k @ seen
            p = (p + p.T) / 2
        return deviance

    return workload_of(model, [(6, 6), (6,), (3,)], 0.3, view=view, observations=observations)


def recursion(size=1):
    """A level follows 100,000 numbers, and mistrusts large surprises. All is on scalars."""
    count = round(100_000 * size)
    signal = np.cos(np.arange(count) / 40) + np.random.default_rng(22).normal(0, 0.3, count)

    def model(p):
        rate, decay, doubt, level, loss = expit(p[0]), expit(p[1] + 2), np.exp(p[2]), p[3], 0.0
        for y in signal:
            surprise = y - level
            squared = surprise * surprise
            loss += squared
            level = decay * level + rate * surprise / (1 + doubt * squared)
        return loss

    return workload_of(model, [(4,)], 0.3, signal=signal)


def huber(size=1):
    """A robust regression, with an `if` for each of 2000 points."""
    random = np.random.default_rng(23)
    doses = random.normal(size=round(2000 * size))
    responses = 1 - doses / 2 + random.standard_t(3, len(doses))

    def model(p):
        width, loss = np.exp(p[2]), len(doses) * p[2]
        for dose, response in zip(doses, responses, strict=True):
            distance = abs(response - p[0] - p[1] * dose) / width
            if distance > 1.5:
                loss += 1.5 * (distance - 0.75)
            else:
                loss += distance**2 / 2
        return loss

    return workload_of(model, [(3,)], 0.3, doses=doses, responses=responses)


def stencil(size=1):
    """A population spreads and grows for 100 steps, on a grid of 128 by 128 that is unknown."""
    census, steps = np.random.default_rng(24).random((128, 128)), np.arange(round(100 * size))

    def model(logs, logits):
        spread, birth, grid = expit(logs[0]) / 5, np.exp(logs[1]) / 50, expit(logits)
        for _ in steps:
            here = grid[1:-1, 1:-1]
            around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
            grid[1:-1, 1:-1] = here + spread * (around - 4 * here) + birth * here * (1 - here)
        return np.sum((grid - census) ** 2)

    return workload_of(model, [(2,), (128, 128)], 0.3, census=census, steps=steps)


LOOP_WORKLOADS = {build.__name__: build for build in (lstm, kalman, recursion, huber, stencil)}
