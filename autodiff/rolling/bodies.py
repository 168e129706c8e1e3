"""Writes the loop for a run: its feeds, its states, its body and its rows."""

import dataclasses
from collections.abc import Callable

import numpy as np

from autodiff.loops.drafts import Draft
from autodiff.loops.simplifying import write_narrowed
from autodiff.rolling.assembling import (
    Assembler,
    are_constants,
    constants_at,
    core_of,
    new_like,
)
from autodiff.rolling.intervals import Intervals, spread
from autodiff.rolling.reads import VARIES, age_and_slot, key_of
from autodiff.rolling.relocation import Exports, Relocation
from autodiff.rolling.wiring import FIRST_VARIABLE, Wiring
from autodiff.rules import OPCODE
from autodiff.tape.builder import LARGE
from autodiff.tape.format import fields, instruction, operands
from autodiff.tape.opcodes import ACTIVE, is_rule
from autodiff.tape.operands import (
    FIXED_BLOCKS,
    LITERALS,
    RULE_CONSTANTS,
    ZERO,
    Operand,
    block_of,
    moved,
    offset_of,
    view_number,
    with_view,
)
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided, packed
from autodiff.tape.tape import Tape

#: Besides the rules, these let no NaN into a derivative from a result that nothing uses.
_HAVE_STRONG_ZEROS = Op.AXPY, Op.MATMUL, Op.GATHER, Op.CUMSUM
_MOST_IN_PLACE = 8  # moving feeds


class LoopWriter:
    """For one run. What has to be gathered for its feeds is appended to the tape `around` it."""

    def __init__(
        self, around: Assembler, wiring: Wiring, exports: Exports, relocation: Relocation
    ) -> None:
        self._around, self._wiring, self._exports = around, wiring, exports
        self._relocation, self._template = relocation, wiring.template
        self._tape = wiring.template.signatures.tape
        self._draft = Draft(self._template.turns)
        self._body = self._draft.body
        self._body.allocate(self._template.size)
        self._within = Assembler(self._body, [self._template.size])
        self._masks: dict[bytes, Operand] = {}
        #: The body's address for each part.
        self._addresses = np.zeros(len(wiring.keys), int)

    def write(self, roll: Callable[[Tape], Tape]) -> bool:
        """Append the loop, if anything is read of it. `roll` finds the loops in its body.

        Tells whether the run is done with. It is not if the body needs so many copies and choices
        that it saves little. So bodies within bodies get ever shorter.
        """
        exports, cuts = self._exports, self._template.cuts
        finals, rows = exports.finals(), exports.rows()
        if not len(finals) and not len(rows):
            exports.settle(*np.zeros((3, 0), int))
            return True
        self._feed_fixed()
        self._feed_moving()
        state_bundles, row_bundles = self._feed_states(finals), rows.bundles(0 * rows.sizes)
        self._write_code()
        states, kept = list(map(self._next_state, state_bundles)), map(rows.members, row_bundles)
        loop = self._draft.finish(states, [(self._within.in_a_row(s), len(s)) for s in kept])
        if 2 * len(loop.body.code) > cuts[-1] - cuts[0]:
            return False
        loop = dataclasses.replace(loop, body=roll(loop.body))

        read = set(self._states.numbers(finals.starts).tolist())
        wanted = [k for k, one in enumerate(state_bundles) if not read.isdisjoint(one.tolist())]
        wanted += range(len(states), len(loop.body.outputs))
        results = write_narrowed(self._around.builder, loop, wanted)
        ends, (starts, paces) = np.zeros_like(self._held), np.zeros((2, len(rows)), int)
        for k, bundle in enumerate(state_bundles):
            ends[bundle] = results.get(k, ZERO) + self._states.offsets(bundle)
        for k, bundle in enumerate(row_bundles, len(states)):
            starts[bundle], paces[bundle] = (
                results[k] + rows.offsets(bundle),
                rows.sizes[bundle].sum(),
            )
        exports.settle(self._states.translated(finals.starts, ends), starts, paces)
        return True

    def _feed(self, slots: np.ndarray) -> Operand:
        """The body's address for a vector of slots outside, or for a row of them in each turn."""
        source: int | np.ndarray
        if are_constants(self._tape, slots).all():
            source = constants_at(self._tape, slots)
        else:
            source = self._around.in_a_row(self._relocation(slots))
        return self._draft.feed(source, slots.shape[-1], moves=slots.ndim > 1)

    def _feed_fixed(self) -> None:
        keys, lengths, tape = self._wiring.keys, self._wiring.lengths, self._tape
        is_known = (keys >= 0) & (block_of(keys) == RULE_CONSTANTS)
        self._addresses[is_known] = keys[is_known]
        parts = np.flatnonzero((keys >= 0) & ~is_known)
        is_constant = are_constants(tape, keys[parts])
        for some, are_known in ((parts[is_constant], True), (parts[~is_constant], False)):
            read = Intervals(keys[some], lengths[some], joined=True)
            places = self._constants(read) if are_known else self._fixed_feeds(read)
            self._addresses[some] = read.translated(keys[some], places)

    def _constants(self, read: Intervals) -> np.ndarray:
        places = np.zeros(len(read), int)
        is_large = (read.sizes >= LARGE) & (block_of(read.starts) >= FIXED_BLOCKS)
        for k in np.flatnonzero(is_large):
            data = np.asarray(self._tape.blocks[block_of(read.starts[k])])
            places[k] = moved(self._body.shared(data), offset_of(read.starts[k]))
        if len(small := np.flatnonzero(~is_large)):
            start = self._body.constant(constants_at(self._tape, read.members(small)))
            places[small] = start + read.offsets(small)
        return places

    def _fixed_feeds(self, read: Intervals) -> np.ndarray:
        places = np.zeros(len(read), int)
        for bundle in read.bundles(block_of(read.starts)):
            places[bundle] = self._feed(read.members(bundle)) + read.offsets(bundle)
        return places

    def _feed_moving(self) -> None:
        """One table for all that comes from the same blocks, so data gets no derivatives."""
        moving, lengths = self._wiring.moving, self._wiring.lengths
        if not moving:
            return
        parts, starts = np.array(list(moving)), np.array(list(moving.values()))
        seen: dict[tuple[int, bytes], int] = {}
        columns = zip(lengths[parts].tolist(), map(np.ndarray.tobytes, starts), strict=True)
        twins = np.array([seen.setdefault(column, k) for k, column in enumerate(columns)])
        distinct = np.array(list(seen.values()))
        starts, sizes = starts[distinct], lengths[parts[distinct]]
        blocks = np.where(are_constants(self._tape, starts), LITERALS, block_of(starts))
        is_data = (blocks == LITERALS).all(1)
        labels = blocks.min(1) * len(self._tape.blocks) + blocks.max(1)
        in_place = np.flatnonzero((np.diff(starts) == sizes[:, None]).all(1) & ~is_data)
        if len(in_place) <= _MOST_IN_PLACE:
            labels[in_place] = -1 - in_place
        for label in np.unique(labels):
            some = np.flatnonzero(labels == label)
            if not is_data[some[0]]:  # the rows of a matrix may then need no copy
                some = some[np.argsort(starts[some, 0], kind="stable")]
            within = spread(np.zeros_like(some), sizes[some])
            start = self._feed(np.repeat(starts[some].T, sizes[some], 1) + within)
            self._addresses[parts[distinct[some]]] = start + np.cumsum(sizes[some]) - sizes[some]
        self._addresses[parts] = self._addresses[parts[twins]]

    def _feed_states(self, finals: Intervals) -> list[np.ndarray]:
        """A value of some age is a state, and so is each younger one that it passes through."""
        wiring, template = self._wiring, self._template
        parts = np.flatnonzero(wiring.keys < VARIES)
        ages, slots = age_and_slot(template, np.append(wiring.keys[parts], finals.starts))
        counts = np.where(ages < FIRST_VARIABLE, ages, 1)
        keys = key_of(template, spread(ages - counts + 1, counts), np.repeat(slots, counts))
        lengths = np.repeat(np.append(wiring.lengths[parts], finals.sizes), counts)
        self._states = states = Intervals(keys, lengths)
        first, offsets = np.full(states.sizes.sum(), ZERO), states.offsets()
        keys, lengths, sources = wiring.beginnings.T
        first[spread(states.translated(keys, offsets), lengths)] = spread(sources, lengths)
        #: The body's address for each interval of the states.
        self._held = np.zeros(len(states), int)
        ages, slots = age_and_slot(template, states.starts)
        bundles = states.bundles(np.where(ages < FIRST_VARIABLE, template.section_of(slots), -ages))
        for bundle in bundles:
            start = self._feed(first[spread(offsets[bundle], states.sizes[bundle])])
            self._held[bundle] = start + states.offsets(bundle)
        self._addresses[parts] = self._inside(wiring.keys[parts])
        return bundles

    def _inside(self, keys: np.ndarray) -> np.ndarray:
        ages, addresses = age_and_slot(self._template, keys)
        addresses[ages > 0] = self._states.translated(keys[ages > 0], self._held)
        return addresses

    def _next_state(self, bundle: np.ndarray) -> tuple[Operand, Operand]:
        """Its feed, and what it holds next. It stays as it is in a turn that does not write it."""
        template, keys, sizes = (
            self._template,
            self._states.starts[bundle],
            self._states.sizes[bundle],
        )
        ages, slots = age_and_slot(template, keys)
        if ages[0] < FIRST_VARIABLE:
            writes = [(template.section_of(slots[0]), self._inside(keys - template.size))]
        else:
            sections, distances = self._wiring.variables[ages[0] - FIRST_VARIABLE]
            writes = list(zip(sections, np.add.outer(distances, slots), strict=True))
        old = new = packed(self._held.item(bundle[0]), (1, int(sizes.sum())))
        is_always_written = template.present[[section for section, _ in writes]].any(0).all()
        for section, starts in writes:
            made = old._replace(address=self._within.in_a_row(spread(starts, sizes)))
            is_first = is_always_written and new is old
            new = made if is_first else self._where(template.present[section], made, new)
        return old.address, new.address

    def _apply(self, rule: str, *arrays: Strided) -> Strided:
        """A rule's result, laid out as the last array is."""
        result = new_like(self._body, arrays[-1])
        self._body.emit(OPCODE[rule], *(self._body.array(core_of(a)) for a in (result, *arrays)))
        return result

    def _where(self, turns: np.ndarray, then: Strided, otherwise: Strided) -> Strided:
        if turns.all():
            return then
        if (key := turns.tobytes()) not in self._masks:
            self._masks[key] = self._draft.feed(turns.astype(float), 1, moves=True)
        return self._apply("where", packed(self._masks[key], (1, 1)), then, otherwise)

    def _part(self, part: int, model: Strided) -> Strided:
        """Where a part is, as an array like `model`, which begins at slot 0."""
        if part not in self._wiring.choices:
            return model._replace(address=self._addresses.item(part) - model.span.start)
        usual, *others = self._wiring.choices[part]
        array = self._part(usual.part, model)
        for other, turns in others:
            array = self._where(turns, self._part(other, model), array)
        return array

    def _operand(self, read: int, op: int) -> Operand:
        wiring = self._wiring
        model, first = (
            wiring.reads.arrays[wiring.reads.view_of[read]],
            wiring.reads.parts.item(read),
        )
        if not wiring.reads.is_split[read]:
            return self._body.array(self._part(first, model))
        slots = self._addresses[first : first + core_of(model).size].copy()
        for part in wiring.choices:
            if first <= part < first + len(slots):
                slots[part - first] = self._part(part, packed(Operand(0), (1, 1))).address
        return self._within.operand(slots, model, op)

    def _shielded(self, operand: Operand, turns: np.ndarray) -> Operand:
        """The same numbers, with a derivative only in these turns."""
        array = self._body.array_of(operand)
        if array.block == LITERALS:
            return operand
        return self._body.array(self._where(turns, array, self._apply("detach", array)))

    def _translated_code(self) -> np.ndarray:
        """The body's instructions, of which those that need no others before them are complete."""
        wiring, body, code = self._wiring, self._body, self._template.code.copy()
        views, which = np.unique(view_number(operands(code)), return_inverse=True)
        arrays = [self._tape.array_of(with_view(0, view)) for view in views.tolist()]
        views = np.array([view_number(body.array(array)) for array in arrays])
        steps, k = np.divmod(wiring.reads.places, 3)
        operands(code)[steps, 1 + k] = self._addresses[wiring.reads.parts] - wiring.reads.lows
        operands(code)[:] = with_view(operands(code), views[which].reshape(-1, 4))
        sites, which = np.unique(fields(code)["site"], return_inverse=True)
        sites = np.array([body.add_site(self._tape.sites[site]) for site in sites.tolist()])
        fields(code)["site"] = sites[which]
        return code

    def _write_code(self) -> None:
        wiring, body, template = self._wiring, self._body, self._template
        code, steps = self._translated_code(), wiring.reads.places[::3] // 3
        code, ops = code[steps], fields(code)["op"][steps]
        sections = np.searchsorted(template.heads, steps, "right") - 1
        is_exposed = ~(is_rule(ops) | np.isin(ops, _HAVE_STRONG_ZEROS))
        is_exposed &= template.runs_before[sections, -1] < template.turns
        is_open = (
            wiring.reads.is_split | np.isin(wiring.reads.parts, list(wiring.choices))
        ).reshape(-1, 3)
        done = 0
        for i in np.flatnonzero(is_open.any(1) | is_exposed).tolist():
            body.extend(code[done:i])
            step, done = instruction(code, i), i + 1
            body.site, read = step.site, [step.a, step.b, step.c]
            for k in range(3):
                if is_open[i, k]:
                    read[k] = self._operand(3 * i + k, step.op)
                if is_exposed[i] and ACTIVE[step.op] >> k & 1:
                    read[k] = self._shielded(read[k], template.present[sections[i]])
            body.emit(step.op, step.out, read[0], read[1], read[2], step.flags)
        body.extend(code[done:])
        body.site = 0
