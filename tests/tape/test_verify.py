"""No unsound tape reaches a kernel."""

import numpy as np
import pytest
from layouts import OPERATIONS, function_of

import autodiff as ad
from autodiff.kernels.program import Derived, Program, Sweeps
from autodiff.loops.derivatives import linearized
from autodiff.passes.linear_writer import LinearWriter
from autodiff.passes.linearize import linearize
from autodiff.pipeline.debugging import tape_of
from autodiff.tape.format import PACE, STACK, fields
from autodiff.tape.opcodes import OPCODE_COUNT
from autodiff.tape.operands import first_slot, view_number, with_view
from autodiff.tape.operation import PYTHON
from autodiff.tape.operations import OPERATION_OF, Op
from autodiff.tiling import tiled
from autodiff.tiling.jobs import Sizes


@pytest.fixture(scope="module")
def tapes():
    """For each structural operation, a linearised tape that has it."""
    found = {}
    for name in OPERATIONS:
        tape = linearize(
            tape_of(function_of(name, ["rows"] * 2, (5, 9, 7)), np.linspace(-1, 1, 23))
        )
        found |= dict.fromkeys(fields(tape.code)["op"].tolist(), tape)
    looped = linearized(
        tape_of(lambda x: ad.scan(lambda z, _: (z * z, None), x, None, 3)[0], np.ones(9)), lanes=4
    )
    found = dict.fromkeys(fields(looped.code)["op"].tolist(), looped) | found
    return dict.fromkeys(fields(in_regions().code)["op"].tolist(), in_regions()) | found


def in_regions():
    tape = tape_of(lambda x: np.sum(np.exp(np.sin(np.cos(x)))), np.ones(64))
    return tiled(tape, Sizes(tile=32, array=8, row=8))


def test_the_operations_in_every_layout_cover_the_table(tapes):
    missing = [entry.name for opcode, entry in OPERATION_OF.items() if opcode not in tapes]
    assert not missing, "add a function that records it to OPERATIONS in tests/layouts.py"


@pytest.mark.parametrize(
    "opcode",
    [
        opcode
        for opcode, entry in OPERATION_OF.items()
        if entry.kernel != PYTHON and opcode not in (Op.REPEAT, Op.CLEAR)
    ],
    ids=lambda opcode: opcode.name,
)
def test_an_operand_of_another_shape_is_refused(tapes, opcode):
    tape = tapes[opcode]
    code = tape.code.copy()
    index = np.flatnonzero(fields(code)["op"] == opcode)[0]
    odd = np.vstack([tape.views, [[2, 11, 0, 0, 1, 0, 0], [11, 2, 0, 0, 1, 0, 0]]])
    fields(code)["a"][index] = with_view(fields(code)["a"][index], len(tape.views))
    Program(Derived(tape, Sweeps(4) if tape.tangent_size else None))
    with pytest.raises(AssertionError, match=f"instruction {index}, its operands do not have"):
        Program(tape._replace(code=code, views=odd))


@pytest.mark.parametrize("opcode", [-1, OPCODE_COUNT])
def test_an_unknown_operation_is_refused(opcode):
    tape = tape_of(np.sin, np.ones(9))
    fields(tape.code)["op"][0] = opcode
    with pytest.raises(AssertionError, match="unsound"):
        Program(tape)


@pytest.mark.parametrize("field", ["out", "a", "b"])
def test_an_operand_beyond_its_block_never_reaches_a_kernel(field):
    tape = tape_of(lambda x: np.sum(x * np.arange(9.0)), np.ones(9))
    fields(tape.code)[field][0] += 1000
    with pytest.raises(AssertionError, match="unsound"):
        Program(tape)


def rewritten(change):
    """A tape of a product and a sine, after `change` has been at its instructions and views."""
    tape = tape_of(lambda x: np.sum(np.sin(np.ones((9, 9)) @ x)), np.ones(9))
    tape = tape._replace(code=tape.code.copy(), views=tape.views.copy())
    change(fields(tape.code), tape.views)
    return tape


def repeat_the_products_output(code, views):
    views[view_number(code["out"][0]), 2:4] = 0


def write_what_was_read(code, views):
    code["out"][2] = first_slot(code["out"][0])


def assign_twice(code, views):
    code[2] = code[1]


@pytest.mark.parametrize("change", [repeat_the_products_output, write_what_was_read, assign_twice])
def test_a_write_out_of_turn_never_reaches_a_kernel(change):
    Program(rewritten(lambda code, views: None))
    with pytest.raises(AssertionError, match="unsound"):
        Program(rewritten(change))


def run_one_turn_more(code, views):
    views[view_number(code["a"][code["op"] == Op.REPEAT][1]), 0] += 1


def stand_still(code, views):
    views[:, PACE] = 0
    code["out"][code["op"] == Op.REPEAT] = code["c"][0]


def forget_to_clear(code, views):
    code["out"][code["op"] == Op.CLEAR] = code["c"][0]


def leave_the_region_early(code, views):
    views[view_number(code["a"][code["op"] == Op.REPEAT][1]), 1] -= 1


def read_a_local_slot_later(code, views):
    code["a"][-1] = first_slot(code["out"][code["op"] == Op.REPEAT][1]) + 20


@pytest.mark.parametrize(
    "change",
    [
        run_one_turn_more,
        stand_still,
        forget_to_clear,
        leave_the_region_early,
        read_a_local_slot_later,
    ],
)
def test_an_unsound_region_never_reaches_a_kernel(change):
    tape = in_regions()
    tape = tape._replace(code=tape.code.copy(), views=tape.views.copy())
    Program(tape)
    change(fields(tape.code), tape.views)
    with pytest.raises(AssertionError, match="unsound"):
        Program(tape)


@pytest.mark.parametrize(("column", "number"), [(1, 2), (3, 0), (3, 1000)])
def test_an_unsound_stack_never_reaches_a_kernel(column, number):
    """The result's stack gets another length, is written twice, or leaves the block."""
    tape = tape_of(lambda x: np.sin(x.reshape(4, 6, 9)[1:, 1:, 1:]), np.ones(216))
    Program(tape := tape._replace(views=tape.views.copy()))
    tape.views[tape.views[view_number(fields(tape.code)["out"][0]), STACK], column] = number
    with pytest.raises(AssertionError, match="unsound"):
        Program(tape)


@pytest.mark.parametrize("field", ["out", "a", "b"])
def test_a_linear_step_that_mixes_values_and_tangents_is_refused(field):
    tape = linearize(tape_of(np.sin, np.ones(9)))
    code = fields(tape.linear_code)
    code[field][0] = tape.seeds if field == "b" else tape.inputs
    with pytest.raises(AssertionError, match="a linear step must"):
        Program(tape)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda w, x, dx: w.add(dx, x, dx),
        lambda w, x, dx: w.add(x, dx, x),
        lambda w, x, dx: w.apply("cholesky", dx, dx),
        lambda w, x, dx: w.compute("subtract", x),
    ],
)
def test_a_mistake_in_a_tangent_is_refused_as_it_is_written(mistake):
    tape = linearize(tape_of(np.sin, np.ones(9)))
    with pytest.raises(AssertionError, match=r"linear step|no rule"):
        mistake(LinearWriter(tape), tape.inputs, tape.seeds)
