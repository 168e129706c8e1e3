"""The immutable record of one path through a function."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from autodiff.tape.format import DEFERRED, LAYERS, TRANSPOSED, fields
from autodiff.tape.loop import Feed
from autodiff.tape.operands import (
    TANGENT,
    WORK,
    ZERO,
    Operand,
    block_of,
    offset_of,
    view_number,
)
from autodiff.tape.operations import LOOP_OPCODES, SOLVER_OPCODES, Op
from autodiff.tape.printing import Printer
from autodiff.tape.strided import Strided, slots_of, unpacked


class Callback(Protocol):
    """A function of flat arrays that runs in Python during a replay."""

    name: str
    #: Its name and its plain inputs: equal for equal calls, also between processes.
    signature: str

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        """Its value."""

    def apply_derivative(self, point: np.ndarray, rows: np.ndarray, transposed: bool) -> np.ndarray:
        """Its derivative, or the transpose, times each row. `point` is its inputs and value."""

    def differentiated(self, transposed: bool, size: int) -> "Callback":
        """`apply_derivative` for one row of `size`, as a function of the point and that row."""


class Solver(Protocol):
    """A function of flat arrays that a kernel computes in as many steps as each call needs.

    A *point* is its inputs and then its result. `autodiff.solvers` has the classes.
    """

    @property
    def name(self) -> str:
        """For listings."""

    @property
    def digest(self) -> bytes:
        """Equal for solvers that compute the same in the same way, also between processes."""

    @property
    def counts(self) -> tuple[int, int]:
        """How many inputs and results it has."""

    @property
    def address(self) -> int:
        """Of a struct whose first word is a kernel, which runs it or leaves it to Python."""

    @property
    def needs(self) -> int:
        """What its own tapes need, in the bits of `autodiff.kernels.linking`."""

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        """Its result, from a run that Ctrl-C can stop."""

    def varying_in(self, columns: tuple[int, ...]) -> "Solver":
        """The same, with derivatives in these inputs alone."""

    def jacobian(self) -> "Tape | None":
        """From a point to the slopes in each of those inputs in turn, unless they are too many."""

    def product(self, transposed: bool) -> "Solver":
        """From a point and a vector to the derivative, or its transpose, times that vector."""


@dataclasses.dataclass(frozen=True, eq=False)
class Loop:
    """What a LOOP instruction runs: a tape of its own, the *body*, for a number of turns.

    The body has no input, no guard and no call of Python. It reads live blocks, which the `feeds`
    supply. The first of those are *states*: after the first turn, each holds the body's output of
    the same number from the turn before. The other outputs are *rows*, which are kept from every
    turn. All are adjacent slots of the body's work block.

    The result has the last values of the first `finals` states, and then all the turns of each row.
    """

    turns: int
    body: "Tape"
    feeds: tuple[Feed, ...]
    states: int
    finals: int
    #: Whether the turns run from the last to the first. Feeds and rows keep their order in memory.
    backwards: bool = False

    @property
    def results(self) -> dict[int, range]:
        """The part of the result that each output has, by its number."""
        sizes = {
            k: self.body.length(output) * (1 if k < self.states else self.turns)
            for k, output in enumerate(self.body.outputs)
            if not self.finals <= k < self.states
        }
        ends = list(itertools.accumulate(sizes.values(), initial=0))
        return dict(zip(sizes, map(range, ends, ends[1:]), strict=True))

    @property
    def size(self) -> int:
        return sum(map(len, self.results.values()))

    def digest(self) -> bytes:
        digest = hashlib.sha256(self.body.digest())
        digest.update(repr((self.turns, self.states, self.finals, self.backwards)).encode())
        for feed in self.feeds:
            digest.update(repr((feed.block, *feed[2:])).encode())
            digest.update(np.asarray(feed.source).data)
        return digest.digest()


class Site(NamedTuple):
    """The user's line that an instruction came from, and the Python, loop or solver it runs."""

    filename: str = ""
    line: int = 0
    callback: Callback | None = None
    loop: Loop | None = None
    solver: Solver | None = None


class Tape(NamedTuple):
    """Instructions and all that they refer to. Nothing in a tape is written once it is made."""

    code: np.ndarray
    views: np.ndarray
    #: By block number: a constant's data, or the length of a block that each replay supplies.
    blocks: tuple[np.ndarray | int, ...]
    sites: Sequence[Site]
    size: int  # of the work block
    inputs: Operand  # the operand for x, at the start of the work block or of its own
    #: Flat operands in the work block: the value, and then any derivative of it.
    outputs: tuple[Operand, ...]
    #: Whether it uses a derivative as an ordinary value, and so might hide a NaN in one.
    nested: bool = False
    # A linearised tape ends with a linear program, from `seeds` to `slopes` in the tangent block.
    tangent_size: int = 0
    seeds: Operand = ZERO
    slopes: Operand = ZERO
    linear_count: int = 0

    @property
    def value_code(self) -> np.ndarray:
        return self.code[: len(self.code) - self.linear_count]

    @property
    def linear_code(self) -> np.ndarray:
        return self.code[len(self.code) - self.linear_count :]

    def __str__(self) -> str:
        printer = Printer(self.views, self.blocks, self.sites)
        lines = [f"input {printer.operand(self.inputs)}"] * bool(self.length(self.inputs))
        lines += printer.lines(self.value_code)
        lines.append("output " + ", ".join(map(printer.operand, self.outputs)))
        if self.tangent_size:
            lines += [f"seed {printer.operand(self.seeds)}", *printer.lines(self.linear_code)]
            lines.append(f"slope {printer.operand(self.slopes)}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Tape of {len(self.code)} instructions: print it to see them>"

    def block_lengths(self) -> list[int]:
        lengths = [block if isinstance(block, int) else len(block) for block in self.blocks]
        lengths[WORK], lengths[TANGENT] = self.size, self.tangent_size
        return lengths

    def length(self, operand: Operand) -> int:
        """How many elements an operand has."""
        view, item = view_number(operand), self.views.item
        return item(view, 0) * item(view, 1) * item(view, LAYERS) if view else 1

    def array_of(self, operand: Operand) -> Strided:
        return unpacked(lambda number: self.views[number].tolist(), operand)

    def addresses(self, operand: Operand) -> np.ndarray:
        """The address of each element of an operand, as a matrix or a stack of them."""
        return slots_of(self.array_of(operand))

    def calls(self) -> list[str]:
        """The signature of each use of a primitive."""
        return [site.callback.signature for site in self.sites if site.callback]

    def loops(self) -> Iterator[tuple[int, Loop]]:
        """The position of each instruction that runs a loop, and that loop."""
        if any(site.loop for site in self.sites):
            code = fields(self.code)
            for index in np.flatnonzero(np.isin(code["op"], LOOP_OPCODES)).tolist():
                if loop := self.sites[code["site"][index]].loop:
                    yield index, loop

    def solvers(self) -> Iterator[tuple[int, Solver]]:
        """The position of each instruction that runs a solver, and that solver."""
        if any(site.solver for site in self.sites):
            code = fields(self.code)
            for index in np.flatnonzero(np.isin(code["op"], SOLVER_OPCODES)).tolist():
                op, flags, site, *_ = code[index].item()
                if solver := self.sites[site].solver:
                    is_linear = op == Op.DRIVE_LINEAR
                    yield index, solver.product(bool(flags & TRANSPOSED)) if is_linear else solver

    def guards(self) -> np.ndarray:
        """The positions of its guards."""
        return np.flatnonzero(fields(self.code)["op"] == Op.GUARD)

    def count_ordered_guards(self) -> int:
        """How many of its first guards stand in the order in which the function branched."""
        flags = fields(self.code)["flags"][self.guards()]
        return int(np.argmax(np.append(flags, DEFERRED) & DEFERRED))

    def decisions(self) -> list[bytes]:
        """What each guard expects. These tell one path from another."""
        expected = []
        for operand in fields(self.code)["b"][self.guards()].tolist():
            data, start = self.blocks[block_of(operand)], offset_of(operand)
            assert isinstance(data, np.ndarray)
            expected.append(data[start : start + self.length(operand)].tobytes())
        return expected

    def digest(self) -> bytes:
        """Equal for tapes that compute the same in the same way, also between processes."""
        fields(code := self.code.copy())["site"] = 0
        lengths = [block if isinstance(block, int) else len(block) for block in self.blocks]
        digest = hashlib.sha256(repr((self.inputs, self.outputs, lengths, self.calls())).encode())
        for part in (code, self.views, *self.blocks):
            if isinstance(part, np.ndarray):
                digest.update(part.data)
        for _, loop in self.loops():
            digest.update(loop.digest())
        for _, solver in self.solvers():
            digest.update(solver.digest)
        return digest.digest()
