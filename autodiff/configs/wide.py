"""One wide Jacobian or Hessian, whose sweeps are shared out among workers."""

import contextlib
import math
import queue
from collections.abc import Iterator
from concurrent.futures import Executor

import numpy as np

from autodiff.configs.plans import finished, pattern_in
from autodiff.configs.replayer import Replayer
from autodiff.configs.runner import Answer, Call, new_results
from autodiff.configs.shipping import Parcel
from autodiff.configs.spares import Spares
from autodiff.kernels.linking import MAY_USE_BLAS
from autodiff.kernels.program import Program
from autodiff.kernels.stepping import run_in_steps
from autodiff.parallel.blas import with_one_blas_thread
from autodiff.parallel.executors import gather, on_threads, shares_memory, submit, worker_count
from autodiff.pipeline.derive import Kind
from autodiff.tracing.tracers import Tracer


def _sweep(
    program: Program, call: Call, matrix: np.ndarray, firsts: Iterator[int], spares: Spares
) -> None:
    """Compute the values, and then the chunks that begin at `firsts`."""
    results, live = [*[None] * program.struct.order, matrix], call.arguments.blocks

    def run(frame: np.ndarray) -> int | None:
        return run_in_steps(program, frame, call.x, results, live, firsts=firsts, lend=spares.lend)

    if spares.lend(program.struct.frame_bytes, run) is None:
        raise RuntimeError(
            "A primitive gave two results for one input, and a branch depends on it."
        )


def _lines(program: Program, matrix: np.ndarray) -> np.ndarray:
    """A view of the flat matrix with a row for each direction."""
    struct = program.struct
    if program.sweeps and program.sweeps.transposed:
        return matrix.reshape(struct.seed_count, struct.slope_count)
    return matrix.reshape(struct.slope_count, struct.seed_count).T


def _entries(program: Program, call: Call, firsts: Iterator[int], spares: Spares) -> np.ndarray:
    """What some sweeps give of a sparse matrix, and zeros for the rest."""
    assert program.picks is not None
    _sweep(program, call, entries := np.zeros(program.picks.size), firsts, spares)
    return entries


def _is_divisible(program: Program) -> bool:
    """A full matrix's colours take less time than its zeros, and a detour has other chunks."""
    if program.picks and (not pattern_in(program) or program.struct.detour_guard >= 0):
        return False
    return program.struct.seed_count > program.struct.chunk


def _on_a_worker(
    parcel: Parcel, kind: Kind, x: np.ndarray, args: tuple, share: range
) -> np.ndarray:
    config = parcel.open()
    call = Call(kind, x, config._runner.arguments(args))
    program = config._store.program(config._runner.path_at(x, call.arguments), kind)
    firsts = iter(share[:: program.struct.chunk])
    if program.picks:
        return with_one_blas_thread(lambda: _entries(program, call, firsts, config._store.spares))
    matrix = np.empty(program.struct.seed_count * program.struct.slope_count)
    with_one_blas_thread(lambda: _sweep(program, call, matrix, firsts, config._store.spares))
    return _lines(program, matrix)[share.start : share.stop]


def run_shared(
    config: Replayer, call: Call, args: tuple, threads: int | None, executor: Executor | None
) -> Answer:
    """Answer `call`. Only its last result, the matrix, is filled in."""
    workers, runner = worker_count(threads, executor), config._runner
    if isinstance(call.x, Tracer) or call.arguments.is_traced:
        return runner.run(call)
    path = runner.path_at(call.x, call.arguments)
    program = config._store.program(path, call.kind)
    directions, chunk = program.struct.seed_count, program.struct.chunk
    if not _is_divisible(program) or (workers == 1 and executor is None):
        return runner.run(call)
    results = new_results(call.kind, path.shape, len(call.x), pattern := pattern_in(program))
    workers = min(workers, math.ceil(directions / chunk))

    if executor is not None and not shares_memory(executor):
        parcel, size = Parcel(config), chunk * math.ceil(directions / chunk / workers)
        shares = [
            range(start, min(start + size, directions)) for start in range(0, directions, size)
        ]
        futures = (
            submit(executor, _on_a_worker, parcel, call.kind, call.x, args, s) for s in shares
        )
        if pattern:
            np.sum(gather(futures), axis=0, out=results[-1])
        else:
            _lines(program, results[-1])[:] = np.concatenate(gather(futures))
        return Answer(finished(pattern, results), path.shape)

    waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
    for first in range(0, directions, chunk):
        waiting.put(first)

    def take() -> Iterator[int]:
        with contextlib.suppress(queue.Empty):
            while True:
                yield waiting.get_nowait()

    parts: queue.SimpleQueue[np.ndarray] = queue.SimpleQueue()

    def work() -> None:
        if pattern:  # The first sweep clears the whole result, so each worker has its own.
            parts.put(_entries(program, call, take(), config._store.spares))
        else:
            _sweep(program, call, results[-1], take(), config._store.spares)

    on_threads(work, lambda: list(take()), workers, executor, bool(program.needs & MAY_USE_BLAS))
    if pattern:
        np.sum([parts.get() for _ in range(parts.qsize())], axis=0, out=results[-1])
    return Answer(finished(pattern, results), path.shape)
