"""Random rearrangements. They move slot numbers, and draw just what they would for numbers."""

from typing import Any

import numpy as np

from autodiff.tracing.lifting import lift, rearrange, without_a_rule
from autodiff.tracing.registry import implements_method
from autodiff.tracing.traced import Traced, holds_traced
from autodiff.tracing.tracers import TracedArray
from autodiff.tracing.ufuncs import store


def _register(cls: Any) -> None:
    @implements_method(cls, "shuffle")
    def shuffle(self: Any, x: Any, *args: Any, **options: Any) -> None:
        if isinstance(x, TracedArray):
            cls.shuffle(self, slots := x.slots.copy("K"), *args, **options)
            x.recording.store(x.slots, ..., slots)
        elif isinstance(x, Traced):
            without_a_rule(cls.shuffle, (self, x, *args), options)
        else:
            cls.shuffle(self, x, *args, **options)  # a list, whose entries it only swaps

    def drawn_from(method: Any, self: Any, source: Any, args: Any, options: Any) -> Any:
        if holds_traced([args, *options.values()]) or not lift(source).ndim:
            return without_a_rule(method, (self, source, *args), options)
        return rearrange(lambda slots: method(self, slots, *args, **options), lift(source))

    @implements_method(cls, "permutation")
    def permutation(self: Any, x: Any, *args: Any, **options: Any) -> Any:
        return drawn_from(cls.permutation, self, x, args, options)

    @implements_method(cls, "choice")
    def choice(self: Any, a: Any, *args: Any, **options: Any) -> Any:
        return drawn_from(cls.choice, self, a, args, options)


_register(np.random.Generator)
_register(np.random.RandomState)


@implements_method(np.random.Generator, "permuted")
def permuted(self: Any, x: Any, *, axis: Any = None, out: Any = None) -> Any:
    x = lift(x)
    if out is not None and out.shape != x.shape:
        raise ValueError("out must have the same shape as x")
    # The order of the draws depends on the layout of the array that is written.
    model = x if out is None else out
    order = np.empty_like(model.slots if isinstance(model, TracedArray) else model, np.intp)
    order[...] = np.arange(x.size).reshape(x.shape)
    np.random.Generator.permuted(self, order, axis=axis, out=order)
    result = x.reshape(-1)[order]
    return result if out is None else store(self.permuted, out, result, casting="safe")
