"""A log density as an optimiser sees it: with or without the log-Jacobian, and with a Hessian."""

import math

import numpy as np

from autodiff.errors import TraceError
from autodiff.logdensity.sharded import ShardedLogDensity
from autodiff.logdensity.transformed import TransformedLogDensity
from autodiff.logdensity.wrapper import ADGradient
from autodiff.pipeline.inputs import real_array
from autodiff.sampling.target import Target

#: The step of a difference, in standard deviations of its coordinate, and the tries to find it.
STEP, _TRIES = 1e-4, 8
_HESSIAN = "logdensity_gradient_and_hessian"


def _flat(**_: object) -> float:
    return 0.0


def _is_in_step(problem: object) -> bool:
    """Whether it has a Hessian, which a subclass has not left behind by changing the gradient."""
    for owner in type(problem).__mro__:
        if _HESSIAN in vars(owner) or "logdensity_and_gradient" in vars(owner):
            return _HESSIAN in vars(owner)
    return callable(getattr(problem, _HESSIAN, None))


def _terms_with_hessians(problem: object) -> list:
    """Problems whose own Hessians add up to that of this one; or none, if there are no such."""
    method = getattr(type(problem), "logdensity_and_gradient", None)
    if (
        isinstance(problem, ShardedLogDensity)
        and method is ShardedLogDensity.logdensity_and_gradient
    ):
        return problem._terms
    return [problem] if _is_in_step(problem) else []


class Surface:
    """For one thread. It is -inf where the density is not finite, or an error is rejected."""

    def __init__(self, target: Target, *, jacobian: bool) -> None:
        self._density = target.trial_density()
        problem = target.problem
        self._terms = _terms_with_hessians(problem.copy() if target._copies else problem)
        # The log-Jacobian is taken out again, so that a wrapper keeps its own data and args.
        self._log_jacobian = None
        if target.model is not None and not jacobian:
            self._log_jacobian = ADGradient(TransformedLogDensity(_flat, target.model.parameters))

    @property
    def is_exact(self) -> bool:
        """Whether Hessians are exact, or else differences of gradients."""
        return bool(self._terms)

    def at(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient."""
        if np.isfinite(x).all():
            value, gradient = self._density(x)
            if self._log_jacobian is not None and math.isfinite(value):
                term, slope = self._log_jacobian.logdensity_and_gradient(x)
                value, gradient = value - term, gradient - slope
            if math.isfinite(value) and np.isfinite(gradient).all():
                return value, gradient
        return -math.inf, np.full(len(x), math.nan)

    def hessian(self, x: np.ndarray) -> np.ndarray:
        """A symmetric matrix, for a point where the value is finite."""
        try:
            matrix = self._exact(x) if self.is_exact else self._by_differences(x)
        except TraceError:  # as for a primitive whose rule cannot be recorded
            if not self.is_exact:
                raise
            self._terms = []
            matrix = self._by_differences(x)
        return (matrix + matrix.T) / 2

    def _exact(self, x: np.ndarray) -> np.ndarray:
        total = np.zeros((len(x), len(x)))
        for term in self._terms:
            matrix = real_array(getattr(term, _HESSIAN)(x.copy())[2], "the Hessian")
            if matrix.shape != total.shape:
                raise ValueError(f"expected a Hessian of shape {total.shape}, got {matrix.shape}")
            total += matrix
        if self._log_jacobian is not None:
            total -= self._log_jacobian.logdensity_gradient_and_hessian(x)[2]
        return total

    def _by_differences(self, x: np.ndarray) -> np.ndarray:
        return np.array([self._column(x, k) for k in range(len(x))])

    def _column(self, x: np.ndarray, k: int) -> np.ndarray:
        """A central difference of the gradient, with a step that suits the curvature it finds."""
        step = STEP
        for _ in range(_TRIES):
            step = max(step, 1000 * math.ulp(x[k]))
            above, below = x.copy(), x.copy()
            above[k] += step
            below[k] -= step
            column = (self.at(above)[1] - self.at(below)[1]) / (above[k] - below[k])
            # A NaN means that the step has left the support.
            factor = STEP / step / np.sqrt(abs(column[k])) if np.isfinite(column[k]) else 0
            if 0.1 < factor < 10:
                break
            step *= np.clip(factor, 1e-3, 1e3)
        return column
