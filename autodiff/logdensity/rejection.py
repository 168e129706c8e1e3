"""What a sampler makes of a numerical error: it rejects the point, or else says that it could."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from autodiff.configs.failures import is_rejecting
from autodiff.configs.numerical_errors import ErrorWords, is_numerical, origin_of
from autodiff.kernels.replay import exchange
from autodiff.kernels.stepping import invoke
from autodiff.native.memory import Words
from autodiff.parallel.locks import ProcessLock

Density = Callable[[np.ndarray], tuple[Any, np.ndarray]]

_ADVICE = (
    "If the density is zero there, or is only spoilt by rounding, pass reject_errors=True to "
    "reject such points."
)


@dataclass(frozen=True)
class Tally:
    """How many points were rejected, and the error at the first."""

    count: int = 0
    line: str = ""
    problem: str = ""

    def __add__(self, other: "Tally") -> "Tally":
        first = self or other
        return Tally(self.count + other.count, first.line, first.problem)

    def __bool__(self) -> bool:
        return self.count > 0

    @property
    def message(self) -> str:
        """The words of the one warning."""
        points = "1 point was" if self.count == 1 else f"{self.count} points were"
        return (
            f"{points} rejected because the log density raised a numerical error. "
            f"The first was {self.problem}" + (f"\n  {self.line}" if self.line else "") + "\n"
            "A few do no harm. If there are many, constrain the parameters to where it is defined."
        )


class Rejections:
    """One run's way with numerical errors, and its count of them. It is thread-safe.

    Parameters
    ----------
    reject : bool
        Whether the density is to be ``-inf`` where it raises one. If not, the error gets a note.
    variables : callable
        Gives the parameters by name for a position, for that note.

    Attributes
    ----------
    error : Exception or None
        The first that was rejected.
    """

    def __init__(self, reject: bool, variables: Callable[[np.ndarray], Mapping[str, Any]]) -> None:
        self.reject, self._variables = bool(reject), variables
        self.error: Exception | None = None
        self._lock, self._origin = ProcessLock(), ErrorWords("", "")
        self._count, self._taken = Words([0]), 0
        #: Of the count, to which kernels add too.
        self.address = self._count.address

    def applied_to(self, density: Density) -> Density:
        """`density`, which gives a value and a gradient, with its numerical errors dealt with."""
        return lambda x: self.evaluate(density, x)

    def evaluate(self, density: Density, x: np.ndarray) -> tuple[Any, np.ndarray]:
        """``applied_to(density)(x)``"""
        try:
            if self.reject:
                return contextvars.copy_context().run(_while_rejecting, density, x)
            return density(x)
        except Exception as error:
            if not is_numerical(error):
                raise
            if not self.reject:
                self._add_note(error, x)
                raise
            self._count_in(error)
        return -math.inf, np.zeros(len(x))

    def take(self) -> Tally:
        """What has been rejected since the last call."""
        with self._lock.here():
            before, self._taken = self._taken, self._count[0]
            return Tally(self._taken - before, self._origin.line, self._origin.problem)

    def _count_in(self, error: Exception) -> None:
        with self._lock.here():
            if self.error is None:
                self._origin, self.error = origin_of(error), error
        while not invoke(exchange, 0, self.address, count := self._count[0], count + 1):
            pass

    def _add_note(self, error: Exception, x: np.ndarray) -> None:
        if any(note.endswith(_ADVICE) for note in getattr(error, "__notes__", ())):
            return
        values: Mapping[str, Any] = {"x": x}
        # A constraint may be what has failed.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            values = self._variables(x.copy())
        lines = (
            f"  {name} = " + np.array2string(np.asarray(value), threshold=30, prefix=f"  {name} = ")
            for name, value in values.items()
        )
        error.add_note("\n".join(["The sampler was trying these values:", *lines, _ADVICE]))


def _while_rejecting(density: Density, x: np.ndarray) -> tuple[Any, np.ndarray]:
    is_rejecting.set(True)
    return density(x)
