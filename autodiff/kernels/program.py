"""A tape made ready for the kernels: checked, laid out in a frame, and linked to what it needs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from autodiff.kernels.linked_loop import LinkedLoop, table_of, whole_lines
from autodiff.kernels.linking import (
    NEEDS_DUALS,
    NEEDS_LOOPS,
    NEEDS_PYTHON,
    NEEDS_SOLVERS,
    library_for,
    needs_of,
)
from autodiff.kernels.matrix import DOUBLE
from autodiff.kernels.picks import Picks, linked_picks
from autodiff.kernels.structs import CALLS_PYTHON, LONG, SHORT, ProgramStruct, TableStruct
from autodiff.native.memory import ALIGNMENT, Words, address_in_memory
from autodiff.tape.costs import Costs, cost_of_each, estimate
from autodiff.tape.format import fields
from autodiff.tape.operands import FIXED_BLOCKS, POINT, ZERO, block_of, offset_of
from autodiff.tape.operations import Op
from autodiff.tape.tape import Solver, Tape
from autodiff.tape.verify import verify, verify_loops, verify_solvers

#: Nanoseconds that a kernel may run before Python gets a chance to see Ctrl-C.
STEP_COST = 1e8
_SAVED_WHEN_HOT = 0.88  # by machine code, of the time for elementwise operations and sums
_PICK_COST = 1.0  # nanoseconds for each place of a result that is picked


class Sweeps(NamedTuple):
    """How dual numbers go through a tape's linear program."""

    chunk: int
    transposed: bool = False  # whether they are cotangents, which give a Jacobian by rows
    #: If the seeds are colours, and not the inputs or outputs themselves: where the entries are.
    picks: Picks | None = None


def lane_width(chunk: int) -> int:
    """The doubles that each slot has for a chunk of partials: whole half vectors."""
    return -(-chunk // 4) * 4


def sweep_cost(costs: Costs, chunk: int) -> float:
    """Rough nanoseconds for one sweep."""
    width = lane_width(chunk)
    steps, products = (
        costs.linear_steps * (1.5 + 0.15 * width),
        costs.linear_products * 0.06 * width,
    )
    return steps + products + costs.linear_loops


def block_addresses(blocks: Sequence[np.ndarray | int]) -> list[int]:
    """Where each block is; 0 for those that a replay supplies."""
    return [0 if type(block) is int else address_in_memory(block) for block in blocks]


def _frame_fields(tape: Tape, width: int, loop_bytes: int) -> dict[str, int]:
    slots = tape.tangent_size + 1  # one is for a running sum
    # The machine code for a body takes each row that it writes for one more block.
    loops = whole_lines(DOUBLE * (len(tape.blocks) + len(tape.outputs)))
    work = loops + loop_bytes
    partials = work + whole_lines(DOUBLE * tape.size)
    flags = partials + DOUBLE * width * slots
    return {
        "size": tape.size,
        "loop_offset": loops,
        "work_offset": work,
        "tangent_offset": partials,
        "flag_offset": flags,
        "frame_bytes": whole_lines(flags + slots) + ALIGNMENT,
    }


def _result_fields(tape: Tape, picks: Picks | None) -> dict[str, int]:
    results = tape.outputs[:-1] if picks else tape.outputs
    places = {"order": len(results)}
    for name, output in zip(("value", "product", "second_product"), results, strict=False):
        places[f"{name}_at"], places[f"{name}_size"] = offset_of(output), tape.length(output)
    return places


def _sweep_fields(tape: Tape, sweeps: Sweeps) -> dict[str, int]:
    seeds, slopes = tape.length(tape.seeds), tape.length(tape.slopes)
    chunk = max(1, min(sweeps.chunk, seeds))
    return {
        "chunk": chunk,
        "width": lane_width(chunk),
        "tangent_size": tape.tangent_size,
        "seeds": offset_of(tape.seeds),
        "seed_count": seeds,
        "seed_stride": slopes if sweeps.transposed else 1,
        "slopes": offset_of(tape.slopes),
        "slope_count": slopes,
        "slope_stride": 1 if sweeps.transposed else seeds,
    }


def _pauses(tape: Tape, width: int) -> np.ndarray:
    """The instructions at which each `STEP_COST` of work is over, and then the end."""
    each = cost_of_each(tape)
    each[len(tape.value_code) :] *= width
    return np.append(1 + np.flatnonzero(np.diff(np.cumsum(each) // STEP_COST)), len(each))


class Derived(NamedTuple):
    """What the passes give: all that a `Program` is made from."""

    tape: Tape
    sweeps: Sweeps | None = None
    #: If there is one, the tape's last guard fails at a kink. This then makes the program that
    #: computes the second derivative there.
    detour: Callable[[], "Derived"] | None = None


class Program:
    """Immutable and shared, apart from `budget`, `machine` and `machine_push` in its struct."""

    def __init__(
        self, source: Tape | Derived, live: Sequence[np.ndarray] = (), *, is_body: bool = False
    ) -> None:
        """`live` has the arrays for the live blocks, which a replay uses unless it has others."""
        tape, sweeps, detour = Derived(source) if isinstance(source, Tape) else source
        verify(tape)
        self.tape, self.sweeps, self._detour, self._live = tape, sweeps, detour, live
        self.picks = sweeps.picks if sweeps else None
        self.needs: int = needs_of(tape.code, tape.views)
        costs = estimate(tape)
        dual, self.cost = _sweep_fields(tape, sweeps) if sweeps else {}, costs.values
        #: By site.
        self.loops = (
            _link_loops(tape, dual.get("width", 0), is_body) if self.needs & NEEDS_LOOPS else {}
        )
        for loop in self.loops.values():
            self.needs |= loop.body.needs
        #: By position.
        self.solvers = _checked_solvers(tape) if self.needs & NEEDS_SOLVERS else {}
        for solver in self.solvers.values():
            self.needs |= solver.needs
        library, library_address = library_for(self.needs | (NEEDS_DUALS if sweeps else 0))
        blocks = [*tape.blocks[:FIXED_BLOCKS], *live, *tape.blocks[FIXED_BLOCKS + len(live) :]]
        self.blocks = np.array(block_addresses(blocks))
        self._kept: list[object] = [library, blocks]

        if dual:
            count = math.ceil(dual["seed_count"] / dual["chunk"])
            self.cost += count * sweep_cost(costs, dual["chunk"])
        if self.picks:
            self.keep(memory := linked_picks(self.picks, tape, dual["chunk"]))
            dual["picks"] = address_in_memory(memory[0])
            self.cost += _PICK_COST * self.picks.size
        #: What it will cost once it is hot, which decides whether a call releases the GIL.
        self.hot_cost = self.cost - _SAVED_WHEN_HOT * costs.fusable
        duration, width = LONG if self.cost > 2 * STEP_COST else SHORT, dual.get("width", 0)
        # Python sends dual numbers through a solver, a direction at a time.
        if self.needs & NEEDS_PYTHON or max(self.solvers, default=-1) >= len(tape.value_code):
            duration = CALLS_PYTHON
        self.struct = ProgramStruct(
            library=library_address,
            code=address_in_memory(tape.code),
            views=address_in_memory(tape.views),
            value_count=len(tape.code) - tape.linear_count,
            total_count=len(tape.code),
            blocks=address_in_memory(self.blocks),
            block_count=len(blocks),
            live_count=[*map(type, tape.blocks[FIXED_BLOCKS:])].count(int),
            input_count=0 if tape.inputs == ZERO else tape.length(tape.inputs),
            reads_point=block_of(tape.inputs) == POINT,
            duration=duration,
            pauses=self._hold(_pauses(tape, width)) if self.cost > STEP_COST else 0,
            detour_guard=int(tape.guards()[-1]) if detour else -1,
            loops=self._hold(table_of(self.loops)) if self.loops else 0,
            solvers=self._hold(table_of(self.solvers)) if self.solvers else 0,
            is_body=is_body,
            **_frame_fields(
                tape, width, max([loop.frame_bytes for loop in self.loops.values()], default=0)
            ),
            **_result_fields(tape, self.picks),
            **dual,
        )
        self.words = Words(self.struct)
        self.address = self.words.address

    @functools.cached_property
    def detour(self) -> "Program":
        """Made when it is first needed. Threads that race here make equal ones."""
        assert self._detour is not None
        return Program(self._detour(), self._live)

    def prepare_for_plans(self, budget: int) -> None:
        """Finish the struct, before the program is shared. It is hot after `budget` runs."""
        is_guard = fields(self.tape.code)["op"] == Op.GUARD
        if is_guard.any():
            is_guard[self.tape.guards()[self.tape.count_ordered_guards() :]] = False
            before = np.cumsum(is_guard, dtype=np.int32) - is_guard
            self.struct = self.struct._replace(guards_before=self._hold(before))
        self.words[:] = Words(self.struct._replace(budget=budget))

    @property
    def is_specialised(self) -> bool:
        """Whether it has machine code, if only for its loops."""
        loops = self.loops.values()
        return bool(ProgramStruct._make(self.words).machine) or any(one.machine for one in loops)

    def keep(self, memory: object) -> None:
        """Keep alive something that the struct points to."""
        self._kept.append(memory)

    def _hold(self, array: np.ndarray) -> int:
        self.keep(array)
        return address_in_memory(array)


def _checked_solvers(tape: Tape) -> dict[int, Solver]:
    verify_solvers(tape)
    return dict(tape.solvers())


def _link_loops(tape: Tape, width: int, is_body: bool) -> dict[int, LinkedLoop]:
    verify_loops(tape, width)
    sites, stint_cost = fields(tape.code)["site"], math.inf if is_body else STEP_COST
    return {
        sites.item(index): LinkedLoop(loop, Program(loop.body, is_body=True), stint_cost)
        for index, loop in tape.loops()
    }


class ProgramTable:
    """The programs among which a replay searches. `TableStruct` explains the arguments."""

    def __init__(
        self,
        programs: Sequence[Program],
        shared: Sequence[int] = (0,),
        latest: int = 0,
        spares_for: Callable[[int], int] = lambda frame_bytes: 0,
    ) -> None:
        self.programs, self.cost = programs, max([program.cost for program in programs])
        self.frame_bytes = max([program.struct.frame_bytes for program in programs])
        struct = TableStruct(len(programs), self.frame_bytes, spares_for(self.frame_bytes), latest)
        self._words = Words([*struct, *(program.address for program in programs), *shared])
        self.address = self._words.address
