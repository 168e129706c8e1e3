"""Rough costs of a tape. They follow from the tape alone, so no choice depends on a timing."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from autodiff.native.compile import helper, kernel
from autodiff.tape.footprint import layers_in
from autodiff.tape.format import CODE, VIEWS, row
from autodiff.tape.opcodes import (
    IN_PYTHON,
    IS_PRODUCT,
    IS_SOLVER,
    by_opcode,
    extents_of,
    formula_switch,
    is_inline_rule,
    is_rule,
)
from autodiff.tape.operands import TANGENT, block_of
from autodiff.tape.operation import INTERPRETER
from autodiff.tape.operations import FUSED
from autodiff.tape.regions import follow_regions
from autodiff.tape.tape import Loop, Tape

_SCALAR_STEP, _VECTOR_STEP, _PYTHON_CALL = 4.0, 20.0, 5000.0  # nanoseconds to interpret one
_SOLVER_RUN = 20_000.0  # a guess, since its steps are chosen at each call
_STREAM = 0.18  # nanoseconds for each term of a product with a vector
_COST_PER_TERM = by_opcode(lambda entry: entry.cost)
_IN_INTERPRETER = by_opcode(lambda entry: entry.kernel == INTERPRETER)
_count_terms = formula_switch(lambda entry: entry.terms)


class Costs(NamedTuple):
    values: float  # nanoseconds to interpret the code before the linear program
    fusable: float  # the part of that which the specialiser can turn into fused loops
    linear_steps: int  # the elements that the linear program moves one by one
    linear_products: int  # and the multiplications in its matrix products and solves
    linear_loops: float = 0.0  # nanoseconds to interpret its loops, in one sweep


@helper
def _cost(views: np.ndarray, step: Any) -> tuple[int, float]:
    """The terms of one instruction, and the nanoseconds to interpret it."""
    extents, layers = extents_of(views, step), layers_in(views, step)
    terms = _count_terms(step.op, extents)
    if IN_PYTHON[step.op]:
        return terms, _PYTHON_CALL
    if IS_SOLVER[step.op]:
        return terms, _SOLVER_RUN
    is_thin = IS_PRODUCT[step.op] and min(extents[0], extents[1]) == 1
    each = _STREAM if is_thin else _COST_PER_TERM[step.op]
    return layers * terms, layers * ((_SCALAR_STEP if terms == 1 else _VECTOR_STEP) + each * terms)


@kernel(types.Tuple((types.float64, types.float64, types.int64, types.int64))(CODE, VIEWS))
def total_costs(code: np.ndarray, views: np.ndarray) -> tuple:
    """The fields of `Costs`."""
    values, fusable, steps, products = 0.0, 0.0, 0, 0
    turns, end = 1, 0
    for i in range(len(code)):
        step = row(code, i)
        terms, cost = _cost(views, step)
        turns, end = follow_regions(views, step, i, turns, end)
        cost *= turns
        if block_of(step.out) != TANGENT:
            fuses = is_inline_rule(step.op) if is_rule(step.op) else _IN_INTERPRETER[step.op]
            values, fusable = values + cost, fusable + (cost if fuses else 0.0)
        elif IS_PRODUCT[step.op]:
            products += terms
        else:
            steps += terms
    return values, fusable, steps, products


@kernel(types.void(CODE, VIEWS, types.float64[::1]))
def _fill_costs(code: np.ndarray, views: np.ndarray, costs: np.ndarray) -> None:
    turns, end, head = 1, 0, 0
    for i in range(len(code)):
        head = i if i >= end else head
        turns, end = follow_regions(views, row(code, i), i, turns, end)
        costs[head] += turns * _cost(views, row(code, i))[1]


def cost_of_loop(loop: Loop) -> float:
    """Nanoseconds to interpret all of its turns."""
    moves = _SCALAR_STEP * (len(loop.feeds) + len(loop.body.outputs)) + FUSED * loop.body.size
    return loop.turns * (_VECTOR_STEP + moves + estimate(loop.body).values)


def estimate(tape: Tape) -> Costs:
    costs = Costs(*total_costs(tape.code, tape.views))
    for index, loop in tape.loops():
        cost = cost_of_loop(loop)
        if index < len(tape.code) - tape.linear_count:
            costs = costs._replace(values=costs.values + cost, fusable=costs.fusable + cost)
        else:
            costs = costs._replace(linear_loops=costs.linear_loops + cost)
    return costs


def cost_of_each(tape: Tape) -> np.ndarray:
    """The cost of each instruction, for one direction in the linear program.

    A region is never paused, so all of its cost is put on its REPEAT.
    """
    _fill_costs(tape.code, tape.views, each := np.zeros(len(tape.code)))
    for index, loop in tape.loops():
        each[index] += cost_of_loop(loop)
    return each
