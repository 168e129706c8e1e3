"""Varies the operands of a case: their values, dtypes and layouts, and how they get to it."""

from typing import NamedTuple

import numpy as np

#: Each gives the same values in another layout, but the last, which repeats the first row.
LAYOUTS = {
    "C": lambda a: a.copy(),
    "Fortran": lambda a: a.T.copy().T,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "strided": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "broadcast": lambda a: np.broadcast_to(a[:1].copy(), a.shape),
}
_INTEGERS = ["i1", "u1", "i2", "i4", "u4", "i8", "i8", "u8", "?"]
_FLOATS = ["f4", "f4", "f2", "g"]
_SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]


class Operand(NamedTuple):
    value: np.ndarray
    role: str = "traced"  # or "captured", "argument" (in a config's args) or "stored" (in a buffer)
    layout: str = "C"

    def laid_out(self, array):
        return LAYOUTS[self.layout](array) if array.ndim else array[()]

    def plain(self):
        return self.laid_out(self.value)


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _floats(rng, given, case, kind, scale):
    """The kinds that start from the example keep its structure, such as symmetry or order."""
    shape, reach = given.shape, case.decades
    if kind == "scaled":
        return given * scale
    if kind == "each scaled":
        return given * 10.0 ** rng.integers(-reach, reach + 1)
    if kind == "graded":
        lines = [length if rng.random() < 0.6 else 1 for length in shape]
        return given * 10.0 ** rng.integers(-min(reach, 12), min(reach, 12) + 1, lines)
    if kind == "wild":
        return given * 10.0 ** rng.choice([-reach, -reach // 2, 0, reach // 2, reach], shape)
    if kind == "ties":
        return np.round(given * 2) / 2 if rng.random() < 0.5 else rng.integers(-2, 3, shape) * 1.0
    if kind == "special":
        values = rng.choice(_SPECIAL[: 4 if case.finite else None], 2)
        return np.where(
            rng.random(shape) < _pick(rng, [0.1, 0.4]), rng.choice(values, shape), given
        )
    return rng.normal(size=shape) if kind == "fresh" else given


def _integers(rng, given, dtype):
    """Near the example, or near where `dtype` or a double runs out."""
    whole = np.rint(np.nan_to_num(given * (3 if given.dtype.kind == "f" else 1)).clip(-100, 100))
    if dtype.kind == "b":
        return whole > 0
    whole = (abs(whole) if dtype.kind == "u" else whole).astype(dtype)
    if given.dtype.kind != "f" or rng.random() < 0.5:
        return whole  # The example's integers may be counts, and a huge one would fill the memory.
    top = np.iinfo(dtype).max
    return whole + dtype.type(min(top - 100, _pick(rng, [top, 2**53, 2**52, 2**31])))


def varied(rng, case):
    """Operands for `case`, of which at least one is not captured."""
    kinds = ["example", "fresh", "scaled", "each scaled", "graded", "wild", "ties", "ties"]
    kind = _pick(rng, [*kinds, "special", "special", "special"])
    scale = 10.0 ** (case.decades * _pick(rng, [-1, -0.8, -0.5, -0.1, 0.01, 0.1, 0.5, 0.8, 1]))
    other_dtypes = _pick(rng, [0, 0, 0, 0.5, 1])
    examples = [np.asarray(one) for one in case.operands()]
    followed, operands = rng.integers(max(len(examples), 1)), []
    for k, value in enumerate(examples):
        is_float = value.dtype.kind == "f"
        if rng.random() >= other_dtypes:
            value = _floats(rng, value, case, kind, scale) if is_float else value
        elif is_float and rng.random() < 0.5:
            value = _floats(rng, value, case, _pick(rng, ["example", "ties"]), 1)
            value = np.asarray(value).astype(_pick(rng, _FLOATS))
        elif value.dtype.kind != "b":
            value = _integers(rng, value, np.dtype(_pick(rng, _INTEGERS)))
        roles = ["traced"] * 4 + ["argument"] + ["captured"] * (0 if k == followed else 4)
        roles += ["stored"] * 2 * (value.dtype.char == "f")
        layout = _pick(rng, ["C", "C", *LAYOUTS])
        operands.append(Operand(np.asarray(value), _pick(rng, roles), layout))
    return operands
