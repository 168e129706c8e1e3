"""Runs the arms of one branch, and of all that they lead to, and merges them where they meet."""

import itertools
import math
from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np

from autodiff.errors import TapeLimitError, TraceError
from autodiff.interception.adoption import arrays
from autodiff.interception.adoption.places import owner_of
from autodiff.interception.adoption.references import Holder
from autodiff.interception.hook.branches.arm_states import ArmState, Joining, PlainArrays
from autodiff.interception.hook.branches.conditions import AnyOf, Condition, shared_tests
from autodiff.interception.hook.branches.flow import EXIT, Edge
from autodiff.interception.hook.branches.journal import Journal
from autodiff.interception.hook.branches.listings import ArmStep, Listing
from autodiff.interception.hook.branches.merging import Merging
from autodiff.tracing.arms import Unmergeable
from autodiff.tracing.lifting import concrete, slots_in
from autodiff.tracing.recording import Recording
from autodiff.tracing.tracers import TRUTH, TracedScalar
from autodiff.tracing.ufuncs import convert

#: An arm that is not taken may never end. These bound the turns and tests, and the depth of calls.
_MOST_TURNS, _MOST_TESTS, _DEEPEST = 4096, 512, 16
#: Of a store, and of a choice beyond what the arms computed. A step has no guard to fall back on.
_MOST_ELEMENTS, _MOST_IN_A_STEP = 1 << 10, 1 << 14
_NOT_ITS_OWN = "writes into an array that was not made in this call"
#: Does an instruction. One that can jump gives its way, or the traced value that decides that.
Action = Callable[["Activation", ArmState, ArmStep], Any]


class Abandoned(BaseException):
    """Ends a speculation, whereas `Unmergeable` ends only an arm."""


class Speculation(Holder):
    """One attempt to merge. It is the `current_arm`, on behalf of whichever state is running."""

    def __init__(
        self, recording: Recording, merging: Merging, actions: Mapping[str, Action]
    ) -> None:
        self.recording, self.merging, self.actions = recording, merging, actions
        self.journal = Journal(_MOST_IN_A_STEP if merging.always else _MOST_ELEMENTS)
        self.activations: list[Activation] = []
        #: Why the first arm to be dropped was.
        self.obstacle = ""
        self.is_endless = False
        self._violations: list[Condition] = []
        self._turns = self._tests = 0
        self._first_slot = recording.size

    def assume(self, recording: Recording, slot: Any, truth: bool) -> None:
        test = self.truth_of(TracedScalar(recording, slot, TRUTH))
        self._violations.append((*self.activations[-1].state.condition, (test, not truth)))

    def store(self, recording: Recording, slots: Any, key: Any, new: Any) -> None:
        if recording is not self.recording:
            raise Unmergeable(_NOT_ITS_OWN)
        self.journal.store(slots, key, new)

    def truth_of(self, value: TracedScalar) -> TracedScalar:
        """That of a traced scalar, in this recording."""
        self.check_length(tests=1)
        if value.dtype is not TRUTH:
            value = convert(value, TRUTH)
        if value.recording is self.recording:
            return value
        return TracedScalar(self.recording, slots_in(self.recording, value).item(), TRUTH)

    def check_length(self, *, turns: int = 0, tests: int = 0) -> None:
        self._turns += turns
        self._tests += tests
        if (
            self._turns > _MOST_TURNS
            or self._tests > _MOST_TESTS
            or len(self.activations) > _DEEPEST
        ):
            self.is_endless = True
            raise Abandoned("an arm runs on, in a long loop or a recursion")

    def attempt(self, function: Callable[..., None], *args: Any) -> str:
        """Call `function`. Gives the reason if it could not go on, and otherwise nothing."""
        error = self.recording.error
        try:
            function(*args)
        except TapeLimitError:
            raise
        except (Unmergeable, Exception) as stop:
            self.recording.error = error  # if the arm is taken, it will be refused again
            return str(stop) if type(stop) is Unmergeable else f"raises {type(stop).__name__}"
        return ""

    def drop(self, state: ArmState, why: str) -> None:
        """Go on without this arm, and have a guard check that it is not taken."""
        self.obstacle = self.obstacle or f"an arm {why}"
        if len(state.condition) == 1 and type(state.condition[0][0]) is not AnyOf:
            raise Abandoned(self.obstacle)  # which is the branch's own guard
        self._violations.append(state.condition)

    def is_as_assumed(self) -> bool:
        """Whether no arm that is taken was dropped, or assumed wrongly. This is guarded."""
        return not self._violations or not concrete(AnyOf(self._violations).truth)

    def write(self, state: ArmState, container: Any, key: Any, value: Any) -> None:
        """Set a cell, or an entry of a list or a dict."""
        if id(container) not in state.made and id(container) in self.merging.outside:
            raise Unmergeable("changes a list, a dict or a variable that outlives the call")
        self.journal.write(container, key, value)

    def largest_choice(self) -> float:
        """How many elements an array may have, if choosing it is not to cost more than the arms."""
        computed = self.recording.size - self._first_slot
        return math.inf if self.merging.always else _MOST_ELEMENTS + computed

    def is_its_own(self, array: np.ndarray) -> bool:
        """Whether this call made a plain array, as far as can be told, and may write to it."""
        is_adoptable = arrays.is_adoptable(array) and array.flags.writeable
        return is_adoptable and id(owner_of(array)) not in self.merging.outside

    def adopt(self, stack: list[Any], place: int, *others: Any) -> None:
        """Make a plain array on the stack a traced one, whose stores can be undone and merged."""
        if not self.is_its_own(stack[place]):
            raise Unmergeable(_NOT_ITS_OWN)
        self.merging.has_merged = self.merging.has_adopted = True
        try:
            arrays.adopt(self.recording, [stack[place]], *others, self.activations, self.journal)
        except TraceError:  # Some references have been replaced, so the run has to be repeated.
            raise Abandoned("an arm needs an array that something else refers to") from None


class Activation(Holder):
    """The states that are in one call of one function."""

    state: ArmState  # the one that is running

    def __init__(
        self, speculation: Speculation, listing: Listing, namespaces: Any, hooks: Mapping[str, Any]
    ) -> None:
        self.speculation, self.hooks, self._listing = speculation, hooks, listing
        #: Gives the globals and the built-ins, which a search for an array is to leave for last.
        self.namespaces = lambda: namespaces
        self._waiting: dict[float, list[ArmState]] = {}

    def run(self, state: ArmState, start: int, end: Edge) -> ArmState:
        """Run `state` from the position `start`, and give the one state that comes to `end`."""
        speculation, waiting = self.speculation, self._waiting
        speculation.activations.append(self)
        try:
            speculation.check_length()
            state.position = start
            waiting[start] = [state]
            while waiting:
                states = waiting.pop(rank := min(waiting))
                while len(states) > 1:
                    self._join_two(states, has_returned=rank == EXIT)
                self.state = state = states[0]
                speculation.journal.show(state.writes)
                if rank == end.rank:
                    return state
                if why := speculation.attempt(self._advance, state, end.rank):
                    speculation.drop(state, why)
            raise Unmergeable("cannot go on")  # `obstacle` has the reason
        finally:
            speculation.activations.pop()

    def _advance(self, state: ArmState, end: float) -> None:
        """Run `state` until it parts, or until another has to catch up."""
        steps, actions = self._listing.steps, self.speculation.actions
        limit, position = min(end, *self._waiting, EXIT), state.position
        stack, variables = state.stack, state.variables
        while True:
            name, argument, edges, _, _ = step = steps[position]
            way: Any = None
            if name == "LOAD_FAST":  # These are half of all, and are spared a call.
                stack.append(variables[argument])
            elif name == "LOAD_CONST":
                stack.append(argument)
            elif name not in actions:
                raise Unmergeable(_UNKNOWN.get(name, f"has the instruction {name}"))
            elif type(way := actions[name](self, state, step)) is list:
                return self._part(state, way[0], step, end)
            following, rank = way = way or edges[0]
            if rank >= limit or following <= position:
                return self._wait(state, way, end)
            position = following

    def _wait(self, state: ArmState, edge: Edge, end: float) -> None:
        if edge.rank > end:
            raise Unmergeable("leaves the loop")
        if edge.rank != edge.position:
            self.speculation.check_length(turns=1)
        state.position = edge.position
        self._waiting.setdefault(edge.rank, []).append(state)

    def _part(self, state: ArmState, value: TracedScalar, step: ArmStep, end: float) -> None:
        (jumps_if, keeps, _), truth = step.argument, self.speculation.truth_of(value)
        for jumps, edge in enumerate(step.edges):
            arm = state.split((truth, jumps_if == jumps))
            if jumps and keeps:
                arm.stack.append(value)
            try:
                self._wait(arm, edge, end)
            except Unmergeable as stop:
                self.speculation.drop(arm, str(stop))
        state.variables.clear()  # since adoption counts the references to an array
        state.stack.clear()

    def _join_two(self, states: list[ArmState], *, has_returned: bool) -> None:
        """Of several states at one instruction, make one of the two closest kin."""
        first, second = states if len(states) == 2 else _closest(states)
        live = frozenset() if has_returned else self._listing.flow.live[first.position]
        if why := self.speculation.attempt(self._join, first, second, live, states):
            raise Abandoned(f"an arm {why}")
        states.remove(second)

    def _join(
        self, first: ArmState, second: ArmState, live: Set[str], states: list[ArmState]
    ) -> None:
        """A plain array is first adopted, since only then is every later write to it seen."""
        speculation, largest = self.speculation, self.speculation.largest_choice()
        shared = speculation.recording, speculation.journal, speculation.merging.aliases
        while True:
            try:
                return Joining(first, second, *shared, largest).join(live)
            except PlainArrays as met:
                plain = met.args[0]
            if not all(map(speculation.is_its_own, plain)):
                raise Unmergeable("gives a plain array that was not made in this call")
            speculation.adopt(plain, 0, plain, states)


def _closest(states: list[ArmState]) -> tuple[ArmState, ArmState]:
    pairs = itertools.combinations(states, 2)
    return max(pairs, key=lambda pair: shared_tests(pair[0].condition, pair[1].condition))


_UNKNOWN = {
    "RAISE": "raises",
    "STORE_ATTR": "assigns an attribute",
    "STORE_GLOBAL": "assigns a global",
    "BEFORE_WITH": "has a with statement",
    "LOAD_SPECIAL": "has a with statement",
}
