"""`brentq`, `bisect`, `newton` and `root_scalar`."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from autodiff.drivers.routines import EPSILON, FAILED, MAIN, SOLVED
from autodiff.drivers.zeros import (
    BISECTION,
    BRENT,
    FLAT,
    HALLEY,
    MET_NAN,
    NEWTON,
    SAME_SIGNS,
    SECANT,
    SearchSettings,
)
from autodiff.interception.hook import hooked
from autodiff.library.scipy_functions.common import real
from autodiff.solvers.body import Body, Direction, detached, joined, written
from autodiff.solvers.partial_results import Solution
from autodiff.solvers.roots import Root, RootSearch
from autodiff.solvers.takeover import refuse_options, setting, takes_over
from autodiff.solvers.user_bodies import BodyJob, UserBodies, numbers_from, warn_in_each_call
from autodiff.tracing.lifting import peek
from autodiff.tracing.refusal import refuse

_NAMES = {
    BISECTION: "bisect",
    BRENT: "brentq",
    SECANT: "secant",
    NEWTON: "newton",
    HALLEY: "halley",
}
_LEAST_RTOL = 4 * EPSILON
#: A root may be so many tolerances from the true one, and then so much more for rounding.
_SLACK, _ROUNDING = 10, 1e-7


class _Found(NamedTuple):
    roots: Any
    statuses: np.ndarray
    method: int

    def reported(self, root: Any) -> Solution:
        converged = bool(self.statuses[0] == SOLVED)
        flag = "converged" if converged else "convergence error"
        return Solution(converged=converged, flag=flag, root=root, method=_NAMES[self.method])


def _settings(
    solver: str, method: int, size: int, xtol: Any, rtol: Any, most: Any
) -> SearchSettings:
    xtol, rtol = float(setting(solver, "xtol", xtol)), float(setting(solver, "rtol", rtol))
    if xtol <= 0:
        raise ValueError(f"xtol too small ({xtol:g} <= 0)")
    if method < SECANT and rtol < _LEAST_RTOL:
        raise ValueError(f"rtol too small ({rtol:g} < {_LEAST_RTOL:g})")
    if operator.index(most) < (method >= SECANT):
        raise ValueError("maxiter must be greater than 0")
    return SearchSettings(method, size, xtol, rtol, operator.index(most))


def _with_slope(body: Body) -> Body:
    def both(x: Any) -> Any:
        return joined(body(x), body.push(x, Direction.of(1.0)))

    return written(both, body.input_count)


def _find(solver: str, job: BodyJob, first: Any, second: Any, settings: SearchSettings) -> _Found:
    """The job gives the function, and then any derivatives of it that the user has written.

    Those only steer the search. The derivative of a root comes from the function itself.
    """
    user, n = UserBodies(solver, joined(first), {MAIN: job}), settings.size
    body = user.bodies[MAIN]
    lacks_slope = settings.method == NEWTON and body.output_count == n
    search = RootSearch(_with_slope(body) if lacks_slope else body, settings)
    x = detached(first, second, user.parameters)
    out = search(x)
    statuses, roots = user.outcome(search, x, out[:n]), out[n:]
    slack = (
        _SLACK * settings.xtol + (_SLACK * settings.rtol + _ROUNDING) * abs(roots) + _ROUNDING**2
    )
    root = Root(written(lambda x: body(x)[:n], body.input_count))
    roots = root.of(roots, np.where(out[:n] == SOLVED, slack, -1.0), user.parameters)
    return _Found(roots, statuses, settings.method)


def _job(functions: list[Any], args: Any, shape: tuple[int, ...] = ()) -> BodyJob:
    def values(head: Any) -> Any:
        points = (head.reshape(shape).copy()[()] for _ in functions)
        pairs = zip(functions, points, strict=True)
        return joined(*(numbers_from(f, x, *args, size=len(head)) for f, x in pairs))

    return BodyJob(values, (functions, args))


def _in_bracket(
    solver: str, method: int, job: BodyJob, a: Any, b: Any,
    xtol: Any = 2e-12, rtol: Any = _LEAST_RTOL, maxiter: Any = 100, **others: Any,
) -> _Found:  # fmt: skip
    refuse_options(solver, **others)
    found = _find(solver, job, real(a), real(b), _settings(solver, method, 1, xtol, rtol, maxiter))
    if found.statuses[0] == SAME_SIGNS:
        raise ValueError("f(a) and f(b) must have different signs")
    return found


def _bracketing(solver: Any, method: int) -> Callable[..., Any]:
    @takes_over(solver)
    def search(
        f: Any, args: Any = (), full_output: bool = False, disp: bool = True, **options: Any
    ) -> Any:
        job = _job([f], args if isinstance(args, tuple) else (args,))
        found = _in_bracket(f"scipy.optimize.{_NAMES[method]}", method, job, **options)
        root = found.roots[0]
        if found.statuses[0] == MET_NAN:
            raise ValueError(
                f"The function value at x={peek(root)} is NaN; solver cannot continue."
            )
        if found.statuses[0] == FAILED and disp:
            raise RuntimeError(
                f"Failed to converge after {options.get('maxiter', 100)} iterations."
            )
        return (root, found.reported(root)) if full_output else root

    return search


brentq, bisect = _bracketing(optimize.brentq, BRENT), _bracketing(optimize.bisect, BISECTION)


def _nearby(
    solver: str, method: int, job: BodyJob, x0: Any, x1: Any = None,
    tol: Any = 1.48e-8, rtol: Any = 0.0, maxiter: Any = 50, **others: Any,
) -> _Found:  # fmt: skip
    refuse_options(solver, **others)
    first, is_array = joined(real(x0)), np.size(x0) > 1
    if x1 is None or is_array:
        step = EPSILON**0.33 if is_array else 1e-4
        x1 = first * (1 + step) + np.where(first >= 0, step, -step)
    elif method == SECANT and x1 == x0:
        raise ValueError("x1 and x0 must be different")
    settings = _settings(solver, method, len(first), tol, 0.0 if is_array else rtol, maxiter)
    return _find(solver, job, first, real(x1), settings)


def _flatness(found: _Found) -> str:
    return "Tolerance reached." if found.method == SECANT else "Derivative was zero."


@takes_over(optimize.newton)
def newton(
    func: Any, x0: Any, fprime: Any = None, args: Any = (), fprime2: Any = None,
    full_output: bool = False, disp: bool = True, **options: Any,
) -> Any:  # fmt: skip
    solver, shape = "scipy.optimize.newton", np.shape(x0 := real(x0))
    functions = [func] if fprime is None else [func, fprime, *filter(None, [fprime2])]
    refuse_options(solver, full_output=full_output and x0.size > 1)
    found = _nearby(solver, len(functions) - 1, _job(functions, args, shape), x0, **options)
    root, failed = found.roots.reshape(shape).copy()[()], found.statuses == FAILED
    failure = f"to converge after {options.get('maxiter', 50)} iterations"
    if x0.size > 1:
        if failed.all():
            raise RuntimeError(f"all failed {failure}")
        if found.statuses.any():
            problem = f"some failed {failure}" if failed.any() else "some derivatives were zero"
            warn_in_each_call(found.roots, problem, RuntimeWarning)
        return root
    cause = f"{_flatness(found)} " if found.statuses[0] == FLAT else ""
    if found.statuses[0] != SOLVED and disp:
        raise RuntimeError(f"{cause}Failed {failure}, value is {peek(root)}.")
    if cause:
        warn_in_each_call(found.roots, _flatness(found), RuntimeWarning)
    return (root, found.reported(root)) if full_output else root


def _method_for(name: Any, bracket: Any, x0: Any, x1: Any, fprime: Any, fprime2: Any) -> int:
    if name:
        methods = {known: method for method, known in _NAMES.items()}
        if name.lower() in ("brenth", "ridder", "toms748"):
            refuse(
                f"scipy.optimize.root_scalar has no derivative rule with the method {name}.",
                "Use brentq or bisect.",
            )
        if name.lower() not in methods:
            raise ValueError(f"Unknown solver {name}")
        return methods[name.lower()]
    if bracket is not None:
        return BRENT
    if x0 is None:
        raise ValueError(
            "Unable to select a solver as neither bracket nor starting point provided."
        )
    return HALLEY if fprime and fprime2 else NEWTON if fprime or x1 is None else SECANT


def _job_with_derivatives(f: Any, args: Any, derivatives: list[Any], count: int) -> BodyJob:
    """For `root_scalar`, where a derivative that is True is one more of the results of `f`."""
    in_f = max([k + 1 for k, one in enumerate(derivatives) if one and not callable(one)], default=0)

    def values(head: Any) -> Any:
        first = hooked(f)(head[0], *args)
        own = list(first[: 1 + in_f]) if in_f else [first]
        rest = (hooked(one)(head[0], *args) for one in derivatives[in_f:count] if one)
        numbers = joined(*own[: 1 + count], *rest)
        if len(numbers) > 1 + count:
            raise ValueError(f"expected {f!r} and its derivatives to give one number each")
        return numbers

    return BodyJob(values, (f, derivatives, args))


@takes_over(optimize.root_scalar)
def root_scalar(
    f: Any, args: Any = (), method: Any = None, bracket: Any = None, fprime: Any = None,
    fprime2: Any = None, x0: Any = None, x1: Any = None, options: Any = None, **tolerances: Any,
) -> Solution:  # fmt: skip
    solver, args = "scipy.optimize.root_scalar", args if isinstance(args, tuple) else (args,)
    fprime = True if fprime2 and not callable(fprime2) else fprime
    method = _method_for(method, bracket, x0, x1, fprime, fprime2)
    options = {k: v for k, v in tolerances.items() if v is not None} | (options or {})
    job = _job_with_derivatives(f, args, [fprime, fprime2], max(method, 0))
    if method < SECANT:
        if bracket is None:
            raise ValueError(f"Bracket needed for {_NAMES[method]}")
        found = _in_bracket(solver, method, job, bracket[0], bracket[1], **options)
        return found.reported(found.roots[0])
    if x0 is None:
        raise ValueError(f"x0 must not be None for {_NAMES[method]}")
    if method == HALLEY and not (fprime and fprime2):
        raise ValueError("fprime and fprime2 must be specified for halley")
    if np.size(x0) > 1:
        refuse(f"{solver} has no derivative rule for an array x0.", "Use scipy.optimize.newton.")
    options = {"tol" if name == "xtol" else name: value for name, value in options.items()}
    found = _nearby(solver, method, job, x0, x1, **options)
    if found.statuses[0] == FLAT:
        warn_in_each_call(found.roots, _flatness(found), RuntimeWarning)
    return found.reported(found.roots[0])
