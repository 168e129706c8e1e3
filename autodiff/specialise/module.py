"""The LLVM module of a specialised program: its functions, their memory access, and its loading."""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from autodiff.native import internals
from autodiff.native.ir_values import DOUBLE, Value, Writer, select, shaped
from autodiff.native.memory import I64, c_call
from autodiff.specialise.light_builder import LightBuilder
from autodiff.tape.operands import TURN

#: Like `evaluate` and `push`: the program, the frame, the first instruction and the end.
_SIGNATURE = ir.FunctionType(I64, [I64] * 4)
_LONGEST_PART = 400


def _integer(number: int | ir.Value) -> ir.Value:
    return I64(number) if isinstance(number, int) else number


class Part:
    """One of the functions that a program is cut into. It returns the end, or a failed guard."""

    def __init__(self, module: ir.Module) -> None:
        self.function = ir.Function(module, _SIGNATURE, module.get_unique_name("part"))
        self.function.attributes.add("nounwind")
        self.program, self.frame, self.start, self.end = self.function.args
        self._entry = ir.IRBuilder(self.function.append_basic_block())
        self.builder = LightBuilder(self.function.append_basic_block())
        self._first_block = self.builder.block
        self._bases: dict[object, ir.Value] = {}
        self.length = 0

    def base(self, block: int, pace: int = 0) -> ir.Value:
        """The start of a block, moved on by `pace` for each turn. It is worked out once."""
        entry = self._entry
        if (block, pace) not in self._bases:
            start = entry.load(self.word(block))
            if pace:
                start = entry.add(start, entry.mul(entry.load(self.word(TURN)), I64(8 * pace)))
            self._bases[block, pace] = entry.inttoptr(start, DOUBLE.as_pointer())
        return self._bases[block, pace]

    def word(self, block: int) -> ir.Value:
        """A pointer to where the frame has the address of a block."""
        return self._entry.inttoptr(self._entry.add(self.frame, I64(8 * block)), I64.as_pointer())

    def set_turn(self, turn: ir.Value) -> None:
        """For the functions that this one goes on to call."""
        self.builder.store(turn, self.word(TURN))

    def if_asked_for(self, index: int) -> Any:
        """A context whose code is run only if this instruction is among those of the call."""
        start, end = map(Writer(self.builder).wrap, (self.start, self.end))
        return self.builder.if_then(((start <= index) & (end > index)).ir)

    def run(self, function: ir.Function) -> None:
        """Call another part."""
        reached = self.builder.call(function, self.function.args)
        self.leave_unless(self.builder.icmp_signed("==", reached, self.end), reached)

    def within_frame(self, offset: int, element: ir.Type) -> ir.Value:
        """A pointer to `offset` bytes into the frame."""
        if -offset not in self._bases:
            self._bases[-offset] = self._entry.inttoptr(
                self._entry.add(self.frame, I64(offset)), element.as_pointer()
            )
        return self._bases[-offset]

    def at(self, pointer: ir.Value, offset: int | ir.Value, element: ir.Type = DOUBLE) -> ir.Value:
        place = self.builder.element(pointer, offset)
        if element == pointer.type.pointee:
            return place
        return self.builder.bitcast(place, element.as_pointer())

    def load(self, pointer: ir.Value, offset: int | ir.Value, width: int = 1) -> ir.Value:
        return self.builder.read(self.at(pointer, offset, shaped(DOUBLE, width)))

    def load_at_entry(self, block: int, offset: int, width: int) -> ir.Value:
        """Load slots once, as the function begins."""
        place = self._entry.gep(self.base(block), [I64(offset)])
        pointer = self._entry.bitcast(place, shaped(DOUBLE, width).as_pointer())
        return self._entry.load(pointer, align=8)

    def store(self, pointer: ir.Value, offset: int | ir.Value, value: Value) -> None:
        self.builder.write(value.ir, self.at(pointer, offset, value.ir.type))

    def leave_unless(self, condition: ir.Value, reached: ir.Value) -> None:
        with self.builder.if_then(self.builder.not_(condition), likely=False):
            self.builder.ret(reached)

    def interpret(self, kernel: int, start: int | ir.Value, stop: int | ir.Value) -> None:
        """Hand instructions to the interpreter at the address `kernel`."""
        start, stop = _integer(start), _integer(stop)
        reached = c_call(self.builder, I64(kernel), I64, self.program, self.frame, start, stop)
        self.leave_unless(self.builder.icmp_signed("==", reached, stop), reached)

    def interpret_if_asked_for(self, kernel: int, first: int, last: int) -> None:
        """The same, for as many of those before `last` as are among the call's instructions."""
        start, end = map(Writer(self.builder).wrap, (self.start, self.end))
        start, stop = select(start > first, start, first), select(end < last, end, last)
        with self.builder.if_then((start < stop).ir):
            self.interpret(kernel, start.ir, stop.ir)

    @contextlib.contextmanager
    def loop(
        self, stop: int | ir.Value, step: int = 1, carried: Sequence[Value] = ()
    ) -> Iterator[tuple[ir.Value, list[Value]]]:
        """A loop of at least one turn. The body replaces the entries of its list."""
        builder, before = self.builder, self.builder.block
        builder.branch(body := builder.append_basic_block())
        builder.position_at_end(body)
        starts = [I64(0), *(value.ir for value in carried)]
        counter, *merged = phis = [builder.phi(start.type) for start in starts]
        values = [Value(Writer(builder), phi) for phi in merged]
        yield counter, values
        following = builder.add(counter, I64(step))
        for phi, start, end in zip(phis, starts, [following, *(v.ir for v in values)], strict=True):
            phi.add_incoming(start, before)
            phi.add_incoming(end, builder.block)
        after = builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", following, _integer(stop)), body, after)
        builder.position_at_end(after)

    def finish(self) -> None:
        self._entry.branch(self._first_block)
        self.builder.ret(self.end)


class Parts:
    """Code that runs in order, cut into functions that LLVM compiles quickly."""

    def __init__(self, module: ir.Module) -> None:
        self.module, self._parts = module, [Part(module)]

    def part_for(self, length: int) -> Part:
        """Where to write the next unit of so many instructions."""
        if self._parts[-1].length and self._parts[-1].length + length > _LONGEST_PART:
            self._parts.append(Part(self.module))
        self._parts[-1].length += length
        return self._parts[-1]

    def put_first(self) -> Part:
        """A new part, which runs before all that has been written."""
        self._parts.insert(0, Part(self.module))
        return self._parts[0]

    def finish(self, turns: int = 1) -> ir.Function:
        """The function that runs it all, so many times."""
        whole = Part(self.module)
        with whole.loop(turns) if turns > 1 else contextlib.nullcontext() as counters:
            if counters:
                whole.set_turn(counters[0])
            for part in self._parts:
                part.finish()
                part.function.linkage = "internal"
                whole.run(part.function)
        whole.finish()
        return whole.function


# Freeing an engine takes LLVM's lock, which a finalizer must not do: it may run on the main thread,
# under Ctrl-C. So the engines are owned here, and each compile frees those that nothing uses.
_engines: dict["weakref.ref[MachineCode]", llvm.ExecutionEngine] = {}
_unused: list["weakref.ref[MachineCode]"] = []


class MachineCode:
    """Compiled functions, whose memory is freed by the first compile after this object has gone."""

    def __init__(self, module: ir.Module) -> None:
        triple, processor, features = internals.target()
        module.triple, text = triple, str(module)
        with internals.compiler_lock:
            while _unused:
                _engines.pop(_unused.pop()).close()
            # A context of its own takes the module's types and constants with it.
            context = llvm.create_context()
            parsed = llvm.parse_assembly(text, context)
            machine = llvm.Target.from_triple(triple).create_target_machine(
                processor, features, opt=1, **internals.jit_options()
            )
            self._engine = llvm.create_mcjit_compiler(parsed, machine)
            _engines[weakref.ref(self, _unused.append)] = self._engine
            self._engine.finalize_object()
            self._engine.remove_module(parsed)
            parsed.close()
            context.close()

    def address(self, name: str) -> int:
        with internals.compiler_lock:
            return self._engine.get_function_address(name)
