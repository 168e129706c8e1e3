"""Many points at once, in a kernel without the GIL, on threads or on other processes."""

import contextlib
import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from autodiff.derivatives.arguments import Arguments
from autodiff.derivatives.inputs import Form, Shape, real_array, size_of
from autodiff.derivatives.plans import Plan
from autodiff.derivatives.programs import Kind, result_sizes
from autodiff.derivatives.replayer import Replayer
from autodiff.derivatives.runner import Call, Runner
from autodiff.derivatives.shipping import Parcel
from autodiff.derivatives.store import PathStore
from autodiff.derivatives.workspace import Workspace
from autodiff.kernels.records import DONE, QUICK, Request
from autodiff.kernels.replay import replay, replay_rows
from autodiff.kernels.stepping import invoke
from autodiff.native.memory import address_in_memory
from autodiff.parallel.blas import single_threaded_blas
from autodiff.parallel.executors import executor_for, gather, shares_memory, submit, worker_count
from autodiff.tape.survey import LAPACK, PYTHON
from autodiff.tracing.tracers import Tracer

# Rough nanoseconds in one block of rows: enough to be worth a turn, and few enough for Ctrl-C.
_LEAST_BLOCK, _MOST_BLOCK, _ROW_COST = 2e5, 3e7, 50.0
_TASKS_PER_PROCESS, _MOST_TASK = 4, 2e9


def on_threads(
    work: Callable[[], None], count: int, executor: Executor, *, lend_a_hand: bool, needs: int
) -> None:
    """Run ``work()`` `count` times at once. With `lend_a_hand`, this thread is one of those.

    Any one run must be able to finish the whole job, since those that have not begun are dropped.
    """
    uses_blas = count > 1 and needs & (LAPACK | PYTHON)
    limit: Any = single_threaded_blas if uses_blas else contextlib.nullcontext

    def task() -> None:
        with limit():  # some builds of BLAS keep a count for each thread
            work()

    with limit():
        futures = [submit(executor, task) for _ in range(count - lend_a_hand)]
        if lend_a_hand:
            work()
            futures = [future for future in futures if not future.cancel()]
        gather(futures)


class _Batch:
    """The rows of one call. Workers take blocks of them, each smaller than the last."""

    def __init__(
        self, store: PathStore, kind: Kind, points: np.ndarray, arguments: Arguments
    ) -> None:
        self._store, self._kind, self._points, self._arguments = store, kind, points, arguments
        self._lock, self._next, self._workers = threading.Lock(), 0, 1
        runner = Runner(store, None)
        if not store.paths and store.point is not None:
            store.begin(store.point)
        self.shape = store.paths[0].shape
        if len(points) and not store.scalar:
            self.shape = runner.run(Call(Kind.VALUE, points[0], arguments)).shape
        sizes = result_sizes(kind, math.prod(self.shape), points.shape[1])
        self.results = [np.empty((len(points), size)) for size in sizes]
        self._live = runner.live_addresses(arguments)
        rows = [points, *self.results]
        self._starts = [*map(address_in_memory, rows), 0][:4]
        x, value, first_step, second_step = [*(8 * array.shape[1] for array in rows), 0][:4]
        self._steps = np.array(Request(x, 0, 0, value, first_step, second_step, 0, 0))

    def plan(self) -> Plan | None:
        plans = self._store.plans(self._arguments.form, self._kind)
        return next((plan for plan in plans if plan.shape == self.shape), None)

    def run(self, threads: int | None, executor: Executor | None) -> None:
        plan = self.plan()
        self._row_cost = _ROW_COST + (plan.cost if plan else 0)
        blocks = math.ceil(len(self._points) * self._row_cost / _LEAST_BLOCK)
        self._workers = min(worker_count(threads, executor), blocks, len(self._points))
        needs = plan.needs if plan else 0
        if executor is None and self._workers <= 1:
            return self._work()
        with executor_for(threads, executor) as workers:
            try:
                on_threads(
                    self._work, self._workers, workers, lend_a_hand=executor is None, needs=needs
                )
            finally:
                self._stop()

    def _stop(self) -> None:
        with self._lock:
            self._next = len(self._points)

    def _take(self) -> range:
        with self._lock:
            share = (len(self._points) - self._next) / max(2 * self._workers - 1, 1)
            size = min(max(share, _LEAST_BLOCK / self._row_cost), _MOST_BLOCK / self._row_cost)
            start, self._next = self._next, min(self._next + math.ceil(size), len(self._points))
            return range(start, self._next)

    def _work(self) -> None:
        runner = Runner(self._store, Workspace())
        try:
            while rows := self._take():
                while rows := rows[self._in_kernels(runner, rows) :]:
                    self._in_python(runner, rows[0])
                    rows = rows[1:]
        except BaseException:
            self._stop()
            raise

    def _in_kernels(self, runner: Runner, rows: range) -> int:
        """Do rows until one needs Python, and return how many that was."""
        plan, workspace = self.plan(), runner.workspace
        if plan is None or workspace is None or not rows:
            return 0
        workspace.reserve(plan.frame_bytes)
        x, value, first, second = self._starts
        live = 0 if self._live is None else address_in_memory(self._live)
        words = np.array(
            [*Request(x, live, 0, value, first, second, workspace.address, QUICK), len(rows)]
        )
        words[:-1] += rows.start * self._steps
        request, steps = address_in_memory(words), address_in_memory(self._steps)
        remaining = request + words[:-1].nbytes
        status = invoke(
            replay_rows, math.inf, replay.address, plan.address, request, steps, remaining
        )
        if status != DONE:
            runner.attend(status, plan)
        return len(rows) - words.item(-1)

    def _in_python(self, runner: Runner, row: int) -> None:
        results, shape = runner.run(Call(self._kind, self._points[row], self._arguments))
        _require_shape(self.shape, shape)
        for whole, part in zip(self.results, results, strict=True):
            whole[row] = part


def _require_shape(expected: Shape, received: Shape) -> None:
    if received != expected:
        raise ValueError(f"expected f to give shape {expected} at every row, received {received}")


def _flat_rows(xs: Any, form: Form, name: str = "xs") -> Any:
    """A matrix with a flat point in each row."""
    if isinstance(form, dict):
        if not isinstance(xs, Mapping) or xs.keys() != form.keys():
            raise ValueError(f"expected {name} to be a dict with keys {list(form)}")
        parts = [_flat_rows(xs[key], form[key], f"{name}[{key!r}]") for key in form]
        if len(counts := {len(part) for part in parts}) != 1:
            raise ValueError(f"expected one number of rows in {name}, received {sorted(counts)}")
        return np.hstack(parts)
    array = real_array(xs, name)
    if array.shape[1:] != form or not array.ndim:
        raise ValueError(f"expected {name} with rows of shape {form}, received shape {array.shape}")
    rows = array.reshape(len(array), size_of(form))
    return rows if isinstance(rows, Tracer) else np.require(rows, requirements=["C", "A", "E"])


def _in_form(rows: Any, shape: Shape, form: Form) -> Any:
    if not isinstance(form, dict):
        return rows.reshape(len(rows), *shape, *form)
    ends = np.cumsum([size_of(part) for part in form.values()])
    parts = zip(form.items(), np.split(rows, ends[:-1], axis=1), strict=True)
    return {key: _in_form(np.ascontiguousarray(part), shape, inner) for (key, inner), part in parts}


def _on_a_worker(parcel: Parcel, kind: Kind, points: np.ndarray, args: tuple) -> tuple[list, Shape]:
    config = parcel.open()
    batch = _Batch(config._store, kind, points, config._runner.arguments(args))
    with single_threaded_blas():
        batch.run(1, None)
    return batch.results, batch.shape


def _elsewhere(
    config: Replayer, kind: Kind, points: np.ndarray, args: tuple, executor: Executor, workers: int
) -> tuple[list, Shape]:
    store, parcel = config._store, Parcel(config)
    cost = len(points) * store.program(store.paths[0], kind).cost
    tasks = min(max(_TASKS_PER_PROCESS * workers, math.ceil(cost / _MOST_TASK)), len(points))
    blocks = np.array_split(points, tasks)
    parts = gather(submit(executor, _on_a_worker, parcel, kind, block, args) for block in blocks)
    for _, shape in parts:
        _require_shape(parts[0][1], shape)
    return [np.concatenate(one) for one in zip(*(part for part, _ in parts), strict=True)], parts[
        0
    ][1]


def run_batch(
    config: Replayer,
    kind: Kind,
    xs: Any,
    args: tuple,
    threads: int | None,
    executor: Executor | None,
) -> tuple[Any, ...]:
    """The values and the derivatives for `kind`, with a row for each of `xs`."""
    store, workers = config._store, worker_count(threads, executor)
    points, arguments = _flat_rows(xs, store.form), config._runner.arguments(args)
    if not len(points):
        points = np.empty(points.shape)
    if len(points) and (isinstance(points, Tracer) or arguments.is_traced):
        answers = [Runner(store, None).run(Call(kind, point, arguments)) for point in points]
        results = [
            np.stack(one) for one in zip(*(answer.results for answer in answers), strict=True)
        ]
        shape = answers[0].shape
    elif executor is not None and len(points) and not shares_memory(executor):
        results, shape = _elsewhere(config, kind, points, args, executor, workers)
    else:
        batch = _Batch(store, kind, points, arguments if len(points) else store.arguments)
        batch.run(threads, executor)
        results, shape = batch.results, batch.shape
    forms = [((), shape), (shape, store.form), (store.form, store.form)]
    return tuple(_in_form(result, *form) for result, form in zip(results, forms, strict=False))  # type: ignore[arg-type]
