"""Gives the answer of any solver the derivatives of the root that it has found.

A solver stops near a root, at a distance that depends on its steps. So Newton's method goes on from
there, with the exact Jacobian. That tells whether the answer is near a simple root at all, and
finds that root to rounding. The result has the solver's value, and the root's derivatives.
"""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autodiff.equations.captured import CallbackRecorder, NoRouteHolds
from autodiff.equations.implicit_function import ImplicitFunction, Inverse, singular
from autodiff.equations.python_calls import LastResult, PythonCall, guard_after, refuse_to_merge
from autodiff.library.scipy_functions.common import detached
from autodiff.pipeline.derive import Kind
from autodiff.tracing.lifting import concrete
from autodiff.tracing.primitives import rule
from autodiff.tracing.refusal import refuse

#: The Jacobian is a full matrix.
_MOST_UNKNOWNS = 5000
#: Below this reciprocal condition number, once rows and columns are scaled, it is singular.
_SINGULAR = 1e-14
#: By this share the Jacobian may change along Newton's step. At a double root it changes by half.
_MOST_CHANGE = 0.1
_MOST_STEPS = 20
#: A few errors of rounding.
_ROUNDING = 1e-15


class Tolerance(NamedTuple):
    """How long Newton's step may be, as a share of the largest unknown, or of `floor`."""

    share: float
    floor: float

    def admits(self, step: np.ndarray, y: np.ndarray) -> bool:
        return bool(_length(step) <= self.share * max(_length(y), self.floor))


#: For a solver that reports success by its own tolerances, for any other, and for our last step.
_SUCCESSFUL, _UNCHECKED, _REFINED = Tolerance(1e-3, 1), Tolerance(1e-5, 1e-3), Tolerance(1e-6, 1e-4)


class RootProblem(NamedTuple):
    """What defines a root, and what searches for it. `data` is what the callbacks capture."""

    name: str
    #: ``(y, data)``, on flat tracers.
    residual: Callable[[Any, Any], Any]
    #: ``(start, data)``, on plain vectors. It gives its answer, and numbers that report on the
    #: search. The first of those tells whether the solver claims success.
    search: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, list[float]]]
    #: Whatever else these two depend on.
    settings: Any = None
    #: Whether the residual is a gradient, and the root has to be a strict minimum.
    is_minimum: bool = False


def _length(vector: np.ndarray) -> float:
    return np.abs(vector).max()


def _dense_inverse(matrix: np.ndarray, must_be_positive: bool) -> Inverse:
    from scipy.linalg import lapack

    rows = 1 / np.abs(matrix).max(axis=1)
    columns = 1 / np.abs(rows[:, None] * matrix).max(axis=0)
    scaled = rows[:, None] * matrix * columns
    if not np.isfinite(scaled).all() or (must_be_positive and lapack.dpotrf(matrix)[1]):
        return singular
    factors, pivots, has_failed = lapack.dgetrf(scaled)
    if has_failed or lapack.dgecon(factors, np.linalg.norm(scaled, 1))[0] < _SINGULAR:
        return singular

    def inverse(b: np.ndarray, transposed: bool) -> np.ndarray:
        before, after = (columns, rows) if transposed else (rows, columns)
        return after * lapack.dgetrs(factors, pivots, before * b, trans=transposed)[0]

    return inverse


class _Root(ImplicitFunction):
    """Its inputs are the data and then the root itself, which it only hands on."""

    def __init__(self, problem: RootProblem, size: int, digests: list[Any]) -> None:
        super().__init__(problem.name, problem.settings, size, digests)
        self._problem, self._size, self._inverse = problem, size, LastResult(self._factorise)

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        return inputs[-self._size :]

    def residual(self, y: Any, p: Any) -> Any:
        return self._problem.residual(y, p[: -self._size]).reshape(-1)

    def _factorise(self, point: np.ndarray) -> Inverse:
        y, p = np.split(point, [self._size])
        jacobian = self.in_unknowns.result(Kind.JACOBIAN, y, p).reshape(-1, self._size)
        with np.errstate(all="ignore"):
            return _dense_inverse(jacobian, self._problem.is_minimum)

    def inverse(self, y: np.ndarray, p: np.ndarray) -> Inverse:
        return self._inverse(np.concatenate([y, p]))

    def near(self, y: np.ndarray, data: np.ndarray, tolerance: Tolerance) -> np.ndarray | None:
        """The simple root that is within `tolerance` of `y`, if there is one."""
        p = np.concatenate([data, y])
        inverse = self.inverse(y, p)

        def step_from(y: np.ndarray) -> np.ndarray:
            return inverse(self.in_unknowns.result(Kind.VALUE, y, p), False)

        def bends_along(step: np.ndarray) -> bool:
            change = inverse(self.in_unknowns.product(y - step, p, step, False), False) - step
            return not _length(change) <= _MOST_CHANGE * _length(step)

        if not tolerance.admits(step := step_from(y), y) or bends_along(step):
            return None
        # Near a double root the residual may round to zero, so try a step that rounding hides.
        noise = _ROUNDING * np.cos(np.arange(len(p))) * p
        doubt = inverse(self.in_parameters.product(p, y, noise, False), False)
        if np.isfinite(doubt).all() and bends_along(doubt):
            return None
        for _ in range(_MOST_STEPS):
            y, last, step = y - step, step, step_from(y - step)
            if not _length(step) < _length(last) / 2:
                break
        return y if _REFINED.admits(step, y) else None


class _RootSearch(PythonCall):
    """From the data and a start, to the solver's answer, the root or NaN, the report and a seal.

    The seal is zero if a callback took a branch that has no tape. A guard tests it, so the function
    is then recorded anew. Otherwise it tells this set of tapes from those of the other paths.
    """

    def __init__(self, problem: RootProblem, root: _Root, size: int) -> None:
        super().__init__(problem.name, root.signature)
        self._search, self._root, self._size = problem.search, root, size
        self._length = 0  # of the value; the recording sets it, before the tape is shared

    def _value(self, data: np.ndarray, start: np.ndarray) -> np.ndarray:
        answer, report = self._search(start, data)
        root, tolerance = None, _SUCCESSFUL if report[0] else _UNCHECKED
        if len(data) and np.isfinite(answer).all():
            with np.errstate(all="ignore"):
                root = self._root.near(answer, data, tolerance)
        root = np.full(self._size, np.nan) if root is None else root
        return np.concatenate([answer, root, report, [1 + zlib.crc32(self.signature.encode())]])

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        try:
            value = self._value(inputs[: -self._size], inputs[-self._size :])
        except NoRouteHolds:
            if not self._length:
                raise
            return np.zeros(self._length)
        self._length = self._length or len(value)
        return value


def find_root(problem: RootProblem, recorder: CallbackRecorder, start: Any) -> tuple[Any, Any]:
    """The flat answer with its derivatives, and the report. `start` is flat, and may be traced."""
    refuse_to_merge()
    if not 0 < (size := len(start)) <= _MOST_UNKNOWNS:
        refuse(
            f"{problem.name} has derivatives for 1 to {_MOST_UNKNOWNS} unknowns, not for {size}.",
            "Give the solver a rule with autodiff.primitive.",
        )
    while True:  # The search begins again whenever it has come to a branch that has no tape.
        data, root = recorder.data(), _Root(problem, size, recorder.digests())
        try:
            found = _RootSearch(problem, root, size)(detached(data), detached(start))
            break
        except NoRouteHolds as unknown:
            function, x = unknown.function, unknown.x
        try:
            recorder.add_route(function, x)
        except Exception as error:
            guard_after(error, data, start)
            raise
    concrete(found[-1])
    answer, exact, report = found[:size], found[size : 2 * size], found[2 * size : -1]
    return rule("graft", answer, root(data, exact)) if len(data) else answer, report
