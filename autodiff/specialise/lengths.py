"""How much code an instruction comes to, and so whether it is written out in registers.

A length of 1 is about what an operation on scalars takes to compile.
"""

import math

import numpy as np

from autodiff.native.ir_values import WIDTH
from autodiff.rules import RULES
from autodiff.rules.table import DIVISION
from autodiff.specialise.decoding import Form, Step
from autodiff.tape.opcodes import is_rule
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape

_LONG_RULE = 12  # the length of one such as exp
#: The greatest length that is written out. Beyond it, a loop or a kernel is about as quick.
_LONGEST_ELEMENTWISE, _LONGEST_MATRIX = 2 * _LONG_RULE, 160
_MOST_VECTORS = 8


def _vectors(count: int) -> int:
    return -(-count // WIDTH)


def _elementwise_length(step: Step) -> float:
    rows, columns = math.prod(step.shape[:-1]), step.shape[-1]
    if rows * _vectors(columns) > _MOST_VECTORS or step.op == Op.LANE_SUMS:
        return math.inf
    if step.op == Op.GATHER:
        return rows * columns
    each = _LONG_RULE if is_rule(step.op) and RULES[step.op].cost > DIVISION else 1
    return rows * (_vectors(columns) * each + 2 * step.is_sum)


def _product_length(step: Step) -> int:
    (m, n), (left, right) = step.out.shape[-2:], step.factors
    depth = left.shape[-1]
    if step.is_dots:
        return m * n * (6 + depth // 2)
    # Vectors run along the rows or the columns, and a factor may have to be transposed for that.
    by_rows = 2 * m * _vectors(n) + (n if right.strides[-1] != 1 else 0) // 2
    by_columns = 2 * n * _vectors(m) + (m if left.strides[-2] != 1 else 0) // 2
    return depth * min(by_rows, by_columns)


def _layer_length(step: Step) -> float:
    order, columns = step.inputs[0].shape[-2:]
    match step.op:
        case Op.MATMUL:
            return _product_length(step)
        case Op.SOLVE_LOWER:
            return order * (order + 2) * _vectors(columns)
        case Op.SOLVE:
            return 4 * order**2 * _vectors(columns)
        case Op.LOGDET:
            return _LONG_RULE * _vectors(order) + order
        case Op.LU | Op.CHOLESKY_TANGENT:
            return order**3 + order**2
        case Op.CHOLESKY:
            return order**3 // 6 + 3 * order**2
    return math.inf


def length_of(step: Step) -> float:
    """As straight-line code."""
    if step.form is Form.SCALAR:
        return 1
    if step.shape:
        return _elementwise_length(step)
    layers = max(math.prod(one.shape[:-2]) for one in (step.out, *step.inputs))
    return layers * _layer_length(step) if step.inputs else math.inf


def in_registers_if_small(tape: Tape, step: Step) -> Step:
    """The step, with the form SMALL if that suits it."""
    if step.form is Form.SCALAR or any(one.pace for one in (step.out, *step.inputs)):
        return step
    if step.op == Op.GATHER and not isinstance(tape.blocks[step.inputs[1].block], np.ndarray):
        return step
    fits = length_of(step) <= (_LONGEST_ELEMENTWISE if step.shape else _LONGEST_MATRIX)
    return step._replace(form=Form.SMALL) if fits else step
