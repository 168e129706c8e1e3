"""Many points at once, in a kernel without the GIL, on threads or on other processes."""

import itertools
import math
from concurrent.futures import Executor
from typing import Any

import numpy as np

from autodiff.configs.arguments import Arguments
from autodiff.configs.batch_workers import share_out
from autodiff.configs.path_store import PathStore
from autodiff.configs.plans import Plan
from autodiff.configs.replayer import Replayer
from autodiff.configs.runner import Answer, Call, Runner
from autodiff.configs.shipping import Parcel
from autodiff.kernels.linking import MAY_USE_BLAS
from autodiff.kernels.replay import publish
from autodiff.kernels.rows import PAUSED, STOPPED, Worker, lay_out, new_struct, replay_rows
from autodiff.kernels.stepping import invoke
from autodiff.kernels.structs import DONE, FRAME_TOO_SMALL
from autodiff.native.memory import Words
from autodiff.parallel.blas import with_one_blas_thread
from autodiff.parallel.executors import gather, shares_memory, submit, worker_count
from autodiff.pipeline.derive import Kind, result_sizes
from autodiff.pipeline.inputs import Shape, flatten_rows, unflatten_rows
from autodiff.sparsity.patterns import Pattern

# Rough nanoseconds: around a row, and of work that is worth another thread.
_ROW_COST, _THREAD_COST = 50.0, 2e5
_TASKS_PER_PROCESS, _MOST_TASK = 4, 2e9
_UNUSED = np.empty((0, 0))
_FIRST_WORKER, _ROW = Worker(home=0), Worker._fields.index("row")


class _Batch:
    """The rows of one call. Kernels do those whose results have the first shape and pattern."""

    def __init__(
        self, store: PathStore, kind: Kind, points: np.ndarray, arguments: Arguments, workers: int
    ) -> None:
        self._store, self._kind, self._points, self._arguments = store, kind, points, arguments
        self._runner = Runner(store, None)
        self.shape, (total, inputs) = store.paths[0].shape, points.shape
        if total and not store.scalar:
            self.shape = self._in_full(Kind.VALUE, 0).shape
        self._pattern = pattern = self._first_pattern() if kind.is_sparse else None
        self._matrices: list[Any] = [None] * total if kind.is_sparse else []
        self._first_plan = plan = self._plan()  # kept alive, since the struct points to it
        place, cost = (plan.address, plan.cost) if plan else (0, 0.0)
        self._uses_blas = bool(plan and plan.needs & MAY_USE_BLAS)
        sizes = result_sizes(kind, math.prod(self.shape), inputs, pattern.size if pattern else 0)
        self._results = results = [np.empty((total, size)) for size in sizes]
        self._workers = min(workers, total, 1 + int(total * (_ROW_COST + cost) / _THREAD_COST)) or 1
        self._live = live = arguments.addresses(store.arguments)
        self._struct = new_struct(self._workers)
        self.address: int = lay_out.compiled(
            self._struct, place, live.address if live else 0, self._workers, _ROW_COST + cost,
            points, *(*results, _UNUSED, _UNUSED)[:3],
        )  # fmt: skip

    def _first_pattern(self) -> Pattern | None:
        if not self._store.plans(self._arguments.form, self._kind):
            self._in_full(Kind.VALUE, 0)
        plans = self._store.plans(self._arguments.form, self._kind)
        return next((plan.pattern for plan in plans if plan.shape == self.shape), None)

    def _plan(self) -> Plan | None:
        for plan in self._store.plans(self._arguments.form, self._kind):
            if plan.shape == self.shape and plan.pattern == self._pattern:
                return plan
        return None

    def run(self, executor: Executor | None) -> list[Any]:
        share_out(self, self._workers, executor, self._uses_blas)
        # A worker that is winding down must not keep them, or the next call needs fresh pages.
        results, self._results = self._results, []
        if not self._kind.is_sparse:
            return results
        matrices, self._matrices = self._matrices, []
        for row, matrix in enumerate(matrices):
            if matrix is None and self._pattern:
                matrices[row] = self._pattern.matrix(results[-1][row].copy())
        return [*results[:-1], matrices]

    def stop(self) -> None:
        invoke(publish, 0, self.address + STOPPED, 1)

    def work(self, worker: Words | None = None) -> None:
        worker, plan = worker or Words(_FIRST_WORKER), self._first_plan
        try:
            while True:
                place = plan.address if plan else 0
                status = invoke(replay_rows, math.inf, self.address, place, worker.address)
                if status == DONE:
                    return
                if plan and status != PAUSED:
                    self._runner.attend(status, plan)
                if status not in (PAUSED, FRAME_TOO_SMALL):
                    self._in_python(worker[_ROW])
                    worker[_ROW] += 1
                plan = self._plan()
        except BaseException:
            self.stop()
            raise

    def _in_full(self, kind: Kind, row: int) -> Answer:
        return self._runner.run(Call(kind, self._points[row], self._arguments))

    def _in_python(self, row: int) -> None:
        results, shape = self._in_full(self._kind, row)
        _require_shape(self.shape, shape)
        last = self._matrices if self._kind.is_sparse else self._results[-1]
        wholes: list[Any] = [*self._results[:-1], last]
        for whole, part in zip(wholes, results, strict=True):
            whole[row] = part


def _require_shape(expected: Shape, received: Shape) -> None:
    if received != expected:
        raise ValueError(f"expected f to give shape {expected} at every row, received {received}")


def _on_a_worker(parcel: Parcel, kind: Kind, points: np.ndarray, args: tuple) -> tuple[list, Shape]:
    config = parcel.open()
    config._store.begin(config._store.point)
    points = np.require(points, requirements=["C", "A"])  # it may lie anywhere in a message
    batch = _Batch(config._store, kind, points, config._runner.arguments(args), 1)
    return with_one_blas_thread(lambda: batch.run(None)), batch.shape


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
    *results, last = zip(*(part for part, _ in parts), strict=True)
    joined = list(itertools.chain(*last)) if kind.is_sparse else np.concatenate(last)
    return [*map(np.concatenate, results), joined], shape


def batch_values(store: PathStore, points: np.ndarray) -> np.ndarray:
    """The flat value alone at each row of a contiguous matrix, for a store that has a path."""
    batch = _Batch(store, Kind.VALUE, points, store.arguments, worker_count(None, None))
    return batch.run(None)[0]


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
    points, arguments = flatten_rows(xs, store.form), config._runner.arguments(args)
    if not len(points):
        arguments, executor = store.arguments, None
    results: list[Any]
    if type(points) is not np.ndarray or arguments.is_traced:
        answers = [Runner(store, None).run(Call(kind, point, arguments)) for point in points]
        *parts, last = zip(*(answer.results for answer in answers), strict=True)
        results = [*map(np.stack, parts), list(last) if kind.is_sparse else np.stack(last)]
        shape = answers[0].shape
    elif executor is not None and not shares_memory(executor):
        results, shape = _elsewhere(config, kind, points, args, executor, workers)
    else:
        batch = _Batch(store, kind, points, arguments, workers)
        results, shape = batch.run(executor), batch.shape
    values, first, form = results[0].reshape(len(points), *shape), results[1], store.form
    if not (config._is_flat or kind is Kind.SPARSE_JACOBIAN):
        first = unflatten_rows(first, shape, form)
    if not kind.is_hessian:
        return values, first
    if kind.is_sparse:
        return values, first, results[2]
    return values, first, unflatten_rows(results[2], form, form)  # type: ignore[arg-type]
