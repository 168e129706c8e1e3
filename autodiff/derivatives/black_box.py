"""Records a call of a primitive, and applies the user's rule for it in either direction."""

import functools
import hashlib
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autodiff.derivatives.functions import jvp as push_forward
from autodiff.derivatives.functions import vjp as pull_back
from autodiff.errors import TraceError
from autodiff.interception.hook import hooked
from autodiff.pipeline.inputs import Shape, real_array
from autodiff.pipeline.runs import PrimitiveRaised
from autodiff.tape.operands import ZERO
from autodiff.tracing.lifting import (
    concrete,
    has_derivative,
    lift,
    peek,
    recording_of,
    slots_in,
    traced,
)
from autodiff.tracing.primitives import rule
from autodiff.tracing.refusal import current_recording, refuse
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import FLOAT, TracedScalar, Tracer

Function = Callable[..., Any]


class _Input(NamedTuple):
    """An input that is on the tape, at `start` among the flat inputs."""

    start: int
    shape: Shape
    dtype: np.dtype
    is_scalar: bool
    varies: bool

    def taken_from(self, flat: Any) -> Any:
        array = flat[self.start : self.start + math.prod(self.shape)].reshape(self.shape)
        return array[()] if self.is_scalar else array


def _times_matrix(rows: Any, matrix: Any) -> Any:
    """``rows @ matrix``, where zero times anything is zero."""
    if holds_traced([rows, matrix]):
        return np.sum(rule("times", rows[:, :, None], matrix[None]), axis=1)
    if np.isfinite(rows).all() and np.isfinite(matrix).all():
        return rows @ matrix
    with np.errstate(invalid="ignore"):
        columns = rows[:, :, None]
        return np.array(
            [np.sum(one * matrix, 0, where=(one != 0) & (matrix != 0)) for one in columns]
        )


def _unrecorded(function: Function, /, *args: Any, **options: Any) -> Any:
    token = current_recording.set(None)
    try:
        return function(*args, **options)
    finally:
        current_recording.reset(token)


class _Differentiable:
    """The part of `Callback` that follows from `apply_derivative`."""

    name: str
    signature: str

    def apply_derivative(self, point: Any, rows: Any, transposed: bool) -> Any:
        raise NotImplementedError

    def differentiated(self, transposed: bool, size: int) -> "_RuleCall":
        def apply(flat: Any) -> Any:
            return self.apply_derivative(flat[:-size], flat[None, -size:], transposed)[0]

        return _RuleCall(self, apply)


class _RuleCall(_Differentiable):
    """A use of a primitive's rule. Its own derivatives come from recording that rule."""

    def __init__(self, parent: _Differentiable, function: Function) -> None:
        self.name, self.signature, self.evaluate = parent.name, parent.signature, function

    def apply_derivative(self, point: Any, rows: Any, transposed: bool) -> Any:
        inputs = point[: len(point) - rows.shape[1] if transposed else rows.shape[1]]
        product = pull_back if transposed else push_forward
        try:
            return np.stack([product(self.evaluate, inputs, row)[1] for row in rows])
        except TraceError as error:
            raise TraceError(
                f"A higher derivative of the primitive {self.name} needs the derivative of its "
                f"rule, so write that with traceable operations or other primitives.\n{error}"
            ) from None


class _PrimitiveCall(_Differentiable):
    """One use of a primitive on a tape, with its plain inputs."""

    def __init__(
        self, function: Function, rules: "Rules", inputs: list[Any], options: dict
    ) -> None:
        self.name = getattr(function, "__qualname__", type(function).__name__)
        self._function, self._rules, self._options = function, rules, options
        self._inputs: list[Any] = []
        self._size = 0
        self.shape: Shape | None = None
        for value in inputs:
            if isinstance(value, Tracer):
                scalar, varies = isinstance(value, TracedScalar), has_derivative(value)
                self._inputs.append(_Input(self._size, value.shape, value.dtype, scalar, varies))
                self._size += value.size
            else:
                self._inputs.append(_snapshot(value))
        self.signature = repr((self.name, _summary([self._inputs, options])))

    def _arguments(self, flat: Any) -> list[Any]:
        return [
            one.taken_from(flat).astype(one.dtype) if isinstance(one, _Input) else _snapshot(one)
            for one in self._inputs
        ]

    def _checked(self, value: Any, shape: Shape | None, what: str) -> Any:
        array = real_array(value, f"{what} of the primitive {self.name}")
        if shape is not None and array.shape != shape:
            raise ValueError(
                f"expected {what} of the primitive {self.name} to have shape {shape}, "
                f"received shape {array.shape}"
            )
        return array

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        value = _unrecorded(self._function, *self._arguments(inputs), **self._options)
        if holds_traced([value]):
            refuse(f"The primitive {self.name} captures a traced value.", "Pass it as an input.")
        array = self._checked(value, self.shape, "the value")
        self.shape = array.shape  # the recording sets it, before the tape is shared
        return array.flatten()

    def _use(self, user_rule: Function, first: Any, point: Any) -> Any:
        value = point[self._size :].reshape(self.shape).copy()[()]
        plainly = functools.partial(_unrecorded, user_rule)
        run = hooked(user_rule) if holds_traced([point, first]) else plainly
        return run(first, value, *self._arguments(point), **self._options)

    def _push(self, point: Any, row: Any) -> Any:
        tangents = tuple(
            one.taken_from(row) if isinstance(one, _Input) else _zero_like(one)
            for one in self._inputs
        )
        assert self._rules.jvp is not None
        return self._checked(
            self._use(self._rules.jvp, tangents, point), self.shape, "the jvp"
        ).flatten()

    def _pull(self, point: Any, row: Any) -> Any:
        assert self._rules.vjp is not None
        entries = self._use(self._rules.vjp, row.reshape(self.shape)[()], point)
        if not isinstance(entries, (tuple, list)) or len(entries) != len(self._inputs):
            raise ValueError(
                f"expected the vjp of the primitive {self.name} to give a tuple with one entry for "
                f"each of its {len(self._inputs)} inputs, received {entries!r}"
            )
        parts = []
        for k, (one, entry) in enumerate(zip(self._inputs, entries, strict=True)):
            if isinstance(one, _Input):
                if entry is None and one.varies:
                    raise TraceError(
                        f"The vjp of {self.name} gives None for input {k}, which varies."
                    )
                given = entry if entry is not None and one.dtype == FLOAT else np.zeros(one.shape)
                parts.append(self._checked(given, one.shape, f"entry {k} of the vjp").ravel())
        return np.concatenate(parts)

    def apply_derivative(self, point: Any, rows: Any, transposed: bool) -> Any:
        wanted, other = (self._pull, self._push) if transposed else (self._push, self._pull)
        width = self._size if transposed else len(point) - self._size
        if (self._rules.vjp if transposed else self._rules.jvp) is None:
            # The other rule gives the whole matrix, a line at a time.
            return _times_matrix(rows, np.stack([other(point, unit) for unit in np.eye(width)], 1))
        lines = [
            wanted(point, row) if isinstance(row, Tracer) or row.any() else np.zeros(width)
            for row in rows
        ]
        return np.stack(lines)


def _snapshot(value: Any) -> Any:
    """A plain input with copies of its arrays and containers."""
    if type(value) in (list, tuple):
        return type(value)(map(_snapshot, value))
    if type(value) is dict:
        return {key: _snapshot(part) for key, part in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value


def _summary(value: Any) -> Any:
    """What `_snapshot` freezes, in a form whose repr is short and the same in any process."""
    if isinstance(value, (list, tuple, dict)):
        return [_summary(part) for part in (value.items() if isinstance(value, dict) else value)]
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    return value if isinstance(value, (numbers.Number, np.generic, str, bytes)) else None


def _zero_like(value: Any) -> Any:
    is_number = isinstance(value, (np.ndarray, np.number, float, int, list, tuple))
    return np.zeros(np.shape(value))[()] if is_number else None


class Rules(NamedTuple):
    vjp: Function | None
    jvp: Function | None


def record_call(function: Function, rules: Rules, args: tuple, options: dict[str, Any]) -> Any:
    for name, value in options.items():
        if holds_traced([value]) and has_derivative(lift(value)):
            refuse(f"A primitive's keyword {name}= has no derivative.", "Pass it by position.")
    options = {
        k: concrete(lift(v)) if holds_traced([v]) else _snapshot(v) for k, v in options.items()
    }
    inputs = [lift(value) if holds_traced([value]) else value for value in args]
    tracers = [value for value in inputs if isinstance(value, Tracer) and value.size]
    recording = recording_of(tracers)
    recording = recording or current_recording.get()
    if recording is None:
        return function(*map(peek, inputs), **options)
    call = _PrimitiveCall(function, rules, inputs, options)
    parts = [slots_in(recording, tracer).ravel() for tracer in tracers]
    slots = np.concatenate(parts) if parts else np.array([ZERO])
    try:
        value = call.evaluate(recording.peek(slots))
    except Exception:
        # The function may catch this, and then its path holds for these very inputs alone.
        recording.decide(slots)
        recording.attach(PrimitiveRaised())
        raise
    start = recording.call(call, slots, value) if len(value) else 0
    return traced(recording, np.arange(start, start + len(value)).reshape(call.shape or ()))
