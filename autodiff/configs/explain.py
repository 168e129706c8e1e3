"""`config.explain`: what a config holds, and where a NaN or an infinity comes from."""

import collections

import numpy as np

from autodiff.configs.conventions import sites_at_kinks, sites_of_lost_slopes
from autodiff.configs.runner import Runner
from autodiff.kernels.inspection import KeptRun
from autodiff.kernels.program import Program
from autodiff.loops.unrolling import unrolled
from autodiff.pipeline.derive import Kind, product_tape
from autodiff.rules import OPCODE, RULES
from autodiff.tape.format import Instruction, fields, instruction
from autodiff.tape.limits import limits
from autodiff.tape.opcodes import is_rule
from autodiff.tape.operands import WORK, block_of, is_scalar
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape
from autodiff.tracing.refusal import describe

_MOST_LINES = 10


class _SourceSearch(KeptRun):
    """A run in which a bad number is followed back to its source."""

    def _suspects(self, step: Instruction, slot: int) -> list[np.ndarray]:
        """The addresses that this instruction read to make `slot`."""
        out, *inputs = map(self.tape.addresses, (step.out, step.a, step.b, step.c))
        if not (is_rule(step.op) or step.op == Op.AXPY):
            return inputs[:1] if step.op == Op.GATHER else inputs
        out, *inputs = np.broadcast_arrays(out, *inputs)
        a, b, c = (addresses[out == slot] for addresses in inputs)
        if step.op == OPCODE["where"]:
            return [b if self.numbers(a).item(0) else c]
        if step.op == Op.AXPY:
            counts = (self.numbers(a) != 0) & (self.numbers(b) != 0)
            return [b[counts], a[counts]]
        return [a, b, c]

    def source(self) -> tuple[int, float] | None:
        """The instruction where the last output stops being finite (-1 for x), and the number."""
        output = self.tape.addresses(self.tape.outputs[-1]).ravel()
        bad = output[~np.isfinite(self.numbers(output))] if len(output) else output
        if not len(bad):
            return None
        slot, culprit, code = int(bad[0]), -1, fields(self.tape.code)
        # Scalar instructions that write other slots are passed over in bulk.
        while slot >= self.tape.length(self.tape.inputs):
            outs = code["out"][: culprit if culprit >= 0 else None]
            earlier, culprit = None, len(outs)
            for index in np.flatnonzero((outs == slot) | ~is_scalar(outs))[::-1].tolist():
                step = instruction(self.tape.code, index)
                if (self.tape.addresses(step.out) == slot).any():
                    found = [
                        one[~np.isfinite(self.numbers(one))]
                        for one in self._suspects(step, slot)
                        if one.size
                    ]
                    culprit = index if culprit == len(outs) or any(map(len, found)) else culprit
                    if earlier := next((one.tolist() for one in found if len(one)), None):
                        break
            if not earlier or block_of(earlier[0]) != WORK:
                return culprit, self.numbers(np.array([slot])).item()
            slot = earlier[0]
        return -1, self.numbers(np.array([slot])).item()


def _first_trouble(tape: Tape, kind: Kind, x: np.ndarray, live: list[np.ndarray]) -> str:
    for order, what in enumerate(
        ("value", "derivative", "second derivative")[: 2 + kind.is_hessian]
    ):
        # A sum of the outputs is finite only if all are. Unequal weights keep it from cancelling.
        weights = np.random.default_rng(order).uniform(1, 2, tape.length(tape.outputs[-1]))
        if order:
            tape = product_tape(tape, Kind.VJP)
        if found := _SourceSearch(tape, x, live, weights).source():
            index, number = found
            if index < 0:
                return f"At this x the {what} is not finite, because x itself holds {number}."
            step = instruction(tape.code, index)
            name = f", in {RULES[step.op].name}" if is_rule(step.op) and not order else ""
            where = describe(tape.sites[step.site])
            return f"At this x the {what} first stops being finite ({number}{name}) at\n  {where}"
    return "At this x the value and its derivatives are finite."


def at_point(runner: Runner, kind: Kind, x: np.ndarray) -> list[str]:
    """Where a result first stops being finite at `x`, and then where conventions stood in."""
    store = runner.store
    with limits(tape_bytes=store.limits.tape_bytes):
        tape, live = unrolled(runner.path_at(x, store.arguments).tape), store.arguments.blocks
    lines = [_first_trouble(tape, kind, x, live)]
    for what, sites in (
        ("at a kink, a tie or a jump", sites_at_kinks(tape, x, live)),
        (
            "for zero times an infinite or NaN slope",
            sites_of_lost_slopes(tape, x, live),
        ),
    ):
        if sites:
            lines.append(f"A convention stood in for a derivative, {what}, at")
            lines += [f"  {describe(site)}" for site in sites]
    return lines


def _compression(program: Program) -> list[str]:
    if not program.picks:
        return []
    stored = f"{program.picks.size} entries" if program.picks.pattern else "a full matrix"
    way = f"{program.struct.seed_count} colours" if len(program.picks.partials) else "no sweep"
    return [f"sparsity: {stored} from {way}"]


def explain(title: str, runner: Runner, program: Program, kind: Kind, x: np.ndarray | None) -> str:
    trouble = [] if x is None else at_point(runner, kind, x)
    store, struct, sweeps = runner.store, program.struct, program.sweeps
    forward = sweeps and not sweeps.transposed
    branches = collections.Counter(
        site for path in store.paths for site in set(path.branch_sites())
    )
    ownership = "lent to each call" if runner.workspace is None else "preallocated"
    tier = "specialised to machine code" if program.is_specialised else "interpreted"
    first = store.paths[0].tape
    recorded, loops = len(first.code), list(first.loops())
    lines = [
        title,
        f"mode: {'forward' if forward else 'reverse'}",
        f"chunk: {sweeps.chunk if sweeps and forward else None}",
        *_compression(program),
        f"tape: {recorded} instructions, {struct.total_count} with derivatives, {tier}",
        *(
            f"loop: {loop.turns} turns of {len(loop.body.code)} instructions, at "
            + describe(first.sites[instruction(first.code, index).site])
            for index, loop in loops[:_MOST_LINES]
        ),
        f"buffers: {struct.frame_bytes} bytes, {ownership}",
        f"paths: {len(store.paths)} of at most {store.limits.paths}",
        f"lines that branch: {len(branches)}",
        *(f"  {describe(site)}" for site, _ in branches.most_common(_MOST_LINES)),
    ]
    return "\n".join(lines + trouble)
