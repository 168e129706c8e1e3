"""A loop means what its turns mean when they are written out."""

import numpy as np
import pytest
from hypothesis import given
from loop_programs import loop_tapes, outputs_of

import autodiff as ad
from autodiff.loops.drafts import Draft
from autodiff.loops.placing import write_loop
from autodiff.loops.simplifying import simplify
from autodiff.loops.unrolling import unrolled
from autodiff.rules import OPCODE
from autodiff.tape.builder import Builder


def horner(coefficients, backwards):
    """The value of a polynomial at x, and then each of Horner's partial results."""
    builder, draft = Builder(1), Draft(len(coefficients), backwards=backwards)
    total, x = draft.feed(np.zeros(1), 1), draft.feed(0, 1)
    draft.body.emit(OPCODE["multiply"], product := draft.body.allocate(1), total, x)
    term = draft.feed(coefficients, 1, moves=True)
    draft.body.emit(OPCODE["add"], new := draft.body.allocate(1), product, term)
    results = write_loop(builder, draft.finish([(total, new)], [(new, 1)]))
    return builder.finish(0, builder.vector(results[0], 1 + len(coefficients)))


@pytest.mark.parametrize("change", [lambda tape: tape, unrolled, simplify])
@pytest.mark.parametrize(
    ("backwards", "expected"), [(False, [123, 1, 12, 123]), (True, [321, 321, 32, 3])]
)
def test_a_loop_in_either_direction(backwards, expected, change):
    tape = change(horner(np.array([1.0, 2, 3]), backwards))
    assert outputs_of(tape, np.array([10.0]))[0].tolist() == expected


@given(loop_tapes())
def test_unrolling_and_simplifying_keep_every_bit(case):
    tape, x = case
    assert not list(unrolled(tape).loops())
    for other in (unrolled(tape), simplify(tape)):
        assert outputs_of(other, x)[0].tobytes() == outputs_of(tape, x)[0].tobytes()


def test_unrolling_keeps_to_the_limit():
    with ad.limits(tape_bytes=10_000), pytest.raises(ad.TapeLimitError, match="every turn"):
        unrolled(horner(np.ones(1000), False))
