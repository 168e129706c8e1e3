"""The warning that a sampler gives for a problem that was recorded on data that has changed."""

from collections.abc import Iterator
from typing import Any

from autodiff.configs.replayer import Replayer
from autodiff.configs.staleness import is_stale, warn
from autodiff.logdensity.sharded import ShardedLogDensity
from autodiff.logdensity.transformed import TransformedLogDensity
from autodiff.logdensity.wrapper import ADGradient


def warn_if_stale(problem: Any) -> None:
    """Issue one StaleDataWarning if `problem` is, or is built on, a wrapper of old data."""
    for wrapper in _wrappers_in(problem, {}):
        if isinstance(wrapper, ADGradient) and not wrapper._has_todays_args():
            warn(
                f"The args of {wrapper!r} have changed since it copied them, and the sampler will "
                "use the old data. For today's data, sample from the new wrapper that "
                "with_args(...) or refresh() returns."
            )
            return
        if is_stale(wrapper._store):
            warn(
                f"Data that {wrapper._store.f!r} captures has changed since it was recorded, and "
                "the sampler will use the old data. For today's data, sample from the new wrapper "
                "that refresh() returns."
            )
            return


def _wrappers_in(problem: Any, seen: dict[int, Any]) -> Iterator[Replayer]:
    if problem is None or id(problem) in seen:
        return
    seen[id(problem)] = problem
    # A wrapper may hide behind a bound method: the problem may be one, or have one as its density.
    methods = [getattr(problem, name, None) for name in ("logdensity", "logdensity_and_gradient")]
    parts = [getattr(method, "__self__", None) for method in (problem, *methods)]
    if isinstance(problem, Replayer):
        yield problem
    if isinstance(problem, ADGradient):
        parts.append(problem.parent)
    elif isinstance(problem, ShardedLogDensity):
        parts += problem._terms
    elif isinstance(problem, TransformedLogDensity):
        parts.append(problem._logp)
    for part in parts:
        yield from _wrappers_in(part, seen)
