"""From a function's tape to the program for each kind of result."""

import enum
from collections.abc import Callable
from typing import NamedTuple

from autodiff.kernels.program import Derived, Sweeps, lane_width
from autodiff.loops.derivatives import linearized
from autodiff.loops.kinks_in_loops import KinksAnywhere
from autodiff.loops.mode_costs import loops_prefer_reverse
from autodiff.loops.simplifying import simplify
from autodiff.loops.vectorising import with_invariants_hoisted
from autodiff.parallel.options import positive_integer
from autodiff.passes.few_partials import carry_few_partials
from autodiff.passes.transpose import apply_linear, transpose
from autodiff.pipeline.compression import Compression, dense_compression, sparse_compression
from autodiff.pipeline.modes import chunk_for, prefers_reverse
from autodiff.tape.limits import limits
from autodiff.tape.operands import DIRECTION, ONE, address, placed_at
from autodiff.tape.tape import Tape
from autodiff.tiling import tiled_if_large

MODES = ("auto", "forward", "reverse")
Tidy = Callable[[Tape], Tape]
#: For how many calls' time a full matrix's pattern may be searched: by a config, and without one.
_MANY_CALLS, _ONE_CALL = 50.0, 0.25


class Kind(enum.IntEnum):
    """What a replay gives. The value always comes first."""

    VALUE = enum.auto()
    JACOBIAN = enum.auto()  # which for a scalar function is its gradient
    HESSIAN = enum.auto()  # after the gradient
    JVP = enum.auto()
    VJP = enum.auto()
    HVP = enum.auto()  # after the gradient
    SPARSE_JACOBIAN = enum.auto()  # the entries of its pattern alone
    SPARSE_HESSIAN = enum.auto()

    @property
    def is_sparse(self) -> bool:
        return self is Kind.SPARSE_JACOBIAN or self is Kind.SPARSE_HESSIAN

    @property
    def is_hessian(self) -> bool:
        return self is Kind.HESSIAN or self is Kind.SPARSE_HESSIAN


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


def result_sizes(kind: Kind, outputs: int, inputs: int, entries: int = 0) -> tuple[int, ...]:
    """The length of each flat result. `entries` are those of a sparse matrix."""
    match kind:
        case Kind.SPARSE_JACOBIAN:
            return outputs, entries
        case Kind.SPARSE_HESSIAN:
            return 1, inputs, entries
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


def _reverse_sweep(tape: Tape) -> Tape:
    return gradient_tape(linearized(tape, backwards=True))


def _on_duals(
    tape: Tape, linear: Tape, wanted: int | None, limit: int, tidy: Tidy, *, backwards: bool
) -> Derived:
    """`linear` is `tape` linearised for one lane."""

    def prepared(linear: Tape) -> Tape:
        linear = transpose(linear) if backwards else linear
        return tidy(carry_few_partials(linear)) if tidy is simplify else linear

    chunk = chunk_for(linear := prepared(linear), wanted, limit)
    if any(tape.loops()):
        lanes = lane_width(max(min(chunk, linear.length(linear.seeds)), 1))
        linear = prepared(linearized(tape, backwards=backwards, lanes=lanes))
    return Derived(linear, Sweeps(chunk, transposed=backwards))


def _jacobian(tape: Tape, options: Options, limit: int, tidy: Tidy) -> Derived:
    backwards, is_open = options.mode == "reverse", options.mode == "auto"
    if is_open and any(tape.loops()):  # whose linear program depends on the choice
        backwards, is_open = loops_prefer_reverse(tape), False
    linear = linearized(tape, backwards=backwards)
    if is_open:
        backwards = prefers_reverse(linear)
    if backwards and linear.length(linear.slopes) == 1:
        return Derived(tidy(gradient_tape(linear)))
    return _on_duals(tape, linear, options.chunk, limit, tidy, backwards=backwards)


def product_tape(tape: Tape, kind: Kind) -> Tape:
    """The tape with a product as one more output. For HVP, the gradient comes before that."""
    if kind is Kind.VJP:
        return along_direction(transpose(linearized(tape, backwards=True)))
    return along_direction(linearized(_reverse_sweep(tape) if kind is Kind.HVP else tape))


def _compression(
    tape: Tape, kind: Kind, options: Options, limit: int, tidy: Tidy
) -> Compression | None:
    """For the derivative of the last output, unless plain sweeps are to give it."""
    if kind.is_sparse:
        return sparse_compression(tape, options.mode, limit, symmetric=kind.is_hessian)
    if options.mode != "auto":
        return None
    calls = _MANY_CALLS if tidy is simplify else _ONE_CALL
    return dense_compression(tape, limit, calls, symmetric=kind.is_hessian)


def colours_for(tape: Tape, kind: Kind, limit: int) -> Compression:
    """Of a function's sparse Jacobian or Hessian."""
    tape = _reverse_sweep(tape) if kind.is_hessian else tape
    return sparse_compression(tape, "auto", limit, symmetric=kind.is_hessian)


def _second_order(tape: Tape, kind: Kind, options: Options, limit: int, tidy: Tidy) -> Derived:
    """At a kink, a second derivative takes a detour through the pieces on both sides of it."""

    def differentiate(gradient: Tape) -> Derived:
        if kind is Kind.HVP:
            return Derived(tidy(product_tape(gradient, Kind.JVP)))
        if compression:  # The pieces at a kink have the pattern of the whole.
            return compression.derived(gradient, options.chunk, limit, tidy)
        return _jacobian(gradient, options, limit, tidy)

    def detour() -> Derived:
        with limits(tape_bytes=limit):  # whatever they are in the call that comes to a kink
            smoothed = kinks.both_sides()
        longer = differentiate(tidy(_reverse_sweep(tidy(smoothed))))
        # Workers share out the usual chunks of plain sweeps.
        return longer if compression else longer._replace(sweeps=longer.sweeps and usual.sweeps)

    gradient, kinks = _reverse_sweep(tape), KinksAnywhere(tape)
    gradient = tidy(kinks.guarded(gradient) if kinks else gradient)
    compression = None if kind is Kind.HVP else _compression(gradient, kind, options, limit, tidy)
    usual = differentiate(gradient)
    return usual._replace(detour=detour) if kinks else usual


def for_many_calls(derived: Derived) -> Derived:
    """The same, laid out for the cache."""
    tape, sweeps, detour = derived
    tape = with_invariants_hoisted(tape)  # such as the partials of what a loop is given
    return Derived(tiled_if_large(tape), sweeps, detour and (lambda: for_many_calls(detour())))


def derive(tape: Tape, kind: Kind, options: Options, limit: int, tidy: Tidy) -> Derived:
    """What to run for `kind`. `tidy` simplifies, and `limit` bounds the dual numbers' bytes."""
    if kind is Kind.VALUE:
        return Derived(tape)
    if kind.is_hessian or kind is Kind.HVP:
        return _second_order(tape, kind, options, limit, tidy)
    if kind is Kind.JVP or kind is Kind.VJP:
        return Derived(tidy(product_tape(tape, kind)))
    if compression := _compression(tape, kind, options, limit, tidy):
        return compression.derived(tape, options.chunk, limit, tidy)
    return _jacobian(tape, options, limit, tidy)
