"""Moves values between the plain world and a recording, in both directions."""

import numbers
import sys
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from autodiff.tape.strided import Strided, slots_of
from autodiff.tracing.dtypes import NARROW, require_exact
from autodiff.tracing.layout import locate_constant, locate_slots
from autodiff.tracing.recording import Recording
from autodiff.tracing.refusal import (
    GIVE_A_RULE,
    TAKE_A_PART,
    current_recording,
    public_name,
    refuse,
)
from autodiff.tracing.traced import Traced, holds_traced
from autodiff.tracing.tracers import FLOAT, TracedArray, TracedScalar, Tracer
from autodiff.tracing.unlisted import TracedResult, unlisted

_READY = frozenset({TracedArray, TracedResult, TracedScalar, float, int, bool, np.float64})
_NUMERIC = (Tracer, np.ndarray, np.generic, numbers.Number, list, tuple, range)


class LongDoubles:
    """Marks a recording in which long doubles were taken as doubles."""


def is_numeric(value: Any) -> bool:
    """Whether an operator should treat `value` as an array, and not leave the matter to it."""
    return type(value) in _READY or isinstance(value, _NUMERIC)


def lift(value: Any) -> Any:
    """`value` as a tracer, a real ndarray or a Python number. A nest of tracers is stacked."""
    if type(value) in _READY:
        return value
    if isinstance(value, TracedScalar):  # a library takes a Python float as a NumPy scalar
        return TracedScalar(value.recording, value.slot, value.dtype)
    if isinstance(value, Tracer):
        return value
    if isinstance(value, Traced):
        return value.to_numpy()  # type: ignore[attr-defined]
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, Tracer):
        return value
    if isinstance(value, (list, tuple, deque)) and holds_traced(value):
        return rearrange(np.array, value)
    if isinstance(value, (np.ma.MaskedArray, np.matrix)):
        refuse(
            f"A {type(value).__name__} has rules of its own, which a recording does not follow.",
            "Convert it to a plain array first.",
        )
    if hasattr(value, "isna") and not hasattr(value, "iloc") and value.isna().any():
        refuse(
            f"A {type(value).__name__} has missing values, which its own methods would skip.",
            "Drop or fill them first, or make them NaN with .to_numpy(float).",
        )
    array = np.asarray(value)
    if array.dtype.kind == "O" and isinstance(value, numbers.Rational):  # a Fraction, or a huge int
        return float(value)
    if array.dtype.kind == "c":
        refuse("A complex number reached code that takes only real ones.", TAKE_A_PART)
    if array.dtype.kind not in "biuf":
        refuse(
            f"A traced value met a {type(value).__name__} of dtype {array.dtype}.",
            "Only numbers can be differentiated.",
        )
    if array.dtype.char == "g":
        require_exact(array)
        if (recording := current_recording.get()) is not None:
            recording.attach(LongDoubles())
        return array.astype(FLOAT)
    return array


def recording_of(values: Iterable[Any]) -> Recording | None:
    """The innermost recording among those of the lifted `values`; None if all are plain."""
    found = None
    for value in values:
        if isinstance(value, Tracer) and (found is None or value.recording.age > found.age):
            found = value.recording
    return found


def slots_in(recording: Recording, value: Any) -> np.ndarray:
    """The slots that hold a lifted value in `recording`."""
    if isinstance(value, Tracer):
        if value.recording is recording:
            return value.slots
        with value.recording:  # which refuses if it has ended
            if value.recording.age > recording.age:
                refuse(
                    "A traced value escaped from an inner derivative to an outer one.",
                    "Return it from the inner function, and do not store it outside.",
                    value,
                )
        return recording.capture(value.recording, value.slots)
    array = np.asarray(value)
    if not array.size:
        return np.empty(array.shape, np.int64)
    with recording as builder:
        if not array.ndim:
            return np.array(builder.number(float(array)))
        return slots_of(locate_constant(builder, array))


def locate(recording: Recording, builder: Any, value: Any, *, by_rows: bool = False) -> Strided:
    """Where a lifted value, which is not empty, is in the memory of `recording`.

    If it has to be gathered, that is done `by_rows`, or else as suits an elementwise operation.
    """
    if type(value) is TracedArray and value.recording is recording and value.slots.ndim:
        return locate_slots(builder, value.slots, by_rows)
    if (found := unlisted(value)) and value.recording is recording:
        return found.place
    if isinstance(value, Tracer):
        slots = slots_in(recording, value)
        if not slots.ndim:
            return Strided(slots.item(), (), ())
        return locate_slots(builder, slots, by_rows)
    if np.ndim(value):
        return locate_constant(builder, value)
    return Strided(builder.number(float(value)), (), ())


def traced(recording: Recording, slots: Any, dtype: np.dtype = FLOAT) -> Any:
    """The tracer for the result of an operation, which is a scalar if it has no axes."""
    if type(slots) is np.ndarray and slots.ndim:
        return TracedArray(recording, slots, dtype)
    return TracedScalar(recording, int(slots), dtype)  # type: ignore[arg-type]


def dtype_of(*values: Any) -> np.dtype:
    """The dtype that lifted values promote to. A long double counts as a double."""
    if len(values) == 1 and getattr(values[0], "dtype", None) is FLOAT:
        return FLOAT
    dtype = np.result_type(*(getattr(value, "dtype", value) for value in values))
    return FLOAT if dtype.kind == "f" and dtype not in NARROW else dtype


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, (list, tuple, deque)) and holds_traced(nest):
        parts = [map_leaves(function, part) for part in nest]
        return tuple(parts) if isinstance(nest, tuple) else parts
    return function(nest)


def rearrange(function: Callable[..., Any], *arrays: Any) -> Any:
    """Apply a NumPy function that only moves elements, to the slots of `arrays`.

    Each of them may be a nest of lists, and at least one leaf is traced.
    """
    leaves: list[Any] = []
    map_leaves(lambda leaf: leaves.append(lift(leaf)), arrays)
    recording, remaining = recording_of(leaves), iter(leaves)
    assert recording is not None
    dtype = FLOAT
    if getattr(leaves[0], "dtype", None) is not FLOAT:
        # In an array, a Python number does not give way to the dtypes beside it.
        dtype = dtype_of(*(leaf if hasattr(leaf, "dtype") else lift([leaf]) for leaf in leaves))
        if dtype.kind != "f":
            require_exact(*leaves)
    result = function(*map_leaves(lambda _: slots_in(recording, next(remaining)), arrays))

    def wrap(slots: Any) -> Any:
        if isinstance(slots, (list, tuple)):
            return type(slots)(map(wrap, slots))
        if isinstance(slots, np.ndarray):
            return TracedArray(recording, slots, dtype)
        return TracedScalar(recording, int(slots), dtype)  # type: ignore[arg-type]

    return wrap(result)


def _plain(value: Tracer, numbers: np.ndarray) -> Any:
    array = numbers.astype(value.dtype, copy=False)
    return array[()] if isinstance(value, TracedScalar) else array


def _is_complex(value: Any) -> bool:
    """Whether it is a `TracedComplex`, which `lift` refuses."""
    return isinstance(value, Traced) and type(value).is_complex


def concrete(value: Any, usual: bool | None = None) -> Any:
    """The plain value. The tape is guarded by it, and its derivative is the caller's business."""
    if isinstance(value, Tracer):
        return _plain(value, value.recording.decide(value.slots, usual))
    if not _is_complex(value):
        return value
    for part in value.parts():
        concrete(part)
    return value.peek()


def peek(value: Any) -> Any:
    """The plain value, with no guard. It must not steer the function."""
    if not isinstance(value, Tracer):
        return value
    return _plain(value, value.recording.peek(value.slots))


def shown(value: Any) -> Any:
    """`peek` for any kind of traced value, with the class that the plain function would have."""
    return value.peek() if isinstance(value, Traced) and hasattr(value, "peek") else value


def has_derivative(value: Any) -> bool:
    """Whether a lifted value may have a derivative in anything that is being differentiated."""
    if isinstance(value, Tracer):
        return value.dtype.kind == "f" and value.recording.varies(value.slots)
    return _is_complex(value) and any(map(has_derivative, value.parts()))


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    if isinstance(function, np.vectorize):  # which takes the name of what it wraps
        return "numpy.vectorize with a signature"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    name = name or type(function).__name__
    module = getattr(function, "__module__", None)
    if isinstance(function, np.ufunc) and module is None:
        owners = ("numpy", "scipy.special")
        module = next((m for m in owners if hasattr(sys.modules.get(m), name)), None)
    return public_name(module, name) if module else name


def without_a_rule(function: Any, args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
    """Call `function` on plain values, guarded by them, unless that would drop a derivative."""
    args = tuple(args)
    is_at = type(getattr(function, "__self__", None)) is np.ufunc and function.__name__ == "at"
    if is_at and holds_traced(args[:1]):  # it would write to the copy, though that is read-only
        refuse(
            f"{name_of(function)} cannot write into a traced array.",
            "Assign the result instead: a[indices] = function(a[indices]).",
            args[0],
        )

    def plain(value: Any) -> Any:
        if holds_traced([value]) and not _is_complex(value):
            value = lift(value)
        if has_derivative(value):
            refuse(f"{name_of(function)} has no derivative rule.", GIVE_A_RULE, value)
        number = concrete(value)
        if isinstance(value, Traced) and type(number) is np.ndarray:
            number.flags.writeable = False  # a write to this copy would be lost
        return number

    args, keywords = map_leaves(plain, args), map_leaves(plain, tuple(kwargs.values()))
    return function(*args, **dict(zip(kwargs, keywords, strict=True)))
