"""Numbers whose arithmetic writes LLVM IR, for one double or for a vector of them.

A formula written on these is the same sequence of roundings at any width, in the cached kernels
and in a specialised tape. That is what keeps their bits equal.
"""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from autodiff.native import internals
from autodiff.native.memory import I64, c_call

DOUBLE = ir.DoubleType()
I32 = ir.IntType(32)
#: Doubles that are handled together. Sums depend on it, so it is the same on every machine.
WIDTH = 8


@functools.cache
def has_fma() -> bool:
    triple, _, features = internals.target()
    return "+fma" in features.split(",") or triple.startswith(("aarch64", "arm64"))


def shaped(element: ir.Type, width: int) -> ir.Type:
    return element if width == 1 else ir.VectorType(element, width)


class Writer:
    """Writes straight-line code, and each distinct operation in it only once."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder
        self._written: dict[object, Value] = {}

    def wrap(self, value: ir.Value) -> "Value":
        return Value(self, value)

    def once(self, key: object, write: Callable[[], ir.Value]) -> "Value":
        if key not in self._written:
            self._written[key] = Value(self, write())
        return self._written[key]

    def constant(self, number: float, width: int = 1, element: ir.Type = DOUBLE) -> "Value":
        def write() -> ir.Value:
            one = ir.Constant(element, number)
            return one if width == 1 else ir.Constant(shaped(element, width), [one] * width)

        value = self.once((struct.pack("d", number), width, element is DOUBLE), write)
        value.known = number
        return value

    def pack(self, lanes: Sequence["Value"]) -> "Value":
        """A vector of these scalars."""
        if len(lanes) == 1:
            return lanes[0]
        vector = ir.Constant(ir.VectorType(lanes[0].ir.type, len(lanes)), ir.Undefined)
        for index, lane in enumerate(lanes):
            vector = self.builder.insert_element(vector, lane.ir, I32(index))
        return Value(self, vector)


def _binary(on_floats: str, on_integers: str = "", *, swap: bool = False) -> Any:
    def method(self: "Value", other: "Value | float") -> "Value":
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        return self.apply(on_floats if self.is_float else on_integers, a, b)

    return method


def _comparison(symbol: str) -> Any:
    def method(self: "Value", other: "Value | float") -> "Value":
        ordered = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        write = getattr(self.writer.builder, ordered if self.is_float else "icmp_signed")
        a, b = self.ir, self.like(other).ir
        return self.writer.once((symbol, id(a), id(b)), lambda: write(symbol, a, b))

    return method


class Value:
    """A scalar or a vector in the IR: of doubles, of 64-bit integers, or of booleans."""

    __slots__ = ("element", "ir", "known", "negated", "width", "writer")

    def __init__(self, writer: Writer, value: ir.Value) -> None:
        self.writer, self.ir = writer, value
        vector = isinstance(value.type, ir.VectorType)
        self.width: int = value.type.count if vector else 1
        self.element = value.type.element if vector else value.type
        self.known: float | None = None  # the number, if it is a constant
        self.negated: Value | None = None  # what this is the negative of

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, ir.DoubleType)

    def like(self, other: "Value | float") -> "Value":
        """`other` as a value of this width and type."""
        if isinstance(other, Value):
            return other
        if self.is_float:
            return self.writer.constant(float(other), self.width)
        return self.writer.constant(other, self.width, I64)

    def apply(self, instruction: str, *operands: "Value") -> "Value":
        inputs = [operand.ir for operand in operands]
        write = getattr(self.writer.builder, instruction)
        return self.writer.once((instruction, *map(id, inputs)), lambda: write(*inputs))

    def intrinsic(self, name: str, *others: "Value | float") -> "Value":
        """One of LLVM's exact operations, such as ``sqrt`` or ``floor``."""
        name = f"llvm.{name}.f64" if self.width == 1 else f"llvm.{name}.v{self.width}f64"
        inputs = [self.ir, *(self.like(other).ir for other in others)]
        return self.writer.once(
            (name, *map(id, inputs)),
            lambda: c_call(self.writer.builder, name, self.ir.type, *inputs),
        )

    def cast(self, instruction: str, element: ir.Type) -> "Value":
        write, target = getattr(self.writer.builder, instruction), shaped(element, self.width)
        return self.writer.once((instruction, id(self.ir)), lambda: write(self.ir, target))

    def bits(self) -> "Value":
        return self.cast("bitcast", I64)

    def from_bits(self) -> "Value":
        return self.cast("bitcast", DOUBLE)

    def lanes(self) -> list["Value"]:
        if self.width == 1:
            return [self]
        extract = self.writer.builder.extract_element
        return [Value(self.writer, extract(self.ir, I32(lane))) for lane in range(self.width)]

    def shuffle(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """The chosen lanes, counted through this vector and then `other`."""
        mask = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        second = self.ir if other is None else other.ir
        return Value(self.writer, self.writer.builder.shuffle_vector(self.ir, second, mask))

    def splat(self, width: int) -> "Value":
        """This scalar in every lane."""
        if width == 1:
            return self
        if self.known is not None:
            return self.writer.constant(self.known, width, DOUBLE if self.is_float else I64)
        return self.writer.once(
            ("splat", id(self.ir), width),
            lambda: self.writer.pack([self, self]).shuffle([0] * width).ir,
        )

    __add__, __radd__ = _binary("fadd", "add"), _binary("fadd", "add", swap=True)
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", swap=True)
    __mul__, __rmul__ = _binary("fmul", "mul"), _binary("fmul", "mul", swap=True)
    __truediv__, __rtruediv__ = _binary("fdiv"), _binary("fdiv", swap=True)
    __and__, __or__, __xor__ = _binary("", "and_"), _binary("", "or_"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "lshr")
    __lt__, __le__, __eq__ = _comparison("<"), _comparison("<="), _comparison("==")
    __gt__, __ge__, __ne__ = _comparison(">"), _comparison(">="), _comparison("!=")

    def __neg__(self) -> "Value":
        result = self.apply("fneg", self)
        result.negated = self
        return result

    def __abs__(self) -> "Value":
        # abs(-x) is written as abs(x), so that functions of x and of -x share one exp(-|x|).
        return self.intrinsic("fabs") if self.negated is None else abs(self.negated)

    def __bool__(self) -> bool:
        raise TypeError("machine values cannot steer Python: use select, or & and |")


def select(condition: Value, yes: Value | float, no: Value | float) -> Value:
    values = [side for side in (yes, no) if isinstance(side, Value)]
    model = values[0] if values else condition.writer.constant(0.0, condition.width)
    return condition.apply("select", condition, model.like(yes), model.like(no))


def rarely(condition: Value, function: Callable[[Value], Value], x: Value, usual: Value) -> Value:
    """``select(condition, function(x), usual)``, which skips `function` unless a lane needs it.

    It leaves the builder in a new block.
    """
    builder = x.writer.builder
    lanes, before = builder.bitcast(condition.ir, ir.IntType(x.width)), builder.block
    with builder.if_then(builder.icmp_unsigned("!=", lanes, lanes.type(0)), likely=False):
        # What is written here cannot be reused afterwards, so it has a writer of its own.
        rare = function(Writer(builder).wrap(x.ir))
        mixed, branch = builder.select(condition.ir, rare.ir, usual.ir), builder.block
    merged = builder.phi(usual.ir.type)
    merged.add_incoming(usual.ir, before)
    merged.add_incoming(mixed, branch)
    return x.writer.wrap(merged)


def fma(a: Value, b: Value | float, c: Value | float) -> Value:
    """``a * b + c``, rounded once if the processor can."""
    return a.intrinsic("fma", b, c) if has_fma() else a * b + c


def libm(name: str) -> Callable[..., Value]:
    """The C library's function of that name, applied lane by lane."""

    def apply(*operands: Value) -> Value:
        writer = operands[0].writer

        def one(*lanes: Value) -> Value:
            call = c_call(writer.builder, name, DOUBLE, *(lane.ir for lane in lanes))
            call.callee.attributes.add("nobuiltin")  # LLVM would rewrite it for constant operands
            return writer.wrap(call)

        return writer.once(
            (name, *(id(operand.ir) for operand in operands)),
            lambda: writer.pack(list(map(one, *(operand.lanes() for operand in operands)))).ir,
        )

    return apply


def add_product(total: Value, a: Value, b: Value) -> Value:
    """``total + a * b``, where zero times anything is zero. It differs from `fma` only at NaN."""
    plain = fma(a, b, total)
    return select((plain != plain) & ((a == 0) | (b == 0)), total, plain)


def add_lanes(vector: Value) -> Value:
    """The sum of a vector's lanes, by halves."""
    while vector.width > 2:
        half = vector.width // 2
        vector = vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half))
    first, second = vector.lanes()
    return first + second
