"""What the user asked to sample, as a density for each chain."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.configs.classes import GradientConfig
from autodiff.configs.explain import at_point
from autodiff.logdensity.problems import attribute_of, dimension_of
from autodiff.logdensity.rejection import Rejections
from autodiff.logdensity.stale_data import warn_if_stale
from autodiff.logdensity.transformed import TransformedLogDensity
from autodiff.logdensity.wrapper import ADGradient
from autodiff.parallel.options import positive_integer
from autodiff.pipeline.derive import Kind
from autodiff.pipeline.inputs import real_array

Evaluate = Callable[[np.ndarray], tuple[float, np.ndarray]]

_WRAPPERS_METHOD = ADGradient.logdensity_and_gradient


def _variables(model: TransformedLogDensity | None, positions: np.ndarray) -> dict[str, Any]:
    with np.errstate(over="ignore"):
        return {"x": positions} if model is None else model.constrain(positions)


class Target:
    """A problem with a gradient, and the knowledge of how chains may share it."""

    def __init__(
        self, problem: Any, dimension: int | None = None, reject_errors: bool = False
    ) -> None:
        if not isinstance(reject_errors, bool | np.bool_):
            raise TypeError(f"reject_errors must be True or False, got {reject_errors!r}")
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
        #: What becomes of numerical errors at trial points. Each process has its own count.
        self.rejections = Rejections(reject_errors, functools.partial(_variables, self.model))

    @classmethod
    def for_a_run(
        cls, problem: Any, dimension: int | None, reject_errors: bool = False
    ) -> "Target":
        """The target for a user's call, with a warning if its data changed after it was recorded.

        The constructor does not warn, since it runs again for each copy sent to another process.
        """
        target = cls(problem, dimension, reject_errors)
        warn_if_stale(problem)
        return target

    def __reduce__(self) -> tuple[Any, ...]:
        return Target, (self.problem, self.dimension, self.rejections.reject)

    @property
    def model(self) -> TransformedLogDensity | None:
        """What names and constrains the parameters, if anything does."""
        inner = self.problem
        while isinstance(inner, ADGradient):
            inner = inner.parent
        return inner if isinstance(inner, TransformedLogDensity) else None

    @property
    def sizes(self) -> dict[str, int]:
        """How many coordinates each of the `variables` has, in their order."""
        if self.model is None:
            return {"x": self.dimension}
        return {name: constraint.size for name, constraint in self.model.parameters.items()}

    def variables(self, positions: np.ndarray) -> dict[str, Any]:
        """The constrained parameters by name, or else the positions themselves as ``"x"``."""
        return _variables(self.model, positions)

    def describe(self, position: np.ndarray) -> str:
        """The parameters at one position, for a message."""
        with np.printoptions(threshold=12, edgeitems=3, linewidth=10**6):
            pairs = (f"{name}={value}" for name, value in self.variables(position).items())
            return ", ".join(pairs).replace("\n", "")

    def source_of_trouble(self, position: np.ndarray) -> str:
        """Lines to end a message with, which name where a recorded density stops being finite."""
        if not self.native:
            return ""
        # The wrapper's own records may have been made for other args, which `at_point` would use.
        f, args = self.problem._store.f, self.problem._arguments.plain()
        config = GradientConfig(f, position, args=args, check=False)
        source = at_point(config._runner, Kind.JACOBIAN, position)[0]
        return f"\nTake the point where {self.describe(position)}. {source}"

    def chain_density(self) -> Any:
        """A density with buffers of its own: a C function if possible, else `trial_density`."""
        if self.native:
            return self.problem._chain_function(self.rejections)
        return self.trial_density()

    def trial_density(self) -> Evaluate:
        """`python_density` for points that a sampler chose, where `rejections` apply."""
        return self.rejections.applied_to(self.python_density())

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
