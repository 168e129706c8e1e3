"""An IR builder whose commonest instructions are light objects.

For a long scalar tape, llvmlite's own take longer to build and print than LLVM takes to compile.
"""

import itertools
from typing import Any

from llvmlite import ir


class _Line(ir.Value):
    """An instruction that is already printed. It can be an operand of llvmlite's own."""

    __slots__ = ("_name", "_text", "type")

    def __init__(self, kind: ir.Type, name: str, text: str) -> None:
        self.type, self._name, self._text = kind, name, text

    def get_reference(self) -> str:
        return self._name

    def __str__(self) -> str:
        return self._text


def _typed(value: ir.Value) -> str:
    return f"{value.type} {value.get_reference()}"


def _arithmetic(instruction: str) -> Any:
    def write(self: "LightBuilder", a: ir.Value, b: ir.Value) -> _Line:
        return self._define(a.type, f"{instruction} {_typed(a)}, {b.get_reference()}")

    return write


class LightBuilder(ir.IRBuilder):
    """It only ever appends to a block, and a function has one at most."""

    def __init__(self, block: ir.Block) -> None:
        super().__init__(block)
        self._numbers = itertools.count()

    def _append(self, line: _Line) -> _Line:
        block = self.block
        block.instructions.append(line)
        self.position_at_end(block)
        return line

    def _define(self, kind: ir.Type, text: str) -> _Line:
        name = f"%v{next(self._numbers)}"
        return self._append(_Line(kind, name, f"{name} = {text}"))

    fadd, fsub, fmul, fdiv = map(_arithmetic, ("fadd", "fsub", "fmul", "fdiv"))

    def fneg(self, a: ir.Value) -> _Line:
        return self._define(a.type, f"fneg {_typed(a)}")

    def element(self, pointer: ir.Value, index: int | ir.Value) -> _Line:
        """The address of ``pointer[index]``."""
        place = f"i64 {index}" if isinstance(index, int) else _typed(index)
        text = f"getelementptr inbounds {pointer.type.pointee}, {_typed(pointer)}, {place}"
        return self._define(pointer.type, text)

    def read(self, pointer: ir.Value) -> _Line:
        """Load doubles, or another word, from a multiple of 8 bytes."""
        kind = pointer.type.pointee
        return self._define(kind, f"load {kind}, {_typed(pointer)}, align 8")

    def write(self, value: ir.Value, pointer: ir.Value) -> None:
        """The store that goes with `read`."""
        self._append(_Line(ir.VoidType(), "", f"store {_typed(value)}, {_typed(pointer)}, align 8"))

    def call(self, callee: ir.Value, args: Any) -> ir.Value:
        if not callee.get_reference().startswith('@"llvm.'):
            return super().call(callee, args)
        kind, listed = callee.ftype.return_type, ", ".join(map(_typed, args))
        return self._define(kind, f"call {kind} {callee.get_reference()}({listed})")
