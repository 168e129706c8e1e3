"""What a rule is, and the symbols in which its partial derivatives are written."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from autodiff.native.ir_values import Value


@functools.cache
def _operator(name: str, *, swap: bool = False) -> Any:
    def method(*operands: "Symbol | float") -> "Symbol":
        return Symbol(name, operands[::-1] if swap else operands)

    return method


class Symbol:
    """The result of the rule `name` on `operands`, in a formula for a partial derivative."""

    __slots__ = ("name", "operands")

    def __init__(self, name: str, operands: tuple["Symbol | float", ...] = ()) -> None:
        self.name, self.operands = name, operands

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __neg__, __abs__ = _operator("negative"), _operator("absolute")
    __lt__, __gt__ = _operator("less"), _operator("greater")


class _Operations:
    """``op.cos(x)`` is the symbol for the rule named ``cos``."""

    def __getattr__(self, name: str) -> Any:
        return _operator(name)


op = _Operations()


@dataclasses.dataclass(frozen=True)
class InTurn:
    """A partial that is a product, whose factors multiply a tangent one after the other.

    The slope of ``1 / b`` underflows from 1e154 on. But the tangent of such a `b` is large too, and
    its product with the slope is an ordinary number, which this order of multiplying keeps.
    """

    first: Symbol
    second: Symbol


class Source(NamedTuple):
    """The compiled function that has a rule's value among its results."""

    #: A ufunc of SciPy's, or else a `rule_kernel`, as "module:name" in `autodiff.kernels.special`.
    #: One of NumPy's ufuncs is named as "numpy.sqrt".
    function: str
    #: Which of its results. For a loop from one complex number to another, it is which part.
    output: int = 0
    #: Which loop of the ufunc, as in ``"ld->d"``. By default it is the one on doubles.
    types: str = ""

    @property
    def is_ours(self) -> bool:
        return ":" in self.function


class Rule(NamedTuple):
    """An elementwise operation on doubles.

    Partials are formulas in other rules, so they can be differentiated in turn, to any order.
    """

    #: The name of the ufunc that it stands for, if there is one.
    name: str
    #: Writes the machine code. None leaves the value to `source`, or to SciPy's ufunc of that name.
    value: Callable[..., Value] | None
    #: From the operands and then the result, gives a partial per operand; 0 for none.
    partials: Callable[..., Any]
    #: Rough nanoseconds per element, for choices that must not depend on a timing.
    cost: float = 0.25
    #: For a rule made of straight pieces, as ``abs`` is: a formula that is true where two meet.
    corner: Callable[..., Symbol] | None = None
    #: A formula that is true where the value is finite and the slope is not, as for ``sqrt`` at 0.
    cusp: Callable[..., Symbol] | None = None
    source: Source | None = None

    @property
    def is_scipys_ufunc(self) -> bool:
        """Whether it is the loop on doubles of SciPy's ufunc of its name."""
        return self.value is None and self.source in (None, Source(self.name))

    @property
    def arity(self) -> int:
        return self.partials.__code__.co_argcount - 1
