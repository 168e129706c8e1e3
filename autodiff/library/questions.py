"""Questions about a value's type or layout, which are put to a plain value of the same kind."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autodiff.tracing.complex_values import TracedComplexArray, lift_any
from autodiff.tracing.lifting import lift, map_leaves
from autodiff.tracing.registry import Function, implementation_of, implements
from autodiff.tracing.traced import holds_traced, plain_example
from autodiff.tracing.tracers import TracedArray


def look_alike(value: Any) -> Any:
    """A plain value with the class, dtype and shape of a traced one. Its numbers mean nothing."""
    if isinstance(value, (TracedArray, TracedComplexArray)):
        return as_strided(np.zeros(1, value.dtype), value.shape, (0,) * value.ndim, writeable=False)
    if isinstance(value, np.ndarray) and holds_traced([value]):
        return look_alike(lift_any(value))
    return (
        value.peek() if hasattr(value, "iloc") and holds_traced([value]) else plain_example(value)
    )


def _answer(question: Function, /, *args: Any, **kwargs: Any) -> Any:
    named = {name: map_leaves(look_alike, value) for name, value in kwargs.items()}
    return question(*map_leaves(look_alike, args), **named)


def is_question(function: Any) -> bool:
    return getattr(implementation_of(function), "func", None) is _answer


def answer_as_plain(*questions: Function) -> None:
    """Register functions whose result does not depend on the numbers in their arguments."""
    for question in set(questions):
        implements(question)(functools.partial(_answer, question))


answer_as_plain(
    np.can_cast, np.common_type, np.result_type, np.isscalar, np.iterable, np.shape, np.ndim,
    np.size, np.iscomplexobj, np.isrealobj, np.iscomplex, np.isreal, np.diag_indices_from,
    np.tril_indices_from, np.triu_indices_from,
)  # fmt: skip


@implements(np.broadcast)
class Broadcast:
    """Stands for ``np.broadcast``, which is mostly made only for its shape."""

    __class__ = np.broadcast  # type: ignore[assignment]

    def __init__(self, *arrays: Any) -> None:
        model = np.broadcast(*map_leaves(look_alike, arrays))
        self.shape, self.size, self.numiter = model.shape, model.size, model.numiter
        self.ndim = self.nd = model.ndim
        self._arrays = arrays
        self.reset()

    def reset(self) -> None:
        self.index = 0
        self.iters = tuple(
            iter(np.broadcast_to(lift(array), self.shape).flat) for array in self._arrays
        )

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return self

    def __next__(self) -> tuple[Any, ...]:
        items = tuple([next(each) for each in self.iters])
        self.index += 1
        return items
