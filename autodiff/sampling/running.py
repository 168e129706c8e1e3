"""Running chains in short blocks on an executor. No draw depends on how the work is cut up."""

import collections
import math
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np

from autodiff.configs.shipping import Parcel
from autodiff.logdensity.rejection import Tally
from autodiff.parallel.blas import with_one_blas_thread
from autodiff.parallel.executors import gather, submit, withdraw
from autodiff.sampling.chain import Chain, Draws
from autodiff.sampling.target import Target

#: How long a task keeps a worker, and so how often progress is shown.
_BLOCK_SECONDS = 0.1
#: Longer, since each block sends the chain and the problem.
_REMOTE_BLOCK_SECONDS = 0.5
#: Within a block, a worker runs one chain for at least this many seconds before it changes.
_SHORTEST_SLICE = 0.002
#: A mode is negligible if its log mass is below the best by more than this plus the dimension.
_NEGLIGIBLE_LOG_MASS = 15
#: The margin also has so many of the log density's standard deviations, beyond a normal's.
_DEVIATIONS = 5
#: After a shorter warm-up, the metric says too little about the volume of a mode.
_LEAST_WARMUP_FOR_VOLUMES = 100


class Run:
    """The chains of one call, and the draws that they have made."""

    def __init__(
        self, target: Target, chains: list[Chain], earlier: list[list[Draws]] | None = None
    ) -> None:
        self.chains = chains
        self._target = target
        self._draws = earlier or [[] for _ in chains]
        self._rejected = Tally()

    def draws(self) -> list[list[Draws]]:
        """The draws so far, for each chain. They may be taken after an interruption."""
        for index in range(len(self.chains)):
            self._collect(index)
        return self._draws

    def rejected(self) -> Tally:
        """The points so far that raised a numerical error, in this process or in others."""
        self._rejected += self._target.rejections.take()
        return self._rejected

    def restart_outliers(self) -> list[int]:
        """Replace the finished chains that lay in a mode of negligible mass, and list them.

        A mode's mass is estimated as the typical density of the chain's draws times the volume of
        its metric. The error of that grows with the dimension, so the margin does too. And since
        a metric can be badly fitted, the density alone must also be lower by that margin.

        In a funnel the density varies far more than in a normal distribution, and chains of one
        mode are tuned at very different heights. So the margin grows with that variation too.
        """
        if self.chains[0].settings.warmup < _LEAST_WARMUP_FOR_VOLUMES:
            return []
        densities = np.array([np.hstack([p.stats["lp"] for p in some]) for some in self.draws()])
        dimension = self._target.dimension
        with np.errstate(all="ignore"):
            spread = statistics.median_low(densities.std(axis=1)) - math.sqrt(dimension / 2)
        margin = _NEGLIGIBLE_LOG_MASS + dimension + _DEVIATIONS * max(spread, 0)
        # A chain that left such a mode late in its warm-up fitted its metric to a mix of two
        # regions. So it is also judged by its density where the window of that fit began.
        lp = np.minimum(densities.mean(axis=1), [chain["window_lp"] for chain in self.chains])
        log_mass = lp + [chain.log_volume for chain in self.chains]
        best = int(log_mass.argmax())
        gaps = np.minimum(lp[best] - lp, log_mass[best] - log_mass)
        outliers = np.flatnonzero(gaps > margin).tolist()
        for index in outliers:
            fresh = self.chains[index].restarted_from(self.chains[best])
            self._draws[index], self.chains[index] = [], fresh
        return outliers

    def _collect(self, index: int) -> None:
        self._draws[index] += self.chains[index].take_draws()

    def finish_locally(self, executor: Executor, workers: int, show: Callable[[], None]) -> None:
        """Finish the chains on an executor that shares this process's memory."""
        chain_queue = _ChainQueue(self._target, self.chains)
        tasks = min(workers, len(self.chains)) if self._target.concurrent else 1
        pending: collections.deque[Future[None]] = collections.deque()
        try:
            while True:
                for _ in range(min(tasks - len(pending), chain_queue.waiting)):
                    pending.append(submit(executor, chain_queue.work))
                if not pending:
                    return
                gather([pending[0]])
                pending.popleft()
                show()
        finally:
            chain_queue.stop[0] = 1
            withdraw(pending)

    def finish_remotely(
        self, executor: Executor, limit: int | None, show: Callable[[], None]
    ) -> None:
        """Finish the chains in other processes, with at most `limit` of them away at once."""
        parcel = Parcel(self._target)
        waiting = collections.deque(i for i, chain in enumerate(self.chains) if chain.remaining)
        away: collections.deque[tuple[int, Future[tuple[Chain, Tally]]]] = collections.deque()
        try:
            while waiting or away:
                while waiting and len(away) != limit:
                    index = waiting.popleft()
                    away.append((index, submit(executor, _run_block, parcel, self.chains[index])))
                index, future = away.popleft()
                ((self.chains[index], rejected),) = gather([future])
                self._rejected += rejected
                self._collect(index)
                if self.chains[index].remaining:
                    waiting.append(index)
                show()
        finally:
            for _, future in away:
                future.cancel()


class _ChainQueue:
    """Hands each worker the chain that is furthest behind, so that all chains end together."""

    def __init__(self, target: Target, chains: Sequence[Chain]) -> None:
        self._idle = [(chain, target.chain_density()) for chain in chains if chain.remaining]
        self._lock = threading.Lock()
        #: Set to halt every chain at its next leapfrog step.
        self.stop = np.zeros(1, np.int64)
        self._began = time.perf_counter()

    @property
    def waiting(self) -> int:
        """How many unfinished chains no worker holds."""
        with self._lock:
            return len(self._idle)

    def work(self) -> None:
        """Run slices of chains for one block's time."""
        end = time.perf_counter() + _BLOCK_SECONDS
        while (now := time.perf_counter()) < end:
            with self._lock:
                if self.stop[0] or not self._idle:
                    return
                self._idle.sort(key=lambda pair: pair[0].remaining)
                chain, density = self._idle.pop()
            # Slices grow with the time spent, so that even a short run is shared out evenly.
            seconds = max(_SHORTEST_SLICE, min((now - self._began) / 4, _BLOCK_SECONDS / 4))
            try:
                chain.run(density, now + seconds, self.stop)
            except BaseException:
                self.stop[0] = 1
                raise
            if chain.remaining:
                with self._lock:
                    self._idle.append((chain, density))


def _run_block(parcel: Any, chain: Chain) -> tuple[Chain, Tally]:
    target = parcel.open()

    def run() -> Chain:
        density, never = target.chain_density(), np.zeros(1, np.int64)
        deadline = time.perf_counter() + _REMOTE_BLOCK_SECONDS
        while True:
            chain.run(density, deadline, never)
            if not chain.remaining or time.perf_counter() > deadline:
                return chain

    with target.call_lock:
        return with_one_blas_thread(run), target.rejections.take()
