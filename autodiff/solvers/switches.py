"""Finds where a body can jump: its comparisons, its roundings and their kin.

Each entry of such an instruction is a *switch*. It has a *side*, which is constant between jumps,
and a *level*, a smooth function whose passing of some constant is what changes the side.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from autodiff.loops.kinks_in_loops import KinksAnywhere
from autodiff.passes.splice import copy_slots
from autodiff.passes.varying import Varying
from autodiff.rules import OPCODE
from autodiff.solvers.body import CACHED, Body, Columns, joined, written
from autodiff.tape.builder import Builder
from autodiff.tape.format import fields, instructions
from autodiff.tape.operations import Op
from autodiff.tape.tape import Tape
from autodiff.tracing.primitives import rule

_COMPARISONS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"
_STEPS = "sign", "heaviside", "signbit", "floor", "ceil", "trunc", "rint", "gammasgn"
#: By opcode, the side and the level, from the operands and the result.
_FORMULAS: dict[int, Callable[[Any, Any, Any], tuple[Any, Any]]] = {
    **{OPCODE[name]: lambda a, b, y: (y, a - b) for name in _COMPARISONS},
    **{OPCODE[name]: lambda a, b, y: (y, a) for name in _STEPS},
    **{
        OPCODE[name]: lambda a, b, y: (np.rint((a - y) / b), a / b)
        for name in ("fmod", "remainder")
    },
    OPCODE["floor_divide"]: lambda a, b, y: (y, a / b),
    OPCODE["copysign"]: lambda a, b, y: (rule("signbit", b), b),
    OPCODE["arctan2"]: lambda a, b, y: (rule("signbit", a), a),
    OPCODE["index"]: lambda a, b, y: (np.floor(a), a),
    # Which entries have changed places is not followed, so a derivative across this is NaN.
    **dict.fromkeys((Op.ARGSORT, Op.ROW_ARGMAX, Op.ROW_ARGMIN), lambda a, b, y: (y, np.nan * a)),
}
_ABSOLUTE, _DIVIDE, _ARCTAN = (OPCODE[name] for name in ("absolute", "divide", "arctan"))
#: These count only in ``v / abs(v)`` and ``arctan(y / v)``, which jump where v is zero.
_BESIDE_DIVISIONS: dict[int, Callable[[Any, Any, Any], tuple[Any, Any]]] = {
    _ABSOLUTE: lambda a, b, y: (rule("signbit", a), a),
    _DIVIDE: lambda a, b, y: (rule("signbit", b), b),
}
#: Two relative distances, both beyond rounding. A jump is as large at the nearer.
_NEAR, _FAR = 1e-10, 1e-6
#: How far a point is moved, to see whether that takes it off a kink.
NUDGE = 1e-6


class Switches(NamedTuple):
    """Two bodies with the inputs of the original, and an output for each switch."""

    sides: Body
    levels: Body


def _slots_of(tape: Tape, *ops: int) -> Iterator[tuple[int, np.ndarray]]:
    """For each such instruction its opcode, and rows for `a`, `b` and the result."""
    for step in instructions(tape.code[np.isin(fields(tape.code)["op"], ops)]):
        places = np.broadcast_arrays(*map(tape.addresses, (step.a, step.b, step.out)))
        yield step.op, np.reshape(places, (3, -1))


def _beside_divisions(tape: Tape, columns: Columns) -> list[tuple[int, np.ndarray]]:
    sizes, angles, ratios = (
        np.hstack([np.empty((3, 0), np.int64), *(slots for _, slots in _slots_of(tape, op))])
        for op in (_ABSOLUTE, _ARCTAN, _DIVIDE)
    )
    if not (ratios.size and sizes.size + angles.size):
        return []
    ratios = ratios[:, Varying(tape, columns).among(ratios[1])]
    return [
        (_ABSOLUTE, sizes[:, np.isin(sizes[2], ratios[:2])]),
        (_DIVIDE, ratios[:, np.isin(ratios[2], angles[0])]),
    ]


def _slots_of_switches(body: Body, columns: Columns) -> dict[int, np.ndarray]:
    """By opcode, rows for `a`, `b` and the result, of those that vary with these inputs."""
    tape, found = body.tape, dict[int, list[np.ndarray]]()
    candidates = [*_slots_of(tape, *_FORMULAS), *_beside_divisions(tape, columns)]
    varying = Varying(tape, columns) if candidates else None
    for op, slots in candidates:
        assert varying is not None
        if (chosen := varying.among(slots[:2]).any(axis=0)).any():
            found.setdefault(op, []).append(slots[:, chosen])
    return {op: np.hstack(parts) for op, parts in found.items()}


@functools.lru_cache(CACHED)
def has_switches(body: Body, columns: Columns) -> bool:
    """Whether any varies with these inputs."""
    return bool(_slots_of_switches(body, columns))


def size_of_jump(across: Callable[[float], Any], value: Any) -> Any:
    """`across` gives the change of a value over a relative distance. Zero if that is smooth."""
    near, far = abs(across(_NEAR)), abs(across(_FAR))
    return np.where(near > 0.1 * far + 1e-12 * abs(value), near, 0.0)


@functools.lru_cache(CACHED)
def kink_counter(body: Body) -> Body | None:
    """If it has kinks, a body that tells how many of them its inputs are exactly at."""
    kinks = KinksAnywhere(body.unguarded)
    return Body(kinks.counted()) if kinks else None


def uses_the_time(body: Body) -> bool:
    """Whether it has a slope in its first input."""
    tape = body.tape
    return bool(Varying(tape, [0]).among(tape.addresses(tape.outputs[0])).any())


def is_smooth_and_autonomous(body: Body) -> bool:
    return not (uses_the_time(body) or has_switches(body, tuple(range(body.input_count))))


def switches_of(body: Body, columns: Columns) -> Switches:
    """Those that vary with these inputs, of which there is one at least."""
    found, tape = _slots_of_switches(body, columns), body.unguarded
    builder, slots = Builder.after(tape), np.hstack(list(found.values())).ravel()
    builder.extend(tape.code)
    output = builder.vector(copy_slots(builder, builder.allocate(len(slots)), slots), len(slots))
    operands = Body(builder.revise(tape, builder.take_code())._replace(outputs=(output,)))

    def formulas(which: int, x: Any) -> Any:
        table, parts = operands(x).reshape(3, -1), []
        for op, own in found.items():
            parts.append((_FORMULAS | _BESIDE_DIVISIONS)[op](*table[:, : own.shape[1]])[which])
            table = table[:, own.shape[1] :]
        return joined(*parts)

    return Switches(*(written(functools.partial(formulas, k), body.input_count) for k in (0, 1)))
