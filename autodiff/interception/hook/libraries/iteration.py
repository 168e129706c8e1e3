"""Refuses library code that iterates to an answer, or that takes finite differences.

The derivative of such steps is not that of the answer: bisection has none, and neither has an
iteration that starts at its answer. The known solvers are never entered. Any other is recognised
by a loop that runs until it is done, and in which a traced value decides something.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from types import CodeType, FrameType, FunctionType
from typing import Any

from autodiff.interception.hook.branches.flow import ControlFlow
from autodiff.interception.hook.libraries.carriers import any_traced_under, traced_under
from autodiff.tracing.lifting import has_derivative, name_of, without_a_rule
from autodiff.tracing.refusal import GIVE_A_RULE, entered_library, refuse
from autodiff.tracing.registry import Function, on_library_decision
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.user_code import is_traceable_file, is_user_file, package_of

#: How the names begin of the modules that hold solvers and finite differences.
_SOLVERS = (
    "scipy._lib._elementwise_iterative_method", "scipy._lib._finite_differences",
    "scipy.differentiate", "scipy.misc", "scipy.odr", "scipy.optimize",
    "scipy.stats._finite_differences",
    *(f"scipy.integrate._{name}" for name in (
        "bvp", "cubature", "ivp", "ode", "quad_vec", "quadpack", "tanhsinh",
    )),
    *(f"scipy.sparse.linalg._{name}" for name in ("eigen", "expm_multiply", "isolve", "onenorm")),
)  # fmt: skip
#: Where an objective is given. It is watched even if no traced value is found in it.
_OBJECTIVES = (0, "f", "fun", "func")
_COUNTERS = ("range", "count")


def is_solver(callee: Any) -> bool:
    is_test_function = str(getattr(callee, "__name__", "")).startswith("rosen")
    return str(getattr(callee, "__module__", None)).startswith(_SOLVERS) and not is_test_function


def _within(library: str | None, call: Callable[[], Any]) -> Any:
    entered = entered_library.set(library)
    try:
        return call()
    finally:
        entered_library.reset(entered)


class _Steering:
    """Refuses a callback whose decisions on x change from call to call.

    The answer then moves with x, as the root of ``np.sign(t - x)`` does, though no result shows it.
    """

    def __init__(self, solver: Any, recording: Any) -> None:
        self._solver, self._recording, self._seen = solver, recording, set[tuple[bytes, ...]]()

    def run(self, call: Callable[[], Any]) -> Any:
        outcomes: list[bytes] = []
        recording, before = self._recording, self._recording.on_decision
        recording.on_decision = lambda numbers: outcomes.append(numbers.tobytes())
        try:
            result = call()
        finally:
            recording.on_decision = before
        self._seen.add(tuple(outcomes))
        if len(self._seen) > 1:
            refuse(f"{name_of(self._solver)} has no derivative rule.", GIVE_A_RULE)
        return result


def watching(solver: Any, hooked: Callable[[Any], Function]) -> Function:
    """`solver`, which is refused if one of its callbacks gives a value with a derivative."""
    outside, named_as_it = entered_library.get(), functools.wraps(solver, updated=())

    def made_plain(result: Any) -> Any:
        if not holds_traced([result]):
            return result
        return without_a_rule(named_as_it(lambda plain: plain), [result], {})

    def watched(place: int | str, given: Any) -> Any:
        is_objective, holds_one = place in _OBJECTIVES, any_traced_under(given)
        if package_of(given) == "scipy" and holds_one:  # such as a LinearOperator
            refuse(f"{name_of(solver)} has no derivative rule.", GIVE_A_RULE)
        if package_of(given) == "scipy" or not callable(given) or not (is_objective or holds_one):
            return given
        runs = hooked(given) if holds_one else given
        seen: list[Any] = list(traced_under([given]))
        # What it decides on data in args may change, and nothing tells those decisions apart.
        sees_only_x = seen and all(map(has_derivative, seen))
        steering = _Steering(solver, seen[0].recording) if sees_only_x else None

        @functools.wraps(given, updated=["__dict__"] if type(given) is FunctionType else [])
        def call(*args: Any, **kwargs: Any) -> Any:
            plain = functools.partial(_within, outside, lambda: made_plain(runs(*args, **kwargs)))
            return steering.run(plain) if steering else plain()

        return call

    @named_as_it
    def solve(*args: Any, **kwargs: Any) -> Any:
        given = [watched(*each) for each in enumerate(args)]
        named = {name: watched(name, value) for name, value in kwargs.items()}
        return made_plain(_within(outside or name_of(solver), lambda: solver(*given, **named)))

    return solve


def _reached(starts: Iterable[int], following: Callable[[int], Iterable[int]]) -> set[int]:
    reached, pending = set(), list(starts)
    while pending:
        if (position := pending.pop()) not in reached:
            reached.add(position)
            pending += following(position)
    return reached


@functools.lru_cache(maxsize=1024)
def open_ended_lines(code: CodeType) -> frozenset[int]:
    """The lines of each ``while``, and of each ``for`` that counts and can stop early."""
    flow = ControlFlow(code)
    steps, after = flow.instructions, flow.successors
    live = _reached([0], after.__getitem__)
    before: dict[int, list[int]] = {position: [] for position in live}
    for position in live:
        for successor in after[position]:
            before[successor].append(position)
    returns = (position for position in live if steps[position].opname.startswith("RETURN"))
    may_return = _reached(returns, before.__getitem__)
    counting = {flow.line_of(at) for at in live if steps[at].argval in _COUNTERS}

    def loop_at(head: int) -> set[int]:
        ends = (position for position in before[head] if position >= head)
        return _reached(ends, lambda position: before[position] if position != head else ())

    lines: set[int] = set()
    for head in live:
        loop = loop_at(head)
        if loop and steps[head].opname == "FOR_ITER":
            exits = {one for position in loop - {head} for one in after[position]} - loop
            if flow.line_of(head) not in counting or not exits & may_return:
                continue
        lines.update(map(flow.line_of, loop))
    return frozenset(lines)


@on_library_decision.define
def _refuse_if_iterating() -> None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_user_file(path := frame.f_code.co_filename):
        if is_traceable_file(path) and (
            frame.f_globals["__name__"].startswith(_SOLVERS)
            or frame.f_lineno in open_ended_lines(frame.f_code)
        ):
            refuse(
                f"{frame.f_code.co_name} iterates to its answer, whose derivative is not that of "
                "the steps.",
                GIVE_A_RULE,
            )
        frame = frame.f_back
