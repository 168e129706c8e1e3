"""Writes a tape: its instructions, and the views, constants and sites that they refer to."""

import math
import struct

import numpy as np

from autodiff.errors import TapeLimitError
from autodiff.rules.templates import CONSTANTS
from autodiff.tape.constants import ConstantStore
from autodiff.tape.format import (
    COLUMNS,
    COPY,
    LAYERS,
    VIEW,
    Instruction,
    pack_instruction,
    view_table,
)
from autodiff.tape.operands import (
    FIXED_BLOCKS,
    LITERALS,
    MAX_BLOCKS,
    MAX_SLOTS,
    MAX_VIEWS,
    ONE,
    RULE_CONSTANTS,
    ZERO,
    Operand,
    address,
    view_number,
    with_view,
)
from autodiff.tape.strided import Shape, Strided, packed, unpacked
from autodiff.tape.tape import Site, Tape

_SCALAR_VIEWS = VIEW.pack(1, 1, 0, 0, 1, 0, 0) * 2
_FIXED: list[np.ndarray | int] = [0] * FIXED_BLOCKS
_FIXED[RULE_CONSTANTS] = CONSTANTS
_NO_SITE = Site()
#: Constants of at least this many numbers have a block of their own, which tapes can share.
LARGE = 2048
_pack_number = struct.Struct("d").pack
_PACKED_ONE = _pack_number(1.0)  # which is shared with the rules, so that ``1 / x`` is found twice


class Builder:
    """A tape in the making. It has one writer at a time."""

    def __init__(self, size: int = 0, store: ConstantStore | None = None) -> None:
        self.code = bytearray()
        self.views = bytearray(_SCALAR_VIEWS)
        self.literals = bytearray()
        self.blocks = _FIXED.copy()
        self.sites = [_NO_SITE]
        self.size = size
        self.site = 0  # of the instructions to come
        self._store = store
        self._view_numbers: dict[tuple[int, ...], int] = {(1, 1, 0, 0, 0, 0): 0}
        self._literal_addresses: dict[bytes, Operand] = {_PACKED_ONE: ONE}
        self._block_numbers: dict[int, int] = {}

    @classmethod
    def after(cls, tape: Tape) -> "Builder":
        """A builder with no code, in which the operands of `tape` keep their meaning."""
        builder = cls(tape.size)
        builder.views = bytearray(tape.views.tobytes())
        builder.literals = bytearray(np.asarray(tape.blocks[LITERALS]).tobytes())
        builder._view_numbers.update(
            (tuple(view), number)
            for number, view in enumerate(np.delete(tape.views[2:], LAYERS, 1).tolist(), start=2)
        )
        builder.blocks, builder.sites = list(tape.blocks), list(tape.sites)
        return builder

    def emit(
        self,
        op: int,
        out: Operand,
        a: Operand,
        b: Operand = ZERO,
        c: Operand = ZERO,
        flags: int = 0,
    ) -> None:
        self.code += pack_instruction(op, flags, self.site, out, a, b, c)

    def copy(self, target: int, source: int, count: int) -> None:
        """Fill so many adjacent slots from as many others."""
        self.emit(COPY, self.vector(target, count), self.vector(source, count))

    def extend(self, code: np.ndarray) -> None:
        self.code += code.tobytes()

    def allocate(self, count: int) -> Operand:
        """The address of `count` new work slots."""
        start = self.size
        self.size = start + count
        if self.size >= MAX_SLOTS:
            raise TapeLimitError(f"a tape can hold {MAX_SLOTS - 1} numbers at most")
        return Operand(start)  # the work block's addresses are its offsets

    def view_number(
        self, rows: int, columns: int, down: int, across: int, stack: int = 0, pace: int = 0
    ) -> int:
        """Its place in the table of views, to which it is added if it is new."""
        view = rows, columns, down if rows > 1 else 0, across if columns > 1 else 0, stack, pace
        number = self._view_numbers.get(view)
        if number is None:
            number = len(self.views) // VIEW.size
            if number >= MAX_VIEWS:
                raise TapeLimitError(f"a tape can hold {MAX_VIEWS // 2} array shapes at most")
            layers = self._view(stack)[1] * self._view(stack)[LAYERS] if stack else 1
            flipped = columns, rows, view[3], view[2], stack, pace
            for one in (view, flipped):
                self.views += VIEW.pack(*one[:LAYERS], layers, stack, pace)
            self._view_numbers[flipped] = number + 1
            self._view_numbers[view] = number
        return number

    def _view(self, number: int) -> tuple[int, ...]:
        return VIEW.unpack_from(self.views, number * VIEW.size)

    def operand(self, start: int, rows: int, columns: int, down: int, across: int) -> Operand:
        """The matrix of this shape and these strides, that begins where `start` does."""
        return with_view(start, self.view_number(rows, columns, down, across))

    def array(self, array: Strided) -> Operand:
        """The operand for an array of two axes or more. All but the last two are its stack."""
        start, shape, strides, pace = array
        stack = 0
        for axis in range(len(shape) - 2):
            if shape[axis] != 1:
                stack = self.view_number(1, shape[axis], 0, strides[axis], stack)
        return with_view(start, self.view_number(*shape[-2:], *strides[-2:], stack, pace))  # type: ignore[call-arg]

    def array_of(self, operand: Operand) -> Strided:
        return unpacked(self._view, operand)

    def stack_of(self, step: Instruction) -> Shape:
        """The shape of the stack that an instruction works on, which is empty if it has none."""
        shapes = [self.array_of(one).shape for one in (step.out, step.a, step.b, step.c)]
        return max(shapes, key=len)[:-2]

    def new_array(self, shape: Shape) -> Operand:
        """New work slots, stored row by row. The shape has two axes or more."""
        return self.array(packed(self.allocate(math.prod(shape)), shape))

    def view_of(self, operand: Operand) -> tuple[int, ...]:
        """The rows and columns of each layer, and the stride of each."""
        return self._view(view_number(operand))[:LAYERS]

    def vector(self, start: int, count: int) -> Operand:
        """The operand for `count` adjacent slots from `start`."""
        return with_view(start, self.view_number(1, count, 0, 1))

    def matrix(self, start: int, rows: int, columns: int) -> Operand:
        """The same, for a matrix stored row by row."""
        return with_view(start, self.view_number(rows, columns, columns, 1))

    def number(self, value: float) -> Operand:
        """The address of a constant."""
        return self._literal(_pack_number(value))

    def constant(self, flat: np.ndarray) -> Operand:
        """The address of a copy of a contiguous vector of doubles."""
        if len(flat) < LARGE or len(self.blocks) >= MAX_BLOCKS - 1:
            return self._literal(flat.tobytes())
        self._store = self._store or ConstantStore()
        return self.shared(self._store.intern(flat))

    def shared(self, data: np.ndarray) -> Operand:
        """The address of a vector that nobody writes to."""
        if id(data) not in self._block_numbers:
            self._block_numbers[id(data)] = self.add_block(data)
        return address(self._block_numbers[id(data)], 0)

    def add_block(self, block: np.ndarray | int) -> int:
        if len(self.blocks) >= MAX_BLOCKS:
            raise TapeLimitError(f"a tape can refer to {MAX_BLOCKS} large arrays at most")
        self.blocks.append(block)
        return len(self.blocks) - 1

    def add_site(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def take_code(self) -> np.ndarray:
        """The instructions written since this was last called."""
        code, self.code = self.code, bytearray()
        return np.frombuffer(code, np.int64).reshape(-1, COLUMNS)

    def finish(self, inputs: Operand, output: Operand, nested: bool = False) -> Tape:
        """The tape. It takes over the builder's memory, so nothing can be added afterwards."""
        return Tape(self.take_code(), *self._tables(), self.size, inputs, (output,), nested)

    def revise(self, tape: Tape, code: np.ndarray) -> Tape:
        """`tape`, which this builder came `after`, with other code and all that was added."""
        views, blocks, sites = self._tables()
        return tape._replace(code=code, views=views, blocks=blocks, sites=sites, size=self.size)

    def _tables(self) -> tuple[np.ndarray, tuple[np.ndarray | int, ...], tuple[Site, ...]]:
        self.blocks[LITERALS] = np.frombuffer(self.literals)
        return view_table(self.views), tuple(self.blocks), tuple(self.sites)

    def _literal(self, data: bytes) -> Operand:
        start = self._literal_addresses.get(data)
        if start is None:
            start = self._literal_addresses[data] = address(LITERALS, len(self.literals) // 8)
            self.literals += data
        return start
