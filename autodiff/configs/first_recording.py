"""Whether a recording can stand for its function: it repeats, and it agrees with a plain call."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.configs.magnitudes import with_largest_numbers
from autodiff.errors import TraceError
from autodiff.interception.hook import hooked
from autodiff.kernels.program import Program
from autodiff.kernels.stepping import new_frame, run_in_steps
from autodiff.pipeline.contexts import isolated, tolerance_scale
from autodiff.pipeline.inputs import unflatten
from autodiff.pipeline.record import Recorded
from autodiff.tape.tape import Tape
from autodiff.tiling import tiled_if_large

#: A value must agree to this share of itself, plus `CANCELLATION` of the largest number on the way.
TOLERANCE, CANCELLATION = 1e-6, 1e-12
_NEARBY_POINTS = 8
#: The error of a solver is taken to be up to so many times what much smaller tolerances change.
_SOLVER_MARGIN, _FINER = 10, 1e-3


class Outline:
    """What tells a tape from any other, constants included. It does not hold the instructions."""

    def __init__(self, tape: Tape) -> None:
        code, calls = hashlib.sha256(np.ascontiguousarray(tape.code).data).digest(), tape.calls()
        loops = [loop.digest() for _, loop in tape.loops()]
        solvers = [solver.digest for _, solver in tape.solvers()]
        self._parts = (tape.outputs, calls, code, loops, solvers, tape.views, *tape.blocks)
        self._decisions = tape.decisions() if calls else None

    def matches(self, other: "Outline") -> bool:
        def same(a: Any, b: Any) -> bool:
            if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
                return a is b or np.array_equal(a.view(np.int64), b.view(np.int64))
            return type(a) is type(b) and a == b

        return len(self._parts) == len(other._parts) and all(map(same, self._parts, other._parts))

    def is_rerouted_in(self, tape: Tape) -> bool:
        """Whether a primitive, whose data is live, may have sent the same point another way."""
        return self._decisions is not None and self._decisions != tape.decisions()


def same_tapes(first: Tape, second: Tape) -> bool:
    """Whether two tapes are identical, with their constants and their loops."""
    return first.code.shape == second.code.shape and Outline(first).matches(Outline(second))


def _replay(store: Any, tape: Tape, x: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """The value, unless a guard fails; and the work block."""
    program = Program(tape, store.arguments.blocks)
    frame, struct = new_frame(program.struct.frame_bytes), program.struct
    value = np.empty(struct.value_size)
    holds = run_in_steps(program, frame, x, [value]) is not None
    return value if holds else None, frame[struct.work_offset // 8 :][: struct.size]


def _disagreement(store: Any, x: np.ndarray, recorded: Recorded) -> str | None:
    value = _replay(store, tiled_if_large(recorded.tape), x)[0]
    if value is None:
        return "it takes another branch when it is replayed"
    with np.errstate(all="ignore"):
        point = unflatten(x.copy(), store.form, scalars=True)
        plain = np.asarray(store.f(point, *store.arguments.plain()), dtype=float)
        if plain.shape == recorded.shape:
            if np.allclose(value, plain.ravel(), TOLERANCE, 0, True):
                return None
            work = _replay(store, with_largest_numbers(recorded.tape), x)[1]  # it is not tiled
            largest = np.abs(work).max(where=np.isfinite(work), initial=0)
            if np.allclose(value, plain.ravel(), TOLERANCE, CANCELLATION * largest, True):
                return None
    return f"its recording gives {value.reshape(recorded.shape)}, but a plain call gives {plain}"


def _is_within_solver_errors(
    store: Any, x: np.ndarray, recorded: Recorded, record: Callable[..., Recorded]
) -> bool:
    """Our solvers may take other steps than SciPy's. Both are run again, to see their errors."""

    def both(tape: Tape) -> list[np.ndarray | None]:
        point = unflatten(x.copy(), store.form, scalars=True)
        plain = hooked(store.f)(point, *store.arguments.plain())
        return [_replay(store, tape, x)[0], np.asarray(plain, dtype=float).ravel()]

    def finer() -> list[np.ndarray | None]:
        return both(record(x, store.arguments).tape)

    with np.errstate(all="ignore"):
        values = both(recorded.tape) + isolated(lambda: tolerance_scale.set(_FINER), finer)
        if len({None if value is None else value.shape for value in values}) > 1:
            return False
        ours, plain, our_finer, plain_finer = np.array(values)
        errors = _SOLVER_MARGIN * np.nan_to_num(abs(ours - our_finer) + abs(plain - plain_finer))
        return bool(np.isclose(ours, plain, TOLERANCE, errors, equal_nan=True).all())


def check_against_plain_call(
    store: Any, x: np.ndarray, recorded: Recorded, record: Callable[..., Recorded]
) -> None:
    """Raise TraceError unless the tape's value is that of the plain function."""
    problem = _disagreement(store, x, recorded)
    if problem is None:
        return
    if any(recorded.tape.solvers()) and _is_within_solver_errors(store, x, recorded, record):
        return
    if recorded.recording.decisions or len(recorded.tape.guards()):
        # NumPy rounds differently, so on a knife's edge it may take the other branch.
        shifts = np.random.default_rng(0).normal(0, 1e-9, (_NEARBY_POINTS, len(x)))
        for near in x * (1 + shifts):
            if _disagreement(store, near, record(near, store.arguments)) is None:
                return
    raise TraceError(
        f"{store.f!r} does not act the same on traced values: {problem}. Look for hidden state, "
        "randomness or a test of types. If rounding alone explains it, pass check=False."
    )
