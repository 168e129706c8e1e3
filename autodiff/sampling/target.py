"""What the user asked to sample, as a density for each chain."""

import contextlib
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.logdensity.problems import attribute_of, dimension_of
from autodiff.logdensity.stale_data import warn_if_stale
from autodiff.logdensity.transformed import TransformedLogDensity
from autodiff.logdensity.wrapper import ADGradient
from autodiff.parallel.options import positive_integer
from autodiff.pipeline.inputs import real_array

Evaluate = Callable[[np.ndarray], tuple[float, np.ndarray]]

_WRAPPERS_METHOD = ADGradient.logdensity_and_gradient


class Target:
    """A problem with a gradient, and the knowledge of how chains may share it."""

    def __init__(self, problem: Any, dimension: int | None = None) -> None:
        if not callable(getattr(problem, "logdensity_and_gradient", None)):
            problem = ADGradient(problem, dimension=dimension)
        self.problem = problem
        self.dimension = positive_integer("dimension", dimension_of(problem, dimension))
        method = getattr(problem.logdensity_and_gradient, "__func__", None)
        #: Whether chains may call its C function, which would bypass a subclass's own method.
        self.native = isinstance(problem, ADGradient) and method is _WRAPPERS_METHOD
        thread_safe = attribute_of(problem, "thread_safe")
        self._copies = thread_safe is False and hasattr(problem, "copy")
        #: Whether chains may run at once. A problem that promises nothing may have buffers.
        self.concurrent = self.native or self._copies or bool(thread_safe)
        #: To be held while the problem is called. It is a real lock only if calls may not overlap.
        self.call_lock: Any = contextlib.nullcontext() if self.concurrent else threading.Lock()

    @classmethod
    def for_a_run(cls, problem: Any, dimension: int | None) -> "Target":
        """The target for a user's call, with a warning if its data changed after it was recorded.

        The constructor does not warn, since it runs again for each copy sent to another process.
        """
        target = cls(problem, dimension)
        warn_if_stale(problem)
        return target

    def __reduce__(self) -> tuple[Any, ...]:
        return Target, (self.problem, self.dimension)

    @property
    def model(self) -> TransformedLogDensity | None:
        """What names and constrains the parameters, if anything does."""
        inner = self.problem
        while isinstance(inner, ADGradient):
            inner = inner.parent
        return inner if isinstance(inner, TransformedLogDensity) else None

    def variables(self, positions: np.ndarray) -> dict[str, Any]:
        """The constrained parameters by name, or else the positions themselves as ``"x"``."""
        return {"x": positions} if self.model is None else self.model.constrain(positions)

    def chain_density(self) -> Any:
        """A density with buffers of its own: a C function if possible, else `python_density`."""
        return self.problem._chain_function() if self.native else self.python_density()

    def python_density(self) -> Evaluate:
        """A function from a position to a checked value and gradient, for one thread at a time."""
        problem = self.problem.copy() if self._copies else self.problem
        evaluate, shape = problem.logdensity_and_gradient, (self.dimension,)

        def density(x: np.ndarray) -> tuple[float, np.ndarray]:
            # The problem may keep or change its argument, and may reuse its result.
            value, gradient = evaluate(x.copy())
            if gradient is None and value == -math.inf:
                return -math.inf, np.zeros(shape)
            gradient = real_array(gradient, "the gradient").copy()
            if gradient.shape != shape:
                raise ValueError(
                    f"expected a gradient of shape {shape} from logdensity_and_gradient, "
                    f"got {gradient.shape}"
                )
            return float(value), gradient

        return density
