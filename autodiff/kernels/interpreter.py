"""The interpreter of ordinary instructions. A reverse sweep is a run of these too."""

from typing import Any

from llvmlite import ir
from numba import types

from autodiff.kernels.matrix import (
    DOUBLE,
    Matrix,
    address_of,
    at,
    fill,
    layer_count,
    matrix_of,
    read,
    run_kernel,
    transposed,
    view_at,
    write,
)
from autodiff.kernels.structs import (
    HASTY,
    LoopStruct,
    field_offset,
    library_at,
    loop_at,
    program_at,
)
from autodiff.native.compile import c_kernel, helper
from autodiff.native.ir_values import WIDTH, Writer
from autodiff.native.memory import (
    atomic_load,
    call,
    call_void,
    get,
    integers_at,
    operation,
    put,
    scratch,
)
from autodiff.native.simd import (
    add_lanes,
    add_product,
    any_nan,
    blend,
    fma,
    like_last,
    load,
    splat,
    store,
)
from autodiff.rules import OPCODE, RULES
from autodiff.rules.templates import MAX_OPERANDS
from autodiff.tape.format import INSTRUCTION_BYTES, TRANSPOSED, instruction_at
from autodiff.tape.opcodes import IN_PYTHON, IS_SOLVER, is_inline_rule, is_rule
from autodiff.tape.operands import TURN, WORK, are_scalars, block_of, view_number
from autodiff.tape.operations import Op

_ufunc_arguments = scratch(DOUBLE * (2 * (MAX_OPERANDS + 1) + 1))
_MACHINE, _HASTY_MACHINE = (field_offset(LoopStruct, one) for one in ("machine", "hasty_machine"))
_ADD, _SUBTRACT, _MULTIPLY, _SQUARE = map(OPCODE.get, ("add", "subtract", "multiply", "square"))
_VECTOR = DOUBLE * WIDTH
_two_vectors = scratch(2 * _VECTOR)


@operation(like_last)
def _apply_rule(builder: ir.IRBuilder, opcode: ir.Value, *operands: ir.Value) -> ir.Value:
    """The value of a rule, on three doubles or three vectors."""
    start, end = builder.block, builder.append_basic_block()
    switch, results = builder.switch(opcode, end), [(operands[0], start)]
    for number, rule in enumerate(RULES):
        if rule.value is not None:
            builder.position_at_end(case := builder.append_basic_block(rule.name))
            switch.add_case(number, case)
            value = rule.value(*map(Writer(builder).wrap, operands[: rule.arity]))
            results.append((value.ir, builder.block))
            builder.branch(end)
    builder.position_at_end(end)
    merged = builder.phi(operands[0].type)
    for result in results:
        merged.add_incoming(*result)
    return merged


@helper
def _vectors_of(matrix: Matrix, i: int, spare: int) -> tuple[int, int]:
    """The address of a row's first vector, and the step. A broadcast number is put in `spare`."""
    if matrix.across:
        return at(matrix, i, 0), _VECTOR
    store(spare, splat(get(at(matrix, i, 0))))
    return spare, 0


@helper
def _arithmetic(op: int, out: Matrix, a: Matrix, b: Matrix, i: int) -> int:
    """Do the whole vectors of a row without gaps, if the rule is cheaper than choosing it.

    Returns the number of columns that are done.
    """
    count, target, spare = out.columns // WIDTH, at(out, i, 0), _two_vectors()
    (x, dx), (y, dy) = _vectors_of(a, i, spare), _vectors_of(b, i, spare + _VECTOR)
    if op == _ADD:
        for k in range(count):
            store(target + k * _VECTOR, load(x + k * dx) + load(y + k * dy))
    elif op == _SUBTRACT:
        for k in range(count):
            store(target + k * _VECTOR, load(x + k * dx) - load(y + k * dy))
    elif op in (_MULTIPLY, _SQUARE):
        y, dy = (x, dx) if op == _SQUARE else (y, dy)
        for k in range(count):
            store(target + k * _VECTOR, load(x + k * dx) * load(y + k * dy))
    else:
        return 0
    return count * WIDTH


@helper
def _elementwise(op: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    has_no_gaps = out.across == DOUBLE and not (a.across | b.across) & ~DOUBLE
    for i in range(out.rows):
        done = _arithmetic(op, out, a, b, i) if has_no_gaps and out.columns >= 8 * WIDTH else 0
        for j in range(done, out.columns, WIDTH):
            count = out.columns - j
            first, second = read(at(a, i, j), a.across, count), read(at(b, i, j), b.across, count)
            result = _apply_rule(op, first, second, read(at(c, i, j), c.across, count))
            write(at(out, i, j), out.across, count, result)


@helper
def _special(loop: Any, out: Matrix, inputs: tuple[Matrix, Matrix, Matrix]) -> None:
    function, data, arity = loop[0], loop[1], loop[2]
    pointers = _ufunc_arguments()
    steps, length = (
        pointers + DOUBLE * (MAX_OPERANDS + 1),
        pointers + 2 * DOUBLE * (MAX_OPERANDS + 1),
    )
    for i in range(out.rows):
        for k in range(arity + 1):
            operand = out if k == arity else inputs[k]
            integers_at(pointers)[k], integers_at(steps)[k] = at(operand, i, 0), operand.across
        integers_at(length)[0] = out.columns
        call_void(function, pointers, length, steps, data)


@helper
def _strong_fma(total: Any, a: Any, b: Any) -> Any:
    """`add_product`, quicker where there is no NaN."""
    plain = fma(a, b, total)
    return add_product(total, a, b) if any_nan(plain) else plain


@helper
def _axpy(out: Matrix, a: Matrix, b: Matrix, keeps_lanes: bool) -> None:
    """A sum goes through `WIDTH` partial sums, each of every `WIDTH`-th term."""
    columns = a.columns if keeps_lanes else max(out.columns, a.columns, b.columns)
    is_sum = keeps_lanes or not out.across
    for i in range(max(out.rows, a.rows, b.rows)):
        total = read(at(out, i, 0), out.across, WIDTH) if keeps_lanes else splat(-0.0)
        for j in range(0, columns, WIDTH):
            count, target = columns - j, at(out, i, j)
            first, second = read(at(a, i, j), a.across, count), read(at(b, i, j), b.across, count)
            if not is_sum:
                before = read(target, out.across, count)
                write(target, out.across, count, _strong_fma(before, first, second))
            else:
                more = _strong_fma(total, first, second)
                total = more if count >= WIDTH else blend(count, more, total)
        if keeps_lanes:
            write(at(out, i, 0), out.across, WIDTH, total)
        elif is_sum:
            put(at(out, i, 0), get(at(out, i, 0)) + add_lanes(total))


@helper
def index_in(indices: Matrix, j: int, count: int) -> int:
    """Entry `j` of a table of indices, forced into ``range(count)``."""
    return min(max(integers_at(at(indices, 0, j))[0], 0), count - 1)


@helper
def _gather(out: Matrix, a: Matrix, indices: Matrix, scatter: bool) -> None:
    for j in range(indices.columns):
        target = at(out, 0, index_in(indices, j, out.columns) if scatter else j)
        source = at(a, 0, j if scatter else index_in(indices, j, a.columns))
        put(target, get(target) + get(source))


@helper
def _same(a: Matrix, b: Matrix) -> bool:
    for i in range(a.rows):
        for j in range(a.columns):
            seen, expected = at(a, i, j), at(b, i, j)
            both_nan = get(seen) != get(seen) and get(expected) != get(expected)
            if integers_at(seen)[0] != integers_at(expected)[0] and not both_nan:
                return False
    return True


@helper
def _run_layer(library: Any, frame: int, views: int, step: Any, layer: int) -> bool:
    """Tells whether the replay may go on."""
    op = step.op + 0  # widened to 64 bits, so that each helper is compiled for one type only
    out, a = matrix_of(frame, views, step.out, layer), matrix_of(frame, views, step.a, layer)
    b, c = matrix_of(frame, views, step.b, layer), matrix_of(frame, views, step.c, layer)
    if (is_rule(op) or op == Op.AXPY) and max(out.columns, a.columns, b.columns) == 1:
        # Loops are vectorised along rows, so a column is taken as a row.
        out, a, b, c = transposed(out), transposed(a), transposed(b), transposed(c)
    if is_inline_rule(op):
        _elementwise(op, out, a, b, c)
    elif is_rule(op):
        _special(integers_at(library.special + 3 * DOUBLE * op), out, (a, b, c))
    elif op == Op.AXPY or op == Op.LANE_SUMS:
        _axpy(out, a, b, op == Op.LANE_SUMS)
    elif op == Op.CLEAR or op == Op.REPEAT:
        for i in range(out.rows if block_of(step.out) == WORK else 0):
            fill(at(out, i, 0), out.columns, -0.0)
    elif op == Op.GATHER:
        _gather(out, a, b, step.flags & TRANSPOSED != 0)
    elif op == Op.GUARD:
        return _same(a, b)
    elif IN_PYTHON[op]:
        return False
    else:
        run_kernel(library, op, step.flags + 0, out, a, b, c)
    return True


@helper
def run_loop(program: Any, frame: int, step: Any, out: int, a: int) -> bool:
    """Run a loop whole, with `out` and `a` at these addresses, unless it is left to Python."""
    address = integers_at(program.loops)[step.site]
    if loop_at(address).stint:
        return False
    hasty = atomic_load(address + _HASTY_MACHINE) if integers_at(frame)[TURN] == HASTY else 0
    machine = hasty or atomic_load(address + _MACHINE)
    call(
        library_at(program.library).run_turns, address, machine, frame + program.loop_offset,
        out, a, address_of(frame, step.b), address_of(frame, step.c), 0, loop_at(address).turns,
    )  # fmt: skip
    return True


@c_kernel(types.int64(*[types.int64] * 4))
def evaluate(program_address: int, frame: int, start: int, stop: int) -> int:
    """Run the instructions from `start`. Returns `stop`, or the guard or call that came first."""
    program = program_at(program_address)
    code, views, library = program.code, program.views, library_at(program.library)
    index, head, end, turns = start, -1, -1, 0  # the last three are of the present region
    while True:
        if index == end and integers_at(frame)[TURN] + 1 < turns:
            integers_at(frame)[TURN] += 1
            index = head
        if index >= stop:
            return stop
        step, index = instruction_at(code + index * INSTRUCTION_BYTES), index + 1
        op = step.op + 0
        if are_scalars(step.out, step.a, step.b) and (is_inline_rule(op) or op == Op.AXPY):
            target = address_of(frame, step.out)
            x, y = get(address_of(frame, step.a)), get(address_of(frame, step.b))
            if op == Op.AXPY:
                put(target, add_product(get(target), x, y))
            else:
                put(target, _apply_rule(op, x, y, get(address_of(frame, step.c))))
            continue
        if op == Op.LOOP:
            if run_loop(
                program, frame, step, address_of(frame, step.out), address_of(frame, step.a)
            ):
                continue
            return index - 1
        if IS_SOLVER[op]:
            solver = integers_at(program.solvers)[index - 1]
            if call(integers_at(solver)[0], solver, program_address, frame, index - 1):
                continue
            return index - 1
        if op == Op.REPEAT and head != index - 1:
            shape = view_at(views, view_number(step.a))
            head, end, turns, integers_at(frame)[TURN] = index - 1, index + shape[1], shape[0], 0
        for layer in range(layer_count(views, step)):
            if not _run_layer(library, frame, views, step, layer):
                return index - 1
