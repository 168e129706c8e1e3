"""The state of one arm, and the one that stands for two where they meet."""

import itertools
from collections.abc import Set
from typing import Any

import numpy as np

from autodiff.interception.adoption.arrays import former_slots
from autodiff.interception.adoption.references import Holder
from autodiff.interception.hook.branches.aliases import Aliases
from autodiff.interception.hook.branches.conditions import Condition, Parting, Test
from autodiff.interception.hook.branches.journal import ABSENT, Journal, Location, Writes
from autodiff.tracing.arms import Unmergeable
from autodiff.tracing.complex_operators import as_python
from autodiff.tracing.complex_values import TracedComplex, from_parts, parts_of
from autodiff.tracing.dtypes import fits_doubles
from autodiff.tracing.either import either
from autodiff.tracing.primitives import as_traced, rule
from autodiff.tracing.recording import Recording
from autodiff.tracing.traced import plain_example
from autodiff.tracing.tracers import FLOAT, INTEGER, TRUTH, TracedArray, TracedScalar

#: The variable that collects the items of a generator expression. It is always live.
ITEMS = ".items"
_VALUES = frozenset({bool, int, float, str, range, np.bool_, np.int64, np.float64})


class PlainArrays(Exception):
    """Stops a `Joining`, which has then changed no state. Its argument is a list of them."""


class ArmState(Holder):
    """All that an arm has done so far."""

    def __init__(
        self,
        variables: dict[str, Any],
        stack: list[Any],
        condition: Condition,
        writes: Writes,
        made: dict[int, Any],
    ) -> None:
        self.variables, self.stack, self.condition, self.writes = (
            variables,
            stack,
            condition,
            writes,
        )
        #: By id, the containers that were made since the branch.
        self.made = made
        self.position = 0

    def split(self, test: Test) -> "ArmState":
        """A copy, for where `test` holds too."""
        return ArmState(
            self.variables.copy(), self.stack.copy(), (*self.condition, test), self.writes.copy(),
            self.made.copy(),
        )  # fmt: skip


class Joining:
    """Makes `first` stand for `second` too. Both are at the same instruction."""

    def __init__(
        self,
        first: ArmState,
        second: ArmState,
        recording: Recording,
        journal: Journal,
        aliases: Aliases,
        largest: float,
    ) -> None:
        self._first, self._second, self._largest = first, second, largest
        self._recording, self._journal, self._aliases = recording, journal, aliases
        self._parting = Parting(first.condition, second.condition)
        #: By the ids of a pair of objects, the pair and what stands for it, so that aliases last.
        self._joined: dict[tuple[int, int], tuple[Any, Any, Any]] = {}
        self._made: dict[int, Any] = {}

    def join(self, live: Set[str]) -> None:
        first, second = self._first, self._second
        variables, theirs = {}, second.variables
        for name in sorted(first.variables | theirs):
            if name not in live and name != ITEMS:
                continue
            a, b = first.variables.get(name, ABSENT), theirs.get(name, ABSENT)
            if a is ABSENT or b is ABSENT:
                raise Unmergeable(f"assigns {name}, which the other leaves without a value")
            variables[name] = a if a is b else self._value(a, b)
        stack = list(map(self._value, first.stack, second.stack))
        if first.writes or second.writes:
            first.writes = self._writes()
        first.variables, first.stack, first.condition = variables, stack, self._parting.union()
        first.made = first.made | second.made | self._made

    def _writes(self) -> Writes:
        first, second, originals = self._first, self._second, self._journal.originals
        only_one_knows = first.made.keys() ^ second.made.keys()
        writes = first.writes | second.writes
        added = [
            [
                one
                for one in state.writes
                if originals[one] is ABSENT and one[0] not in only_one_knows
            ]
            for state in (first, second)
        ]
        # Their text tells the keys 1 and 1.0 apart.
        if len({repr(sorted(each, key=lambda one: one[0])) for each in added}) > 1:
            raise Unmergeable("adds other entries to a list or a dict than the other")
        elements: dict[int, list[Location]] = {}
        for location in writes:
            if location[0] in self._journal.arrays:
                elements.setdefault(location[0], []).append(location)
            elif location[0] not in only_one_knows:
                writes[location] = self._value(*self._both(location))
        for identity, locations in elements.items():
            writes.update(zip(locations, self._slots(identity, locations), strict=True))
        return writes

    def _both(self, location: Location) -> tuple[Any, Any]:
        original = self._journal.originals[location]
        return self._first.writes.get(location, original), self._second.writes.get(
            location, original
        )

    def _slots(self, identity: int, locations: list[Location]) -> list[int]:
        """The slots for these elements of one traced array."""
        recording, pairs = self._recording, list(map(self._both, locations))
        differing = [pair for pair in pairs if pair[0] != pair[1]]
        if not differing:
            return [a for a, _ in pairs]
        if len(differing) == 1 and min(differing[0]) >= 0:
            chosen = self._where([TracedScalar(recording, slot) for slot in differing[0]])
        else:
            slots = former_slots(recording, identity, np.array(differing).T.copy())
            chosen = self._where([TracedArray(recording, row) for row in slots])
        new = iter(chosen.slots.ravel().tolist())
        return [a if a == b else next(new) for a, b in pairs]

    def _where(self, pair: list[Any]) -> Any:
        truth, is_first = self._parting.selector()
        return rule("where", truth, *(pair if is_first else pair[::-1]), dtype=pair[0].dtype)

    def _value(self, a: Any, b: Any) -> Any:
        if a is b:
            return a
        if _is_nan(a) or _is_nan(b):
            raise Unmergeable("gives NaN, which a list or a dict would know by its identity")
        if type(a) is type(b) and type(a) in _VALUES and repr(a) == repr(b):
            return a
        key = id(a), id(b)
        if key not in self._joined:
            self._joined[key] = a, b, self._new_value(a, b)
        return self._joined[key][2]

    def _new_value(self, a: Any, b: Any) -> Any:
        if type(a) is not TracedScalar and _is_array(a) and _is_array(b):
            return self._array(a, b)
        if _is_complex(a) and _is_complex(b):
            return self._complex(a, b)
        cls = type(a)
        if cls is type(b) and (cls is tuple or is_named_tuple(cls)) and len(a) == len(b):
            return tuple.__new__(cls, list(map(self._value, a, b)))
        if cls is type(b) is list:
            return self._list(a, b)
        truth, is_first = self._parting.selector()
        if (result := either(truth, *((a, b) if is_first else (b, a)))) is None:
            raise Unmergeable(f"gives {_described(a)}, and the other {_described(b)}")
        return result

    def _array(self, a: Any, b: Any) -> TracedArray:
        if a.shape != b.shape or a.dtype != b.dtype:
            raise Unmergeable("gives an array of another shape or dtype than the other")
        if a.size > self._largest:
            raise Unmergeable("chooses a large array")
        if (order := _order_of(a)) is None or order != _order_of(b):
            raise Unmergeable("gives an array of another layout than the other")
        if plain := [one for one in (a, b) if type(one) is np.ndarray]:
            raise PlainArrays(plain)
        result = self._where(self._copies(a, b)).copy(order)
        result.setflags(write=a.flags.writeable or b.flags.writeable)
        self._aliases.note(self._recording, a, b, result)
        return result

    def _complex(self, a: Any, b: Any) -> Any:
        """Two scalars or two arrays, part by part."""
        examples = plain_example(a), plain_example(b)
        are_arrays = {type(one) is np.ndarray for one in examples}
        if are_arrays == {False}:
            pairs = zip(parts_of(a), parts_of(b), strict=True)
            result = from_parts(
                *(self._where([as_traced(self._recording, x), y]) for x, y in pairs)
            )
            return as_python(result) if {*map(type, examples)} == {complex} else result
        if are_arrays != {True} or not _is_array(a.real):
            raise Unmergeable("gives an array of another shape or dtype than the other")
        if plain := [one for one in (a, b) if type(one) is np.ndarray]:
            raise PlainArrays(plain)
        if not (a.flags.c_contiguous and b.flags.c_contiguous):
            raise Unmergeable("gives an array of another layout than the other")
        return self._array(a.view(FLOAT), b.view(FLOAT)).view(a.dtype)

    def _copies(self, a: Any, b: Any) -> list[Any]:
        """Of two lists or arrays, each as its own arm left it."""
        copies = []
        for state, own in ((self._first, a), (self._second, b)):
            self._journal.show(state.writes)
            copies.append(own.copy())
        return copies

    def _list(self, a: list[Any], b: list[Any]) -> list[Any]:
        """One list for two that nothing else can refer to, since each arm made its own."""
        first, second = self._first, self._second
        are_own = (
            id(a) in first.made.keys() - second.made and id(b) in second.made.keys() - first.made
        )
        if not are_own or any(id(a) == one or id(b) == other for one, other in self._joined):
            raise Unmergeable("gives another list than the other")
        items = self._copies(a, b)
        if len(items[0]) != len(items[1]):
            raise Unmergeable("gives a longer list than the other")
        result: list[Any] = []
        self._joined[id(a), id(b)] = a, b, result
        self._made[id(result)] = result
        result += map(self._value, *items)
        return result


def is_named_tuple(cls: Any) -> bool:
    """Whether `cls` is one that has no constructor or attributes of the user's."""
    maker = getattr(cls.__new__, "__globals__", {}).get("__name__", "")
    is_plain = not cls.__dictoffset__ and cls.__init__ is object.__init__
    return issubclass(cls, tuple) and maker.startswith("namedtuple_") and is_plain


def _is_array(value: Any) -> bool:
    if not (type(value) is np.ndarray or issubclass(type(value), TracedArray)):
        return False
    is_usual = value.ndim and value.size and value.dtype in (FLOAT, INTEGER, TRUTH)
    return bool(is_usual) and (type(value) is not np.ndarray or fits_doubles(value))


def _is_complex(value: Any) -> bool:
    cls = type(value)
    is_plain = cls in (complex, np.complex128) or (cls is np.ndarray and value.dtype == complex)
    return is_plain or issubclass(cls, TracedComplex)


def _order_of(array: Any) -> str | None:
    """The order in which its elements lie in memory, if it is one of the usual two."""
    memory = array if type(array) is np.ndarray else array.slots
    steps = [step for step, length in zip(memory.strides, memory.shape, strict=True) if length > 1]
    if len(steps) < 2 or all(a > b > 0 for a, b in itertools.pairwise(steps)):
        return "C"
    return "F" if memory.flags.f_contiguous else None


def _is_nan(value: Any) -> bool:
    return type(value) in (float, np.float64) and value != value


def _described(value: Any) -> str:
    if issubclass(type(value), TracedScalar):
        return "a number" if value.dtype != TRUTH else "a truth"
    return "None" if value is None else f"a value of class {type(plain_example(value)).__name__}"
