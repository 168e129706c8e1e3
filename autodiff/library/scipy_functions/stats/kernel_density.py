"""Evaluating a `gaussian_kde`, which SciPy does in compiled code. The rest is its own Python."""

from typing import Any

import numpy as np
from scipy import special, stats

from autodiff.interception.hook import hooked
from autodiff.interception.hook.libraries.carriers import any_traced_under
from autodiff.library.scipy_functions.common import real
from autodiff.library.scipy_functions.stats.continuous import LOG_ROOT_2PI
from autodiff.tracing.registry import implements_method


def _log_kernels(kde: Any, points: Any) -> Any:
    """A row for each point, and a column for each kernel."""
    points = np.atleast_2d(real(points))
    if points.shape == (1, kde.d):
        points = points.T
    if points.ndim != 2 or len(points) != kde.d:
        raise ValueError(f"points have dimension {len(points)}, dataset has dimension {kde.d}")
    factor = real(kde.cho_cov)
    whitener = np.linalg.inv(np.tril(factor))
    gaps = (whitener @ points)[:, :, None] - (whitener @ real(kde.dataset))[:, None]
    constant = kde.d * LOG_ROOT_2PI + np.sum(np.log(np.diagonal(factor)))
    return -0.5 * np.sum(np.square(gaps), axis=0) - constant


# The estimate itself may hold traced values, whatever the points are.
@implements_method(stats.gaussian_kde, "evaluate", "__call__", always=True)
def evaluate(kde: Any, points: Any) -> Any:
    if not any_traced_under(kde, points):
        return stats.gaussian_kde.evaluate(kde, points)
    return np.exp(_log_kernels(kde, points)) @ kde.weights


@implements_method(stats.gaussian_kde, "logpdf", always=True)
def logpdf(kde: Any, x: Any) -> Any:
    if not any_traced_under(kde, x):
        return stats.gaussian_kde.logpdf(kde, x)
    return hooked(special.logsumexp)(_log_kernels(kde, x), axis=1, b=kde.weights)
