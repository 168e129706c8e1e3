"""The two tables, of rules and of operations, in the form that kernels can read.

A fact is an array with an entry for each opcode, and a formula is a switch in machine code.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from autodiff.native.compile import everywhere, helper
from autodiff.native.ir_values import Writer
from autodiff.native.memory import I64, operation
from autodiff.rules import RULES
from autodiff.rules.templates import NO_PARTIAL, PARTIALS
from autodiff.tape import tangents
from autodiff.tape.footprint import view_of
from autodiff.tape.format import ON_THE_LEFT, TRANSPOSED
from autodiff.tape.operation import INTERPRETER, PYTHON, Extent, Formula, Operation, Transpose
from autodiff.tape.operations import LOOP_OPCODES, MOVE, OPERATIONS, SOLVER_OPCODES, Op

_RULE_COUNT = len(RULES)
_INLINE_COUNT = sum(rule.value is not None for rule in RULES)
assert all(rule.value is None for rule in RULES[_INLINE_COUNT:]), "SciPy's rules come last"


@everywhere
def is_rule(opcode: Any) -> Any:
    """Whether it is elementwise."""
    return opcode < _RULE_COUNT


@everywhere
def is_inline_rule(opcode: Any) -> Any:
    """Whether it is a rule with machine code of its own, and not one of SciPy's loops."""
    return opcode < _INLINE_COUNT


def _fits_result(out: Extent, a: Extent, b: Extent, c: Extent) -> Any:
    return a.broadcasts_to(out) & b.broadcasts_to(out) & c.broadcasts_to(out)


def _size_of_result(out: Extent, *operands: Extent) -> Any:
    return out.size


#: By opcode, with each rule described as an operation would be.
ENTRIES = (
    *(
        Operation(
            rule.name,
            rule.arity,
            _fits_result,
            _size_of_result,
            rule.cost + MOVE,
            INTERPRETER,
            active=sum(1 << k for k, partial in enumerate(partials) if partial != NO_PARTIAL),
            axes="ij ij ij ij",
        )
        for rule, partials in zip(RULES, PARTIALS, strict=True)
    ),
    *OPERATIONS,
)
OPCODE_COUNT = len(ENTRIES)


def by_opcode(fact: Callable[[Operation], Any]) -> np.ndarray:
    return np.array([fact(entry) for entry in ENTRIES])


ACTIVE = by_opcode(lambda entry: entry.active)
IS_LINEAR = by_opcode(lambda entry: entry.transpose is not None)
ACCUMULATES = IS_LINEAR | (np.arange(OPCODE_COUNT) == Op.LANE_SUMS)
IS_OWN_TANGENT = by_opcode(lambda entry: entry.tangent is tangents.itself)
IS_PRODUCT = by_opcode(lambda entry: entry.is_product)
IN_PYTHON = by_opcode(lambda entry: entry.kernel == PYTHON)
IS_SOLVER = np.isin(np.arange(OPCODE_COUNT), SOLVER_OPCODES)
#: Whether Python may have to run it. It then stays out of loops, stacks and tiles.
IS_OPAQUE = IN_PYTHON | IS_SOLVER
CALLS_UFUNCS = by_opcode(lambda entry: bool(entry.ufuncs))
IS_LOOP = np.isin(np.arange(OPCODE_COUNT), LOOP_OPCODES)
IN_PLACE = by_opcode(lambda entry: entry.in_place)
FLIPS_B = by_opcode(lambda entry: entry.transpose is Transpose.FLIP_B)
TRANSPOSES_BY_FLAG = by_opcode(lambda entry: entry.transpose is Transpose.FLAG)


def opcode_named(name: str) -> int:
    """Of a structural operation."""
    return Op[name.upper()]


@helper
def extents_of(views: np.ndarray, step: Any) -> tuple[int, ...]:
    """The rows and columns of `out`, `a`, `b` and `c`, as the operation's plain form has them."""
    out, a = view_of(views, step.out)[:2], view_of(views, step.a)[:2]
    b, c = view_of(views, step.b)[:2], view_of(views, step.c)[:2]
    if step.flags & TRANSPOSED and TRANSPOSES_BY_FLAG[step.op]:
        out, a = a, out
    if step.flags & ON_THE_LEFT:  # b @ a is the transpose of a.T @ b.T
        out, a, b = (out[1], out[0]), (a[1], a[0]), (b[1], b[0])
    return out + a + b + c


def formula_switch(field: Callable[[Operation], Formula | None]) -> Any:
    """An intrinsic that takes an opcode and `extents_of`, and gives that formula of its entry.

    The result is an integer. It is 0 where the entry has no such formula.
    """

    def evaluate(builder: ir.IRBuilder, opcode: ir.Value, extents: ir.Value) -> ir.Value:
        numbers = [builder.extract_value(extents, k) for k in range(extents.type.count)]
        start, end = builder.block, builder.append_basic_block()
        switch, results, cases = builder.switch(opcode, end), [(I64(0), start)], {}
        for number, formula in enumerate(map(field, ENTRIES)):
            if formula is not None and formula not in cases:
                cases[formula] = builder.append_basic_block()
                builder.position_at_end(cases[formula])
                values = list(map(Writer(builder).wrap, numbers))
                result = formula(*map(Extent, values[::2], values[1::2])).ir
                results.append((builder.zext(result, I64), cases[formula]))
                builder.branch(end)
            if formula is not None:
                switch.add_case(number, cases[formula])
        builder.position_at_end(end)
        merged = builder.phi(I64)
        for result in results:
            merged.add_incoming(*result)
        return merged

    return operation(types.int64, types.int64, types.UniTuple(types.int64, 8))(evaluate)
