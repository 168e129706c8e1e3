"""Derivatives of a tape at a traced point, as tracers that an outer derivative can follow."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from autodiff.loops.kinks_in_loops import KinksAnywhere
from autodiff.passes.prune import drop_dead_code
from autodiff.pipeline.derive import Kind, colours_for, product_tape
from autodiff.pipeline.record import inline
from autodiff.tape.limits import current_limits
from autodiff.tape.operands import DIRECTION
from autodiff.tape.tape import Tape
from autodiff.tracing.primitives import rule


def _inlined(tape: Tape, kind: Kind, x: Any, live: Mapping[int, Any], direction: Any) -> list:
    """A matrix is put together from products, one for each of its lines."""
    if direction is not None:
        return inline(product_tape(tape, kind), x, {**live, DIRECTION: direction})
    inputs, outputs = len(x), tape.length(tape.outputs[0])
    by_rows = kind is Kind.JACOBIAN and outputs <= inputs
    kind = Kind.HVP if kind is Kind.HESSIAN else Kind.VJP if by_rows else Kind.JVP
    product, count = product_tape(tape, kind), outputs if by_rows else inputs
    lines = [inline(product, x, {**live, DIRECTION: unit}) for unit in np.eye(max(count, 1), count)]
    matrix = np.stack([line[-1] for line in lines], axis=0 if by_rows else 1)
    return [*lines[0][:-1], matrix.reshape(-1) if count else np.empty(0)]


def _sparse_results(tape: Tape, kind: Kind, x: Any, live: Mapping[int, Any]) -> list:
    """The last is a traced sparse matrix, whose entries come from one product for each colour."""
    from scipy import sparse

    from autodiff.library.scipy_functions.sparse.traced_sparse import TracedSparse
    from autodiff.library.scipy_functions.sparse.triplets import Triplets

    compression = colours_for(tape, kind, current_limits.get().tape_bytes)
    pattern, forward = compression.pattern, Kind.HVP if kind.is_hessian else Kind.JVP
    if not pattern.size:
        *results, _ = nested_results(tape, forward, x, live, np.zeros(len(x)))
        return [*results, pattern.matrix(np.empty(0))]
    count, tables = max(compression.colours.counts), []
    for product, colours in zip((forward, Kind.VJP), compression.seeds(), strict=True):
        if colours is not None:
            own = int(colours.max()) + 1
            lines = [
                nested_results(tape, product, x, live, 1.0 * (colours == k)) for k in range(own)
            ]
            columns = [line[-1] for line in lines] + [np.zeros(len(lines[0][-1]))] * (count - own)
            tables.append(np.stack(columns, axis=1))
    triplets = Triplets(*pattern.places(), np.vstack(tables)[compression.sources()], pattern.shape)
    matrix = TracedSparse(sparse.csc_array, pattern.shape, triplets, is_literal=True)
    return [*lines[0][:-1], matrix]


def nested_results(tape: Tape, kind: Kind, x: Any, live: Mapping[int, Any], direction: Any) -> list:
    """The flat results for `kind`.

    At a kink the first derivative keeps its convention, and higher ones are those of both sides.
    Whether x is at one is a decision of the outer recording.
    """
    if kind is Kind.VALUE:
        return inline(tape, x, live)
    if kind.is_sparse:
        return _sparse_results(tape, kind, x, live)
    results, kinks = _inlined(tape, kind, x, live, direction), KinksAnywhere(tape)
    # The direction may be all that is traced, so it goes along to name the outer recording.
    known = live if direction is None else {**live, DIRECTION: direction}
    if kinks and inline(drop_dead_code(kinks.counted()), x, known)[0][0] > 0:
        _, first, *higher = _inlined(kinks.both_sides(), kind, x, live, direction)
        return [results[0], rule("graft", results[1], first), *higher]
    return results
