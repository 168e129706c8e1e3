"""Instructions as readable lines. ``docs/architecture.md`` explains the notation."""

import linecache
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autodiff.tape.format import COPY, ON_THE_LEFT, TRANSPOSED, Instruction, instructions
from autodiff.tape.opcodes import ENTRIES, IS_LINEAR
from autodiff.tape.operands import (
    DIRECTION,
    LITERALS,
    RULE_CONSTANTS,
    TANGENT,
    WORK,
    Operand,
    block_of,
    offset_of,
    view_number,
)
from autodiff.tape.operations import Op

_LETTERS = {WORK: "w", TANGENT: "t", RULE_CONSTANTS: "r", LITERALS: "c", DIRECTION: "v"}
_COMMENT_COLUMN = 44


class Printer:
    """Prints the code of a tape that has these views, blocks and sites."""

    def __init__(
        self, views: np.ndarray, blocks: Sequence[np.ndarray | int], sites: Sequence[Any]
    ) -> None:
        self._views, self._blocks, self._sites = views, blocks, sites

    def operand(self, operand: Operand, *, as_index: bool = False) -> str:
        """Its block, its offset and its shape; or the number, for one constant."""
        block, offset = block_of(operand), offset_of(operand)
        rows, columns, down, across = self._views[view_number(operand)].tolist()
        data = self._blocks[block]
        if rows == columns == 1 and isinstance(data, np.ndarray) and offset < len(data):
            return f"{(data.view(np.int64) if as_index else data)[offset]:g}"
        kind = "data" if isinstance(data, np.ndarray) else "arg"
        place = f"{_LETTERS.get(block, f'{kind}{block}:')}{offset}"
        if rows == 1:
            stride = "" if across == 1 else f" by {across}"
            return place if columns == 1 else f"{place}[{columns}{stride}]"
        is_contiguous = down == columns and (across == 1 or columns == 1)
        return f"{place}[{rows}x{columns}{'' if is_contiguous else f' by {down},{across}'}]"

    def instruction(self, step: Instruction) -> str:
        entry, out = ENTRIES[step.op], self.operand(step.out)
        a, b = self.operand(step.a), self.operand(step.b, as_index=step.op == Op.GATHER)
        if step.op == COPY:
            return f"{out} = {a}"
        if step.op == Op.AXPY:
            return f"{out} += {a} * {b}"
        if step.op == Op.MATMUL:
            return f"{out} += {b} @ {a}" if step.flags & ON_THE_LEFT else f"{out} += {a} @ {b}"
        if step.op == Op.GUARD:
            return f"guard {a} == {b}"
        name = entry.name + (".T" if step.flags & TRANSPOSED else "")
        inputs = ", ".join([a, b, self.operand(step.c)][: entry.arity])
        return f"{out} {'+=' if IS_LINEAR[step.op] else '='} {name}({inputs})"

    def lines(self, code: np.ndarray) -> Iterator[str]:
        """A line for each instruction. The user's line stands beside the first that it caused."""
        previous = None
        for step in instructions(code):
            text, (filename, line, _) = self.instruction(step), self._sites[step.site]
            if filename and (filename, line) != previous:
                source = linecache.getline(filename, line).strip()
                text = f"{text:{_COMMENT_COLUMN}} # {os.path.basename(filename)}:{line} {source}"
            previous = filename, line
            yield text.rstrip()
