"""`solve_ivp` and `odeint`."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import integrate

from autodiff.drivers.integration import (
    AT_AN_EVENT,
    LAST_STATE,
    LAST_TIME,
    TOO_MANY_EVENTS,
    TOO_MANY_STEPS,
    VALLEYS,
)
from autodiff.drivers.routines import EPSILON, EVENTS, FAILED, MAIN, SOLVED
from autodiff.drivers.stepper import MOST_STEPS
from autodiff.drivers.valleys import VALLEY_NUMBERS
from autodiff.library.scipy_functions.common import everywhere, real
from autodiff.pipeline.failed_solvers import note_solver_failure
from autodiff.solvers.body import detached, joined, undefined_where
from autodiff.solvers.equations import Equation
from autodiff.solvers.event_times import event_times
from autodiff.solvers.flows import METHODS, Events, Flow, Stepping
from autodiff.solvers.partial_results import Ends, Solution
from autodiff.solvers.takeover import refuse_options, setting, takes_over, tightened
from autodiff.solvers.user_bodies import BodyJob, UserBodies, numbers_from, warn_in_each_call
from autodiff.tracing.lifting import concrete
from autodiff.tracing.primitives import rule
from autodiff.tracing.refusal import refuse

_SOLVE_IVP, _ODEINT = "scipy.integrate.solve_ivp", "scipy.integrate.odeint"
_MESSAGES = {
    SOLVED: "The solver successfully reached the end of the integration interval.",
    AT_AN_EVENT: "A termination event occurred.",
    FAILED: "Required step size is less than spacing between numbers.",
    TOO_MANY_STEPS: f"The solver gave up after {MOST_STEPS} steps.",
}
_LEAST_RTOL, _ODEINT_TOLERANCE = 100 * EPSILON, 1.49012e-8
_MOST_EVENTS = 1000
#: Options that only tell SciPy about the Jacobian. The exact one is used instead.
_ABOUT_THE_JACOBIAN = "jac", "jac_sparsity", "lband", "uband"


def _tolerances(solver: str, rtol: Any, atol: Any, size: int) -> tuple[float, np.ndarray]:
    rtol, atol = setting(solver, "rtol", rtol), np.asarray(setting(solver, "atol", atol), float)
    if atol.ndim and atol.shape != (size,):
        raise ValueError("`atol` has wrong shape.")
    if np.any(atol < 0):
        raise ValueError("`atol` must be positive.")
    return max(float(np.min(rtol)), _LEAST_RTOL), np.broadcast_to(atol, size)


def _first_state(solver: str, y0: Any) -> Any:
    if y0.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    if not len(y0):
        refuse(f"{solver} has no derivative rule for an empty state.", "Leave the call out.")
    return y0


def _rule_of(event: Any) -> tuple[float, float]:
    terminal = getattr(event, "terminal", None) or math.inf
    if terminal < 1 or (terminal < math.inf and int(terminal) != terminal):
        raise ValueError(
            "The `terminal` attribute of each event must be a boolean or positive integer."
        )
    return float(getattr(event, "direction", 0)), float(terminal)


class _Integration:
    """One run, and the derivatives of what it has found."""

    def __init__(
        self,
        user: UserBodies,
        stepping: Stepping,
        atol: np.ndarray,
        span: Any,
        when: Any,
        state: Any,
        rules: Sequence[tuple[float, float]] = (),
    ) -> None:
        self._user, self._when = user, when
        self._start, self._atol, self._state = span[0], atol, state
        most = int(min(sum(terminal for _, terminal in rules), _MOST_EVENTS))
        events = Events(user.bodies[EVENTS], tuple(rules), most) if rules else None
        self._flow = flow = Flow(
            Equation(user.bodies[MAIN], len(state)), stepping, len(when), events
        )
        no_valleys = np.zeros(VALLEY_NUMBERS)
        x = joined(span[0], detached(span[1]), no_valleys, atol, when, state, user.parameters)
        self._out = flow(detached(x) if events else x)
        self.status, self.reached, found = map(int, user.outcome(flow, x, self._out[:VALLEYS]))
        if self.status == TOO_MANY_EVENTS:
            refuse(f"More than {most} events have occurred.", "Integrate in several parts.")
        self._log, self._valleys = flow.log(self._out)[:found], flow.valleys(self._out)

    def _with_derivatives(self, rows: Any, when: Any) -> Any:
        """They come from an integration that goes only to those times, and has no events."""
        if not len(when):
            return np.empty(rows.shape)
        state, parameters = self._state, self._user.parameters
        model = self._flow.at(self._start, self._valleys, self._atol, when, state, parameters)
        return rule("graft", rows, model)

    def rows(self) -> Any:
        """For the times that have been reached."""
        rows = self._flow.rows(self._out)[: self.reached]
        is_whole = self.status == SOLVED and not self._flow.events
        return rows if is_whole else self._with_derivatives(rows, self._when[: self.reached])

    def point_of_failure(self) -> Any:
        """The time and the state. They depend on the steps, and so have no derivative."""
        point = self._out[LAST_TIME : LAST_STATE + len(self._state)]
        inputs = joined(self._start, self._state, self._user.parameters)
        return rule("graft", point, undefined_where(joined(1.0), inputs))

    def events(self) -> tuple[np.ndarray, Any, Any]:
        """The number, the time and the state of each."""
        if not len(self._log):
            return np.empty(0, int), np.empty(0), np.empty((0, len(self._state)))
        numbers, found = concrete(self._log[:, 0]).astype(int).tolist(), self._log[:, 1:]
        given = self._start, self._valleys, self._atol, self._state, self._user.parameters
        when = event_times(self._flow, numbers, found, *given)
        return np.array(numbers), when, self._with_derivatives(found[:, 1:], when)


def _rate_job(rate: Callable[[Any, Any], Any], *user: Any) -> BodyJob:
    return BodyJob(lambda head: rate(head[0], head[1:].copy()), user)


def _checked_times(t_eval: Any, span: Any) -> Any:
    when = real(t_eval)
    if when.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    low, high = np.minimum(span[0], span[1]), np.maximum(span[0], span[1])
    if len(when) and not everywhere((low <= when) & (when <= high)):
        raise ValueError("Values in `t_eval` are not within `t_span`.")
    if len(when) > 1 and not everywhere((low == high) | (np.diff(when) * (span[1] - span[0]) > 0)):
        raise ValueError("Values in `t_eval` are not properly sorted.")
    return when


def _method_name(method: Any) -> str:
    for name in METHODS:
        if method is getattr(integrate, name) or (isinstance(method, str) and method == name):
            return name
    if not (isinstance(method, type) and issubclass(method, integrate.OdeSolver)):
        raise ValueError(f"`method` must be one of {list(METHODS)} or OdeSolver class.")
    refuse(f"{_SOLVE_IVP} has no derivative rule with a method of your own.", "Use one of SciPy's.")


def _step_limits(max_step: Any, first_step: Any, span: Any) -> tuple[float, float]:
    max_step = setting(_SOLVE_IVP, "max_step", max_step)
    first_step = setting(_SOLVE_IVP, "first_step", first_step)
    for name, value in (("max_step", max_step), ("first_step", first_step)):
        if value is not None and value <= 0:
            raise ValueError(f"`{name}` must be positive.")
    if first_step is not None and first_step > abs(span[1] - span[0]):
        raise ValueError("`first_step` exceeds bounds.")
    return float(max_step), float(first_step or 0)


def _tighten_solve_ivp(given: Mapping[str, Any], scale: float) -> dict[str, Any]:
    rtol = tightened(given.get("rtol"), 1e-3, scale, 10 * _LEAST_RTOL)
    return {"rtol": rtol, "atol": tightened(given.get("atol"), 1e-6, scale)}


@takes_over(integrate.solve_ivp, _tighten_solve_ivp)
def solve_ivp(
    fun: Any, t_span: Any, y0: Any, method: Any = "RK45", t_eval: Any = None, events: Any = None,
    vectorized: bool = False, args: Any = None, rtol: Any = 1e-3, atol: Any = 1e-6,
    max_step: Any = math.inf, first_step: Any = None, **others: Any,
) -> Solution:  # fmt: skip
    refuse_options(_SOLVE_IVP, **{k: v for k, v in others.items() if k not in _ABOUT_THE_JACOBIAN})
    (start, end), args = map(real, t_span), () if args is None else tuple(args)
    span, state = (start, end), _first_state(_SOLVE_IVP, real(y0))
    if not everywhere(np.isfinite(state)):
        raise ValueError("All components of the initial state `y0` must be finite.")
    rtol, atol = _tolerances(_SOLVE_IVP, rtol, atol, n := len(state))
    stepping = Stepping(_method_name(method), rtol, *_step_limits(max_step, first_step, span))
    when = end.reshape(1) if t_eval is None else _checked_times(t_eval, span)
    watched = [] if events is None else [events] if callable(events) else list(events)

    def rate(t: Any, y: Any) -> Any:
        return numbers_from(fun, t, y[:, None] if vectorized else y, *args, size=n)

    def levels(t: Any, y: Any) -> Any:
        return joined(*(numbers_from(event, t, y.copy(), *args, size=1) for event in watched))

    jobs = {MAIN: _rate_job(rate, fun, args)}
    jobs |= {EVENTS: _rate_job(levels, watched, args)} if watched else {}
    user = UserBodies(_SOLVE_IVP, joined(start, state), jobs)
    run = _Integration(user, stepping, atol, span, when, state, list(map(_rule_of, watched)))
    numbers, t_events, y_events = run.events()

    if t_eval is not None:
        t, y = when[: run.reached].copy(), run.rows().T.copy()
    else:
        if run.status == AT_AN_EVENT:
            last = joined(t_events[-1], y_events[-1])
        else:
            last = joined(end, run.rows()) if run.status == SOLVED else run.point_of_failure()
        both = np.column_stack([joined(start, state), last])
        t, y = Ends(both[0], 0), Ends(both[1:], 1)
    each = [numbers == k for k in range(len(watched))]
    states = [y_events[own] if own.any() else np.empty(0) for own in each]
    status = run.status if run.status in (SOLVED, AT_AN_EVENT) else FAILED
    if status == FAILED:
        note_solver_failure(f"solve_ivp failed: {_MESSAGES[run.status]}")
    return Solution(
        message=_MESSAGES[run.status], success=status >= 0, status=status, t=t, y=y, sol=None,
        t_events=None if events is None else [t_events[own] for own in each],
        y_events=None if events is None else states,
    )  # fmt: skip


def _tighten_odeint(given: Mapping[str, Any], scale: float) -> dict[str, Any]:
    return {
        "rtol": tightened(given.get("rtol"), _ODEINT_TOLERANCE, scale, 10 * _LEAST_RTOL),
        "atol": tightened(given.get("atol"), _ODEINT_TOLERANCE, scale),
        "mxstep": MOST_STEPS,
    }


@takes_over(integrate.odeint, _tighten_odeint)
def odeint(
    func: Any, y0: Any, t: Any, args: Any = (), rtol: Any = None, atol: Any = None,
    h0: Any = 0.0, hmax: Any = 0.0, tfirst: bool = False, **others: Any,
) -> Any:  # fmt: skip
    # These tell LSODA about the Jacobian, or limit its own orders, steps and messages.
    of_lsoda = "Dfun", "col_deriv", "ml", "mu", "mxstep", "mxhnil", "mxordn", "mxords"
    refuse_options(_ODEINT, **{k: v for k, v in others.items() if k not in of_lsoda})
    if not isinstance(args, tuple):
        raise TypeError("Extra arguments must be in a tuple.")
    state, when = _first_state(_ODEINT, np.atleast_1d(real(y0))), real(t)
    if when.ndim != 1:
        raise ValueError("Output times t must be one-dimensional.")
    if len(when) > 1 and not (everywhere(np.diff(when) >= 0) or everywhere(np.diff(when) <= 0)):
        raise ValueError(
            "The values in t must be monotonically increasing or monotonically decreasing; "
            "repeated values are allowed."
        )
    rtol, atol = (_ODEINT_TOLERANCE if one is None else one for one in (rtol, atol))
    rtol, atol = _tolerances(_ODEINT, rtol, atol, n := len(state))
    first, longest = abs(setting(_ODEINT, "h0", h0)), setting(_ODEINT, "hmax", hmax) or math.inf

    def rate(t: Any, y: Any) -> Any:
        return numbers_from(func, *((t, y) if tfirst else (y, t)), *args, size=n)

    user = UserBodies(_ODEINT, joined(when[0], state), {MAIN: _rate_job(rate, func, args)})
    stepping = Stepping("LSODA", rtol, float(longest), float(first))
    run = _Integration(user, stepping, atol, (when[0], when[-1]), when, state)
    if run.status == SOLVED:
        return run.rows().copy()
    warn_in_each_call(user.parameters, _MESSAGES[run.status], integrate.ODEintWarning)
    missing = np.broadcast_to(np.nan * run.point_of_failure()[1:], (len(when) - run.reached, n))
    return np.concatenate([run.rows(), missing])
