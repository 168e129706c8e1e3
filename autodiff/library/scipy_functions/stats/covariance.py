"""A covariance as the densities need it, with the checks that SciPy makes of it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from autodiff.interception.hook import hooked
from autodiff.library.scipy_functions.common import everywhere, real, require_finite
from autodiff.library.scipy_functions.linalg.solvers import substitute
from autodiff.tracing import linear_algebra
from autodiff.tracing.refusal import refuse
from autodiff.tracing.tracers import Tracer

#: SciPy counts an eigenvalue as zero below this share of the largest.
_NEGLIGIBLE = 1e6 * np.finfo(float).eps


class Spread(NamedTuple):
    log_determinant: Any
    #: From deviations along the last axis, gives their squared Mahalanobis lengths.
    squared_length: Callable[[Any], Any]


def _refuse_singular() -> None:
    refuse(
        "A density with a singular covariance cannot be differentiated.",
        "Write it in the coordinates of its support, or add a little to the diagonal.",
    )


def _check_spectrum(eigenvalues: Any, allow_singular: bool) -> None:
    threshold = _NEGLIGIBLE * np.max(abs(eigenvalues))
    if everywhere(eigenvalues > threshold):
        return
    if not everywhere(eigenvalues >= -threshold):
        raise ValueError("The input matrix must be symmetric positive semidefinite.")
    if not allow_singular:
        raise np.linalg.LinAlgError("The input matrix must be symmetric positive definite.")
    _refuse_singular()


def _of_diagonal(variances: Any, dimension: int, allow_singular: bool) -> Spread:
    require_finite(variances)
    _check_spectrum(variances, allow_singular)
    return Spread(
        np.sum(np.log(variances)) * (dimension // variances.size),
        lambda deviation: np.sum(np.square(deviation) / variances, axis=-1),
    )


def _of_object(cov: Any) -> Spread:
    """SciPy has done all the work, on constants or on traced values."""
    rank, log_determinant = (hooked(getattr)(cov, name) for name in ("rank", "log_pdet"))
    dimension = cov.shape[-1]
    if len(cov.shape) > 2 or rank < dimension:
        _refuse_singular()
    whitener = hooked(cov.whiten)(np.eye(dimension))
    if not isinstance(whitener, Tracer) and np.count_nonzero(whitener) == dimension:
        precisions = np.sum(np.square(whitener), axis=1)
        return Spread(log_determinant, lambda dev: np.sum(np.square(dev) * precisions, axis=-1))
    return Spread(log_determinant, lambda dev: np.sum(np.square(dev @ whitener), axis=-1))


def _of_matrix(cov: Any, allow_singular: bool) -> Spread:
    require_finite(cov)
    # The trace bounds the largest eigenvalue, so a second factorisation nearly always settles
    # what SciPy asks of the spectrum.
    margin = _NEGLIGIBLE * abs(np.trace(cov))
    if linear_algebra.cholesky(cov - margin * np.eye(len(cov)))[1]:
        _check_spectrum(np.linalg.eigvalsh(cov), allow_singular)
    factor, _ = linear_algebra.cholesky(cov)

    def squared_length(deviation: Any) -> Any:
        if not deviation.size:
            return np.zeros(deviation.shape[:-1])
        white = substitute(factor, deviation.reshape(-1, len(cov)).T, False)
        return np.sum(np.square(white), axis=0).reshape(deviation.shape[:-1])

    return Spread(2 * np.sum(np.log(factor.diagonal())), squared_length)


def centre_and_spread(mean: Any, cov: Any, allow_singular: bool) -> tuple[Any, Spread]:
    """The mean as a vector, and the covariance, from any of the forms that SciPy accepts."""
    if isinstance(cov, stats.Covariance):
        return np.broadcast_to(real(0 if mean is None else mean), cov.shape[-1:]), _of_object(cov)
    cov = real(1 if cov is None else cov)
    mean = np.zeros(len(cov) if cov.ndim > 1 else 1) if mean is None else real(mean)
    dimension = mean.size
    if dimension == 1:
        mean, cov = mean.reshape(1), cov.reshape(1)
    if mean.ndim != 1:
        raise ValueError(f"The mean must be a vector of length {dimension}.")
    if cov.ndim > 2 or cov.shape != (dimension,) * cov.ndim:
        raise ValueError(f"A mean of length {dimension} cannot have a cov of shape {cov.shape}.")
    if cov.ndim < 2:
        return mean, _of_diagonal(cov, dimension, allow_singular)
    if isinstance(cov, Tracer):
        return mean, _of_matrix(cov, allow_singular)
    return mean, _of_object(stats.multivariate_normal(None, cov, allow_singular).cov_object)
