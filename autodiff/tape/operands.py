"""Operands, and how one is packed into an integer. No other module knows the packing.

Memory is doubles in numbered *blocks*, and a *slot* is the place of one double. An *operand* is a
matrix of slots, or a stack of them: the block and the offset of its first slot, and the number of a
*view*, which is a row in the tape's table of shapes and strides.

View 0 is a scalar, so the operand of one slot is also that slot's *address*. The slots of a block
have consecutive addresses, which lets a traced array be a NumPy array of them.

Every function here works in Python and in kernels. Those without a branch also take NumPy arrays.
"""

from typing import Any, NewType

from autodiff.native.compile import everywhere
from autodiff.rules.templates import CONSTANTS

#: A plain integer when the program runs, since recording makes several for each operation.
Operand = NewType("Operand", int)

_BLOCK_SHIFT, _VIEW_SHIFT = 32, 44
MAX_SLOTS, MAX_BLOCKS, MAX_VIEWS = 1 << _BLOCK_SHIFT, 1 << (_VIEW_SHIFT - _BLOCK_SHIFT), 1 << 19
_ADDRESS_MASK = (1 << _VIEW_SHIFT) - 1

# The blocks that every tape has. Live arguments follow them, and then large constants.
WORK = 0  # x comes first, and then whatever is computed
TANGENT = 1  # the derivatives of work slots, while they are a linear program of their own
RULE_CONSTANTS = 2  # the numbers in the rules' formulas
LITERALS = 3  # the recording's small constants
DIRECTION = 4  # the vector of a product with a derivative
POINT = 5  # the caller's own x, which a tiled tape reads in place of a copy
FIXED_BLOCKS = 6
#: A frame has no use for the address of the tangent block. It keeps a region's turn in that place.
TURN = TANGENT


@everywhere
def address(block: int, offset: int) -> Operand:
    """The operand of one slot."""
    return (block << _BLOCK_SHIFT) + offset  # type: ignore[return-value]


@everywhere
def block_of(operand: Any) -> Any:
    return (operand >> _BLOCK_SHIFT) & (MAX_BLOCKS - 1)


@everywhere
def offset_of(operand: Any) -> Any:
    """The place of its first slot in its block."""
    return operand & (MAX_SLOTS - 1)


@everywhere
def view_number(operand: Any) -> Any:
    return operand >> _VIEW_SHIFT


@everywhere
def is_scalar(operand: Any) -> Any:
    return operand >> _VIEW_SHIFT == 0


@everywhere
def are_scalars(a: Any, b: Any, c: Any) -> Any:
    return (a | b | c) >> _VIEW_SHIFT == 0


@everywhere
def first_slot(operand: Any) -> Any:
    """The address at which it begins."""
    return operand & _ADDRESS_MASK


@everywhere
def with_view(operand: Any, number: Any) -> Any:
    """The operand that begins where this one does, and has the view of that number."""
    return (operand & _ADDRESS_MASK) + (number << _VIEW_SHIFT)


@everywhere
def placed_at(operand: Any, start: Any) -> Any:
    """The operand that has the view of this one, and begins where `start` does."""
    return (operand & ~_ADDRESS_MASK) + (start & _ADDRESS_MASK)


@everywhere
def moved(operand: Any, distance: Any) -> Any:
    """The same view, so many slots further on in the same block."""
    return operand + distance


@everywhere
def flip(operand: Operand) -> Operand:
    """The transpose of each layer. Views ``2k`` and ``2k + 1`` are always each other's."""
    return operand ^ (1 << _VIEW_SHIFT) if operand >> _VIEW_SHIFT else operand  # type: ignore[return-value]


@everywhere
def tangent_of(operand: Operand) -> Operand:
    """For an operand in the work block, the one at the same place in the tangent block."""
    return operand + ((TANGENT - WORK) << _BLOCK_SHIFT)  # type: ignore[return-value]


@everywhere
def rule_constant(reference: int) -> Operand:
    """The address of ``CONSTANTS[reference]``, for a negative reference."""
    return address(RULE_CONSTANTS, _CONSTANT_COUNT + reference)


_CONSTANT_COUNT = len(CONSTANTS)
ZERO, ONE = rule_constant(-1), rule_constant(-2)
