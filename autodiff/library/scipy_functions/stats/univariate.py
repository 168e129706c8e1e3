"""The methods of univariate distributions, frozen or not: location, scale, support and validity.

No branch is taken on a traced value. Outside the support and for invalid parameters, `choose`
gives what SciPy gives, and it records nothing where constants settle the matter.
"""

import functools
import inspect
from typing import Any

import numpy as np
from numpy import inf, nan
from scipy import stats
from scipy.stats.distributions import rv_frozen

from autodiff.interception.hook.calls import trace_into
from autodiff.library.scipy_functions.common import (
    both,
    choose,
    detached,
    either,
    is_constant,
    real,
    require_constant,
)
from autodiff.library.scipy_functions.stats.continuous import CONTINUOUS
from autodiff.library.scipy_functions.stats.discrete import DISCRETE
from autodiff.library.scipy_functions.stats.family import Family
from autodiff.library.scipy_functions.stats.powers import product, total
from autodiff.tracing.lifting import has_derivative, map_leaves, shown
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import implements_method
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import Tracer

FAMILIES = CONTINUOUS | DISCRETE
# By exact class, since a subclass may have any density. Freezing makes a new instance.
_NAMES = {type(getattr(stats, name)): name for name in FAMILIES}
#: What each function is below the support and above it.
_LIMITS = {"cdf": (0.0, 1.0), "sf": (1.0, 0.0), "logcdf": (-inf, 0.0), "logsf": (0.0, -inf)}
_MOMENTS = "mean", "var", "std"
_OPPOSITE = {"cdf": "sf", "sf": "cdf"}


def methods_of(name: str) -> list[str]:
    """The methods of ``scipy.stats.<name>`` that can be differentiated."""
    family = FAMILIES[name]
    return [
        *(("logpmf", "pmf") if name in DISCRETE else ("logpdf", "pdf")),
        *(_LIMITS if family.cdf else ()),
        *(("ppf", "isf") if family.ppf else ()),
        *(_MOMENTS if family.moments else ()),
    ]


class _DistributionCall:
    """One call of a method, with its parameters parsed."""

    def __init__(self, name: str, method: str, args: tuple, kwargs: dict[str, Any]) -> None:
        self.family: Family = FAMILIES[name]
        self.title, self.discrete = f"scipy.stats.{name}.{method}", name in DISCRETE
        dist = getattr(stats, name)
        shapes, loc, scale = dist._parse_args(*args, **kwargs)
        self.shapes, self.loc, self.scale = [*map(real, shapes)], real(loc), real(scale)
        self._named = dict(zip((dist.shapes or "").split(", "), self.shapes, strict=False))
        self._require_constant(self.family.counts)
        self.low, self.high = self.family.ends(*self.shapes)
        self.is_unbounded = is_constant(self.high, inf)

    def _require_constant(self, names: tuple[str, ...]) -> None:
        for name in names:
            require_constant(self.title, f"parameter {name}", self._named[name])

    def _if_valid(self, value: Any) -> Any:
        return choose(both(self.family.valid(*self.shapes), self.scale > 0), value, nan)

    def _standardise(self, x: Any) -> tuple[Any, Any]:
        """The standard point, and what to compare with the lower end: a constant, if possible."""
        shifted = x if is_constant(self.loc, 0) else x - self.loc
        if self.discrete:
            require_constant(self.title, "count or its loc", shifted)
        z = shifted if is_constant(self.scale, 1) else shifted / self.scale
        return z, shifted if is_constant(self.low, 0) else z

    def _below(self, signed: Any) -> Any:
        """Whether a point is below the support. The end is left to the formulas, for its slope."""
        if is_constant(self.low, -inf):
            return False
        return signed <= self.low if self.family.is_flat_at_ends else signed < self.low

    def density(self, x: Any, *, log: bool) -> Any:
        z, signed = self._standardise(x)
        above = (self.family.is_open and z == inf) if self.is_unbounded else z > self.high
        outside = either(self._below(signed), above, self.discrete and np.floor(z) < z)
        kernel, constant = self.family.log_density(z, *self.shapes)
        if not is_constant(self.scale, 1):
            constant = constant - np.log(self.scale)
        if self.shapes or not is_constant(self.low, -inf):
            constant = self._if_valid(constant)  # otherwise the log of the scale sees to it
        powers = self.family.powers(z, *self.shapes)
        if log:
            inside = total([kernel, constant, *(power.log() for power in powers)])
        else:
            inside = product(powers, [kernel, constant])
        if is_constant(outside, False):
            return inside
        return np.where(outside, self._if_valid(-inf if log else 0.0), inside)

    def _tail(self, method: str, z: Any) -> Any:
        if formula := getattr(self.family, method):
            return formula(z, *self.shapes)
        method = method.removeprefix("log")
        value, rest = self._tail(method, z), self._tail(_OPPOSITE[method], z)
        return np.where(value < 0.5, np.log(value), np.log1p(-rest))

    def tail(self, x: Any, method: str) -> Any:
        z, signed = self._standardise(x)
        if self.discrete:
            z, below, above = np.floor(z), z < self.low, z >= self.high
        else:
            below, above = self._below(signed), z == inf if self.is_unbounded else z > self.high
        first, last = _LIMITS[method]
        value = choose(below, first, choose(above, last, self._tail(method, z)))
        return self._if_valid(choose(np.isnan(z), nan, value) if self.discrete else value)

    def _end(self, end: Any, quantile: Any, mass: Any, inwards: float) -> Any:
        """An end of the support, with the derivatives of a quantile whose outer `mass` is zero."""
        # Where the density fades away, the slope is infinite, as that of a square root is.
        fades = either(self.family.is_flat_at_ends, np.isinf(end))
        if is_constant(fades, True):
            return end + inwards * np.sqrt(mass)
        change = choose(fades, inwards * np.sqrt(mass), quantile - detached(quantile))
        return detached(end) + change

    def quantile(self, q: Any, method: str) -> Any:
        first, last = (self.low, self.high) if method == "ppf" else (self.high, self.low)
        z = getattr(self.family, method)(q, *self.shapes)
        if has_derivative(q):
            rising = 1.0 if method == "ppf" else -1.0
            first, last = self._end(first, z, q, rising), self._end(last, z, 1 - q, -rising)
        z = choose(both(q > 0, q < 1), z, choose(q == 0, first, choose(q == 1, last, nan)))
        return self._if_valid(z * self.scale + self.loc)

    def moment(self, method: str) -> Any:
        assert self.family.moments is not None
        mean, variance = self.family.moments(*self.shapes)
        if method == "mean":
            return self._if_valid(mean * self.scale + self.loc)
        spread = variance * self.scale**2 if method == "var" else np.sqrt(variance) * self.scale
        return self._if_valid(choose(np.isnan(self.loc), nan, spread))

    def run(self, method: str, *point: Any) -> Any:
        with np.errstate(all="ignore"):
            if method in _LIMITS:
                result = self.tail(point[0], method)
            elif method in ("ppf", "isf"):
                result = self.quantile(point[0], method)
            elif point:
                result = self.density(point[0], log=method.startswith("log"))
            else:
                result = self.moment(method)
        inputs = (*point, *self.shapes, self.loc, self.scale)
        shape = np.broadcast_shapes(*(one.shape for one in inputs))
        result = real(result)
        if result.shape != shape:
            result = np.broadcast_to(result, shape).copy()
        return result if shape else result[()]


def _name_of(dist: Any) -> str | None:
    """The family of `dist`, unless it has none or its support has been changed."""
    name = _NAMES.get(type(dist))
    standard = getattr(stats, name) if name else dist
    return name if (dist.a, dist.b) == (standard.a, standard.b) else None


def _freeze(dist: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy only keeps the parameters of a family of ours, and needs no hook for that."""
    if _name_of(dist) is None:
        return trace_into(dist.freeze, args, kwargs)
    return dist.freeze(*args, **kwargs)


def _is_unsigned(value: Any) -> bool:
    return isinstance(value, (Tracer, np.ndarray, np.generic)) and value.dtype.kind == "u"


def _refuse_if_wrapped(title: str, original: Any, args: tuple, kwargs: dict[str, Any]) -> None:
    """SciPy negates some shape parameters, and then an unsigned one wraps round."""
    given = (*args, *kwargs.values())
    if not any(map(_is_unsigned, given)):
        return

    def plainly(unsigned_as: Any) -> Any:
        plain = [map_leaves(shown, one) for one in given]
        plain = [unsigned_as(one) if _is_unsigned(one) else one for one in plain]
        return original(*plain[: len(args)], **dict(zip(kwargs, plain[len(args) :], strict=True)))

    with np.errstate(all="ignore"):
        agree = np.allclose(plainly(np.asarray), plainly(real), 1e-3, 0, equal_nan=True)
    if not agree:
        problem = f"{title} gives a wrong result for these unsigned integers."
        refuse(problem, "Convert them with .astype(float) first.", *given)


def _call(method: str, dist: Any, /, *args: Any, **kwargs: Any) -> Any:
    name, title, original = _name_of(dist), _title(dist, method), getattr(dist, method)
    if name is None or method not in methods_of(name):
        return trace_into(original, args, kwargs, title)
    _refuse_if_wrapped(title, original, args, kwargs)
    if method in _MOMENTS:
        return _DistributionCall(name, method, args, kwargs).run(method)
    keyword = "q" if method in ("ppf", "isf") else "k" if name in DISCRETE else "x"
    if not args and keyword not in kwargs:
        raise TypeError(f"{method}() missing 1 required positional argument: '{keyword}'")
    point = args[0] if args else kwargs.pop(keyword)
    return _DistributionCall(name, method, args[1:], kwargs).run(method, real(point))


def _title(dist: Any, method: str) -> str:
    is_scipys = type(getattr(stats, dist.name, None)) is type(dist)
    return f"scipy.stats.{dist.name}.{method}" if is_scipys else f"{type(dist).__name__}.{method}"


def _call_frozen(method: str, frozen: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not holds_traced([args, frozen.args, *kwargs.values(), *frozen.kwds.values()]):
        return getattr(frozen, method)(*args, **kwargs)
    point = inspect.signature(getattr(frozen, method)).bind(*args, **kwargs).args
    return _call(method, frozen.dist, *point, *frozen.args, **frozen.kwds)


for _class in (stats.rv_continuous, stats.rv_discrete):
    implements_method(_class, "__call__", "freeze")(_freeze)
for _method in ("logpdf", "pdf", "logpmf", "pmf", *_LIMITS, "ppf", "isf", *_MOMENTS):
    _implementation = functools.partial(_call, _method)
    for _class in (stats.rv_continuous, stats.rv_discrete):
        if hasattr(_class, _method):
            implements_method(_class, _method)(_implementation)
    # A frozen distribution may hold traced parameters, whatever the arguments of the call.
    implements_method(rv_frozen, _method, always=True)(functools.partial(_call_frozen, _method))
