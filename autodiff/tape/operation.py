"""What a structural operation is: one that is not elementwise, such as a sum or a factorisation."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from autodiff.tape.format import Instruction
from autodiff.tape.operands import ONE, ZERO, Operand


class Extent(NamedTuple):
    """The shape of an operand, in the formulas of an `Operation`.

    Those are turned into machine code. They may add, subtract, multiply and compare lengths, and
    they use ``&`` and ``|`` in place of ``and`` and ``or``.
    """

    rows: Any
    columns: Any

    @property
    def size(self) -> Any:
        return self.rows * self.columns

    @property
    def is_square(self) -> Any:
        return self.rows == self.columns

    def is_(self, rows: Any, columns: Any) -> Any:
        return (self.rows == rows) & (self.columns == columns)

    def broadcasts_to(self, whole: "Extent") -> Any:
        rows = (self.rows == 1) | (self.rows == whole.rows)
        return rows & ((self.columns == 1) | (self.columns == whole.columns))


class Transpose(enum.Enum):
    """What else a linear instruction needs to become its transpose, once `out` and `a` swap."""

    NOTHING = enum.auto()
    FLIP_B = enum.auto()  # `b` is replaced by its transpose
    FLAG = enum.auto()  # the flag TRANSPOSED changes, and the kernel has a form for that


class TangentWriter(Protocol):
    """What the tangent of an operation is written with.

    *Values* are numbers that the function has, and *tangents* are their derivatives along some
    direction. Both are matrices, given by their operands. A linear step may multiply a tangent by
    a value, but never by another tangent. Operations and rules are given by name. If the
    instruction works on stacks, all of this is done for each layer.
    """

    def shape(self, operand: Operand) -> tuple[int, int]:
        """Its rows and columns."""

    def part(self, whole: Operand, offset: int, rows: int, columns: int) -> Operand:
        """The matrix that is stored row by row from `offset` in a contiguous operand."""

    def diagonal(self, square: Operand) -> Operand:
        """As a row."""

    def constant(self, matrix: np.ndarray) -> Operand:
        """A value with these numbers."""

    def compute(self, rule: str, *values: Operand) -> Operand:
        """A new value: the elementwise rule of that name, on values that broadcast."""

    def evaluate(
        self, name: str, shape: tuple[int, int], *values: Operand, flags: int = 0
    ) -> Operand:
        """A new value of this shape: the structural operation of that name."""

    def joined(self, *rows: Operand) -> Operand:
        """A new value: these rows, end to end."""

    def new_tangent(self, rows: int, columns: int) -> Operand:
        """A tangent that is zero until steps add to it."""

    def add(self, out: Operand, tangent: Operand, weight: Operand = ONE) -> Operand:
        """``out += weight * tangent``, summed where `out` is the smaller. Returns `out`."""

    def scaled(self, tangent: Operand, weight: Operand = ONE) -> Operand:
        """A new, contiguous tangent: ``weight * tangent``."""

    def left(self, matrix: Operand, tangent: Operand, out: Operand | None = None) -> Operand:
        """``out += matrix @ tangent``. Returns `out`, which is new if none is given."""

    def right(self, tangent: Operand, matrix: Operand, out: Operand | None = None) -> Operand:
        """``out += tangent @ matrix``, likewise."""

    def apply(
        self,
        name: str,
        out: Operand,
        tangent: Operand,
        b: Operand = ZERO,
        c: Operand = ZERO,
        flags: int = 0,
    ) -> None:
        """``out += name(tangent, b, c)``, for a linear operation.

        Give a product the flag STRONG, so that an infinite value cannot spoil a tangent of zero.
        """

    def repeat(self, step: Instruction, tangent: Operand, b: Operand, flags: int) -> None:
        """Apply the linear operation of `step` to `tangent`, for the tangent of its result."""

    def differentiate_callback(self, transposed: bool, size: int) -> None:
        """Make the steps from here on call the derivative of the present Python callback."""

    def differentiate_loop(self, step: Instruction) -> None:
        """Write the tangent of a LOOP."""

    def differentiate_solver(
        self, out: Operand, *inputs: Operand, transposed: bool | None = None
    ) -> None:
        """Write the tangent of `out`, which the present solver gives for these rows, end to end.

        With `transposed`, it is that product with the solver's derivative that gives `out`.
        """


#: Takes the extents of `out`, `a`, `b` and `c`.
Formula = Callable[[Extent, Extent, Extent, Extent], Any]


class Operation(NamedTuple):
    """An instruction ``out = name(a, b, c)``, or ``out += name(a, b, c)`` if it is linear.

    The formulas describe the plain form. For an instruction with the flag TRANSPOSED or
    ON_THE_LEFT, they are given the extents that the plain form would have.
    """

    name: str
    #: How many of `a`, `b` and `c` it reads.
    arity: int
    #: Whether the operands' shapes agree. Its kernel relies on that, and checks nothing itself.
    shapes: Formula
    #: The number of multiplications or moves, and rough nanoseconds for each of them.
    terms: Formula
    cost: float
    #: Its `operation_kernel`, as "module:name" within `autodiff.kernels`; or else one of
    #: `INTERPRETER`, `PYTHON` and `SOLVER`.
    kernel: str
    #: The operands in which it has a derivative, as the bits ACTIVE_A and ACTIVE_B.
    active: int = 0
    #: Writes the tangent of its result. It is given the instruction, and which of `a` and `b`
    #: depend on x, in the same bits.
    tangent: Callable[[TangentWriter, Instruction, int], object] | None = None
    #: Only for an operation that is linear in `a`, and so can be a step of a linear program.
    transpose: Transpose | None = None
    #: Whether it is dense linear algebra, whose speed on one vector is that of memory.
    is_product: bool = False
    #: Whether it solves in place. Then `a` and `out` are contiguous, nothing else writes to `out`,
    #: and columns are independent, so that all the partials of dual numbers go through one call.
    in_place: bool = False
    #: Whether its kernel may call BLAS or LAPACK, which are loaded only for a tape that does.
    lapack: Formula | None = None
    #: If its kernel calls the loops of ufuncs: the function of `kernels/foreign.py` whose table it
    #: gets in place of LAPACK's.
    ufuncs: str = ""
    #: The axes along which it can be cut into tiles, besides those of a stack. They are letters for
    #: the rows and columns of `out`, `a` and so on, as in an einsum. A "-" has to stay whole.
    axes: str = ""


#: In place of a kernel: the interpreter has its own code for it, or it calls the site's callback,
#: or the site's solver.
INTERPRETER, PYTHON, SOLVER = "interpreter", "python", "solver"
