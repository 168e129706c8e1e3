"""A tape made ready for the kernels: checked, laid out in a frame, and linked to what it needs."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autodiff.kernels import argsort, duals, foreign, interpreter
from autodiff.kernels.linalg import factors, matmul, small_cholesky, solves
from autodiff.kernels.matrix import DOUBLE
from autodiff.kernels.structs import CALLS_PYTHON, LONG, QUICK, Library, ProgramRecord
from autodiff.native.compile import Kernel
from autodiff.native.memory import ALIGNMENT, address_in_memory
from autodiff.tape import costs as needs
from autodiff.tape.costs import Survey, survey
from autodiff.tape.format import OFFSET_MASK, fields
from autodiff.tape.operands import FIXED_BLOCKS, ZERO
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape

#: Nanoseconds that a kernel may run before Python gets a chance to see Ctrl-C.
STEP_COST = 1e8
_SAVED_WHEN_HOT = 0.88  # by machine code, of the time for elementwise operations and sums
_pack_record = struct.Struct(f"={len(ProgramRecord._fields)}q").pack
_DUALS = 1 << 16  # a need, beside those of a survey


class Sweeps(NamedTuple):
    """How dual numbers go through a tape's linear program."""

    chunk: int
    transposed: bool = False  # whether they are cotangents, which give a Jacobian by rows


def lane_width(chunk: int) -> int:
    """The doubles that each slot has for a chunk of partials: whole half vectors."""
    return -(-chunk // 4) * 4


def sweep_cost(findings: Survey, chunk: int) -> float:
    """Rough nanoseconds for one sweep."""
    width = lane_width(chunk)
    return findings.linear_steps * (1.5 + 0.15 * width) + findings.linear_products * 0.06 * width


@functools.cache
def library_for(wanted: int) -> tuple[np.ndarray, int]:
    """Only what is wanted gets compiled, or imported from SciPy."""

    def address(kernel: Kernel, need: int) -> int:
        return kernel.address if wanted & need else 0

    library = Library(
        interpreter.evaluate.address,
        seed=address(duals.seed, _DUALS),
        push=address(duals.push, _DUALS),
        harvest=address(duals.harvest, _DUALS),
        multiply=address(matmul.multiply, needs.PRODUCTS),
        solve=address(solves.solve, needs.SOLVES),
        cholesky_tangent=address(small_cholesky.cholesky_tangent, needs.CHOLESKY_TANGENTS),
        cholesky=address(factors.cholesky, needs.CHOLESKY),
        lu=address(factors.lu, needs.LU),
        spectrum=address(factors.spectrum, needs.SPECTRUM),
        argsort=address(argsort.argsort, needs.SORTING),
        special=address_in_memory(foreign.special_loops()) if wanted & needs.SPECIAL else 0,
        lapack=address_in_memory(foreign.lapack_routines()) if wanted & needs.LAPACK else 0,
    )
    return (words := np.array(library)), address_in_memory(words)


def block_addresses(blocks: Sequence[np.ndarray | int]) -> list[int]:
    """Where each block is; 0 for those that a replay supplies."""
    return [0 if type(block) is int else address_in_memory(block) for block in blocks]


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _frame_fields(tape: Tape, width: int) -> dict[str, int]:
    slots = tape.tangent_size + 1  # one is for a running sum
    work = _aligned(DOUBLE * len(tape.blocks))
    partials = work + _aligned(DOUBLE * tape.size)
    flags = partials + DOUBLE * width * slots
    return {
        "size": tape.size,
        "work_offset": work,
        "tangent_offset": partials,
        "flag_offset": flags,
        "frame_bytes": _aligned(flags + slots) + ALIGNMENT,
    }


def _result_fields(tape: Tape) -> dict[str, int]:
    places = {}
    for name, output in zip(("value", "product", "second_product"), tape.outputs, strict=False):
        places[f"{name}_at"], places[f"{name}_size"] = output & OFFSET_MASK, tape.length(output)
    return places


def _sweep_fields(tape: Tape, sweeps: Sweeps) -> dict[str, int]:
    seeds, slopes = tape.length(tape.seeds), tape.length(tape.slopes)
    chunk = max(1, min(sweeps.chunk, seeds))
    return {
        "chunk": chunk,
        "width": lane_width(chunk),
        "tangent_size": tape.tangent_size,
        "seeds": tape.seeds & OFFSET_MASK,
        "seed_count": seeds,
        "seed_stride": slopes if sweeps.transposed else 1,
        "slopes": tape.slopes & OFFSET_MASK,
        "slope_count": slopes,
        "slope_stride": 1 if sweeps.transposed else seeds,
        "order": len(tape.outputs),
    }


class Program:
    """Immutable and shared, apart from the record's last three fields."""

    def __init__(
        self, tape: Tape, sweeps: Sweeps | None = None, live: Sequence[np.ndarray] = ()
    ) -> None:
        """`live` has the arrays for the live blocks, which a replay uses unless it has others."""
        self.tape, self.sweeps, findings = tape, sweeps, survey(tape)
        self._live = live
        self.cost, self.needs = findings.value_cost, findings.needs
        library, library_address = library_for(self.needs | (_DUALS if sweeps else 0))
        blocks = [*tape.blocks[:FIXED_BLOCKS], *live, *tape.blocks[FIXED_BLOCKS + len(live) :]]
        self.blocks = np.array(block_addresses(blocks))
        self._kept: list[object] = [library, blocks]

        dual = _sweep_fields(tape, sweeps) if sweeps else {}
        if dual:
            count = math.ceil(dual["seed_count"] / dual["chunk"])
            self.cost += count * sweep_cost(findings, dual["chunk"])
        #: What it will cost once it is hot, which decides whether a call releases the GIL.
        self.hot_cost = self.cost - _SAVED_WHEN_HOT * findings.fusable_cost
        patience = LONG if self.cost > 2 * STEP_COST else QUICK
        self.record = ProgramRecord(
            library=library_address,
            code=address_in_memory(tape.code),
            views=address_in_memory(tape.views),
            value_count=len(tape.code) - tape.linear_count,
            total_count=len(tape.code),
            blocks=address_in_memory(self.blocks),
            block_count=len(blocks),
            live_count=[*map(type, tape.blocks[FIXED_BLOCKS:])].count(int),
            input_count=0 if tape.inputs == ZERO else tape.length(tape.inputs),
            patience=CALLS_PYTHON if self.needs & needs.PYTHON else patience,
            detour_guard=int(tape.guards()[-1]) if tape.detour else -1,
            **_frame_fields(tape, dual.get("width", 0)),
            **_result_fields(tape),
            **dual,
        )
        self.words = np.frombuffer(bytearray(_pack_record(*self.record)), np.int64)
        self.address = address_in_memory(self.words)

    @functools.cached_property
    def detour(self) -> "Program":
        """Made when it is first needed. Threads that race here make equal ones."""
        assert self.tape.detour is not None
        return Program(*self.tape.detour(), self._live)

    def prepare_for_plans(self, budget: int) -> None:
        """Finish the record, before the program is shared. It is hot after `budget` runs."""
        is_guard = fields(self.tape.code)["op"] == Op.GUARD
        if is_guard.any():
            self.keep(before := np.cumsum(is_guard, dtype=np.int32) - is_guard)
            self.record = self.record._replace(guards_before=address_in_memory(before))
        self.words[:] = self.record._replace(budget=budget)

    @property
    def is_specialised(self) -> bool:
        return bool(ProgramRecord._make(self.words).machine)

    def keep(self, memory: object) -> None:
        """Keep alive something that the record points to."""
        self._kept.append(memory)
