"""The innermost loops of a matrix product: tiles of the result, summed in registers.

Each entry is one chain of multiply-adds in the order of the depth, so its bits do not depend on the
tile that it falls in. That lets the shapes of tiles follow the processor. It also does away with
masks: at an edge, a tile repeats its last row and overlaps its last two registers, and the entries
that it then has twice are equal.
"""

import contextlib
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llvmlite import ir
from numba import types

from autodiff.kernels.matrix import DOUBLE
from autodiff.native import internals, ir_values
from autodiff.native.ir_values import Value, Writer, fma, select
from autodiff.native.memory import I64, operation

#: Doubles in one of the processor's registers.
LANES = 8 if "+avx512f" in internals.target()[2].split(",") else 4
#: The largest tile. Its twelve sums and their factors just fit the sixteen registers of AVX2.
TILE_ROWS, TILE_COLUMNS = 4, 3 * LANES
#: When `add_strip` sets a tile aside.
NEVER, AT_NAN, ALWAYS = range(3)


class _Strip(NamedTuple):
    """The arguments of `add_strip`. Steps are in bytes, as in a `Matrix`."""

    rows: Value
    columns: Value
    depth: Value
    out: Value
    out_down: Value
    a: Value
    a_down: Value
    a_across: Value
    b: Value
    b_down: Value
    sign: Value
    sets_aside: Value
    spare: Value


def _registers(columns: int) -> tuple[int, ...]:
    """The lanes of each register in a row of a tile. None has more than there are columns."""
    if columns < 4:
        return 2, 2
    widest = LANES if columns >= LANES else 4
    whole, rest = divmod(columns, widest)
    last = 2 if rest <= 2 else 4 if rest <= 4 else widest
    return (widest,) * whole + ((last,) if rest else ())


def _pointer(address: Value, lanes: int) -> ir.Value:
    kind = ir_values.shaped(ir_values.DOUBLE, lanes)
    return address.writer.builder.inttoptr(address.ir, kind.as_pointer())


def _load(address: Value, lanes: int) -> Value:
    return address.writer.wrap(address.writer.builder.load(_pointer(address, lanes), align=DOUBLE))


def _store(address: Value, vector: Value) -> None:
    address.writer.builder.store(vector.ir, _pointer(address, vector.width), align=DOUBLE)


@contextlib.contextmanager
def _loop(count: Value, step: int, *starts: Value) -> Iterator[tuple[Value, list[Value]]]:
    """Count down by `step` while that leaves more than 0, for at least one turn.

    The body is given what is left, and a list of carried values whose entries it replaces.
    """
    builder, module = count.writer.builder, count.writer.builder.module
    before = builder.block
    builder.branch(body := builder.append_basic_block())
    builder.position_at_end(body)
    left, *carried = phis = [count.writer.wrap(builder.phi(v.ir.type)) for v in (count, *starts)]
    yield left, carried
    for phi, start, end in zip(phis, (count, *starts), (left - step, *carried), strict=True):
        phi.ir.add_incoming(start.ir, before)
        phi.ir.add_incoming(end.ir, builder.block)
    branch = builder.cbranch((left > step).ir, body, after := builder.append_basic_block())
    builder.position_at_end(after)
    # Unrolling would lengthen both the compile and the way into a short loop. LLVM knows a loop's
    # options by a node that begins with itself.
    options = module.add_metadata([body.name + builder.function.name])
    options.operands = options, module.add_metadata(["llvm.loop.unroll.disable"])
    branch.set_metadata("llvm.loop", options)


def _any_nan(sums: Sequence[Value]) -> Value:
    """It may also be true for infinities of both signs."""
    found = []
    for lanes in sorted({one.width for one in sums}):
        total = functools.reduce(operator.add, [one for one in sums if one.width == lanes])
        builder = total.writer.builder
        mask = builder.bitcast((total != total).ir, ir.IntType(lanes))
        found.append(total.writer.wrap(builder.zext(mask, I64)) != 0)
    return functools.reduce(operator.or_, found)


def _write_tile(
    strip: _Strip, height: int, registers: tuple[int, ...], left: Value, out: Value, a: Value
) -> None:
    """One tile, where `left` rows of the strip remain. Lists of its sums go row by row."""
    writer, builder = left.writer, left.writer.builder
    starts = [left.like(sum(registers[:r])) for r in range(len(registers) - 1)]
    last = strip.columns - registers[-1] if starts else left.like(0)
    offsets = [DOUBLE * start for start in (*starts, last)]

    def rows(first: Value, down: Value | int) -> list[Value]:
        found = [first]
        for i in range(1, height):
            found.append(select(left > i, found[-1] + down, found[-1]))
        return found

    def places(first: Value, down: Value | int) -> list[Value]:
        return [row + offset for row in rows(first, down) for offset in offsets]

    zeros = [writer.constant(0.0, lanes) for lanes in registers] * height
    weights = rows(a, strip.a_down)
    with _loop(strip.depth, 1, left.like(0), strip.b, *zeros) as (_, carried):
        shift, b, *sums = carried
        factors = [_load(b + at, lanes) for at, lanes in zip(offsets, registers, strict=True)]
        for i, row in enumerate(weights):
            weight = _load(row + shift, 1).splat(registers[0])
            if registers[-1] < registers[0]:  # or LLVM broadcasts again, for each width
                weight = weight.intrinsic("arithmetic.fence")
            for k, factor in enumerate(factors, i * len(factors)):
                sums[k] = fma(weight.shuffle(range(factor.width)), factor, sums[k])
        carried[:] = shift + strip.a_across, b + strip.b_down, *sums

    targets = places(out, strip.out_down)
    with (
        builder.if_then((strip.sets_aside != NEVER).ir),
        builder.if_then(((strip.sets_aside == ALWAYS) | _any_nan(sums)).ir, likely=False),
    ):
        for k, one in enumerate(sums):
            i, r = divmod(k, len(offsets))
            _store(strip.spare + offsets[r] + i * DOUBLE * TILE_COLUMNS, one)
        builder.ret(left.ir)
    # All is read before anything is written, since some entries come twice.
    totals = [
        fma(strip.sign.splat(one.width), one, _load(target, one.width))
        for target, one in zip(targets, sums, strict=True)
    ]
    for target, total in zip(targets, totals, strict=True):
        _store(target, total)


def _strip_function(
    module: ir.Module, signature: ir.FunctionType, height: int, registers: tuple[int, ...]
) -> ir.Function:
    """A function for each shape of tile, so that none pays for the set-up of the others."""
    name = "_".join(map(str, ("autodiff_strip", height, *registers)))
    if name in module.globals:
        return module.globals[name]
    function = ir.Function(module, signature, name)
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    writer = Writer(ir.IRBuilder(function.append_basic_block()))
    strip = _Strip(*map(writer.wrap, function.args))
    with _loop(strip.rows, height, strip.out, strip.a) as (left, carried):
        out, a = carried
        _write_tile(strip, height, registers, left, out, a)
        carried[:] = out + height * strip.out_down, a + height * strip.a_down
    writer.builder.ret(I64(0))
    return function


@operation(types.int64, *[types.int64] * 10, types.float64, types.int64, types.int64)
def add_strip(builder: ir.IRBuilder, *arguments: ir.Value) -> ir.Value:
    """``out += sign * a @ b``, a tile at a time, with the fields of `_Strip` as arguments.

    There are from 2 to `TILE_COLUMNS` columns, which are adjacent in `out` and `b`. It returns 0,
    unless it stops at a tile and sets it aside: at `spare`, in rows of `TILE_COLUMNS`. It then
    returns the number of rows that are left, that tile's among them.
    """
    strip = _Strip(*map(Writer(builder).wrap, arguments))
    signature = ir.FunctionType(I64, [argument.type for argument in arguments])
    functions = [
        _strip_function(builder.module, signature, height, _registers(columns))
        for columns in range(2, TILE_COLUMNS + 1)
        for height in (TILE_ROWS // 2, TILE_ROWS)
    ]
    kind = ir.ArrayType(functions[0].type, len(functions))
    table = ir.GlobalVariable(builder.module, kind, builder.module.get_unique_name("strips"))
    table.linkage, table.global_constant, table.initializer = "internal", True, kind(functions)
    index = 2 * (strip.columns - 2) + (strip.rows > TILE_ROWS // 2).cast("zext", I64)
    return builder.call(builder.load(builder.gep(table, [I64(0), index.ir])), arguments)


@operation(types.void, *[types.int64] * 4)
def transpose_four(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
    """``transpose_four(target, target_step, source, source_step)``, on four rows of four."""
    target, target_step, source, source_step = map(Writer(builder).wrap, arguments)
    a, b, c, d = (_load(source + i * source_step, 4) for i in range(4))
    for odd in (0, 1):
        lanes = [odd, 4 + odd, 2 + odd, 6 + odd]
        ab, cd = a.shuffle(lanes, b), c.shuffle(lanes, d)
        _store(target + odd * target_step, ab.shuffle([0, 1, 4, 5], cd))
        _store(target + (2 + odd) * target_step, ab.shuffle([2, 3, 6, 7], cd))
