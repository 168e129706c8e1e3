"""What the adapters share: late imports, options, densities, and keeping the user's exception."""

import contextlib
import importlib
import math
import numbers
import queue
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.parallel.options import positive_integer
from autodiff.sampling.checks import SamplingWarning
from autodiff.sampling.starts import find_starts, random_streams
from autodiff.sampling.target import Evaluate, Target


def require(name: str) -> Any:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        extra = name.partition(".")[0]
        error.add_note(f"Install it with: pip install {extra}")
        raise


def integer_seed(seed: Any) -> int | None:
    """Any seed of `autodiff.sample`, as one that every library takes. A small integer stays."""
    if seed is None:
        return None
    if isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**32:
        return int(seed)
    return int(random_streams(seed, 1)[0].integers(2**32))


def starting_points(target: Target, init: Any, seed: int | None, chains: int) -> np.ndarray:
    """A row for each chain, where `autodiff.sample` would begin."""
    streams = random_streams(seed, positive_integer("chains", chains))
    return np.array([start.position for start in find_starts(target, init, streams)])


def shared_density(target: Target) -> Evaluate:
    """A density that any number of threads may call, whatever the problem allows."""
    idle: queue.SimpleQueue[Evaluate] = queue.SimpleQueue()

    def density(x: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            evaluate = idle.get_nowait()
        except queue.Empty:
            evaluate = target.trial_density()
        with target.call_lock:
            result = evaluate(x)
        idle.put(evaluate)
        return result

    return density


def warn_of_rejections(target: Target) -> None:
    """The one warning at the end of a run, for the caller of the function that calls this."""
    if rejected := target.rejections.take():
        warnings.warn(rejected.message, SamplingWarning, stacklevel=3)


def density_that_warns(target: Target) -> Evaluate:
    """`shared_density` for a run whose end is not known. It warns at the first rejected error."""
    evaluate, once = shared_density(target), threading.Lock()

    def density(x: np.ndarray) -> tuple[float, np.ndarray]:
        result = evaluate(x)
        if target.rejections.error is not None and once.acquire(blocking=False):
            warn_of_rejections(target)
        return result

    return density


def finite_or_rejected(density: Evaluate) -> Evaluate:
    """`density`, with -inf wherever `autodiff.sample` would reject a step.

    A NaN would spoil a library's tuning, and a chain would never leave +inf.
    """

    def rejecting(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density(x)
        if math.isfinite(value) and np.isfinite(gradient).all():
            return value, gradient
        return -math.inf, np.zeros_like(gradient)

    return rejecting


class ErrorKeeper:
    """Keeps the first exception of the user's code, which a library might replace or swallow."""

    def __init__(self) -> None:
        self._errors: list[BaseException] = []

    def watch(self, function: Callable[[Any], Any], instead: Any = None) -> Callable[[Any], Any]:
        """Wrap `function` so that its exception is kept.

        Once any wrapped function has raised, none is called again. Each call then returns
        `instead`, or raises RuntimeError if that is None.
        """

        def watched(argument: Any) -> Any:
            if not self._errors:
                try:
                    return function(argument)
                except BaseException as error:
                    self._errors.append(error)
            if instead is None:
                raise RuntimeError("the log density has failed") from self._errors[0]
            return instead

        return watched

    def density(self, target: Target) -> Evaluate:
        """A shared density that is -inf after an exception, so that the sampler soon finishes."""
        return self.watch(shared_density(target), (-np.inf, np.zeros(target.dimension)))

    @property
    def error(self) -> BaseException | None:
        """The first exception that was seen."""
        return self._errors[0] if self._errors else None


@contextlib.contextmanager
def raising_error_of(source: Any) -> Iterator[None]:
    """However the block ends, raise ``source.error`` instead if there is one."""
    try:
        yield
    except BaseException:
        if source.error is None:
            raise
    if source.error is not None:
        raise source.error
