"""The partials of every rule as flat tables, which a kernel can copy onto a tape.

The formulas of a rule become a list of steps, each of which applies one rule. A step is
``(opcode, wanted, a, b, c)``. Bit k of `wanted` is set if the partial in operand k needs the step,
so the steps for operands without a derivative can be skipped.

`a`, `b`, `c` and the partials themselves are references to values:

- 0, 1 and 2 are the operands of the rule, and `RESULT` is its result;
- ``FIRST_STEP + i`` is the result of the rule's step i;
- a negative reference is an index from the end of `CONSTANTS`.
"""

import numpy as np

from autodiff.rules import OPCODE, RULES
from autodiff.rules.rule import InTurn, Rule, Symbol

MAX_OPERANDS = 3
RESULT, FIRST_STEP = MAX_OPERANDS, MAX_OPERANDS + 1
#: The reference to the constant zero, which as a partial means that there is none.
NO_PARTIAL = -1
_WANTED = 1  # the column of a step
_UNUSED = (NO_PARTIAL,) * MAX_OPERANDS


def _flatten(rule: Rule, constants: dict[float, int]) -> tuple[list[list[int]], list[list[int]]]:
    leaves = [Symbol("") for _ in range(rule.arity + 1)]
    references = dict(zip(leaves, [*range(rule.arity), RESULT], strict=True))
    steps: list[list[int]] = []

    def visit(node: Symbol | float, bit: int) -> int:
        if not isinstance(node, Symbol):
            return -1 - constants.setdefault(float(node), len(constants))
        reference = references.get(node)
        if reference is None:
            operands = [*map(visit, node.operands, (bit, bit, bit))]
            reference = references[node] = FIRST_STEP + len(steps)
            steps.append([OPCODE[node.name], bit, *operands, *_UNUSED[len(operands) :]])
        elif reference >= FIRST_STEP and not steps[reference - FIRST_STEP][_WANTED] & bit:
            steps[reference - FIRST_STEP][_WANTED] |= bit
            for operand in node.operands:
                visit(operand, bit)
        return reference

    formulas = rule.partials(*leaves)
    formulas = formulas if isinstance(formulas, tuple) else (formulas,)
    partials = [[NO_PARTIAL, NO_PARTIAL] for _ in range(MAX_OPERANDS)]
    for k, formula in enumerate(formulas):
        factors = (formula.first, formula.second) if isinstance(formula, InTurn) else (formula, 0)
        partials[k] = [visit(factor, 1 << k) for factor in factors]
    references.clear()  # `visit` refers to itself, and would keep every symbol until a collection
    return steps, partials


def _tables() -> tuple[np.ndarray, ...]:
    constants = {0.0: 0, 1.0: 1, -1.0: 2}
    steps, partials = zip(*(_flatten(rule, constants) for rule in RULES), strict=True)
    return (
        np.array([step for some in steps for step in some], np.int16),  # kernels hold a copy
        np.cumsum([0, *map(len, steps)], dtype=np.int64),
        *np.moveaxis(np.array(partials, np.int64), -1, 0).copy(),
        np.array(list(constants)[::-1]),
    )


#: The steps of the rule `opcode` are ``STEPS[STARTS[opcode] : STARTS[opcode + 1]]``.
#: Its partial in operand `k` is ``PARTIALS[opcode, k]``, times ``SECOND_FACTORS[opcode, k]`` if
#: there is one.
STEPS, STARTS, PARTIALS, SECOND_FACTORS, CONSTANTS = _tables()
MAX_STEPS = int(np.diff(STARTS).max())
