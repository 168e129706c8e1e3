"""What the user asked to sample, as a density for each chain."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.logdensity.transformed import TransformedLogDensity
from autodiff.logdensity.wrapper import ADGradient
from autodiff.parallel.options import positive_integer

Evaluate = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Target:
    """A problem with a gradient, and the knowledge of how chains may share it."""

    def __init__(self, problem: Any, dimension: int | None = None) -> None:
        if not callable(getattr(problem, "logdensity_and_gradient", None)):
            problem = ADGradient(problem, dimension=dimension)
        self.problem = problem
        self.dimension = _dimension(problem, dimension)
        self.native = isinstance(problem, ADGradient)
        thread_safe = getattr(problem, "thread_safe", None)
        self._copies = thread_safe is False and hasattr(problem, "copy")
        #: Whether chains may run at once. A problem that promises nothing may have buffers.
        self.concurrent = self.native or self._copies or bool(thread_safe)
        self.turn: Any = contextlib.nullcontext() if self.concurrent else threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Target, (self.problem, self.dimension)

    @property
    def model(self) -> TransformedLogDensity | None:
        """What names and constrains the parameters, if anything does."""
        inner = self.problem.parent if self.native else self.problem
        return inner if isinstance(inner, TransformedLogDensity) else None

    def chain_density(self) -> Any:
        """A density with buffers of its own: a C function if possible, else `python_density`."""
        return self.problem._chain_function() if self.native else self.python_density()

    def python_density(self) -> Evaluate:
        """A function from a position to a checked value and gradient, for one thread at a time."""
        problem = self.problem.copy() if self._copies else self.problem
        evaluate, shape = problem.logdensity_and_gradient, (self.dimension,)

        def density(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = evaluate(x)
            gradient = np.array(gradient, dtype=float)
            if gradient.shape != shape:
                raise ValueError(
                    f"expected a gradient of shape {shape} from logdensity_and_gradient, "
                    f"got {gradient.shape}"
                )
            return float(value), gradient

        return density


def _dimension(problem: Any, given: int | None) -> int:
    own = getattr(problem, "dimension", given)
    own = own() if callable(own) else own
    if own is None:
        raise ValueError("the problem has no dimension, so pass dimension=")
    if given is not None and given != own:
        raise ValueError(f"the problem's dimension is {own}, got dimension={given}")
    return positive_integer("dimension", own)
