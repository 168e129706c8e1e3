"""The paths on which a function is known to raise a numerical error, for callers that reject those.

A recording guards whatever leads to an error, since the function might catch it. So the guards of
one that raised hold only where it would raise again, and a kernel can test them.
"""

import contextvars
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from autodiff.configs.arguments import Arguments
from autodiff.configs.numerical_errors import is_numerical, repeated
from autodiff.configs.plans import Path, Plan
from autodiff.kernels.linking import NEEDS_PYTHON
from autodiff.kernels.stepping import run_in_steps
from autodiff.pipeline.derive import Kind
from autodiff.pipeline.record import Recorded

#: Whether the caller rejects numerical errors. Any other gets each afresh, with its traceback.
is_rejecting = contextvars.ContextVar("autodiff.is_rejecting", default=False)


class _KnownFailures(NamedTuple):
    errors: dict[Path, Exception]  # the oldest first, and without their tracebacks
    plans: dict[Hashable, Plan]  # by the form of the arguments


class Failures:
    """Those of one store, whose lock `keep` needs. Readers take no lock."""

    def __init__(self) -> None:
        self._known = _KnownFailures({}, {})

    def plan(self, arguments: Hashable) -> Plan | None:
        """A plan that is DONE where the function is known to fail. It has no results."""
        return self._known.plans.get(arguments)

    def raise_if_known(self, store: Any, x: np.ndarray, arguments: Arguments) -> None:
        """For a caller that is rejecting, repeat the error that a recording at `x` would raise."""
        errors, plans = self._known
        if not is_rejecting.get() or (plan := plans.get(arguments.form)) is None:
            return
        index = store.spares.lend(
            plan.frame_bytes, lambda frame: run_in_steps(plan, frame, x, [None], arguments.blocks)
        )
        if index is not None:
            raise repeated(errors[plan.paths[index]])

    def keep(
        self, store: Any, make_path: Callable[[Recorded], Path], run: Recorded, error: Exception
    ) -> None:
        """Note a recording that ended in `error`, if that can save another."""
        # A primitive's data is live, so it may not raise the next time.
        if not is_rejecting.get() or run.primitive_raised or not is_numerical(error):
            return
        path = make_path(run)
        if store.program(path, Kind.VALUE).needs & NEEDS_PYTHON:
            return  # The plan is tried before each new recording, and must not run the user's code.
        pairs = [*self._known.errors.items(), (path, repeated(error))]
        errors = dict(pairs[-store.limits.paths :])
        plans = {
            form: Plan([p for p in errors if p.arguments == form], Kind.VALUE, path, store.spares)
            for form in {known.arguments for known in errors}
        }
        self._known = _KnownFailures(errors, plans)
