"""Writes the machine code for a program's value instructions, and for its loops."""

from collections.abc import Sequence

from llvmlite import ir

from autodiff.kernels.interpreter import evaluate
from autodiff.kernels.linked_loop import Linked, LinkedLoop
from autodiff.kernels.structs import HASTY, LONG
from autodiff.kernels.turns import run_turns
from autodiff.native.ir_values import WIDTH
from autodiff.native.memory import I64, c_call
from autodiff.specialise.arithmetic import may_drop_nan
from autodiff.specialise.decoding import Form, Step, decode
from autodiff.specialise.lengths import in_registers_if_small, length_of
from autodiff.specialise.loops import FusedLoop, write_fill
from autodiff.specialise.module import Part, Parts
from autodiff.specialise.registers import Registers
from autodiff.specialise.schedule import is_straight, schedule
from autodiff.specialise.slots import Slots
from autodiff.specialise.small_steps import SmallCode
from autodiff.specialise.turn_code import row_copies, turns_in_memory, turns_in_registers
from autodiff.tape.costs import cost_of_each
from autodiff.tape.format import fields
from autodiff.tape.operands import WORK
from autodiff.tape.operations import Op
from autodiff.tape.regions import Region, regions_of
from autodiff.tape.strided import Strided

_NEGLIGIBLE = 0.003  # a region with less than this share of the cost is left to the interpreter
_LONGEST_BODY = 2000  # a body runs often enough to be worth longer units than other code has
_MOST_CARRIED = 32 * WIDTH  # slots of states that a loop keeps in registers


def _to_compile(program: Linked, regions: Sequence[Region]) -> list[Region]:
    """A LONG program pauses at loops and solvers. Only the interpreter goes on within a region."""
    tape = program.tape
    stops = (*tape.loops(), *tape.solvers()) if program.struct.duration == LONG else ()
    pauses = [index for index, _ in stops]
    costs = cost_of_each(tape)[: len(tape.value_code)]
    costs[[index for index in pauses if index < len(costs)]] = 0
    least = _NEGLIGIBLE * costs.sum() / len(regions)
    return [
        region
        for region in regions
        if costs[region.body.start - 1 : region.body.stop].sum() >= least
        and not any(index in region.body for index in pauses)
    ]


def linked_loops(program: Linked) -> dict[int, LinkedLoop]:
    """By position."""
    sites = fields(program.tape.code)["site"]
    return {index: program.loops[sites.item(index)] for index, _ in program.tape.loops()}


class ValueCode:
    """Writes one function for a program, or for the loop whose body it is."""

    def __init__(self, program: Linked, module: ir.Module) -> None:
        self._tape = tape = program.tape
        self._module, self._loop_offset = module, program.struct.loop_offset
        self._count, self._regions = len(tape.value_code), list(regions_of(tape))
        self._compiled = _to_compile(program, self._regions) if self._regions else []
        stretches = [one.body for one in self._compiled] if self._regions else [range(self._count)]
        self._steps = steps = decode(tape, 0, len(tape.code))
        for stretch in stretches:
            for index in stretch:
                steps[index] = in_registers_if_small(tape, steps[index])
        self._loops = {
            index: (linked, ValueCode(linked.body, module))
            for index, linked in linked_loops(program).items()
            if any(index in stretch for stretch in stretches)
        }
        passing = [index for index, (_, body) in self._loops.items() if not body.drops_nan]
        self._dropping = may_drop_nan(tape, steps, passing)
        #: The instruction up to which zero times infinity has to be tested for.
        self.careful_until = len(steps) if tape.nested else max(self._dropping, default=0)
        self._small = SmallCode(tape, module, steps[: self._count])

    @property
    def drops_nan(self) -> bool:
        """Whether a false NaN could be lost on its way through this code."""
        return self._tape.nested or bool(self._dropping)

    def write_program(self, careful: bool) -> ir.Function:
        """For a tape of regions, the function can begin and end at any of them."""
        tape = self._tape
        if careful:
            self.careful_until = len(self._steps)
        if self._regions:
            whole = Parts(self._module)
            for region in self._regions:
                part, head = whole.part_for(1), region.body.start - 1
                if region not in self._compiled:
                    part.interpret_if_asked_for(evaluate.address, head, region.body.stop)
                    continue
                with part.if_asked_for(head):
                    self._write_region(part, region)
        else:
            kept = [tape.array_of(output) for output in tape.outputs if tape.length(output)]
            linear = self._steps[self._count :]
            kept += [one for step in linear for one in step.inputs if one.block == WORK]
            local = range(tape.length(tape.inputs), tape.size)
            units = schedule(self._steps[: self._count], tape.size, 1)
            whole = self._parts_for(units, Slots(tape, units, local, [], kept), 1)
        if not careful and any(step.op == Op.LOOP_LINEAR for step in self._steps):
            whole.part_for(1).set_turn(I64(HASTY))
        return whole.finish()

    def write_turns(self, linked: LinkedLoop, careful: bool) -> ir.Function:
        """A state takes a NaN back to the first instruction, so a body is careful as a whole."""
        tape, loop, rows = self._tape, linked.loop, list(row_copies(linked.loop))
        self.careful_until = len(self._steps) if careful or self.drops_nan else 0
        if self._regions:
            whole = Parts(self._module)
            for region in self._regions:
                self._write_region(whole.part_for(1), region)
            whole.part_for(1).run(self._function_for(rows, range(0), 1))
            return turns_in_memory(self._module, linked, whole.finish())
        units, local = schedule(self._steps + rows, tape.size, 1, _LONGEST_BODY), range(tape.size)
        states = [tape.array_of(output) for output in tape.outputs[: loop.states]]
        is_small = sum(state.size for state in states) <= _MOST_CARRIED
        if is_small and len(units) == 1 and is_straight(units[0][0]):
            return turns_in_registers(
                self._module,
                linked,
                Slots(tape, units, local, [], []),
                lambda registers: self._small.write(registers, units[0], self.careful_until),
            )
        body = self._parts_for(units, Slots(tape, units, local, [], states), 1).finish()
        return turns_in_memory(self._module, linked, body)

    def _write_region(self, part: Part, region: Region) -> None:
        start, stop = region.body.start, region.body.stop
        if region in self._compiled:
            part.run(self._function_for(self._steps[start:stop], region.local, region.turns))
        else:
            part.interpret(evaluate.address, start - 1, stop)

    def _function_for(self, steps: list[Step], local: range, turns: int) -> ir.Function:
        cleared: list[Strided] = [step.out for step in steps if step.op == Op.CLEAR]
        units = schedule(steps[len(cleared) :], self._tape.size, turns)
        slots = Slots(self._tape, units, local, cleared, [])
        return self._parts_for(units, slots, turns).finish(turns)

    def _parts_for(self, units: list[list[Step]], slots: Slots, turns: int) -> Parts:
        parts = Parts(self._module)
        for number, unit in enumerate(units):
            slots.unit = number
            if is_straight(unit[0]):
                part = parts.part_for(int(sum(map(length_of, unit))))
                self._small.write(Registers(slots, part), unit, self.careful_until)
            elif unit[0].form is Form.LOOP:
                part = parts.part_for(4 * len(unit))
                FusedLoop(slots, part, unit, turns, self.careful_until).write()
            else:
                self._write_calls(slots, parts.part_for(len(unit)), unit)
        if fills := list(slots.to_fill()):
            part = parts.put_first()
            for rows in fills:
                write_fill(part, rows)
        return parts

    def _write_calls(self, slots: Slots, part: Part, unit: list[Step]) -> None:
        for step in unit:
            for access in (*step.inputs, *[step.out] * step.accumulates):
                slots.need_in_memory(access)
            slots.mark_written(step.out)
            if step.index in self._loops:
                self._write_loop(part, step)
            else:
                part.interpret(evaluate.address, step.index, step.index + 1)

    def _write_loop(self, part: Part, step: Step) -> None:
        (linked, body), builder = self._loops[step.index], part.builder
        machine = body.write_turns(linked, step.index < self.careful_until)
        starts = [part.at(part.base(x.block, x.pace), x.offset) for x in (step.out, *step.inputs)]
        c_call(
            builder, I64(run_turns.address), I64, I64(linked.address),
            builder.ptrtoint(machine, I64), builder.add(part.frame, I64(self._loop_offset)),
            *(builder.ptrtoint(start, I64) for start in starts), I64(0), I64(linked.loop.turns),
        )  # fmt: skip
