"""Keeps a function's cache of its last point from answering with a constant.

After a plain call, ``if np.array_equal(x, self.last_x): return self.last_value`` would give a
derivative of zero. So when x is compared with an object in a place that the function stores to,
the answer is that they differ. That answer is a guess, and stands only if the run then puts a
traced value in place of that very object. Otherwise the function is recorded again, and is told
the truth. A wrong guess may also keep a loop from ending, so a run that goes on asking is stopped.
"""

import dataclasses
import functools
import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autodiff.errors import TraceError
from autodiff.interception.remembered import Remembered, StoredPlace, is_live, reference_to
from autodiff.tracing.lifting import has_derivative, lift, peek
from autodiff.tracing.refusal import current_recording, refusal, refuse, user_frame
from autodiff.tracing.registry import on_equality_test, on_key, on_subtraction
from autodiff.tracing.traced import Traced, holds_traced
from autodiff.tracing.tracers import Tracer
from autodiff.tracing.user_code import is_a

_DECIMAL = re.compile(r"-?\d+\.(?P<digits>\d*)(?:e(?P<exponent>[-+]?\d+))?")
_FEWEST_DIGITS = 4
#: How often a run may repeat a comparison that was guessed wrong, and how much more for each input.
_MOST_REPEATS, _REPEATS_PER_INPUT = 10_000, 10
_ELEMENTWISE = (np.equal, np.not_equal, np.isclose)
_ENDLESS = (
    "A loop waits for a traced value to equal one that the function kept from an earlier call.",
    "Pass that value in args, or end the loop with < or >.",
)


@dataclasses.dataclass
class _Guess:
    """A comparison with a remembered object, which was answered as if the two differed."""

    reference: Any  # gives that object
    places: list[StoredPlace]
    is_data_too: bool  # the function can also read it by a route that it does not store to
    #: If the true answer was another, the error for a cache that would hit on this line.
    hit: TraceError | None
    is_of_input: bool  # the equal value was x itself, and not something computed from it
    is_replaced: bool = False  # the run has stored a traced value in its place
    is_extended: bool = False  # it is in a list, to which the run has added a traced value

    def examine(self) -> None:
        """See what the run has done to the places."""
        old = self.reference()
        for place in self.places:
            contents = list(place.contents())
            if any(map(is_live, contents)):
                is_filled = type(old) is list and any(map(is_live, old))
                if is_filled or not any(each is old for each in contents):
                    self.is_replaced = True
                elif any(is_a(each, (list, deque)) for each in contents[:1]):
                    self.is_extended = True


class CacheTests:
    """The comparisons with remembered objects in one run. `earlier` is the run that it repeats."""

    def __init__(
        self, f: Any, args: Sequence[Any], inputs: int, earlier: "CacheTests | None" = None
    ) -> None:
        self._most_repeats = _MOST_REPEATS + _REPEATS_PER_INPUT * inputs
        self._repeats: dict[tuple[Any, ...], int] = {}
        self._f, self._args, self._is_first = f, args, earlier is None
        self._guesses: dict[int, _Guess] = {}
        #: The guesses of earlier runs that did not stand, and those of them that came up again.
        self._withdrawn: dict[int, _Guess] = {}
        if earlier is not None:
            self._withdrawn = earlier._withdrawn | earlier._unconfirmed()
        self._answered: dict[int, _Guess] = {}
        self._has_met_itself = False  # whether it compared x with an equal x that it had kept
        #: The refusal for a subtraction of nearly equal points, and the decisions made before it.
        self._near_miss: tuple[TraceError, int] | None = None
        self._may_have_met_a_part = False
        self._is_endless = False

    @functools.cached_property
    def remembered(self) -> Remembered:
        return Remembered(self._f, self._args)

    @functools.cached_property
    def numbers_in_keys(self) -> np.ndarray:
        """In each row, a number and its tolerance."""
        return np.reshape(
            [two for key in self.remembered.keys for two in _numbers_in(key)], (-1, 2)
        )

    def is_missed(self, is_equal: Callable[[Any, Any], bool], new: Tracer, old: Any) -> bool:
        """Whether to answer that `new` and `old` differ. `is_equal` is the test, for numbers."""
        if id(old) in self._withdrawn and self._withdrawn[id(old)].reference() is old:
            self._answered[id(old)] = self._withdrawn[id(old)]
            return False
        recording, is_traced = new.recording, is_a(old, Traced)
        is_of_input = recording.is_input(new.slots)
        numbers = _numbers_of(old)
        if numbers is None:
            return is_traced and _blind_guess()
        if not is_traced and not is_of_input and not self.remembered.places:
            return False  # nothing is remembered, so the tape need not be evaluated
        hits = is_equal(peek(new), numbers)
        is_missed = self._guess(new, old, numbers, hits=hits, is_of_input=is_of_input)
        self.watch_for_a_loop(numbers.item(0), is_wrong=hits and is_missed)
        return is_missed

    def _guess(
        self, new: Tracer, old: Any, numbers: np.ndarray, *, hits: bool, is_of_input: bool
    ) -> bool:
        """`is_missed`, where `old` has these `numbers`, and `hits` is the true answer."""
        recording, is_traced = new.recording, is_a(old, Traced)
        if not (hits or is_traced or recording.is_for_replay):
            return False  # the true answer does no harm, and nothing will replay it
        places = self.remembered.places_of(old)
        self._has_met_itself |= is_traced and hits
        if not places:
            is_suspect = self._is_first and not is_traced and self._may_be_part(old, numbers, hits)
            self._may_have_met_a_part |= is_suspect
            return is_traced or is_suspect
        if not is_traced and not is_of_input and not has_derivative(new):
            return False
        guess = _Guess(reference_to(old), places, id(old) in self.remembered.data, None, True)
        guess = self._guesses.setdefault(id(old), guess)
        if hits:
            guess.hit = guess.hit or _hit_error()
            guess.is_of_input &= is_of_input or is_traced
        return True

    def watch_for_a_loop(self, number: float | None, *, is_wrong: bool) -> None:
        """Count a comparison with a kept number, from the first wrong guess at that place on.

        A loop that has stepped past the value that it waits for would otherwise go on for ever.
        """
        if is_wrong or self._repeats:
            frame = user_frame()
            key = frame.f_code, frame.f_lasti, number
            if is_wrong or key in self._repeats:
                self._repeats[key] = self._repeats.get(key, 0) + 1
                if self._repeats[key] > self._most_repeats:
                    self._is_endless = True
                    refuse(*_ENDLESS)

    def _may_be_part(self, old: Any, numbers: np.ndarray, hits: bool) -> bool:
        """Whether `old` may be a part or a copy of a kept point, or one that was just replaced.

        Such a guess never stands. But it lets a cache overwrite its point before the next run.
        """
        remembered = self.remembered
        if id(old) in remembered.data:
            return False
        return remembered.has_number(numbers.item(0)) or (hits and remembered.is_overwritten())

    def note_difference(self, new: Tracer, old: np.ndarray) -> None:
        """Note ``x - last`` near zero. If a decision follows, that may be a cache's test."""
        is_kept = self._near_miss is None and (
            self.remembered.places_of(old) or self.remembered.is_copy_of_a_sequence(old)
        )
        if is_kept and np.allclose(peek(new), old, 1e-7, 1e-7):
            self._near_miss = _hit_error(), new.recording.decisions

    def conclude(self, decisions: int) -> TraceError | None:
        """Examine the guesses as the run ends, after so many decisions. Gives any refusal."""
        for guess in self._guesses.values():
            guess.examine()
        recording = current_recording.get()
        if recording is not None and recording.error and not self._is_endless:
            # A cache that was refused as it stored the point would hit if it were told the truth.
            self._may_have_met_a_part = False
        for guess in self._guesses.values():
            if guess.hit and guess.is_replaced and not (guess.is_of_input or guess.is_data_too):
                return guess.hit  # what is kept there may be something other than a key
            is_traced = is_a(guess.reference(), Traced)
            if guess.hit and is_traced and not (guess.is_replaced or guess.is_extended):
                return guess.hit  # the true answer would be a use of a value that has ended
        if self._near_miss and decisions > self._near_miss[1]:
            return self._near_miss[0]
        return None

    def _unconfirmed(self) -> dict[int, _Guess]:
        return {
            key: guess
            for key, guess in self._guesses.items()
            if (guess.is_data_too or not guess.is_replaced) and not is_a(guess.reference(), Traced)
        }

    @property
    def must_repeat(self) -> bool:
        """Whether the run was given an answer that has not been borne out."""
        return self._may_have_met_a_part or bool(self._guesses and self._unconfirmed())

    @property
    def has_told_truth(self) -> bool:
        """Whether the run repeated a comparison for which an earlier one had a guess."""
        return bool(self._answered)

    def is_list_of_points(self) -> bool:
        """Whether the objects that it was told the truth about are a cache that only grows.

        Ask only if the truth steered the function and left its value as it was, as a cache does.
        Any other such object is in doubt, which is a TraceError if it was equal.
        """
        guesses = [guess for guess in self._answered.values() if not guess.is_replaced]
        hits = [guess.hit for guess in guesses if guess.hit]
        if all(guess.is_extended and guess.is_of_input for guess in self._answered.values()):
            return bool(hits) or self._has_met_itself
        if hits:
            raise hits[0]
        return False


def _numbers_of(old: Any) -> np.ndarray | None:
    """The numbers in the other operand of a comparison, if it could be a point."""
    if is_a(old, Traced):
        old = getattr(object.__getattribute__(old, "recording"), "value", None)
    elif holds_traced([old]):
        return None
    try:
        numbers = np.asarray(old)
    except (TypeError, ValueError):
        return None
    return numbers if numbers.dtype.kind in "iuf" and numbers.size else None


@on_equality_test.define
def miss(comparison: Any, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    """What `comparison` gives for operands that differ, if it may be a cache's test; else None."""
    if len(operands) < 2 or "out" in options or holds_traced([operands[2:], *options.values()]):
        return None
    first, second, *more = operands
    if (more and type(comparison) is np.ufunc) or not _is_missed(
        comparison, first, second, more, options
    ):
        return None
    if comparison not in _ELEMENTWISE:
        return False
    shapes = (each.shape if isinstance(each, Tracer) else np.shape(each) for each in operands[:2])
    return np.full(np.broadcast_shapes(*shapes), comparison is np.not_equal)[()]


def _blind_guess() -> bool:
    """Answer that two values differ, where the true answer is not known."""
    recording = current_recording.get()
    if recording is not None and (tests := recording.attached(CacheTests)):
        tests.watch_for_a_loop(None, is_wrong=True)
    return True


def _is_missed(comparison: Any, first: Any, second: Any, more: Any, options: Any) -> bool:
    is_first_new = is_live(first) or (type(first) in (list, tuple) and any(map(is_live, first)))
    new, old = (first, second) if is_first_new else (second, first)
    if type(new) in (list, tuple) and new and all(map(is_live, new)):
        new = lift(new)
    if not (isinstance(new, Tracer) and is_live(new)):
        has_ended = any(isinstance(each, Tracer) and not is_live(each) for each in (first, second))
        return has_ended and _blind_guess()
    tests = new.recording.attached(CacheTests)
    if is_live(old) or isinstance(old, int) or tests is None:
        return False
    if new.dtype.kind != "f":
        return isinstance(old, Tracer) and _blind_guess()
    if type(old) is float and any(old is each for each in user_frame().f_code.co_consts):
        return False
    if type(old) in (list, tuple) and any(is_a(each, Traced) and not is_live(each) for each in old):
        return _blind_guess()

    def is_equal(new: Any, old: np.ndarray) -> bool:
        """Whether the true answer is that the two are equal, at least in one entry."""
        try:
            with np.errstate(all="ignore"):
                answer = comparison(*((new, old) if is_first_new else (old, new)), *more, **options)
        except (TypeError, ValueError):
            return False
        return not np.all(answer) if comparison is np.not_equal else bool(np.any(answer))

    return tests.is_missed(is_equal, new, old)


@on_subtraction.define
def check_difference(first: Any, second: Any) -> None:
    """Note x minus the last point, if they are so close that a tolerance would let it pass."""
    new, old = (first, second) if isinstance(first, Tracer) else (second, first)
    if type(old) is not np.ndarray or old.shape != new.shape or not old.size:
        return
    if old.dtype.kind == "f" and (tests := new.recording.attached(CacheTests)):
        first_entry = new.recording.input_at(new.slots.item(0))
        if math.isclose(first_entry, old.item(0), rel_tol=1e-7, abs_tol=1e-7):
            tests.note_difference(new, old)


@on_key.define
def check_key(value: Any) -> None:
    """Refuse to make a key or text of a number that is in a key which the function has kept.

    The number may have been rounded first, so it need not have a derivative.
    """
    tests = value.recording.attached(CacheTests)
    if tests and value.size and len(tests.numbers_in_keys):
        numbers, tolerances = tests.numbers_in_keys.T
        with np.errstate(all="ignore"):
            if (abs(numbers - np.ravel(value.peek())[0]) <= tolerances).any():
                value.recording.note(error := _hit_error())
                raise error


def _numbers_in(key: Any) -> Iterator[tuple[float, float]]:
    """The floats in a key, each with the distance within which another could have given it."""
    if isinstance(key, (tuple, frozenset)):
        for part in key:
            yield from _numbers_in(part)
    elif isinstance(key, float):
        yield key, 0.0
    elif isinstance(key, bytes) and len(key) % 8 == 0:
        yield from ((number, 0.0) for number in np.frombuffer(key).tolist())
    elif isinstance(key, str):
        for match in _DECIMAL.finditer(key):
            # With few digits, it is more likely a name than a point that was rounded.
            digits = max(len(match["digits"]), _FEWEST_DIGITS)
            yield float(match[0]), float(f"1e{int(match['exponent'] or 0) - digits}")


def _hit_error() -> TraceError:
    return refusal(
        "A traced value equals one that the function kept from an earlier call. "
        "A result cached under it would have no derivative.",
        "Take the cache out; or test it with np.array_equal on x itself, and store x at each miss.",
    )
