"""A tape made ready for the kernels: checked, laid out in a frame, and linked to what it needs."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autodiff.kernels import cholesky, duals, factors, foreign, products, solves, values
from autodiff.kernels.matrix import DOUBLE
from autodiff.kernels.records import CALLS_PYTHON, LONG, QUICK, Library, ProgramRecord
from autodiff.native.memory import address_in_memory
from autodiff.tape import survey as needs
from autodiff.tape.format import FIXED_BLOCKS, OFFSET_MASK, ZERO, Op, fields
from autodiff.tape.survey import Survey, survey
from autodiff.tape.tape import Tape

ALIGNMENT = 64
#: Nanoseconds that a kernel may run before Python gets a chance to see Ctrl-C.
STEP_COST = 1e8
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
def _library(wanted: int) -> np.ndarray:
    """Only what is wanted gets compiled, or imported from SciPy."""
    dual = [
        one.address if wanted & _DUALS else 0 for one in (duals.seed, duals.push, duals.harvest)
    ]
    library = Library(
        values.evaluate.address,
        *dual,
        multiply=products.multiply.address if wanted & needs.PRODUCTS else 0,
        solve=solves.solve.address if wanted & needs.SOLVES else 0,
        cholesky_tangent=cholesky.cholesky_tangent.address
        if wanted & needs.CHOLESKY_TANGENTS
        else 0,
        factorise=factors.factorise.address if wanted & needs.FACTORS else 0,
        special=address_in_memory(foreign.special_loops()) if wanted & needs.SPECIAL else 0,
        lapack=address_in_memory(foreign.lapack_routines()) if wanted & needs.LAPACK else 0,
    )
    return np.array(library)


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Program:
    """Immutable and shared, apart from the record's last three fields."""

    __slots__ = (
        "__weakref__",
        "_kept",
        "address",
        "blocks",
        "cost",
        "needs",
        "record",
        "sweeps",
        "tape",
        "words",
    )

    def __init__(
        self, tape: Tape, sweeps: Sweeps | None = None, live: Sequence[np.ndarray] = ()
    ) -> None:
        """`live` has the arrays for the live blocks, which a replay uses unless it has others."""
        self.tape, self.sweeps, findings = tape, sweeps, survey(tape)
        library = _library(findings.needs | (_DUALS if sweeps else 0))
        blocks = [*tape.blocks[:FIXED_BLOCKS], *live, *tape.blocks[FIXED_BLOCKS + len(live) :]]
        self.blocks = np.array([0 if isinstance(b, int) else address_in_memory(b) for b in blocks])
        live_count = sum(isinstance(block, int) for block in tape.blocks[FIXED_BLOCKS:])
        self.cost, self.needs = findings.value_cost, findings.needs

        seed_count, slope_count, chunk, strides = 0, 0, 0, (0, 0)
        if sweeps:
            seed_count, slope_count = tape.length(tape.seeds), tape.length(tape.slopes)
            chunk = max(1, min(sweeps.chunk, seed_count))
            strides = (slope_count, 1) if sweeps.transposed else (1, seed_count)
            self.cost += sweep_cost(findings, chunk) * -(-seed_count // chunk)
        width, slots = lane_width(chunk), tape.tangent_size + 1  # one is for a running sum
        work_offset = _aligned(DOUBLE * len(blocks))
        tangent_offset = work_offset + _aligned(DOUBLE * tape.size)
        flag_offset = tangent_offset + DOUBLE * width * slots
        outputs = [0] * 6
        for k, output in enumerate(tape.outputs):
            outputs[2 * k : 2 * k + 2] = output & OFFSET_MASK, tape.length(output)
        patience = LONG if self.cost > 2 * STEP_COST else QUICK

        self.record = ProgramRecord._make((
            address_in_memory(library), address_in_memory(tape.code), address_in_memory(tape.views),
            len(tape.code) - tape.linear_count, len(tape.code),
            address_in_memory(self.blocks), len(blocks), live_count, tape.size,
            work_offset, tangent_offset, flag_offset, _aligned(flag_offset + slots) + ALIGNMENT,
            0 if tape.inputs == ZERO else tape.length(tape.inputs), *outputs,
            chunk, width, tape.tangent_size,
            tape.seeds & OFFSET_MASK, seed_count, strides[0],
            tape.slopes & OFFSET_MASK, slope_count, strides[1],
            len(tape.outputs), CALLS_PYTHON if findings.needs & needs.PYTHON else patience,
            0, 0, 0, 0,
        ))  # fmt: skip
        self.words = np.array(self.record)
        self.address = address_in_memory(self.words)
        self._kept: list[object] = [library, blocks]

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
