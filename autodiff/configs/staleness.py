"""Notices that a function's captured data is no longer what was recorded or stored, and says so."""

import contextlib
import contextvars
import dataclasses
import sys
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from autodiff.configs.path_store import PathStore
from autodiff.errors import StaleDataWarning, TraceError
from autodiff.kernels.program import Program
from autodiff.kernels.stepping import new_frame, run_in_steps
from autodiff.parallel.blas import with_one_blas_thread
from autodiff.tape.tape import Loop, Tape
from autodiff.tracing.user_code import is_user_file

#: A value may differ by this share of itself, and by what a `_NUDGE` of the data does to it.
_TOLERANCE, _NUDGE = 1e-11, 1e-12
_NUDGES = 4
#: The messages that are being held back, inside `one_warning`.
_held: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("held", default=None)


def warn(message: str) -> None:
    """Issue a StaleDataWarning at the innermost line of the user's code."""
    if (held := _held.get()) is not None:
        held.append(message)
        return
    frame, level = sys._getframe(), 1
    while not is_user_file(frame.f_code.co_filename) and frame.f_back is not None:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, StaleDataWarning, stacklevel=level)


@contextlib.contextmanager
def one_warning() -> Iterator[None]:
    """Issue only the first warning of the block, for an object that has many recordings."""
    held: list[str] = []
    token = _held.set(held)
    try:
        yield
    finally:
        _held.reset(token)
    if held:
        warn(held[0])


def is_stale(store: PathStore) -> bool:
    """Whether data that the function captures has changed since it was recorded."""
    if not store.paths:
        return False
    # A product of the data alone has other bits on another number of BLAS threads. Samplers record
    # on one thread, and a direct call on as many as the user has.
    for on_one_thread in (True, False):
        try:
            with_one_blas_thread(store.check_fresh, on_one_thread)
        except TraceError:  # A cache that a plain call has filled says nothing of the data.
            return False
        except Exception:  # Either StaleConfigError, or the function now fails where it did not.
            continue
        return False
    return True


def todays_value(store: PathStore) -> np.ndarray | None:
    """The value at the recording point of a store that is not stale; None if there is none."""
    recorded = _recorded(store)
    return None if recorded is None else _replayed(recorded, recorded.paths[0].tape)


def gives_another_value(store: PathStore, stored: np.ndarray) -> bool | None:
    """Whether `todays_value` differs from `stored` beyond rounding; None if there is none."""
    recorded = _recorded(store)
    if recorded is None or (value := _replayed(recorded, recorded.paths[0].tape)) is None:
        return None
    if value.shape != stored.shape:
        return True
    with np.errstate(all="ignore"):
        close = np.isclose(value, stored, rtol=_TOLERANCE, atol=0, equal_nan=True)
        return not (close.all() or np.all(close | (abs(value - stored) <= _noise(recorded, value))))


def _recorded(store: PathStore) -> PathStore | None:
    """`store` if its first path is sure to hold today, or else a new recording at its point."""
    if store.point is None:
        return None
    if store.paths and not store.paths[0].tape.calls():  # a primitive's data is live
        return store
    fresh = store.again()
    fresh.check = False
    try:
        fresh.begin(store.point)
    except Exception:
        return None
    return fresh


def _replayed(store: PathStore, tape: Tape, x: np.ndarray | None = None) -> np.ndarray | None:
    """What `tape` gives, by default at the recording point. None if it takes another branch."""
    assert store.point is not None
    program, value = Program(tape, store.arguments.blocks), np.empty(store.paths[0].shape)
    frame, point = new_frame(program.struct.frame_bytes), store.point if x is None else x
    with contextlib.suppress(Exception):  # from a primitive
        if run_in_steps(program, frame, point, [value.reshape(-1)]) is not None:
            return value
    return None


def _noise(store: PathStore, value: np.ndarray) -> np.ndarray:
    """How far each entry of `value` moves if the numbers that it comes from are rounded otherwise.

    Where terms cancel, that is far more than a share of the entry itself.
    """
    assert store.point is not None
    random, tape, noise = np.random.default_rng(0), store.paths[0].tape, np.zeros(value.shape)

    def nudged(numbers: np.ndarray) -> np.ndarray:
        moved = numbers * (1 + random.uniform(-_NUDGE, _NUDGE, numbers.shape))
        return np.where(numbers == np.rint(numbers), numbers, moved)  # whole ones may be indices

    for _ in range(_NUDGES):
        other = _replayed(store, _with_constants(tape, nudged, {}), nudged(store.point))
        if other is not None:
            noise = np.fmax(noise, np.nan_to_num(abs(other - value), posinf=0.0))
    return noise


def _with_constants(
    tape: Tape, change: Callable[[np.ndarray], np.ndarray], changed: dict[int, np.ndarray]
) -> Tape:
    """The tape with its constants changed, also in its loops. `changed` has those done, by id."""

    def new(source: np.ndarray | int) -> np.ndarray | int:
        if isinstance(source, np.ndarray) and id(source) not in changed:
            changed[id(source)] = change(source)
        return changed[id(source)] if isinstance(source, np.ndarray) else source

    def new_loop(loop: Loop) -> Loop:
        feeds = tuple(feed._replace(source=new(feed.source)) for feed in loop.feeds)
        body = _with_constants(loop.body, change, changed)
        return dataclasses.replace(loop, body=body, feeds=feeds)

    sites = [site._replace(loop=new_loop(site.loop)) if site.loop else site for site in tape.sites]
    return tape._replace(blocks=tuple(map(new, tape.blocks)), sites=sites)
