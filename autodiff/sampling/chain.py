"""One Markov chain: it owns its buffers and its random stream, and runs a slice at a time."""

import ctypes
import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from autodiff.sampling import low_rank, state, warmup
from autodiff.sampling.advance import DENSITY_FAILED, NEEDS_DENSITY, advance
from autodiff.sampling.starts import Start

#: The C function of a wrapper, or a Python function from a position to (value, gradient).
Density = Any

_INITIAL_STEP_SIZE = 0.25
#: A kernel call aims to last this long, which is how late a deadline or Ctrl-C is noticed.
_CALL_SECONDS = 0.005
_BUFFER_FLOATS = 2**18
#: The scalars that a warm-up leaves for the rest of the run. Their names are in stored results.
_TUNED = ("step_size", "log_step_average", "caution", "warmup_steps")


@dataclass(frozen=True)
class Settings:
    """What all chains of a run share."""

    draws: int
    warmup: int
    target_accept: float
    max_depth: int
    adaptation: str
    thin: int = 1

    @property
    def iterations(self) -> int:
        """How many each chain makes in all."""
        return self.warmup + self.draws * self.thin


class Draws(NamedTuple):
    """Consecutive draws of one chain."""

    positions: np.ndarray
    stats: np.ndarray


@functools.cache
def _kernel(*, holds_gil: bool) -> Callable[[int, int], int]:
    prototype = ctypes.PYFUNCTYPE if holds_gil else ctypes.CFUNCTYPE
    return prototype(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(advance.address)


class Chain:
    """A chain's whole state. It pickles between runs, and is for one thread at a time."""

    def __init__(self, settings: Settings, start: Start, random: np.random.BitGenerator) -> None:
        n = start.position.size
        self.settings = settings
        self._random = random
        self._start, self._first_random_state = start, random.state
        self._record = np.zeros(1, state.CHAIN)
        self._vectors = np.zeros((state.row_count(settings.max_depth), n))
        self._vectors[state.DRAW] = start.position
        self._vectors[state.DRAW_GRADIENT] = start.gradient
        self._vectors[state.SCALE] = 1.0
        if settings.warmup:
            self._vectors[state.SCALE] /= np.sqrt(np.maximum(np.abs(start.gradient), 1))
        self._directions, self._stretches = np.empty((0, n)), np.empty(0)
        self._finished: list[Draws] = []
        self._steps_per_second = 0.0

        early_end = round(warmup.EARLY_SHARE * settings.warmup)
        metric_end = round(warmup.METRIC_SHARE * settings.warmup)
        self._history = np.zeros((metric_end, 2, n))
        self._refits = _refit_times(early_end, metric_end, settings.adaptation)
        self._last_refit = 0, 0  # the iteration, and the gradients spent until then
        self._set(
            n=n,
            max_depth=settings.max_depth,
            depth_limit=min(settings.max_depth, warmup.EARLY_DEPTH if early_end else 64),
            target_accept=settings.target_accept,
            thin=settings.thin,
            caution=1.0,
            step_size=_INITIAL_STEP_SIZE,
            draw_lp=start.lp,
            warmup=settings.warmup,
            early_end=early_end,
            metric_end=metric_end,
        )

    def __getitem__(self, field: str) -> Any:
        return self._record[field].item()

    def _set(self, **fields: float) -> None:
        for field, value in fields.items():
            self._record[field] = value

    @property
    def remaining(self) -> int:
        """The iterations still to do, warm-up included."""
        return self.settings.iterations - self["iteration"]

    @property
    def log_volume(self) -> float:
        """The log determinant of the metric's map, which measures the region it was fitted to."""
        return float(np.log(self._vectors[state.SCALE]).sum() + np.log(self._stretches).sum())

    def restarted_from(self, other: "Chain") -> "Chain":
        """A fresh chain that begins where `other` is, and goes on with this one's random stream."""
        position, gradient = other._vectors[[state.DRAW, state.DRAW_GRADIENT]]
        return Chain(self.settings, Start(position, other["draw_lp"], gradient), self._random)

    def checkpoint(self, draws: Draws | None) -> dict[str, Any]:
        """Plain data for `restored`: the state after the last of `draws`, or else at the start.

        It holds for a chain that has gone further since, or that Ctrl-C stopped at any point,
        because after the warm-up only the position, the tallies and the random stream change.
        """
        random = _generator(self._first_random_state)
        if draws is None:
            position, lp, _ = self._start
            return {"position": position.copy(), "lp": lp, "random": random.state, "tuned": None}
        last = draws.stats[-1]
        tallies = {name: last[name].item() for name in state.TALLIES}
        random.advance(tallies.pop("random_count"))
        iteration = self.settings.warmup + len(draws.stats) * self.settings.thin
        return {
            "position": draws.positions[-1].copy(),
            "lp": last["lp"].item(),
            "random": random.state,
            "tuned": {name: self[name] for name in _TUNED},
            "metric": (self._vectors[state.SCALE].copy(), self._directions, self._stretches),
            "progress": {"iteration": iteration, "last_energy": last["energy"].item(), **tallies},
        }

    @classmethod
    def restored(cls, settings: Settings, start: Start, checkpoint: Mapping[str, Any]) -> Self:
        """The chain of a `checkpoint`, whose position is that of `start`."""
        chain = cls(settings, start, _generator(checkpoint["random"]))
        if checkpoint["tuned"] is not None:
            chain._set_metric(*checkpoint["metric"])
            chain._set(**checkpoint["tuned"], **checkpoint["progress"])
            chain._set(depth_limit=settings.max_depth)
            chain._refits, chain._history = [], np.empty((0, 2, start.position.size))
        return chain

    def _set_metric(self, scale: np.ndarray, directions: np.ndarray, stretches: np.ndarray) -> None:
        self._vectors[state.SCALE] = scale
        self._directions, self._stretches = np.array(directions, order="C"), np.array(stretches)
        self._set(rank=stretches.size, tuned_draws=0)

    def take_draws(self) -> list[Draws]:
        """Hand over the draws made since the last call."""
        finished, self._finished = self._finished, []
        return finished

    def run(self, density: Density, deadline: float, stop: np.ndarray) -> None:
        """Go on until the chain ends, `deadline` passes or ``stop[0]`` is set."""
        native = hasattr(density, "address")
        n = self["n"]
        capacity = min(self.settings.draws, 1 + _BUFFER_FLOATS // n)
        buffer = Draws(np.empty((capacity, n)), np.zeros(capacity, state.STATS))
        random = self._random.ctypes
        self._set(
            density=density.address if native else 0,
            density_data=density.data if native else 0,
            random=ctypes.cast(random.next_uint64, ctypes.c_void_p).value or 0,
            random_state=random.state_address,
            stop=stop.ctypes.data,
            vectors=self._vectors.ctypes.data,
            history=self._history.ctypes.data,
            positions=buffer.positions.ctypes.data,
            stats=buffer.stats.ctypes.data,
            stored=0,
        )
        end = max(self["iteration"], self.settings.warmup) + capacity * self.settings.thin
        end = min(end, self.settings.iterations)
        proceed = self._proceed_natively if native else self._proceed_in_python
        try:
            while self["iteration"] < end:
                pause = self._refits[0] if self._refits else end
                self._set(
                    pause=pause,
                    directions=self._directions.ctypes.data,
                    stretches=self._stretches.ctypes.data,
                )
                if not proceed(density, pause, deadline, stop):
                    break
                if self._refits:
                    self._refit(self._refits.pop(0))
        finally:
            if stored := self["stored"]:
                self._finished.append(Draws(*(part[:stored].copy() for part in buffer)))
            if self["iteration"] > self["metric_end"]:
                self._history = np.empty((0, 2, n))

    def _proceed_natively(
        self, function: Density, pause: int, deadline: float, stop: np.ndarray
    ) -> bool:
        kernel, address = _kernel(holds_gil=False), self._record.ctypes.data
        iteration = self._record["iteration"]
        while True:
            began = time.perf_counter()
            budget = 1 + int(self._steps_per_second * min(max(deadline - began, 0), _CALL_SECONDS))
            if kernel(address, budget) == DENSITY_FAILED:
                # The C function keeps the density's exception. If it has none, then Ctrl-C struck
                # its callback outside the `try`, and ctypes swallowed the KeyboardInterrupt.
                raise KeyboardInterrupt if function.error is None else function.error
            if iteration[0] == pause:
                return True
            now = time.perf_counter()
            self._steps_per_second = budget / max(now - began, 1e-6)
            if now > deadline or stop[0]:
                return False

    def _proceed_in_python(
        self, function: Density, pause: int, deadline: float, stop: np.ndarray
    ) -> bool:
        # Letting go of the GIL for so short a call would only make threads fight over it.
        kernel, address = _kernel(holds_gil=True), self._record.ctypes.data
        position, gradient = self._vectors[state.POSITION], self._vectors[state.GRADIENT]
        lp = self._record["lp"]
        budget = 1  # A budget of 0 lets the kernel finish the step under way, but begin no other.
        while kernel(address, budget) == NEEDS_DENSITY:
            lp[0], gradient[:] = function(position)
            budget = int(time.perf_counter() < deadline)
        return self["iteration"] == pause

    def _refit(self, iteration: int) -> None:
        """Fit a low-rank metric to the latter half of the draws so far, if that is wanted."""
        then, steps_then = self._last_refit
        self._last_refit = iteration, self["warmup_steps"]
        steps_per_draw = (self["warmup_steps"] - steps_then) / (iteration - then)
        window = self._history[iteration // 2 : iteration]
        cost_aware = self.settings.adaptation == "auto"
        optional = cost_aware and not self["rank"]
        if optional and not low_rank.may_pay(window, steps_per_draw, len(self._refits)):
            return
        metric = low_rank.fit(window, cost_aware=cost_aware)
        if metric is None or not (metric.stretches.size or self["rank"]):
            return
        self._set_metric(*metric)


def _generator(random_state: Any) -> np.random.PCG64:
    generator = np.random.PCG64(0)
    generator.state = random_state
    return generator


def _refit_times(early_end: int, metric_end: int, adaptation: str) -> list[int]:
    """The iterations after which to fit a low-rank metric, at growing intervals."""
    times, time = [], float(metric_end)
    while adaptation != "diagonal" and time >= 16:
        times.append(round(time))
        time /= 1.5 if time <= early_end else 1.7
    return times[::-1]
