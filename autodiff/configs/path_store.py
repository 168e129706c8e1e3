"""The paths that have been recorded for one function, shared by a config and all its copies."""

import collections
import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from autodiff.configs.arguments import Arguments
from autodiff.configs.failures import Failures
from autodiff.configs.fingerprints import Fingerprint, fingerprint
from autodiff.configs.first_recording import Outline, check_against_plain_call, same_tapes
from autodiff.configs.plans import Path, Plan, pattern_in
from autodiff.configs.recurrence import Moment, Recurrence
from autodiff.configs.spares import Spares
from autodiff.errors import StaleConfigError, TraceError
from autodiff.interception.snapshots import Baseline, Snapshot
from autodiff.kernels.program import Program
from autodiff.loops.vectorising import vectorised
from autodiff.parallel.locks import ProcessLock
from autodiff.pipeline.contexts import is_checking, isolated
from autodiff.pipeline.derive import Kind, Options, derive, for_many_calls, simplify
from autodiff.pipeline.inputs import Form, require_scalar
from autodiff.pipeline.record import Recorded, record
from autodiff.rolling import is_worth_rolling, rolled
from autodiff.specialise import first_budget
from autodiff.tape.constants import ConstantStore
from autodiff.tape.limits import Limits, current_limits
from autodiff.tape.tape import Tape
from autodiff.tracing.refusal import refuse

#: From this many instructions on, a tape is not recorded twice if it is sure to be the same.
_LONG_TAPE = 1000
#: The stores whose function this thread or task is running.
_running: contextvars.ContextVar[tuple["PathStore", ...]] = contextvars.ContextVar(
    "running", default=()
)


def _with_loops(recorded: Recorded) -> Recorded:
    tape = recorded.tape
    tape = rolled(tape) if is_worth_rolling(tape) else tape
    return recorded._replace(tape=vectorised(tape))


class PathStore:
    """Thread-safe. Readers take no lock: `paths` and the plans are replaced, never changed."""

    def __init__(
        self,
        f: Callable[..., Any],
        form: Form,
        args: tuple[Any, ...],
        options: Options,
        *,
        scalar: bool,
        check: bool,
        limits: Limits | None = None,
        errors: Any = None,
    ) -> None:
        if not callable(f):
            raise TypeError(f"expected f to be callable, received {type(f).__name__}")
        self.f, self.form, self.options, self.scalar, self.check = f, form, options, scalar, check
        #: For a kind of result that does not follow `options`. It is set before any is asked for.
        self.options_for: dict[Kind, Options] = {}
        self.limits = limits or current_limits.get()
        #: NumPy's error state. It leaves guards, so every recording needs the same.
        self.errors = errors or np.geterr()
        if (given := Arguments(args)).have_derivatives:
            refuse(
                "A config would freeze these args, which are being differentiated.",
                "Build it with plain numbers, and pass the traced ones to each call.",
            )
        given.guard()
        self.arguments = Arguments(given.plain())
        #: Where it was first recorded. It may be set before then, for the first call to use.
        self.point: np.ndarray | None = None
        #: The digest that the first tape must have, if it was recorded before it was pickled.
        self.expected_digest: bytes | None = None
        self.paths: tuple[Path, ...] = ()
        self.spares, self.failures = Spares(), Failures()
        self._plans: dict[tuple[Hashable, Kind], tuple[Plan, ...]] = {}
        self._lock, self._constants = ProcessLock(), ConstantStore()
        self._first: Tape | None = None
        # Of the first tape before it was rolled, and of the function just before that was recorded.
        self._outline: Outline | None = None
        self._fingerprint: Fingerprint | None = None
        self._baseline: Baseline = []
        self._digest = b""
        self._recurrence = Recurrence(f, self.limits.paths)

    def again(self) -> "PathStore":
        """A store with the same settings and point, and nothing recorded."""
        store = PathStore(
            self.f, self.form, self.arguments.plain(copy=False), self.options,
            scalar=self.scalar, check=self.check, limits=self.limits, errors=self.errors,
        )  # fmt: skip
        store.point = self.point
        return store

    def _enter(self) -> None:
        """Set up a context of its own, in which to run the function."""
        current_limits.set(self.limits)
        _running.set((*_running.get(), self))
        np.seterr(**self.errors)

    def _enter_check(self) -> None:
        self._enter()
        is_checking.set(True)

    def _snapshot(self) -> Snapshot:
        return Snapshot(self.f, self.arguments.fixed())

    def _is_as_at_first(self) -> bool:
        """Whether a recording at `point` is certain to give the first tape again."""
        first = self._fingerprint
        return first is not None and first == fingerprint(self.f, self.arguments.fixed())

    def _record(self, x: np.ndarray, arguments: Arguments, on_failure: Any = None) -> Recorded:
        recorded = isolated(
            self._enter,
            lambda: record(
                self.f, x, self.form, arguments.traced, self._constants, arguments.plain,
                on_failure=on_failure,
            ),
        )  # fmt: skip
        recorded.recording.evaluator = None  # which holds every number of the run
        if recorded.recording.captures:
            refuse(
                "The function of a config captures a value that an outer derivative traces.",
                "Pass that value in args, or differentiate here without a config.",
            )
        if self.scalar:
            require_scalar(recorded.shape)
        return recorded

    def _refuse_reentry(self) -> None:
        if self in _running.get():
            refuse(
                "A config was called from inside its own function, where it would record for ever.",
                "Call the function itself there, or autodiff.gradient without a config.",
            )

    def begin(self, x: np.ndarray) -> None:
        """Record the first path, at `x` unless there is a `point`. Later calls do nothing."""
        self._refuse_reentry()
        with self._lock.here():
            if self.paths:
                return
            point = x.copy() if self.point is None else self.point
            self._fingerprint = fingerprint(self.f, self.arguments.fixed())
            first = self._record(point, self.arguments)
            outline, is_long = Outline(first.tape), len(first.tape.code) >= _LONG_TAPE
            first = _with_loops(first)
            if self.expected_digest and self.expected_digest != first.tape.digest():
                raise StaleConfigError(
                    f"{self.f!r} records another tape in this process than where it was sent from. "
                    "Does it read a global, a file or a library that differs here?"
                )
            if self.check and not self.expected_digest:
                repeats = (is_long and self._is_as_at_first()) or outline.matches(
                    Outline(self._record(point, self.arguments).tape)
                )
                if not repeats:
                    raise TraceError(
                        f"Two recordings of {self.f!r} at one point differ, so it is random or has "
                        "hidden state. Pass what changes in args, or use no config."
                    )
                isolated(
                    self._enter_check, check_against_plain_call, self, point, first, self._record
                )
            self._baseline = self._snapshot().baseline
            self._first, self._outline, self.point = first.tape, outline, point
            self.paths = (Path(first, self.arguments.form),)

    def check_fresh(self) -> None:
        """Raise StaleConfigError if the function no longer records what it first did."""
        self._refuse_reentry()
        with self._lock.here():
            if self._first is not None:
                with self._on_fresh_data():
                    pass

    @contextlib.contextmanager
    def _on_fresh_data(self) -> Iterator[None]:
        """Check the captured data. What the function's runs then change is its own state."""
        if not self._is_as_at_first():
            self._compare_with_first()
        try:
            yield
        finally:
            self._baseline = self._snapshot().baseline

    def _compare_with_first(self) -> None:
        assert self._outline is not None and self.point is not None
        snapshot = self._snapshot()
        before, changes = snapshot.baseline, snapshot.changes_since(self._baseline)
        del snapshot  # an array that it holds could not be adopted
        first, again = self._outline, self._record(self.point, self.arguments).tape
        if changes:
            changes -= self._snapshot().changes_since(before)
        if changes or not (first.is_rerouted_in(again) or first.matches(Outline(again))):
            raise StaleConfigError(
                f"Data that {self.f!r} captures has changed since it was recorded. Use "
                "refresh() for a config on today's data, or pass data that changes in args."
            )

    def digest(self) -> bytes:
        """Of the first tape, which another process must record too."""
        with self._lock.here():
            if self._first is not None and not self._digest:
                self._digest = self._first.digest()
            return self._digest

    def add_path(self, x: np.ndarray, arguments: Arguments, seen: tuple[Path, ...]) -> Path | None:
        """Record the path at `x`; or None, if others have been added to those `seen`."""
        self._refuse_reentry()
        with self._lock.here():
            if self.paths is not seen:
                return None
            self.failures.raise_if_known(self, x, arguments)

            def path_of(recorded: Recorded) -> Path:
                return Path(_with_loops(recorded), arguments.form)

            start, keep = Moment.now(), functools.partial(self.failures.keep, self, path_of)
            with self._on_fresh_data():
                path = path_of(self._record(x, arguments, keep))
            for known in seen:
                alike = (known.decisions, known.arguments) == (path.decisions, path.arguments)
                if alike and same_tapes(known.tape, path.tape):
                    return known
            # The first stays, since `explain` and the attributes describe it.
            newer = (*self.paths[1:], path)
            kept = newer[max(len(newer) + 1 - self.limits.paths, 0) :]
            self._plans, self.paths = {}, (self.paths[0], *kept)
            self._recurrence.note(path, seen, start)
            return path

    def program(self, path: Path, kind: Kind) -> Program:
        with self._lock.here():
            if kind not in path.programs:
                options = self.options_for.get(kind, self.options)
                derived = derive(path.tape, kind, options, self.limits.tape_bytes, simplify)
                defaults = self.arguments.blocks if path.arguments == self.arguments.form else ()
                program = Program(for_many_calls(derived), defaults)
                program.prepare_for_plans(first_budget(program))
                path.programs[kind] = program
            return path.programs[kind]

    def plans(self, arguments: Hashable, kind: Kind) -> tuple[Plan, ...]:
        """A plan for each shape and pattern among the paths for this form of arguments."""
        plans = self._plans.get((arguments, kind))
        if plans is not None:
            return plans
        self._refuse_reentry()
        with self._lock.here():
            paths = [path for path in self.paths if path.arguments == arguments]
            alike = collections.defaultdict(list)
            for path in paths:
                alike[path.shape, pattern_in(self.program(path, kind))].append(path)
            plans = tuple(Plan(some, kind, paths[-1], self.spares) for some in alike.values())
            if plans:
                self._plans = {**self._plans, (arguments, kind): plans}
            return plans
