"""Many points at once, in a kernel without the GIL, on threads or on other processes."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from autodiff.derivatives.arguments import Arguments
from autodiff.derivatives.crew import share_out
from autodiff.derivatives.inputs import Form, Shape, real_array, size_of
from autodiff.derivatives.plans import Plan
from autodiff.derivatives.programs import Kind, result_sizes
from autodiff.derivatives.replayer import Replayer
from autodiff.derivatives.runner import Call, Runner
from autodiff.derivatives.shipping import Parcel
from autodiff.derivatives.store import PathStore
from autodiff.kernels.records import DONE, QUICK, Request
from autodiff.kernels.replay import publish
from autodiff.kernels.rows import PAUSED, SPACING, STOPPED, RowsRecord, Worker, replay_rows
from autodiff.kernels.stepping import invoke
from autodiff.native.memory import Words, address_in_memory
from autodiff.parallel.blas import single_threaded_blas
from autodiff.parallel.executors import gather, on_threads, shares_memory, submit, worker_count
from autodiff.tape.survey import MAY_USE_BLAS
from autodiff.tracing.tracers import Tracer

# Rough nanoseconds: around a row; in one claim of rows; and of work that is worth another thread.
_ROW_COST, _CLAIM_COST, _THREAD_COST = 50.0, 1e4, 2e5
_TURN_COST = 3e7  # between two looks for Ctrl-C
_TASKS_PER_PROCESS, _MOST_TASK = 4, 2e9
_ROW = Worker._fields.index("row")


class _Batch:
    """The rows of one call."""

    def __init__(
        self, store: PathStore, kind: Kind, points: np.ndarray, arguments: Arguments, workers: int
    ) -> None:
        self._runner, self._call = Runner(store, None), Call(kind, points, arguments)
        self.shape, (total, inputs) = store.paths[0].shape, points.shape
        if total and not store.scalar:
            self.shape = self._runner.run(Call(Kind.VALUE, points[0], arguments)).shape
        sizes = result_sizes(kind, math.prod(self.shape), inputs)
        self._results = [np.empty((total, size)) for size in sizes]
        self._first_plan = plan = self._plan()  # kept alive, since the record points to it
        row_cost, self._needs = (_ROW_COST + plan.cost, plan.needs) if plan else (_ROW_COST, 0)
        self._live = self._runner.live_addresses(arguments)

        self._workers = max(min(workers, total, math.ceil(total * row_cost / _THREAD_COST)), 1)
        grain, turn = math.ceil(_CLAIM_COST / row_cost), math.ceil(_TURN_COST / row_cost)
        record = RowsRecord(plan.address if plan else 0, total, self._workers, grain, turn)
        value, first, second = [*map(address_in_memory, self._results), 0][:3]
        live = self._live.address if self._live else 0
        start = Request(address_in_memory(points), live, 0, value, first, second, 0, QUICK)
        value, first, second = [*sizes, 0][:3]
        step = Request(8 * inputs, 0, 0, 8 * value, 8 * first, 8 * second, 0, 0)
        self._shared = Words((*record, *start, *step))
        self._shared.frombytes(bytes(8 * SPACING * (self._workers + 2)))
        self.address = self._shared.address

    def _plan(self) -> Plan | None:
        for plan in self._runner.store.plans(self._call.arguments.form, self._call.kind):
            if plan.shape == self.shape:
                return plan
        return None

    def run(self, executor: Executor | None) -> list[np.ndarray]:
        uses_blas = bool(self._needs & MAY_USE_BLAS)
        try:
            if executor is None and self._workers > 1 and not uses_blas:
                share_out(self, self._workers)
            else:
                on_threads(
                    lambda home: self.work(Words(Worker(home))), self._workers, executor, uses_blas
                )
        except BaseException:
            self.stop()
            raise
        # A worker that is winding down must not keep them, or the next call needs fresh pages.
        results, self._results = self._results, []
        return results

    def stop(self) -> None:
        invoke(publish, 0, self.address + STOPPED, 1)

    def work(self, worker: Words) -> None:
        try:
            while True:
                plan = self._plan()
                place = plan.address if plan else 0
                status = invoke(replay_rows, math.inf, self.address, place, worker.address)
                if status == DONE:
                    return
                if status != PAUSED:
                    if plan:
                        self._runner.attend(status, plan)
                    self._in_python(worker[_ROW])
                    worker[_ROW] += 1
        except BaseException:
            self.stop()
            raise

    def _in_python(self, row: int) -> None:
        results, shape = self._runner.run(self._call._replace(x=self._call.x[row]))
        _require_shape(self.shape, shape)
        for whole, part in zip(self._results, results, strict=True):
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
    return (
        rows
        if isinstance(rows, Tracer) or (rows.flags.c_contiguous and rows.flags.aligned)
        else rows.copy()
    )


def _in_form(rows: Any, shape: Shape, form: Form) -> Any:
    if not isinstance(form, dict):
        return rows.reshape(len(rows), *shape, *form)
    ends = np.cumsum([size_of(part) for part in form.values()])
    parts = zip(form.items(), np.split(rows, ends[:-1], axis=1), strict=True)
    return {key: _in_form(np.ascontiguousarray(part), shape, inner) for (key, inner), part in parts}


def _on_a_worker(parcel: Parcel, kind: Kind, points: np.ndarray, args: tuple) -> tuple[list, Shape]:
    config = parcel.open()
    config._store.begin(config._store.point)
    batch = _Batch(config._store, kind, points, config._runner.arguments(args), 1)
    with single_threaded_blas():
        return batch.run(None), batch.shape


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
    results = zip(*(part for part, _ in parts), strict=True)
    return [np.concatenate(one) for one in results], shape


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
        batch = _Batch(store, kind, points, arguments if len(points) else store.arguments, workers)
        results, shape = batch.run(executor if len(points) else None), batch.shape
    forms = [((), shape), (shape, store.form), (store.form, store.form)]
    return tuple(_in_form(result, *form) for result, form in zip(results, forms, strict=False))  # type: ignore[arg-type]
