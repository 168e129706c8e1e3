"""An IR builder whose commonest instructions are light objects.

For a long scalar tape, llvmlite's own take longer to build and print than LLVM takes to compile.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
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


_vector_of = functools.cache(ir.VectorType)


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

    def lane(self, vector: ir.Value, index: int) -> _Line:
        return self._define(vector.type.element, f"extractelement {_typed(vector)}, i32 {index}")

    def select(self, condition: ir.Value, yes: ir.Value, no: ir.Value) -> _Line:
        return self._define(yes.type, f"select {_typed(condition)}, {_typed(yes)}, {_typed(no)}")

    def insert_element(self, vector: ir.Value, scalar: ir.Value, index: ir.Value) -> _Line:
        text = f"insertelement {_typed(vector)}, {_typed(scalar)}, {_typed(index)}"
        return self._define(vector.type, text)

    def shuffle_vector(self, a: ir.Value, b: ir.Value, mask: ir.Constant) -> _Line:
        return self._shuffle(a, b, [lane.constant for lane in mask.constant])

    def _shuffle(self, a: ir.Value, b: ir.Value | None, lanes: Sequence[int | None]) -> _Line:
        mask = ", ".join(["i32 undef" if lane is None else f"i32 {lane}" for lane in lanes])
        second = f"{a.type} undef" if b is None else _typed(b)
        text = f"shufflevector {_typed(a)}, {second}, <{len(lanes)} x i32> <{mask}>"
        return self._define(_vector_of(a.type.element, len(lanes)), text)

    def merge(
        self, vector: ir.Value | None, width: int, source: ir.Value, lanes: Mapping[int, int]
    ) -> ir.Value:
        """`vector`, with these lanes of `source` in some positions. A scalar has the lane 0."""
        if isinstance(source.type, ir.VectorType):
            moved = self._shuffle(source, None, list(map(lanes.get, range(width))))
            mask = [k + width * (k in lanes) for k in range(width)]
            return moved if vector is None else self._shuffle(vector, moved, mask)
        kind = _vector_of(source.type, width)
        for position in lanes:
            before = f"{kind} undef" if vector is None else _typed(vector)
            vector = self._define(kind, f"insertelement {before}, {_typed(source)}, i32 {position}")
        return vector

    def call(self, callee: ir.Value, args: Any) -> ir.Value:
        if not callee.get_reference().startswith('@"llvm.'):
            return super().call(callee, args)
        kind, listed = callee.ftype.return_type, ", ".join(map(_typed, args))
        return self._define(kind, f"call {kind} {callee.get_reference()}({listed})")
