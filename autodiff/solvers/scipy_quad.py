"""`quad`. Its range is mapped to the unit interval, so the limits are parameters like any other."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import integrate

from autodiff.drivers.kronrod import ERROR, INTEGRALS
from autodiff.drivers.routines import EPSILON, MAIN, SOLVED
from autodiff.library.scipy_functions.common import real
from autodiff.solvers.body import detached, joined, times
from autodiff.solvers.equations import Equation
from autodiff.solvers.integrals import Integral
from autodiff.solvers.switches import has_switches, kink_counter
from autodiff.solvers.takeover import refuse_options, setting, takes_over, tightened
from autodiff.solvers.user_bodies import BodyJob, UserBodies, numbers_from, warn_in_each_call
from autodiff.tracing.refusal import refuse

_QUAD, _TOLERANCE = "scipy.integrate.quad", 1.49e-8
#: Halving needs more pieces than SciPy's extrapolation does, so this many are always allowed.
_PIECES = 4000


def _between_finite(f: Callable[[Any], Any], limits: Any, u: Any) -> Any:
    """Both limits are met exactly, so two ranges agree on the side of a branch where they meet."""
    u, a, b = joined(u, limits)  # or the width would be a parameter of its own
    width = b - a
    rounding = b - (a + width)
    return times(width, f(a + width * u + rounding * u))


def _on_unit_interval(f: Callable[[Any], Any], a: Any, b: Any) -> Callable[[Any], Any]:
    """A function whose integral from 0 to 1 is that of `f` from `a` to `b`.

    Even plain limits become parameters, so that integrals over other ranges share one body.
    """
    if np.isfinite(a) and np.isfinite(b):
        return functools.partial(_between_finite, f, joined(a, b))
    if np.isnan(a) or np.isnan(b) or a == b:
        return lambda u: joined(0.0 if a == b else np.nan)
    sign = 1.0 if a < b else -1.0
    if np.isfinite(a) or np.isfinite(b):
        start, side = joined(a, sign) if np.isfinite(a) else joined(b, -sign)
        return lambda u: sign * f(start + side * (1 - u) / u) / u / u
    return lambda u: sign * (f((1 - u) / u) + f((u - 1) / u)) / u / u


def _edges(a: Any, b: Any, points: Any) -> list[Any]:
    if points is None or not len(points):
        return [a, b]
    if not (np.isfinite(a) and np.isfinite(b)):
        raise ValueError("Infinity inputs cannot be used with break points.")
    low, high = (a, b) if a <= b else (b, a)
    inside = sorted(point for point in real(points) if low < point < high)
    return [a, *(inside if low is a else inside[::-1]), b]


def _tighten(given: Mapping[str, Any], scale: float) -> dict[str, Any]:
    return {
        "epsabs": tightened(given.get("epsabs"), _TOLERANCE, scale),
        "epsrel": tightened(given.get("epsrel"), _TOLERANCE, scale, 1e-12),
        "limit": max(given.get("limit", 0), _PIECES),
    }


@takes_over(integrate.quad, _tighten)
def quad(
    func: Any, a: Any, b: Any, args: Any = (), epsabs: Any = _TOLERANCE, epsrel: Any = _TOLERANCE,
    limit: int = 50, points: Any = None, **others: Any,
) -> tuple[Any, Any]:  # fmt: skip
    if not callable(func):
        refuse(
            f"{_QUAD} has no derivative rule for a compiled integrand.", "Pass a Python function."
        )
    for_weights = "maxp1", "limlst"
    refuse_options(_QUAD, **{k: v for k, v in others.items() if k not in for_weights})
    args = args if isinstance(args, tuple) else (args,)
    epsabs, epsrel = setting(_QUAD, "epsabs", epsabs), setting(_QUAD, "epsrel", epsrel)
    if epsabs <= 0 and epsrel < 50 * EPSILON:
        raise ValueError(
            "If 'epsabs'<=0, 'epsrel' must be greater than both 5e-29 and 50*(machine epsilon)."
        )
    edges = _edges(real(a)[()], real(b)[()], points)

    def integrand(t: Any) -> Any:
        return numbers_from(func, t, *args, size=1)

    def between(a: Any, b: Any, atol: float) -> Any:
        mapped = _on_unit_interval(integrand, a, b)
        job = BodyJob(lambda head: mapped(head[0]), (func, args))
        user = UserBodies(_QUAD, joined(0.5, 0.0), {MAIN: job})
        body, zero = user.bodies[MAIN], np.float64(0)
        if np.isinf(a) and a == -b and (has_switches(body, (0,)) or kink_counter(body)):
            # Folding the line, as SciPy does, would lay the jumps at t and -t on each other.
            return between(a, zero, atol / 2) + between(zero, b, atol / 2)
        pieces, is_infinite = max(int(limit), _PIECES), not np.isfinite(a) & np.isfinite(b)
        problem = Integral(Equation(body, 1), float(epsrel), pieces, is_infinite)
        x = joined(atol, user.parameters)
        out = problem(x)
        if user.outcome(problem, x, out[:1])[0] != SOLVED:
            message = "The integral has not converged. It may be divergent, or too singular."
            warn_in_each_call(out, message, integrate.IntegrationWarning)
        return joined(out[INTEGRALS], detached(out[ERROR]))

    atol = max(epsabs, 0.0) / (len(edges) - 1)
    first, *rest = (between(*ends, atol) for ends in itertools.pairwise(edges))
    total = sum(rest, first)
    return total[0], total[1]
