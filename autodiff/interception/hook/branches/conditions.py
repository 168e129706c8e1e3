"""Where an arm is taken, as a formula that reaches the tape only if something needs it."""

import functools
from collections.abc import Iterable
from typing import Any

from autodiff.tracing.primitives import rule
from autodiff.tracing.tracers import TRUTH, TracedScalar

#: A traced truth or an `AnyOf`, and the value that it has.
Test = tuple[Any, bool]
#: It holds where all of its tests do.
Condition = tuple[Test, ...]


class AnyOf:
    """It holds where one of its conditions does."""

    def __init__(self, conditions: Iterable[Condition]) -> None:
        self._conditions = list(conditions)

    @functools.cached_property
    def truth(self) -> TracedScalar:
        return _reduced("logical_or", map(_truth_of, self._conditions))


def _reduced(name: str, truths: Iterable[TracedScalar]) -> TracedScalar:
    return functools.reduce(lambda a, b: rule(name, a, b, dtype=TRUTH), truths)


def _operand(test: Test) -> TracedScalar:
    return test[0].truth if type(test[0]) is AnyOf else test[0]


def _truth_of(condition: Condition) -> TracedScalar:
    truths = [
        _operand(test) if test[1] else rule("logical_not", _operand(test), dtype=TRUTH)
        for test in condition
    ]
    return _reduced("logical_and", truths)


def shared_tests(first: Condition, second: Condition) -> int:
    """How many tests the two begin with alike."""
    count = 0
    for a, b in zip(first, second, strict=False):
        if a is not b:
            break
        count += 1
    return count


class Parting:
    """Two conditions that exclude each other."""

    def __init__(self, first: Condition, second: Condition) -> None:
        count = shared_tests(first, second)
        self._shared, self._rests = first[:count], (first[count:], second[count:])
        self._selector: tuple[TracedScalar, bool] | None = None
        a, b = self._rests
        self._are_twins = len(a) == len(b) == 1 and a[0][0] is b[0][0]  # the arms of one test
        if self._are_twins:
            self._selector = a[0]

    def union(self) -> Condition:
        """Where either holds."""
        return self._shared if self._are_twins else (*self._shared, (AnyOf(self._rests), True))

    def selector(self) -> tuple[TracedScalar, bool]:
        """A truth that tells the two apart, and whether it is the first in which that holds."""
        if self._selector is None:
            rest = min(self._rests, key=_cost)
            truth, holds = (_operand(rest[0]), rest[0][1]) if not rest[1:] else (_truth_of(rest), 1)
            self._selector = truth, holds == (rest is self._rests[0])
        return self._selector


def _cost(condition: Condition) -> int:
    return sum(3 if type(operand) is AnyOf else 1 for operand, _ in condition)
