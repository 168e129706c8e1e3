"""Computes independent scalar uses of a long rule together, in the lanes of one vector.

A rule gives the same bits at any width, and additions to a slot keep their order.
"""

import collections
from collections.abc import Sequence

from llvmlite import ir

from autodiff.native.ir_values import DOUBLE, WIDTH, Value, Writer, shaped
from autodiff.rules import RULES
from autodiff.rules.table import DIVISION, LIBRARY
from autodiff.specialise.decoding import Form, Step
from autodiff.specialise.registers import Registers
from autodiff.tape.operations import Op

#: Fewer uses overlap in the processor as they are, and are spared the way into a vector and out.
_FEWEST = 4
_MOST_WAITING = 96  # steps, whose operands would otherwise crowd the registers
#: The C library's functions take one lane after another.
_LONG_RULES = {k for k, rule in enumerate(RULES) if rule.value and DIVISION < rule.cost < LIBRARY}


def _vector_rule(module: ir.Module, opcode: int, width: int) -> ir.Function:
    rule, kind = RULES[opcode], shaped(DOUBLE, width)
    assert rule.value is not None
    if (name := f"rule_{rule.name}_{width}") not in module.globals:
        function = ir.Function(module, ir.FunctionType(kind, [kind] * rule.arity), name)
        function.linkage, builder = "internal", ir.IRBuilder(function.append_basic_block())
        builder.ret(rule.value(*map(Writer(builder).wrap, function.args)).ir)
    return module.globals[name]


class Bundles:
    """Steps in a new `order`, in which a long rule waits for others. Arrays rule that out."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.order: list[Step] = []
        self._bundle_of: dict[int, list[Step]] = {}
        self._results: dict[int, Value] = {}
        uses = collections.Counter(step.op for step in steps if step.op in _LONG_RULES)
        self._rules = {opcode for opcode, count in uses.items() if count >= _FEWEST}
        queue = collections.deque(steps)
        if not self._rules or any(step.form is not Form.SCALAR for step in steps):
            self.order += steps
            return
        while queue:
            queue.extendleft(reversed(self._take_round(queue)))

    def _take_round(self, queue: collections.deque[Step]) -> list[Step]:
        """Order steps until a bundle is full. Returns those that had to wait for a bundle."""
        ready: dict[int, list[Step]] = collections.defaultdict(list)
        waiting: list[Step] = []
        late: set[int | None] = set()  # the addresses that they write; None for a guard's turn
        while queue and len(waiting) < _MOST_WAITING:
            step = queue.popleft()
            out = None if step.op == Op.GUARD else step.out.address
            if late and (out in late or any(one.address in late for one in step.inputs)):
                waiting.append(step)
                late.add(out)
            elif step.op in self._rules:
                ready[step.op].append(step)
                late.add(out)
                if len(ready[step.op]) == WIDTH:
                    break
            else:
                self.order.append(step)
        for bundle in ready.values():
            self.order += bundle
            self._bundle_of |= {step.index: bundle for step in bundle if len(bundle) >= _FEWEST}
        return waiting

    def __contains__(self, step: Step) -> bool:
        return step.index in self._bundle_of

    def result(self, step: Step, registers: Registers) -> Value:
        """The first step of a bundle computes it all."""
        if step.index not in self._results:
            bundle, writer = self._bundle_of[step.index], registers.writer
            width = WIDTH if len(bundle) > WIDTH // 2 else WIDTH // 2
            padded = (bundle + bundle)[:width]
            columns = zip(*(one.inputs for one in padded), strict=True)
            vectors = [registers.read([one.address for one in column]).ir for column in columns]
            rule = _vector_rule(writer.builder.module, step.op, width)
            lanes = writer.wrap(writer.builder.call(rule, vectors)).lanes()
            self._results |= {one.index: lane for one, lane in zip(bundle, lanes, strict=False)}
        return self._results[step.index]
