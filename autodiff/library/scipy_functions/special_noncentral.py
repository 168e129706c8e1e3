"""The noncentral distributions, as the mixtures that they are.

Those of chi-squared and F are sums of central ones with Poisson weights. That of t is an integral
of normal ones over their scale.
"""

import functools
import math
from typing import Any

import numpy as np
from scipy.special import _ufuncs as sc

from autodiff.library.scipy_functions.common import choose, detached, times
from autodiff.library.scipy_functions.special_forms import (
    Formula,
    register,
    register_model,
    with_slopes,
)
from autodiff.rules.incomplete import FLAT_EXPONENT
from autodiff.tracing.lifting import concrete, has_derivative
from autodiff.tracing.primitives import rule
from autodiff.tracing.refusal import GIVE_A_RULE, refuse

_MOST_TERMS = 4096
_STEP = 0.3
_GRID = _STEP * np.arange(-88, 35)
#: The trapezoid rule in deviations from a peak, stretched on the left, where the tail may be long.
_NODES = _GRID - np.exp(-_GRID / 2 - 3)
_WEIGHTS = _STEP * (1 + np.exp(-_GRID / 2 - 3) / 2)


def _leading(vector: np.ndarray, *operands: Any) -> np.ndarray:
    """`vector` along a new first axis, before those of the operands."""
    return vector.reshape(-1, *[1] * max(map(np.ndim, operands)))


def _powers(rest: Any, *pairs: tuple[Any, Any]) -> Any:
    """``exp(rest)`` times each base to its exponent, with the right slopes at a base of zero."""
    product = 1.0
    for base, exponent in pairs:
        modest = choose(exponent < FLAT_EXPONENT, exponent, 0.0)
        product, rest = product * base**modest, rest + times(exponent - modest, np.log(base))
    return product * np.exp(rest)


def _poisson_mixture(term: Formula, mean: Any, peak: Any, *operands: Any) -> Any:
    """The largest term is not beyond `peak`. The count is a power of two, so it seldom changes."""
    last = np.max(np.where(np.isfinite(peak), peak, 0.0), initial=0.0)
    count = 2 ** int(concrete(np.ceil(np.log2(last + 9 * np.sqrt(last) + 20))))
    if count > _MOST_TERMS:
        problem = "A noncentral distribution has no derivative rule so far from the central one."
        refuse(problem, GIVE_A_RULE, mean, *operands)
    j = _leading(np.arange(float(count)), mean, *operands)
    return np.sum(_powers(-mean - sc.gammaln(j + 1), (mean, j)) * term(j), 0)


def _is_lower(cdf: np.ufunc, *operands: Any) -> Any:
    """Whether the lower tail is the lesser one, in which a slope is not a small difference."""
    return cdf(*map(detached, operands)) < 0.5


def _chi_squared(x: Any, df: Any, centre: Any, sign: int) -> Any:
    """The mass below x for a `sign` of 1, that above it for -1, and the density for 0."""
    a, x, mean = df / 2, x / 2, centre / 2

    def term(j: Any) -> Any:
        if not sign:
            return 0.5 * _powers(-x - sc.gammaln(a + j), (x, a + j - 1))
        is_lower = _is_lower(sc.chndtr, 2 * x, df, centre)
        return sign * np.where(is_lower, sc.gammainc(a + j, x), -sc.gammaincc(a + j, x))

    return _poisson_mixture(term, mean, np.fmax(mean, np.sqrt(mean * x)), x, df)


def _with_degrees(name: str, sign: int, x: Any, df: Any, centre: Any) -> Any:
    """The rule has the slopes in the other two arguments, and is much quicker."""
    if not has_derivative(df):
        return rule(name, x, df, centre)
    value = rule(name, x, detached(df), centre)
    return rule("graft", value, _chi_squared(x, df, centre, sign)) if value.size else value


def _f(x: Any, dfn: Any, dfd: Any, centre: Any, sign: int) -> Any:
    """With the `sign` of `_chi_squared`."""
    a, b, mean, total = dfn / 2, dfd / 2, centre / 2, dfn * x + dfd
    share, rest = dfn * x / total, dfd / total

    def term(j: Any) -> Any:
        if not sign:
            return dfn / dfd * _powers(-sc.betaln(a + j, b), (share, a + j - 1), (rest, b + 1))
        pick = functools.partial(choose, _is_lower(sc.ncfdtr, dfn, dfd, centre, x))
        return pick(sign, -sign) * sc.betainc(pick(a + j, b), pick(b, a + j), pick(share, rest))

    return _poisson_mixture(term, mean, mean + np.sqrt(mean * b * share), x, dfn, dfd)


def _over_scale(t: Any, df: Any, centre: Any, power: int) -> Any:
    """The mean of ``s ** power * norm.pdf(t * s - centre)``, where ``df * s * s`` is chi-squared.

    The nodes are even in ``log(s)`` around the peak. The integral does not depend on them.
    """
    square, pull, count = (detached(one) for one in (df + t * t, t * centre, df + power))
    root = np.sqrt(pull * pull + 4 * square * count)
    peak = choose(pull > 0, (root + pull) / (2 * square), 2 * count / (root - pull))
    width = np.fmin((square * peak * peak + count) ** -0.5, 0.4)
    u = np.log(peak) + width * _leading(_NODES, peak)
    half = df / 2
    exponent = half * (2 * u - np.expm1(2 * u)) + power * u - 0.5 * (t * np.exp(u) - centre) ** 2
    scale = half * (np.log(half) - 1) - sc.gammaln(half)
    total = np.sum(_leading(_WEIGHTS, peak) * np.exp(exponent + scale), 0)
    return math.sqrt(2 / math.pi) * width * total


def _t_cdf(t: Any, df: Any, centre: Any) -> Any:
    return with_slopes(
        (t, lambda: _over_scale(t, df, centre, 1)), (centre, lambda: -_over_scale(t, df, centre, 0))
    )


for _name, _sign in (("chndtr", 1), ("_ncx2_sf", -1), ("_ncx2_pdf", 0)):
    register(_name, functools.partial(_with_degrees, _name, _sign))
for _name, _sign in (("_ncf_cdf", 1), ("_ncf_sf", -1), ("_ncf_pdf", 0)):
    register_model(_name, functools.partial(_f, sign=_sign))
register_model("ncfdtr", lambda dfn, dfd, centre, x: _f(x, dfn, dfd, centre, 1))
register_model("_ncx2_cdf", sc.chndtr)
register_model("_ncx2_ppf", sc.chndtrix, fixed=(1,))
register_model("_nct_pdf", functools.partial(_over_scale, power=1))
register_model("_nct_cdf", _t_cdf, fixed=(1,))
register_model("_nct_sf", lambda *inputs: -_t_cdf(*inputs), fixed=(1,))
register_model("nctdtr", lambda df, centre, t: _t_cdf(t, df, centre), fixed=(0,))
