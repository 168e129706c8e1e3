"""Instructions that call our own Python at each replay, and have derivatives of every order."""

import hashlib
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from autodiff.equations.replayed import PureFunction
from autodiff.errors import TraceError
from autodiff.pipeline.derive import Kind
from autodiff.pipeline.runs import PrimitiveRaised
from autodiff.tracing.arms import Unmergeable, current_arm
from autodiff.tracing.lifting import peek
from autodiff.tracing.tracers import TracedArray, Tracer

T = TypeVar("T")
NO_DATA = np.empty(0)


def digest_of(value: Any) -> str:
    """A short name for a nest of arrays and literals, which is the same in any process."""
    if isinstance(value, (list, tuple, dict)):
        value = [*map(digest_of, value.items() if isinstance(value, dict) else value)]
    elif isinstance(value, np.ndarray):
        value = value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).digest()
    return hashlib.sha256(repr(value).encode()).hexdigest()


def refuse_to_merge() -> None:
    """A solver must not run in an arm that may not be taken, where it might raise or never end."""
    if current_arm.get() is not None:
        raise Unmergeable("calls a solver")


def guard_after(error: Exception, *inputs: Any) -> None:
    """The function may catch `error`, and then its path holds for these very inputs alone."""
    for each in inputs:
        if isinstance(each, Tracer):
            each.recording.attach(PrimitiveRaised())
            if isinstance(error, TraceError):
                each.recording.note(error)
            else:
                each.recording.decide(each.slots.ravel())


class PythonCall:
    """A `Callback`. A subclass gives its value, and its first derivative in traceable terms."""

    def __init__(self, name: str, *settings: Any) -> None:
        """`settings` are all else that the value depends on, besides the inputs."""
        self.name, self.signature = name, f"{name} {digest_of(settings)}"
        self._derivatives: dict[bool, PureCall] = {}

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def product(self, inputs: Any, value: Any, row: Any, transposed: bool) -> Any:
        """The Jacobian or its transpose, times `row`. All three are plain, or all are traced."""
        raise AssertionError(f"{self.name} has no derivative, so its inputs must be detached")

    def __call__(self, *parts: Any) -> Any:
        """The flat value, for the inputs that these arrays make end to end."""
        inputs: Any = np.concatenate([part.reshape(-1) for part in parts])
        if not isinstance(inputs, Tracer):
            return self.evaluate(inputs)
        refuse_to_merge()
        try:
            value = self.evaluate(peek(inputs))
        except Exception as error:
            guard_after(error, inputs)
            raise
        start = inputs.recording.call(self, inputs.slots, value)
        return TracedArray(inputs.recording, start + np.arange(len(value)))

    def _product_at(self, point: Any, row: Any, transposed: bool) -> Any:
        count = len(point) - len(row) if transposed else len(row)
        return self.product(point[:count], point[count:], row, transposed)

    def apply_derivative(self, point: np.ndarray, rows: np.ndarray, transposed: bool) -> np.ndarray:
        """Where the value is not finite, the call has failed. Zero times anything is zero."""
        products = np.zeros((len(rows), len(point) - rows.shape[1]))
        value = point[-(rows if transposed else products).shape[1] :]
        has_failed = not np.isfinite(value).all()
        with np.errstate(all="ignore"):
            for k in np.flatnonzero(rows.any(axis=1)):
                products[k] = np.nan if has_failed else self._product_at(point, rows[k], transposed)
        return products

    def differentiated(self, transposed: bool, size: int) -> "PureCall":
        def product(flat: Any) -> Any:
            return self._product_at(flat[:-size], flat[-size:], transposed)

        call = PureCall(self.name, product, self.signature, transposed)
        return self._derivatives.setdefault(transposed, call)


class PureCall(PythonCall):
    """A traceable function as one instruction. Its decisions leave the caller's tape no guard."""

    def __init__(self, name: str, function: Callable[[Any], Any], *settings: Any) -> None:
        super().__init__(name, *settings)
        self._function = PureFunction(lambda x, _: function(x))

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        return self._function.result(Kind.VALUE, inputs, NO_DATA)

    def product(self, inputs: Any, value: Any, row: Any, transposed: bool) -> Any:
        return self._function.product(inputs, NO_DATA, row, transposed)


class LastResult(Generic[T]):
    """A function of a vector, which remembers what it last gave in each thread.

    That is how a factorisation gets from a value to its derivatives. The vector is compared bit for
    bit, so what is remembered can only save time. However many threads there are, none evicts
    what another still needs.
    """

    def __init__(self, function: Callable[[np.ndarray], T]) -> None:
        self._function, self._last = function, threading.local()

    def __call__(self, vector: np.ndarray) -> T:
        bits, last = vector.view(np.int64), getattr(self._last, "pair", None)
        if last is None or not np.array_equal(last[0], bits):
            last = self._last.pair = None  # which frees the old result before the new one is made
            last = self._last.pair = bits.copy(), self._function(vector)
        return last[1]
