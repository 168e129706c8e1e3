"""Random draws whose parameters are traced.

NumPy computes each of these as a formula in its parameters and in a standard draw. We make the same
standard draw, so the generator ends in the same state, and record the formula. A sampler that
rejects candidates has no such form in the parameters that decide what it rejects.

This file is not among `numpy_functions`, whose originals may be called to find a result's dtype.
"""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autodiff.library.numpy_functions.signatures import as_array, as_float
from autodiff.library.scipy_functions.common import everywhere
from autodiff.tracing import python_floats
from autodiff.tracing.lifting import concrete, has_derivative, map_leaves, without_a_rule
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import implements_method
from autodiff.tracing.tracers import Tracer

_GENERATORS = (np.random.Generator, np.random.RandomState)


class _Sampler(NamedTuple):
    #: Takes the standard draw, and then NumPy's parameters, with their names and defaults.
    formula: Callable[..., Any]
    #: The method that makes the standard draw, and its arguments.
    standard: tuple[Any, ...]
    #: Takes the parameters, and tells where NumPy accepts them and uses the formula.
    is_usual: Callable[..., Any]


def _is_scale(scale: Any) -> Any:
    """NumPy takes zero and NaN, but not -0.0."""
    return ~np.signbit(scale) | np.isnan(scale)


def _ends_in_scale(*parameters: Any) -> Any:
    return _is_scale(parameters[-1])


def _is_positive(a: Any) -> Any:
    return ~(a <= 0)


def _is_interval(low: Any, high: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.isfinite(width := high - low) & ~np.signbit(width)


def _is_triangle(left: Any, mode: Any, right: Any) -> Any:
    return ~((left > mode) | (mode > right) | (left == right))


def _shifted(z: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return loc + scale * z


def _scaled(z: Any, scale: Any = 1.0) -> Any:
    return scale * z


def _lognormal(z: Any, mean: Any = 0.0, sigma: Any = 1.0) -> Any:
    return np.exp(mean + sigma * z)


def _uniform(u: Any, low: Any = 0.0, high: Any = 1.0) -> Any:
    return low + (high - low) * u


def _triangular(u: Any, left: Any, mode: Any, right: Any) -> Any:
    width = right - left
    rises = u <= (mode - left) / width
    reach = np.sqrt(
        np.where(rises, u * ((mode - left) * width), (1 - u) * ((right - mode) * width))
    )
    return np.where(rises, left + reach, right - reach)


def _root(z: Any, a: Any) -> Any:
    return z ** (1 / a)


_SAMPLERS = {
    **{
        name: _Sampler(_shifted, (name, 0.0, 1.0), _ends_in_scale)
        for name in ("normal", "laplace", "logistic", "gumbel")
    },
    "exponential": _Sampler(_scaled, ("exponential", 1.0), _is_scale),
    "rayleigh": _Sampler(_scaled, ("rayleigh", 1.0), _is_scale),
    "lognormal": _Sampler(_lognormal, ("normal", 0.0, 1.0), _ends_in_scale),
    "uniform": _Sampler(_uniform, ("uniform", 0.0, 1.0), _is_interval),
    "triangular": _Sampler(_triangular, ("uniform", 0.0, 1.0), _is_triangle),
    "weibull": _Sampler(_root, ("weibull", 1.0), _is_positive),  # at zero it draws nothing
    "power": _Sampler(_root, ("power", 1.0), _is_positive),
    "pareto": _Sampler(lambda z, a: np.expm1(z / a), ("exponential", 1.0), _is_positive),
}
#: The older generator lets the ends of a uniform draw come in either order.
_OLDER_UNIFORM = _SAMPLERS["uniform"]._replace(is_usual=lambda low, high: np.isfinite(high - low))


def _plain(value: Any) -> Any:
    return map_leaves(concrete, value)


def _draw(
    cls: Any, name: str, sampler: _Sampler, generator: Any, /, *args: Any, **kwargs: Any
) -> Any:
    signature = inspect.signature(sampler.formula)
    if len(args) == len(signature.parameters) and "size" not in kwargs:
        args, kwargs = args[:-1], kwargs | {"size": args[-1]}
    size = _plain(kwargs.pop("size", None))
    bound = signature.bind(None, *args, **kwargs)
    bound.apply_defaults()
    parameters = [as_float(as_array(value)) for value in bound.args[1:]]
    shape = np.broadcast_shapes(*(one.shape for one in parameters))
    if not everywhere(sampler.is_usual(*parameters)):
        spare = cls(np.random.PCG64(0))
        getattr(spare, name)(*map(concrete, parameters), size)  # NumPy's own error
        return without_a_rule(getattr(cls, name), (generator, *parameters, size), {})
    source, *settings = sampler.standard
    standard = getattr(cls, source)(generator, *(np.full(shape, one) for one in settings), size)
    with np.errstate(all="ignore"):  # as in NumPy's own loops
        result = sampler.formula(standard, *parameters)
    if type(standard) is float:
        return python_floats.as_float(result)
    return result if result.ndim else result[...]


def _gamma(cls: Any, generator: Any, /, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    if has_derivative(shape := as_array(shape)):
        refuse(
            "A draw from a gamma distribution has no derivative in its shape.",
            "Draw uniform numbers, and pass them to scipy.stats.gamma.ppf.",
            shape,
        )
    shape, scale = concrete(shape), as_array(scale)
    scale = np.broadcast_to(scale, np.broadcast_shapes(shape.shape, scale.shape))
    sampler = _Sampler(lambda z, shape, scale: scale * z, ("standard_gamma", shape), _ends_in_scale)
    return _draw(cls, "gamma", sampler, generator, shape, scale, size)


def _square_root(cov: Any, method: str, check_valid: str, tol: float) -> Any:
    """The factor that NumPy multiplies standard draws by, from the right."""
    if method == "cholesky":
        return np.linalg.cholesky(cov).T
    if method == "eigh":
        values, vectors = np.linalg.eigh(cov)
        factor = (vectors * np.sqrt(abs(values))).T
    else:
        left, values, right = np.linalg.svd(cov)
        factor = np.sqrt(values)[:, None] * (right if method == "older svd" else left.T)
    if check_valid != "ignore" and not (
        everywhere(~(values < -tol))
        if method == "eigh"
        else np.allclose(right.T * values @ right, cov, tol, tol)
    ):
        complaint = "covariance is not symmetric positive-semidefinite."
        if check_valid == "raise":
            raise ValueError(complaint)
        warnings.warn(complaint, RuntimeWarning, stacklevel=2)
    return factor


def _multivariate_normal(
    cls: Any,
    generator: Any,
    /,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: float = 1e-8,
    **options: Any,
) -> Any:
    mean, cov, size = as_float(as_array(mean)), as_float(as_array(cov)), _plain(size)
    is_traced = isinstance(cov, Tracer)
    # With a traced covariance, these are standard draws: each factor of the identity is itself.
    stand_in = np.eye(*cov.shape) if is_traced and cov.ndim == 2 else concrete(cov)
    settings = size, check_valid, _plain(tol)
    draws = cls.multivariate_normal(generator, np.zeros(mean.shape), stand_in, *settings, **options)
    if is_traced:
        method = options.get("method", "svd") if cls is np.random.Generator else "older svd"
        draws = draws @ _square_root(cov, method, check_valid, tol)
    return mean + draws


for _class in _GENERATORS:
    _own = _SAMPLERS | ({} if _class is np.random.Generator else {"uniform": _OLDER_UNIFORM})
    for _name, _sampler in _own.items():
        implements_method(_class, _name)(functools.partial(_draw, _class, _name, _sampler))
    implements_method(_class, "gamma")(functools.partial(_gamma, _class))
    implements_method(_class, "multivariate_normal")(
        functools.partial(_multivariate_normal, _class)
    )
