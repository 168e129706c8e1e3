"""Smooth maps from unconstrained numbers onto a parameter's support, with their log-Jacobians.

They are plain NumPy without branches, so they are recorded like any other code, on one path.
"""

import abc
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from autodiff.configs import pickles
from autodiff.pipeline.inputs import real_array

#: How far a sum or a norm may be from one in a value that is to be unconstrained.
_TOLERANCE = 1e-8


def _count(value: Any, name: str, least: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if count < least:
        raise ValueError(f"{name} must be at least {least}, got {count}")
    return count


def _as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    lengths: Any = shape if np.iterable(shape) else (shape,)
    return tuple(_count(length, "each length in shape", 0) for length in lengths)


def _pad(x: Any, *, before: int = 0, after: int = 0) -> Any:
    """Add zeros along the last axis."""
    batch = x.shape[:-1]
    return np.concatenate([np.zeros((*batch, before)), x, np.zeros((*batch, after))], axis=-1)


def _log_shares(x: Any) -> tuple[Any, Any]:
    """``log(p)`` and ``log(1 - p)``, where p is the logistic function of `x`."""
    return -np.logaddexp(0.0, -x), -np.logaddexp(0.0, x)


class Constraint(abc.ABC):
    """What the six constraints share. They never change, so threads may share them."""

    _shape: tuple[int, ...]
    _size: int
    _arguments: tuple[Any, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a constrained value."""
        return self._shape

    @property
    def size(self) -> int:
        """How many unconstrained numbers make one value."""
        return self._size

    @abc.abstractmethod
    def _transform(self, x: Any) -> tuple[Any, Any]:
        """The values for rows of `x`, and terms that sum to the log-Jacobian, or else None."""

    @abc.abstractmethod
    def _invert(self, value: np.ndarray) -> np.ndarray:
        """Undo `_transform`, with a result that is not finite outside the support."""

    def constrain(self, x: ArrayLike) -> Any:
        """Map `x` of shape ``(..., size)`` to values of shape ``(..., *shape)``."""
        return self._transform(self._checked(x))[0]

    def log_jacobian(self, x: ArrayLike) -> Any:
        """The log of the factor by which `constrain` scales volume at each row of `x`."""
        points = self._checked(x)
        terms = self._transform(points)[1]
        return np.zeros(points.shape[:-1])[()] if terms is None else np.sum(terms, axis=-1)

    def unconstrain(self, value: ArrayLike) -> np.ndarray:
        """The inverse of `constrain`. Raises ValueError unless `value` is inside the support."""
        values = np.array(real_array(value, "value"), dtype=float)
        batch = values.shape[: max(0, values.ndim - len(self.shape))]
        if values.shape != (*batch, *self.shape):
            raise ValueError(f"expected a value of shape {self.shape}, got {values.shape}")
        with np.errstate(all="ignore"):
            x = self._invert(values).reshape(*batch, self.size)
        if not np.isfinite(x).all():
            raise ValueError(f"{values} is not strictly inside {self!r}")
        return x

    def _checked(self, x: Any) -> Any:
        points = real_array(x, "x")
        if points.shape[-1:] != (self.size,):
            raise ValueError(f"expected x of shape (..., {self.size}), got {points.shape}")
        return points

    def __repr__(self) -> str:
        shown = self._arguments[:-1] if self._arguments[-1] == () else self._arguments
        return f"{type(self).__name__}({', '.join(map(repr, shown))})"

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other._arguments == self._arguments

    def __hash__(self) -> int:
        return hash((type(self), self.shape))

    def __getstate__(self) -> dict[str, Any]:
        return {"format": pickles.FORMAT, "arguments": self._arguments}

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.check_format(state)
        type(self).__init__(self, *state["arguments"])


class _Elementwise(Constraint):
    def __init__(self, shape: int | Sequence[int] = ()) -> None:
        self._shape = _as_shape(shape)
        self._size = math.prod(self.shape)
        self._arguments = (self.shape,)

    def _shaped(self, flat: Any) -> Any:
        shape = (*flat.shape[:-1], *self.shape)
        return flat.reshape(shape) if shape else flat[0]


class Real(_Elementwise):
    """Any real numbers, as a scalar or an array of the given shape. Thread-safe.

    Examples
    --------
    >>> Real((2, 2)).constrain([1, 2, 3, 4])
    array([[1., 2.],
           [3., 4.]])
    """

    def _transform(self, x: Any) -> tuple[Any, Any]:
        return self._shaped(x.copy()), None

    def _invert(self, value: np.ndarray) -> np.ndarray:
        return value


class Positive(_Elementwise):
    """Numbers above zero, through the exponential. Thread-safe.

    Examples
    --------
    >>> print(Positive().constrain([0.0]))
    1.0
    """

    def _transform(self, x: Any) -> tuple[Any, Any]:
        return self._shaped(np.exp(x)), x

    def _invert(self, value: np.ndarray) -> np.ndarray:
        return np.log(value)


class Interval(_Elementwise):
    """Numbers between two bounds, through the logistic function. Thread-safe.

    Parameters
    ----------
    low, high : float or array_like
        The bounds, which broadcast to `shape`. Either may be infinite, for all entries or none.
    shape : int or tuple of int, optional
        By default, the shape of the bounds.

    Examples
    --------
    >>> Interval(0, [2, 10]).constrain([0.0, 0.0])
    array([1., 5.])
    """

    def __init__(
        self, low: ArrayLike, high: ArrayLike, shape: int | Sequence[int] | None = None
    ) -> None:
        given = real_array(low, "low"), real_array(high, "high")
        bounds = [np.array(bound, dtype=float) for bound in given]
        super().__init__(np.broadcast(*bounds).shape if shape is None else shape)
        self._arguments = (*(bound.tolist() for bound in bounds), self.shape)
        try:
            self._low, self._high = (np.broadcast_to(b, self.shape).ravel() for b in bounds)
        except ValueError:
            shapes = " and ".join(str(bound.shape) for bound in bounds)
            raise ValueError(f"bounds of shapes {shapes} do not fit shape {self.shape}") from None
        if not (self._low < self._high).all():
            raise ValueError(f"low must be below high, got {low!r} and {high!r}")
        if any(np.isinf(bound).any() != np.isinf(bound).all() for bound in bounds if bound.size):
            raise ValueError("a bound must be finite for all entries, or infinite for all")
        self._has_low, self._has_high = (bool(np.isfinite(bound).all()) for bound in bounds)
        with np.errstate(over="ignore"):
            if self._has_low and self._has_high and np.isinf(self._high - self._low).any():
                raise ValueError("high - low must not overflow: use infinite bounds instead")

    def _transform(self, x: Any) -> tuple[Any, Any]:
        low, high = self._low, self._high
        if self._has_low and self._has_high:
            log_share, log_rest = _log_shares(x)
            width = high - low
            # Measuring from the nearer bound keeps its digits, and rounding cannot cross it.
            flat = np.where(x > 0, high - width * np.exp(log_rest), low + width * np.exp(log_share))
            return self._shaped(flat), np.log(width) + log_share + log_rest
        if self._has_low:
            return self._shaped(low + np.exp(x)), x
        if self._has_high:
            return self._shaped(high - np.exp(-x)), -x
        return self._shaped(x.copy()), None

    def _invert(self, value: np.ndarray) -> np.ndarray:
        if not (self._has_low or self._has_high):
            return value
        above = np.log(value - self._low.reshape(self.shape)) if self._has_low else 0.0
        below = np.log(self._high.reshape(self.shape) - value) if self._has_high else 0.0
        return np.asarray(above - below)


class Ordered(Constraint):
    """An increasing vector of length `n`: its first entry, then the logs of its gaps. Thread-safe.

    Examples
    --------
    >>> Ordered(3).constrain([-1.0, 0.0, 0.0])
    array([-1.,  0.,  1.])
    """

    def __init__(self, n: int) -> None:
        self._size = _count(n, "n", 1)
        self._shape = self._arguments = (self.size,)

    def _transform(self, x: Any) -> tuple[Any, Any]:
        gaps = np.concatenate([x[..., :1], np.exp(x[..., 1:])], axis=-1)
        return np.cumsum(gaps, axis=-1), x[..., 1:]

    def _invert(self, value: np.ndarray) -> np.ndarray:
        return np.concatenate([value[..., :1], np.log(np.diff(value))], axis=-1)


class Simplex(Constraint):
    """`n` positive weights that sum to one, by breaking a stick ``n - 1`` times. Thread-safe.

    The density is taken over the first ``n - 1`` weights, as the Dirichlet's is.

    Examples
    --------
    >>> Simplex(4).constrain([0.0, 0.0, 0.0])
    array([0.25, 0.25, 0.25, 0.25])
    """

    def __init__(self, n: int) -> None:
        self._size = _count(n, "n", 1) - 1
        self._shape = self._arguments = (self.size + 1,)
        self._offsets = np.log(np.arange(self.size, 0, -1))  # so that zeros give equal weights

    def _transform(self, x: Any) -> tuple[Any, Any]:
        log_share, log_rest = _log_shares(x - self._offsets)
        log_weights = np.cumsum(_pad(log_rest, before=1), axis=-1) + _pad(log_share, after=1)
        return np.exp(log_weights), log_weights

    def _invert(self, value: np.ndarray) -> np.ndarray:
        if not ((value > 0).all() and (np.abs(value.sum(axis=-1) - 1) < _TOLERANCE).all()):
            raise ValueError(f"expected positive weights that sum to one, got {value}")
        later = np.cumsum(value[..., :0:-1], axis=-1)[..., ::-1]
        return np.log(value[..., :-1]) - np.log(later) + self._offsets


class CholeskyCorrelation(Constraint):
    """The lower Cholesky factor L of an `n` by `n` correlation matrix ``L @ L.T``. Thread-safe.

    Each unconstrained number is the inverse tanh of a partial correlation. The density is taken
    over the entries below the diagonal, as the LKJ density of a Cholesky factor is.

    Examples
    --------
    >>> import numpy as np
    >>> CholeskyCorrelation(2).constrain([np.arctanh(0.6)])
    array([[1. , 0. ],
           [0.6, 0.8]])
    """

    def __init__(self, n: int) -> None:
        n = _count(n, "n", 1)
        self._shape, self._size, self._arguments = (n, n), n * (n - 1) // 2, (n,)
        self._rows, self._columns = np.tril_indices(n, -1)
        # For each entry of the matrix, its index in `x`. Entries on and above the diagonal point
        # one past the end, where `_transform` appends a zero.
        self._places = np.full((n, n), self.size)
        self._places[self._rows, self._columns] = np.arange(self.size)

    def _transform(self, x: Any) -> tuple[Any, Any]:
        # An entry is its partial correlation tanh(x), times the length that the earlier entries
        # leave of its unit row. Each of them shrinks that length by sqrt(1 - tanh(x)**2) = sech(x).
        log_sech = math.log(2) - np.logaddexp(x, -x)
        partial = _pad(np.tanh(x), after=1)[..., self._places] + np.eye(self.shape[0])
        shrinkage = _pad(log_sech, after=1)[..., np.roll(self._places, 1, axis=1)]
        factor = partial * np.exp(np.cumsum(shrinkage, axis=-1))
        return factor, (self._rows - self._columns + 1) * log_sech

    def _invert(self, value: np.ndarray) -> np.ndarray:
        # The squared length of each row from each entry on.
        tails = np.cumsum(value[..., ::-1] ** 2, axis=-1)[..., ::-1]
        if not (
            (np.abs(tails[..., 0] - 1) < _TOLERANCE).all()
            and (np.abs(np.triu(value, 1)) < _TOLERANCE).all()
            and (np.diagonal(value, axis1=-2, axis2=-1) > 0).all()
        ):
            raise ValueError(
                "expected a lower triangle with a positive diagonal and rows of length one, "
                f"got {value}"
            )
        rows, columns = self._rows, self._columns
        return np.arcsinh(value[..., rows, columns] / np.sqrt(tails[..., rows, columns + 1]))
