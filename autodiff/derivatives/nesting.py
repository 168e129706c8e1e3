"""Derivatives of a tape at a traced point, as tracers that an outer derivative can follow."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from autodiff.derivatives.programs import Kind, Options, as_it_is, derive
from autodiff.derivatives.record import inline
from autodiff.tape.format import DIRECTION
from autodiff.tape.tape import Tape


def nested_results(tape: Tape, kind: Kind, x: Any, live: Mapping[int, Any], direction: Any) -> list:
    """The flat results for `kind`. A matrix is put together from products, one for each line."""
    inputs, outputs = len(x), tape.length(tape.outputs[0])
    by_rows = kind is Kind.JACOBIAN and outputs <= inputs
    whole = kind is Kind.JACOBIAN or kind is Kind.HESSIAN
    if whole:
        kind = Kind.HVP if kind is Kind.HESSIAN else Kind.VJP if by_rows else Kind.JVP
    product = derive(tape, kind, Options(), 0, as_it_is).tape
    if not whole:
        return inline(product, x, live if direction is None else {**live, DIRECTION: direction})
    count = outputs if by_rows else inputs
    lines = [inline(product, x, {**live, DIRECTION: unit}) for unit in np.eye(max(count, 1), count)]
    matrix = np.stack([line[-1] for line in lines], axis=0 if by_rows else 1)
    return [*lines[0][:-1], matrix.reshape(-1) if count else np.empty(0)]
