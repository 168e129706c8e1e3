"""From a function's tape to the program for each kind of result."""

import enum
from collections.abc import Callable
from typing import NamedTuple

from autodiff.kernels.program import Derived, Sweeps
from autodiff.loops.simplifying import simplify
from autodiff.parallel.options import positive_integer
from autodiff.passes.few_partials import carry_few_partials
from autodiff.passes.kinks import Kinks
from autodiff.passes.linearize import linearize
from autodiff.passes.transpose import apply_linear, transpose
from autodiff.pipeline.modes import chunk_for, prefers_reverse
from autodiff.tape.operands import DIRECTION, ONE, address, placed_at
from autodiff.tape.tape import Tape
from autodiff.tiling import tiled_if_large

MODES = ("auto", "forward", "reverse")


class Kind(enum.IntEnum):
    """What a replay gives. The value always comes first."""

    VALUE = enum.auto()
    JACOBIAN = enum.auto()  # which for a scalar function is its gradient
    HESSIAN = enum.auto()  # after the gradient
    JVP = enum.auto()
    VJP = enum.auto()
    HVP = enum.auto()  # after the gradient


class Options(NamedTuple):
    mode: str = "auto"
    chunk: int | None = None

    @classmethod
    def checked(cls, mode: str, chunk: int | None) -> "Options":
        if not isinstance(mode, str) or mode not in MODES:
            raise ValueError(f"expected mode to be one of {MODES}, received {mode!r}")
        if chunk is None:
            return cls(mode)
        if mode == "reverse":
            raise ValueError("expected no chunk with mode='reverse': chunks belong to forward mode")
        return cls("forward", positive_integer("chunk", chunk))


def result_sizes(kind: Kind, outputs: int, inputs: int) -> tuple[int, ...]:
    """The length of each flat result."""
    match kind:
        case Kind.VALUE:
            return (outputs,)
        case Kind.JACOBIAN:
            return outputs, outputs * inputs
        case Kind.HESSIAN:
            return 1, inputs, inputs * inputs
        case Kind.HVP:
            return 1, inputs, inputs
    return outputs, outputs if kind is Kind.JVP else inputs


def as_it_is(tape: Tape) -> Tape:
    """For a tape that runs once, no pass is worth its time."""
    return tape


def along_direction(linear: Tape) -> Tape:
    """A tape with one more output: the linear program times the vector that a call supplies."""
    blocks = list(linear.blocks)
    blocks[DIRECTION] = linear.length(linear.seeds)
    direction = placed_at(linear.seeds, address(DIRECTION, 0))
    return apply_linear(linear._replace(blocks=tuple(blocks)), direction)


def gradient_tape(linear: Tape) -> Tape:
    """A reverse sweep, as ordinary code."""
    return apply_linear(linear, ONE, transposed=True)


def _jacobian(tape: Tape, options: Options, limit: int, tidy: Callable[[Tape], Tape]) -> Derived:
    linear = linearize(tape)
    for_duals = carry_few_partials if tidy is simplify else as_it_is
    if options.mode == "forward" or (options.mode == "auto" and not prefers_reverse(linear)):
        linear = tidy(for_duals(linear))
        return Derived(linear, Sweeps(chunk_for(linear, options.chunk, limit)))
    if linear.length(linear.slopes) == 1:
        return Derived(tidy(gradient_tape(linear)))
    linear = tidy(for_duals(transpose(linear)))
    return Derived(linear, Sweeps(chunk_for(linear, None, limit), transposed=True))


def product_tape(tape: Tape, kind: Kind) -> Tape:
    """The tape with a product as one more output. For HVP, the gradient comes before that."""
    linear = linearize(gradient_tape(linearize(tape)) if kind is Kind.HVP else tape)
    return along_direction(transpose(linear) if kind is Kind.VJP else linear)


def _second_order(
    tape: Tape, kind: Kind, options: Options, limit: int, tidy: Callable[[Tape], Tape]
) -> Derived:
    """At a kink, a second derivative takes a detour through the pieces on both sides of it."""

    def differentiate(gradient: Tape) -> Derived:
        if kind is Kind.HESSIAN:
            return _jacobian(tidy(gradient), options, limit, tidy)
        return Derived(tidy(product_tape(tidy(gradient), Kind.JVP)))

    def detour() -> Derived:
        longer, sweeps, _ = differentiate(gradient_tape(linearize(tidy(kinks.both_sides()))))
        return Derived(longer, sweeps and usual.sweeps)  # workers share out the usual chunks

    gradient, kinks = gradient_tape(linearize(tape)), Kinks(tape)
    if not kinks:
        return differentiate(gradient)
    usual = differentiate(kinks.guarded(gradient))
    return usual._replace(detour=detour)


def for_many_calls(derived: Derived) -> Derived:
    """The same, laid out for the cache."""
    tape, sweeps, detour = derived
    return Derived(tiled_if_large(tape), sweeps, detour and (lambda: for_many_calls(detour())))


def derive(
    tape: Tape, kind: Kind, options: Options, limit: int, tidy: Callable[[Tape], Tape]
) -> Derived:
    """What to run for `kind`. `tidy` simplifies, and `limit` bounds the dual numbers' bytes."""
    if kind is Kind.VALUE:
        return Derived(tape)
    if kind is Kind.HESSIAN or kind is Kind.HVP:
        return _second_order(tape, kind, options, limit, tidy)
    if kind is Kind.JACOBIAN:
        return _jacobian(tape, options, limit, tidy)
    return Derived(tidy(product_tape(tape, kind)))
