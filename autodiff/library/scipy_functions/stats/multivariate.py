"""The multivariate distributions, frozen or not.

Each is a function of SciPy's parameters that checks them, does the work that they alone need, and
returns the log density as a function of the point. That gives a number, or a `_WithPowers`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats
from scipy.special import _ufuncs as sc

from autodiff.interception.hook.calls import hooked, trace_into
from autodiff.library.scipy_functions.common import (
    SCIPY_VERSION,
    both,
    choose,
    either,
    everywhere,
    real,
    require_constant,
    require_finite,
)
from autodiff.library.scipy_functions.linalg.solvers import substitute
from autodiff.library.scipy_functions.special_composites import multigammaln
from autodiff.library.scipy_functions.stats.continuous import LOG_2, LOG_ROOT_2PI, MANY_DEGREES
from autodiff.library.scipy_functions.stats.covariance import centre_and_spread
from autodiff.library.scipy_functions.stats.powers import Power
from autodiff.tracing.registry import implements, implements_method

LogDensity = Callable[[Any], Any]
#: Whether the last probability of a multinomial is whatever the others leave.
_MENDS_PROBABILITIES = SCIPY_VERSION < (1, 18)


class _WithPowers(NamedTuple):
    """A density that is ``exp(logarithm)`` times the product of `powers` along their last axis."""

    logarithm: Any
    powers: Power

    def log(self) -> Any:
        return self.logarithm + np.sum(self.powers.log(), axis=-1)

    def value(self) -> Any:
        factors, rest = self.powers.split()
        value = np.exp(self.logarithm + np.sum(rest, axis=-1))
        return value * np.prod(factors, axis=-1) if np.ndim(factors) else value


def _require(condition: Any, message: str) -> None:
    if not everywhere(condition):
        raise ValueError(message)


def _squeezed(value: Any) -> Any:
    return np.squeeze(value)[()]


def _deviation(x: Any, centre: Any) -> Any:
    return (x[:, None] if x.ndim == len(centre) == 1 else x) - centre


def multivariate_normal(mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> LogDensity:
    mean, spread = centre_and_spread(mean, cov, allow_singular)
    constant = -len(mean) * LOG_ROOT_2PI - 0.5 * spread.log_determinant
    return lambda x: _squeezed(constant - 0.5 * spread.squared_length(_deviation(x, mean)))


def multivariate_t(
    loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: bool = False
) -> LogDensity:
    df = real(1 if df is None else df)
    _require(df > 0, "'df' must be greater than zero.")
    df = choose(df == np.inf, MANY_DEGREES, df)
    loc, spread = centre_and_spread(loc, shape, allow_singular)
    half = len(loc) / 2
    constant = special.gammaln(half) - sc.betaln(df / 2, half) - half * np.log(df * np.pi)
    constant = constant - 0.5 * spread.log_determinant

    def log_density(x: Any) -> Any:
        length = spread.squared_length(_deviation(x, loc))
        return _squeezed(constant - (df / 2 + half) * np.log1p(length / df))

    return log_density


def dirichlet(alpha: Any) -> LogDensity:
    alpha = real(alpha)
    _require(~(alpha <= 0), "All parameters must be greater than 0")
    if alpha.ndim != 1:
        raise ValueError(f"Parameter vector 'a' must be one dimensional, not {alpha.shape}.")
    constant = sc.gammaln(np.sum(alpha)) - np.sum(sc.gammaln(alpha))

    def log_density(x: Any) -> Any:
        if len(x) == len(alpha) - 1:
            x = np.concatenate([x, (1 - np.sum(x, axis=0))[None]])
        if len(x) != len(alpha):
            raise ValueError("Vector 'x' must have as many entries as 'a', or one fewer.")
        on_a_pole = both(alpha.reshape(-1, *[1] * (x.ndim - 1)) < 1, x == 0)
        _require(
            ~either(x < 0, x > 1, on_a_pole, abs(np.sum(x, axis=0) - 1) > 1e-9),
            "'x' must lie within the simplex, and be positive where its alpha is less than one.",
        )
        points = np.moveaxis(x, 0, -1)
        shape = [length for length in points.shape[:-1] if length != 1]
        return _WithPowers(constant, Power(points.reshape(*shape, len(x)), alpha - 1))

    return log_density


def multinomial(n: Any, p: Any) -> LogDensity:
    n, p = real(n), real(p)
    require_constant("scipy.stats.multinomial", "parameter n", n)
    n, invalid = np.trunc(n), abs(1 - np.sum(p, axis=-1)) > 10 * np.finfo(float).eps
    if _MENDS_PROBABILITIES:
        # A small one that is right as it stands has more digits than the remainder has.
        rest = 1 - np.sum(p[..., :-1], axis=-1)
        last = np.where(invalid | (rest > 1e-4), rest, p[..., -1])
        p, invalid = np.concatenate([p[..., :-1], last[..., None]], axis=-1), False
    invalid = either(invalid, np.any((p < 0) | (p > 1), axis=-1), n < 0)

    def log_density(x: Any) -> Any:
        require_constant("scipy.stats.multinomial", "counts", x)
        if x.shape[-1:] != p.shape[-1:]:
            raise ValueError(f"Expected {p.shape[-1]} counts, but x has shape {x.shape}.")
        impossible = np.any((x != np.trunc(x)) | (x < 0), axis=-1) | (np.sum(x, axis=-1) != n)
        constant = sc.gammaln(n + 1) - np.sum(sc.gammaln(x + 1), axis=-1)
        constant = np.where(invalid, np.nan, np.where(impossible, -np.inf, constant))
        return _WithPowers(constant, Power(p, np.where(impossible[..., None], 0.0, x)))

    return log_density


def dirichlet_multinomial(alpha: Any, n: Any) -> LogDensity:
    alpha, n = real(alpha), real(n)
    require_constant("scipy.stats.dirichlet_multinomial", "parameter n", n)
    _require(~(alpha <= 0), "`alpha` must contain only positive values.")
    _require((n >= 0) & (n == np.floor(n)), "`n` must be a non-negative integer.")

    def log_multisets(a: Any, k: Any) -> Any:
        return -sc.betaln(a, k + 1) - np.log(a + k)

    def log_density(x: Any) -> Any:
        require_constant("scipy.stats.dirichlet_multinomial", "counts", x)
        _require((x >= 0) & (x == np.floor(x)), "`x` must contain only non-negative integers.")
        x, a = np.broadcast_arrays(x, alpha)
        value = np.sum(log_multisets(a, x), axis=-1) - log_multisets(np.sum(a, axis=-1), n)
        return np.where(np.sum(x, axis=-1) != n, -np.inf, value)[()]

    return log_density


def _wishart_family(df: Any, scale: Any, *, inverse: bool) -> LogDensity:
    scale = real(1 if scale is None else scale)
    scale = scale if scale.ndim > 1 else np.diag(scale.reshape(-1))
    order = len(scale)
    df = real(order if df is None else df)
    if df.ndim or scale.shape != (order, order):
        raise ValueError("Degrees of freedom must be a scalar, and the scale a square matrix.")
    _require(~(df <= order - 1), "Degrees of freedom must exceed the dimension minus 1.")

    def factorised(matrix: Any) -> tuple[Any, Any]:
        require_finite(matrix)
        factor = np.linalg.cholesky(matrix)
        return factor, 2 * np.sum(np.log(np.diagonal(factor)))

    factor, log_scale = factorised(scale)
    constant = (log_scale if inverse else -log_scale) - order * LOG_2
    constant = df / 2 * constant - multigammaln(df / 2, order)

    def of_matrix(x: Any) -> Any:
        root, log_x = factorised(x)
        if inverse:
            trace = np.sum(np.square(substitute(root, factor, False)))
            return constant - (df + order + 1) / 2 * log_x - trace / 2
        trace = np.trace(substitute(factor, x, False, True))
        return constant + (df - order - 1) / 2 * log_x - trace / 2

    def log_density(x: Any) -> Any:
        if x.ndim < 2:
            x = x.reshape(1, 1, -1) if order == 1 else np.diag(x * np.ones(order))
        if x.shape[:2] != (order, order) or x.ndim > 3:
            raise ValueError(f"Quantiles should have shape {(order, order)}, not {x.shape}.")
        matrices = np.moveaxis(x.reshape(order, order, -1), -1, 0)
        return _squeezed(np.stack([of_matrix(matrix) for matrix in matrices]))

    return log_density


def wishart(df: Any = None, scale: Any = None) -> LogDensity:
    return _wishart_family(df, scale, inverse=False)


def invwishart(df: Any = None, scale: Any = None) -> LogDensity:
    return _wishart_family(df, scale, inverse=True)


def _evaluate(log_density: LogDensity, method: str, x: Any) -> Any:
    with np.errstate(all="ignore"):
        value = log_density(real(x))
        if isinstance(value, _WithPowers):
            return value.log() if method.startswith("log") else value.value()
        return value if method.startswith("log") else np.exp(value)


class Frozen:
    """Stands for a frozen distribution with traced parameters."""

    def __init__(self, density: LogDensity, name: str, freeze: Callable[[], Any]) -> None:
        self._scipys = functools.cache(freeze)
        for method in methods_of(name):
            setattr(self, method, functools.partial(_evaluate, density, method))

    def __getattr__(self, name: str) -> Any:
        """Anything else is left to SciPy's own object."""
        if name.startswith("_"):
            raise AttributeError(name)
        return hooked(getattr)(self._scipys(), name)


def methods_of(name: str) -> tuple[str, str]:
    """The methods of ``scipy.stats.<name>`` that can be differentiated."""
    return ("logpmf", "pmf") if name.endswith("multinomial") else ("logpdf", "pdf")


def _register(prepare: Callable[..., LogDensity], example: tuple, attributes: str) -> None:
    """`example` freezes the distribution, whose parameters are then in these `attributes`."""
    dist = getattr(stats, prepare.__name__)
    frozen = dist(*example)
    accepted, signature = inspect.signature(prepare).parameters, inspect.signature(dist)

    @implements(dist)
    def freeze(*args: Any, **kwargs: Any) -> Frozen:
        given = signature.bind(*args, **kwargs).arguments  # the rest concern rvs and cdf
        with np.errstate(all="ignore"):
            density = prepare(**{name: given[name] for name in given if name in accepted})
        return Frozen(density, prepare.__name__, lambda: trace_into(dist, args, kwargs))

    def direct(method: str, /, x: Any, *args: Any, **kwargs: Any) -> Any:
        with np.errstate(all="ignore"):
            return _evaluate(prepare(*args, **kwargs), method, x)

    def of_frozen(method: str, frozen: Any, /, x: Any) -> Any:
        return direct(method, x, *(getattr(frozen, name) for name in attributes.split()))

    for method in methods_of(prepare.__name__):
        implements(getattr(dist, method))(functools.partial(direct, method))
        implements_method(type(frozen), method)(functools.partial(of_frozen, method))


_register(multivariate_normal, (), "mean cov_object")
_register(multivariate_t, (), "loc shape df")
_register(dirichlet, ([1, 1],), "alpha")
_register(multinomial, (1, [0.5, 0.5]), "n p")
_register(dirichlet_multinomial, ([1, 1], 1), "alpha n")
_register(wishart, (), "df scale")
_register(invwishart, (), "df scale")
