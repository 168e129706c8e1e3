"""Rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021, arXiv:1903.08008).

Each function takes draws of shape (quantities, chains, draws) and gives a number per quantity,
which is NaN if there are fewer than four draws or one of them is NaN.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from autodiff.native.compile import helper, kernel

MIN_DRAWS = 4
#: Quantities are taken in batches of about this many draws, which stay in the cache.
_BATCH_FLOATS = 2**16

Diagnostic = Callable[[np.ndarray], np.ndarray]


def _per_quantity(diagnostic: Diagnostic) -> Diagnostic:
    @functools.wraps(diagnostic)
    def batched(draws: np.ndarray) -> np.ndarray:
        quantities, chains, length = draws.shape
        results = np.full(quantities, np.nan)
        if length < MIN_DRAWS:
            return results
        step = max(1, _BATCH_FLOATS // (chains * length))
        for start in range(0, quantities, step):
            batch = np.ascontiguousarray(draws[start : start + step], dtype=float)
            with np.errstate(all="ignore"):
                found = diagnostic(batch)
            results[start : start + step] = np.where(np.isnan(batch).any((1, 2)), np.nan, found)
        return results

    return batched


@_per_quantity
def r_hat(draws: np.ndarray) -> np.ndarray:
    """The larger split R-hat: that of the draws' ranks, or of their distances to the median."""
    scores = _normal_scores(_split(draws))
    length = scores.shape[-1]
    means = scores.mean(axis=-1)
    within = (np.einsum("...i,...i", scores, scores) - length * means**2).mean(-1) / (length - 1)
    ratios = means.var(axis=-1, ddof=1) / np.maximum(within, 0)
    return np.sqrt(np.fmax(*ratios) + (length - 1) / length)


@_per_quantity
def ess_bulk(draws: np.ndarray) -> np.ndarray:
    """The effective sample size of the ranks."""
    return _ess(_normal_scores(_split(draws))[0])


@_per_quantity
def ess_tail(draws: np.ndarray) -> np.ndarray:
    """The smaller of the effective sample sizes of the 5% and 95% quantiles."""
    cuts = np.quantile(draws, [0.05, 0.95], axis=(1, 2), keepdims=True)
    return np.minimum(*(_ess(_split(draws <= cut).astype(float)) for cut in cuts))


@_per_quantity
def mcse_mean(draws: np.ndarray) -> np.ndarray:
    """The Monte Carlo standard error of the mean."""
    return draws.std(axis=(1, 2), ddof=1) / np.sqrt(_ess(_split(draws)))


def _split(draws: np.ndarray) -> np.ndarray:
    """Make two chains of each, without the middle draw of an odd number."""
    quantities, chains, length = draws.shape
    if length % 2:
        draws = np.delete(draws, length // 2, axis=-1)
    return draws.reshape(quantities, 2 * chains, length // 2)


def _ess(draws: np.ndarray) -> np.ndarray:
    """The number of draws over their autocorrelation time, from autocovariances found by FFT."""
    quantities, chains, length = draws.shape
    means = draws.mean(axis=-1, keepdims=True)
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(draws - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    autocovariance = np.fft.irfft(power)[:, :length] / length
    variance = autocovariance[:, :1]
    pooled = variance + means.var(axis=1, ddof=1)
    correlation = 1 - (variance * length / (length - 1) - autocovariance) / pooled
    correlation[:, 0] = 1

    # Geyer's estimator sums pairs of lags while they are positive, and makes them decrease.
    count = max(1, (length - 1) // 2)
    even = correlation[:, : 2 * count : 2]
    pairs = even + correlation[:, 1 : 2 * count : 2]
    ends = pairs <= 0
    ends[:, -1] = True
    end = ends.argmax(axis=1)
    total = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=np.arange(count) < end[:, None])
    last = np.arange(quantities), end
    remainder = np.where((pairs[last] >= 0) | (even[last] > 0), even[last], 0)
    size = chains * length
    time = np.maximum(2 * total - 1 + remainder, 1 / np.log10(size))
    return np.where(np.ptp(draws, axis=(1, 2)) == 0, size, size / time)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """Replace by normal quantiles the ranks of the draws, and of their distances to the median."""
    values = draws.reshape(len(draws), -1)
    scores = np.empty((2, *values.shape))
    size = values.shape[1]
    spare = np.empty(size), np.empty(size, np.int64)
    _fill_scores(values, values.argsort(), _score_table(size), *spare, scores)
    return scores.reshape(2, *draws.shape)


@functools.lru_cache(maxsize=1)
def _score_table(size: int) -> np.ndarray:
    """The normal score of each rank 1, 1.5, 2, ..., `size`. Tied draws share their mean rank."""
    from scipy.special import ndtri

    return ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


@helper
def _score_in_order(values: Any, order: Any, table: Any, scores: Any) -> None:
    first = 0
    while first < order.size:
        last = first
        while last + 1 < order.size and values[order[last + 1]] == values[order[first]]:
            last += 1
        for tied in range(first, last + 1):
            scores[order[tied]] = table[first + last]
        first = last + 1


_GIVEN = types.Array(types.float64, 2, "C", readonly=True)
_FLOATS, _INTEGERS = types.float64[::1], types.int64[::1]


@kernel(
    types.void(_GIVEN, types.int64[:, ::1], _FLOATS, _FLOATS, _INTEGERS, types.float64[:, :, ::1]),
    nogil=True,
)
def _fill_scores(
    table_of_values: Any, orders: Any, table: Any, distances: Any, by_distance: Any, scores: Any
) -> None:
    size = distances.size
    for quantity in range(orders.shape[0]):
        values, order = table_of_values[quantity], orders[quantity]
        _score_in_order(values, order, table, scores[0, quantity])
        below, above = size // 2 - 1, size // 2
        median = (values[order[below]] + values[order[above]]) / 2
        for i in range(size):
            distances[i] = abs(values[i] - median)
        # Merging outwards from the median sorts the distances.
        for i in range(size):
            if above == size or (below >= 0 and distances[order[below]] < distances[order[above]]):
                by_distance[i], below = order[below], below - 1
            else:
                by_distance[i], above = order[above], above + 1
        _score_in_order(distances, by_distance, table, scores[1, quantity])
