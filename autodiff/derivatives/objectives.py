"""A call of the user's function, seen as one of a flat vector, with its results in one vector."""

import math
import numbers
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.interception.foreign_errors import plain_errors
from autodiff.interception.hook import hooked
from autodiff.pipeline.contexts import tolerance_scale
from autodiff.pipeline.inputs import as_number, real_array, require_scalar, unflatten
from autodiff.pipeline.tree_forms import TreeForm
from autodiff.tracing.complex_values import from_parts, holds_complex, lift_any, parts_of
from autodiff.tracing.dtypes import require_exact
from autodiff.tracing.lifting import dtype_of, lift
from autodiff.tracing.primitives import rule
from autodiff.tracing.recording import Recording
from autodiff.tracing.refusal import refuse
from autodiff.tracing.text import MadeText
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import Tracer
from autodiff.tracing.ufuncs import relabel
from autodiff.trees import TREES, Constant, Place, Structure, is_container

#: Some arguments of a call, by position or by keyword.
Named = dict[int | str, Any]


class Objective:
    """`f` as a function of a flat vector, which holds the `Named` arguments that have this form.

    `others` makes the remaining ones from whatever else the objective is given.
    """

    def __init__(
        self, f: Callable[..., Any], form: TreeForm, others: Callable[[Sequence[Any]], Named]
    ) -> None:
        self._f, self._form, self._others, self._traced_parts = f, form, others, (f,)

    def result(self, x: Any, given: Sequence[Any]) -> Any:
        """Whatever `f` returns."""
        named = unflatten(x, self._form, scalars=True) | self._others(given)
        args = [named.pop(position) for position in range(sum(type(key) is int for key in named))]
        # Our own calls are not intercepted. Of the plain runs, two kinds need the hook as well.
        is_watched = plain_errors.get() is not None or tolerance_scale.get() != 1
        f = hooked(self._f) if isinstance(x, Tracer) or is_watched else self._f
        return f(*args, **named)

    def __call__(self, x: Any, *given: Any) -> Any:
        result = self.result(x, given)
        if is_container(result):
            raise ValueError(
                f"expected f to return a scalar, received a {type(result).__name__}: "
                "for a value with auxiliary results, pass has_aux=True"
            )
        return result

    def __repr__(self) -> str:
        return repr(self._f)


def _require_constant_text(aux: Any, recording: Recording) -> None:
    """Formatting leaves no trace in a string, so any that may show a traced number is refused."""
    for leaf in TREES.leaves(aux) if recording.attached(MadeText) else ():
        if isinstance(leaf, str) and re.search(r"\d|\b(nan|inf)\b", leaf, re.IGNORECASE):
            refuse(
                f"aux holds the text {leaf!r}, which a replay would not renew.",
                "Return the numbers, and format them afterwards.",
            )


def _numbers_of(leaf: Any) -> tuple[Any, np.dtype]:
    """An auxiliary result as a vector of doubles, and its own dtype."""
    if holds_complex([leaf]):
        return np.stack(parts_of(leaf)).reshape(-1), lift_any(leaf).dtype
    return real_array(leaf, "aux").reshape(-1), dtype_of(lift(leaf))


class AuxLayout(NamedTuple):
    """How a vector holds the result of one run: its value, a 1, and the auxiliary numbers.

    A complex array has its real parts there, and then its imaginary ones.
    """

    structure: Structure  # whose labels are shapes
    dtypes: list[np.dtype]
    size: int

    def weights(self) -> np.ndarray:
        """Those for which a product with the Jacobian is the gradient of the value."""
        return np.eye(1, self.size)[0]

    def pair(self, vector: Any) -> tuple[Any, Any]:
        """The value and the auxiliary results."""
        leaves, start = [], 2
        for shape, dtype in zip(self.structure.labels(), self.dtypes, strict=True):
            whole = (2, *shape) if dtype.kind == "c" else shape
            part = vector[start : (start := start + math.prod(whole))].reshape(whole)
            if dtype.kind == "c":
                typed = from_parts(*part)
            else:
                typed = relabel(part, dtype) if isinstance(part, Tracer) else part.astype(dtype)
            leaves.append(typed if shape or dtype.kind == "c" else typed[()])
        return as_number(vector[:1]), self.structure.rebuild(leaves)


class WithAux:
    """An objective that returns ``(value, aux)``, as one that returns a vector.

    With `for_replay`, the first run settles the layout. Where a later run needs another, the vector
    has the same length, but is all zeros. Otherwise each run has a layout of its own, and only its
    traced values go into the vector.

    Unless an outer derivative follows them, the auxiliary numbers are detached, so that they cost
    nothing in the reverse sweep and need have no derivative.
    """

    def __init__(self, objective: Objective, *, for_replay: bool, is_nested: bool) -> None:
        self._objective, self._for_replay, self._is_nested = objective, for_replay, is_nested
        self._traced_parts = objective._traced_parts
        #: The one for replay under None, or else that of each recording under its age.
        self.layouts: dict[int | None, AuxLayout] = {}

    def __call__(self, x: Any, *given: Any) -> Any:
        result = self._objective.result(x, given)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(
                "expected f to return a pair (value, aux), since has_aux is true, received "
                + (f"{len(result)} values" if isinstance(result, (tuple, list)) else "one value")
            )
        value = real_array(result[0], "the value of f")
        require_scalar(value.shape)
        if self._for_replay and isinstance(x, Tracer):
            _require_constant_text(result[1], x.recording)
        leaves, structure = TREES.take_apart(result[1], "aux", self._label)
        packed = list(map(_numbers_of, leaves))
        parts, dtypes = [part for part, _ in packed], [dtype for _, dtype in packed]
        # The empty slice brings the values of outer recordings into this one.
        head, tail = np.concatenate([x[:0], value.reshape(1), [1]]), np.concatenate([x[:0], *parts])
        layout = AuxLayout(structure, dtypes, len(head) + len(tail))
        if self._for_replay:
            first = self.layouts.setdefault(None, layout)
            # A plain run is only a check, and may have an integer where a recording has a float.
            if layout != first if isinstance(x, Tracer) else structure != first.structure:
                return np.zeros(first.size)
        elif isinstance(x, Tracer):
            self.layouts[x.recording.age] = layout
        if isinstance(x, Tracer) and not (self._is_nested or x.recording.captures):
            tail = rule("detach", tail)
        return np.concatenate([head, tail])

    def _label(self, leaf: Any, place: Place) -> Hashable:
        if not holds_traced([leaf]):
            if not self._for_replay:
                return Constant(leaf, None)
            is_plain = type(leaf) is np.ndarray or isinstance(leaf, (numbers.Complex, np.generic))
            if not is_plain or np.asarray(leaf).dtype.kind not in "biufc":
                raise TypeError(
                    f"{place} is a {type(leaf).__name__}, which a replay cannot renew. "
                    "Return a tree of numbers and arrays."
                )
            require_exact(np.real(leaf))
        return np.shape(lift_any(leaf))

    def __repr__(self) -> str:
        return repr(self._objective)
