"""Checks that a tape stays inside its memory, and finds what it needs and roughly costs."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from autodiff.native.compile import helper, kernel
from autodiff.rules import RULES
from autodiff.tape.footprint import size_of, span_of, view_of
from autodiff.tape.format import (
    CODE,
    FIRST_STRUCTURAL,
    LARGEST_CHOLESKY_TANGENT,
    ON_THE_LEFT,
    TRANSPOSED,
    VIEWS,
    row,
)
from autodiff.tape.operands import TANGENT, WORK, block_of
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape
from autodiff.tape.verify import first_bad_write

# What a tape can need besides the interpreter, as bits.
SPECIAL, PRODUCTS, SOLVES, CHOLESKY_TANGENTS, LAPACK, PYTHON = (1 << k for k in range(6))
CHOLESKY, LU, SPECTRUM, SORTING = (1 << k for k in range(6, 10))
MAY_USE_BLAS = LAPACK | PYTHON
#: From this order on, matrices go to BLAS and LAPACK.
LARGE_ORDER = 128

_WORD = types.int64
_COSTS = np.array([rule.cost for rule in RULES])
_IS_SPECIAL = np.array([rule.value is None for rule in RULES])
_SCALAR_STEP, _VECTOR_STEP, _PYTHON_CALL = 4.0, 20.0, 5000.0  # nanoseconds to interpret one
# Nanoseconds per element: in a product of matrices, in one with a vector, and in a plain loop.
_FMA, _STREAM, _MOVE = 0.06, 0.18, 0.3


class Survey(NamedTuple):
    """Costs are rough nanoseconds in the interpreter, and depend on the tape alone."""

    needs: int
    value_cost: float
    fusable_cost: float  # the part of that which needs nothing but the interpreter
    linear_steps: int  # the elements that the linear program moves one by one
    linear_products: int  # and the multiplications in its matrix products and solves


@helper
def _fits(views: np.ndarray, operand: int, rows: int, columns: int) -> bool:
    down, across, _, _ = view_of(views, operand)
    return down in (1, rows) and across in (1, columns)


@helper
def _terms(views: np.ndarray, step: Any) -> int:
    """How many multiplications or moves it takes, or -1 if the shapes of its operands disagree."""
    m, n, _, _ = view_of(views, step.out)
    p, q, _, _ = view_of(views, step.a)
    r, s, _, _ = view_of(views, step.b)
    op, factored = step.op, size_of(views, step.c) == r * r + r + 1
    terms, agree = m * n, True
    if op <= Op.AXPY:
        if op == Op.AXPY:
            m, n = max(m, p, r), max(n, q, s)
        for operand in (step.out, step.a, step.b, step.c):
            agree &= _fits(views, operand, m, n)
        terms = m * n
    elif op == Op.MATMUL:
        if step.flags & ON_THE_LEFT:
            p, q, r, s = r, s, p, q
        terms, agree = m * n * q, (p, q, s) == (m, r, n)
    elif op == Op.GATHER:
        terms, agree = s, m == p == r == 1 and s == (q if step.flags & TRANSPOSED else n)
    elif op == Op.CUMSUM or op == Op.ARGSORT or op == Op.GUARD:
        terms, agree = p * q, (p, q) == ((r, s) if op == Op.GUARD else (m, n))
    elif op == Op.SOLVE_LOWER or op == Op.SOLVE:
        terms, agree = m * m * n, m == p == r == s and n == q and (op != Op.SOLVE or factored)
    elif op == Op.CHOLESKY_TANGENT:
        terms, agree = n * n * n, m == n == p == q == r == s <= LARGEST_CHOLESKY_TANGENT
    elif op == Op.LOGDET:
        terms, agree = p, size_of(views, step.c) == p * p + p + 1
    elif op >= Op.CHOLESKY:
        extra = 0 if op == Op.CHOLESKY else q * q + q if op == Op.SVD else q
        terms, agree = (
            p * q * q,
            m * n == p * q + extra + 1 and (p >= q if op == Op.SVD else p == q),
        )
    return terms if agree else -1


@helper
def _needs(views: np.ndarray, step: Any) -> int:
    op = step.op
    if op < FIRST_STRUCTURAL:
        return SPECIAL if _IS_SPECIAL[op] else 0
    large = LAPACK if min(view_of(views, step.b)[:2]) >= LARGE_ORDER else 0
    if op == Op.MATMUL:
        return PRODUCTS | large
    if op == Op.SOLVE_LOWER or op == Op.SOLVE:
        return SOLVES | large
    if op == Op.CHOLESKY_TANGENT:
        return CHOLESKY_TANGENTS
    if op == Op.CALL or op == Op.CALL_LINEAR:
        return PYTHON
    if op == Op.EIGH or op == Op.SVD:
        return SPECTRUM | LAPACK
    if op == Op.ARGSORT:
        return SORTING
    if op >= Op.CHOLESKY:
        large = LAPACK if view_of(views, step.a)[0] >= LARGE_ORDER else 0
        return (CHOLESKY if op == Op.CHOLESKY else LU) | large
    return 0


@helper
def _cost(views: np.ndarray, step: Any, needs: int, terms: int) -> float:
    if needs & PYTHON:
        return _PYTHON_CALL
    if step.op < FIRST_STRUCTURAL:
        each = _COSTS[step.op] + _MOVE
    elif step.op >= Op.CHOLESKY:
        each = 20 * _MOVE if step.op >= Op.LOGDET else _FMA
    elif needs and min(view_of(views, step.out)[:2]) == 1:
        each = _STREAM
    else:
        each = _FMA if needs else _MOVE if step.op == Op.AXPY else 3 * _MOVE
    return (_SCALAR_STEP if terms == 1 else _VECTOR_STEP) + each * terms


@kernel(
    types.Tuple((_WORD, _WORD, types.float64, types.float64, _WORD, _WORD))(
        CODE, VIEWS, _WORD[::1]
    ),
    allocates=True,
)
def survey_code(code: np.ndarray, views: np.ndarray, lengths: np.ndarray) -> tuple:
    """The first instruction that is unsound, or -1; and then the fields of a `Survey`."""
    needs, cost, fusable, steps, products = 0, 0.0, 0.0, 0, 0
    for i in range(len(code)):
        step = row(code, i)
        terms = _terms(views, step)
        for operand in (step.out, step.a, step.b, step.c):
            low, high = span_of(views, operand)
            if terms < 0 or low < 0 or high > lengths[block_of(operand)]:
                return i, 0, 0.0, 0.0, 0, 0
        own = _needs(views, step)
        needs |= own
        if block_of(step.out) != TANGENT:
            each = _cost(views, step, own, terms)
            cost, fusable = cost + each, fusable + (0.0 if own else each)
        elif own & (PRODUCTS | SOLVES | CHOLESKY_TANGENTS):
            products += terms
        else:
            steps += terms
    broken = max(first_bad_write(code, views, WORK), first_bad_write(code, views, TANGENT))
    return broken, needs, cost, fusable, steps, products


@kernel(types.void(CODE, VIEWS, types.float64[::1]))
def _fill_costs(code: np.ndarray, views: np.ndarray, costs: np.ndarray) -> None:
    for i in range(len(code)):
        step = row(code, i)
        costs[i] = _cost(views, step, _needs(views, step), _terms(views, step))


def block_lengths(tape: Tape) -> list[int]:
    lengths = [block if isinstance(block, int) else len(block) for block in tape.blocks]
    lengths[WORK], lengths[TANGENT] = tape.size, tape.tangent_size
    return lengths


def survey(tape: Tape) -> Survey:
    """What `tape` needs and costs. No program is made of a tape that does not pass this."""
    broken, *findings = survey_code(tape.code, tape.views, np.array(block_lengths(tape)))
    if broken >= 0:
        raise AssertionError(f"autodiff wrote an unsound instruction, number {broken}: a bug")
    return Survey(*findings)


def costs(tape: Tape) -> np.ndarray:
    """The cost of each instruction, for one direction in the linear program."""
    _fill_costs(tape.code, tape.views, each := np.empty(len(tape.code)))
    return each
