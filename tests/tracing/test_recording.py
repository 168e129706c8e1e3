"""What other modules attach to a recording, and what its runs pass on to their caller."""

import contextvars
import operator

import numpy as np
import pytest

import autodiff as ad
from autodiff.tracing.recording import Recording


def test_a_recording_keeps_one_attachment_of_each_class_until_it_ends():
    recording, first = Recording(np.ones(1)), []
    assert recording.attached(list) is None
    assert recording.attach(first) is recording.attach([]) is recording.attached(list) is first
    recording.attach({})
    assert (recording.detach(dict), recording.detach(dict)) == ({}, None)
    recording.finish(np.arange(1))
    assert recording.attached(list) is None


def test_a_context_variable_that_the_function_sets_is_passed_on():
    calls = contextvars.ContextVar("calls", default=0)

    def counted(x):
        calls.set(calls.get() + 1)
        return x * x

    assert [ad.derivative(counted, x) for x in (1.0, 2.0)] == [2, 4]
    assert calls.get() == 2


@pytest.mark.parametrize(
    "divide",
    [
        lambda x: np.zeros(2) / [x[0], x[1]],
        lambda x: np.divide(*[x, x]),
        lambda x: np.divide(x, x, out=np.zeros(2)),
        lambda x: x[0] / x[0],
        lambda x: operator.truediv(x, x),
    ],
)
def test_numpys_error_state_holds_on_every_route_to_a_ufunc(divide):
    def f(x):
        with np.errstate(invalid="raise"):
            return np.sum(divide(x))

    for call in (f, lambda x: ad.gradient(f, x)):
        with pytest.raises(FloatingPointError):
            call(np.zeros(2))
