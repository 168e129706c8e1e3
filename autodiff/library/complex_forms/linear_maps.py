"""The functions that are linear in each of some operands, and so can be applied to their parts.

Each is described by its parameters, in order. Those in capitals are the operands, and those after a
star are keywords only. A call with any other argument is refused.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.interception.adoption.arrays import refuse_write
from autodiff.library.complex_forms.admission import (
    admit,
    admit_as_written,
    admit_method,
    as_registered,
    call_on_parts,
    refuse_call,
)
from autodiff.library.numpy_functions.signatures import if_present, stored_in
from autodiff.tracing.complex_values import (
    COMPLEX,
    TracedComplexArray,
    from_parts,
    holds_complex,
    lift_any,
    part_of_each,
    parts_of,
    view_through,
)

#: Takes the function with its settings bound, and then the operands.
Method = Callable[..., Any]
_NO_VALUE = vars(np)["_NoValue"]


def admit_with(method: Method, table: dict[Any, str]) -> None:
    """Admit each function of `table`, which gives its parameters."""
    for function, parameters in table.items():
        admit(function, functools.partial(_call, method, function, parameters))


def _call(method: Method, function: Any, parameters: str, /, *args: Any, **kwargs: Any) -> Any:
    by_place, _, keywords = (text.split() for text in parameters.partition("*"))
    names = {name.lower(): name for name in (*by_place, *keywords)}
    out, dtype = kwargs.pop("out", None), kwargs.pop("dtype", None)
    kwargs = {key: value for key, value in kwargs.items() if value is not _NO_VALUE}
    if dtype is not None and np.dtype(dtype) != COMPLEX:
        refuse_call(function, " and dtype=")
    if len(args) > len(by_place):
        refuse_call(function, " and so many positional arguments")
    for key in kwargs.keys() - names.keys():
        refuse_call(function, f" and {key}=")
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    operands = {}  # in the order of the parameters
    for key, name in (dict[Any, str](enumerate(by_place)) | names).items():
        value = given.get(key)
        if name.isupper() and value is not None:
            operands[key] = value
        elif holds_complex([value]):
            refuse_call(function, f" as its argument {name}")

    def bound(*replacements: Any) -> Any:
        arguments = given | dict(zip(operands, replacements, strict=True))
        positional = [arguments.pop(place) for place in range(len(args))]
        return call_on_parts(function, *positional, **arguments)

    return stored_in(out, function, method(bound, *operands.values()))


def by_parts(function: Callable[..., Any], *operands: Any) -> Any:
    """For a function that is linear in all its operands together, with real coefficients."""
    real, imag = (function(*part_of_each(operands, part)) for part in (0, 1))
    if isinstance(real, (list, tuple)):
        return type(real)(map(from_parts, real, imag))
    view = view_through(operands[0], real) if operands else None
    return from_parts(real, imag) if view is None else view


def _summing(function: Callable[..., Any], operand: Any) -> Any:
    """NumPy's sums begin with +0.0, so they are never below a branch cut."""
    return by_parts(lambda part: 0.0 + function(part), operand)


def _pairing(function: Callable[..., Any], *operands: Any) -> Any:
    """For products without a sum. Their zeros have the signs that ``*`` gives."""
    (a, c), (b, d) = (part_of_each(operands, part) for part in (0, 1))
    return from_parts(function(a, c) - function(b, d), function(a, d) + function(b, c))


def _writing(function: Callable[..., Any], target: Any, source: Any) -> None:
    if not isinstance(target, TracedComplexArray):
        refuse_write("that is real, or was not made in this call")
    copy = from_parts(*parts_of(source))  # since it may be a view of the target
    for part, numbers in zip(target.parts(), parts_of(copy), strict=True):
        function(part, numbers)


def as_a_product(function: Callable[..., Any], *operands: Any, conjugated: int = -1) -> Any:
    """For a function that is linear in each operand, or in the conjugate of one."""
    choices = [parts_of(one)[: 1 + holds_complex([one])] for one in operands]
    sums: list[Any] = [None, None]
    for chosen in itertools.product(*(range(len(parts)) for parts in choices)):
        term = function(*(parts[k] for parts, k in zip(choices, chosen, strict=True)))
        if len(operands) == 1 and (view := view_through(operands[0], term)) is not None:
            return view
        power = sum(-k if place == conjugated else k for place, k in enumerate(chosen)) % 4  # of i
        before = sums[power % 2]
        if before is None:  # NumPy's sums begin with +0.0
            sums[power % 2] = term if not power else 0.0 + term if power < 2 else 0.0 - term
        else:
            sums[power % 2] = before + term if power < 2 else before - term
    return from_parts(sums[0], 0.0 if sums[1] is None else sums[1])


def _moving(function: Callable[..., Any], operand: Any) -> Any:
    """For a function that only moves elements, and may give views."""
    array = lift_any(operand)
    if isinstance(array, (np.ndarray, np.generic)):  # only a setting is traced
        return function(array)
    moved = function(array.pairs if isinstance(array, TracedComplexArray) else array.pairs[()])
    if isinstance(moved, (list, tuple)):
        return type(moved)(map(array.with_pairs, moved))
    return array.with_pairs(moved)


def _present(**table: str) -> dict[Any, str]:
    return {function: table[name] for name in table for function in if_present(name)}


# fmt: off
admit_with(_moving, {
    np.reshape: "A shape order * newshape copy", np.ravel: "A order", np.squeeze: "A axis",
    np.expand_dims: "A axis", np.broadcast_to: "ARRAY shape subok", np.transpose: "A axes",
    np.matrix_transpose: "X", np.linalg.matrix_transpose: "X", np.swapaxes: "A axis1 axis2",
    np.moveaxis: "A source destination", np.rollaxis: "A axis start", np.flip: "M axis",
    np.fliplr: "M", np.flipud: "M", np.rot90: "M k axes", np.copy: "A order subok",
    np.diagonal: "A offset axis1 axis2", np.linalg.diagonal: "X * offset",
    **dict.fromkeys((np.split, np.array_split), "ARY indices_or_sections axis"),
    **dict.fromkeys((np.hsplit, np.vsplit, np.dsplit), "ARY indices_or_sections"),
    **_present(unstack="X * axis"),
})
admit_with(by_parts, {
    np.concatenate: "ARRAYS axis", np.stack: "ARRAYS axis", np.block: "ARRAYS",
    **dict.fromkeys((np.hstack, np.vstack, np.dstack, np.column_stack), "TUP"),
    np.append: "ARR VALUES axis", np.delete: "ARR obj axis", np.tile: "A reps",
    np.repeat: "A repeats axis", np.roll: "A shift axis", np.resize: "A new_shape",
    np.take: "A indices axis * mode", np.take_along_axis: "ARR indices axis",
    np.compress: "condition A axis", np.extract: "condition ARR", np.where: "condition X Y",
    np.select: "condlist CHOICELIST DEFAULT", np.choose: "a CHOICES * mode",
    np.diag: "V k", np.diagflat: "V k", np.tril: "M k", np.triu: "M k",
    **dict.fromkeys((np.cumsum, np.add.accumulate), "A axis"),
    np.add.outer: "A B", np.subtract.outer: "A B",
    np.diff: "A n axis PREPEND APPEND", np.gradient: "F h0 h1 h2 * axis edge_order",
    np.linspace: "START STOP num endpoint * axis", np.interp: "x xp FP * period",
    # These are not linear, but they too treat each part by itself.
    np.round: "A decimals", np.around: "A decimals", np.nan_to_num: "X * nan posinf neginf",
    **_present(cumulative_sum="X * axis include_initial"),
})
admit_with(_summing, {
    **dict.fromkeys((np.sum, np.mean, np.add.reduce), "A axis * keepdims where"),
    np.trace: "A offset axis1 axis2", np.linalg.trace: "X * offset",
})
admit_with(_pairing, {
    **dict.fromkeys((np.outer, np.kron, np.multiply.outer), "A B"), np.linalg.outer: "X1 X2",
})
admit_with(_writing, {
    np.copyto: "DST SRC * where", np.fill_diagonal: "A VAL wrap", np.put: "A ind V mode",
    np.putmask: "A mask VALUES", np.add.at: "A indices B", np.subtract.at: "A indices B",
})
admit_with(as_a_product, {
    **dict.fromkeys((np.matmul, np.linalg.matmul, *if_present("matvec")), "X1 X2"),
    **dict.fromkeys((np.dot, np.inner), "A B"),
    np.tensordot: "A B axes", np.linalg.tensordot: "X1 X2 * axes", np.convolve: "A V mode",
    np.cross: "A B axisa axisb axisc axis", np.linalg.cross: "X1 X2 * axis",
})
admit_with(functools.partial(as_a_product, conjugated=0), {
    np.vdot: "A B", np.vecdot: "X1 X2 * axis", np.linalg.vecdot: "X1 X2 * axis",
    **_present(vecmat="X1 X2"),
})
admit_as_written(
    np.average, np.trapezoid, np.polyval, np.polyadd, np.polysub, np.polyder,
    np.atleast_1d, np.atleast_2d, np.atleast_3d, np.linalg.matrix_power, np.linalg.multi_dot,
    np.polyint, np.nansum, np.nanmean, np.cov, np.linalg.cond,
)
# fmt: on


def _einsum(*args: Any, out: Any = None, optimize: Any = False, **others: Any) -> Any:
    for name in others:
        refuse_call(np.einsum, f" and {name}=")
    places = [place for place, value in enumerate(args) if holds_complex([value])]

    def bound(*parts: Any) -> Any:
        given = dict(enumerate(args)) | dict(zip(places, parts, strict=True))
        return np.einsum(*given.values(), optimize=optimize)

    return stored_in(out, np.einsum, as_a_product(bound, *(args[place] for place in places)))


def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    return as_a_product(functools.partial(np.correlate, mode=mode), a, v, conjugated=1)


def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    is_linear = mode in ("constant", "edge", "wrap", "reflect", "symmetric")
    if not is_linear or not holds_complex([array]):
        refuse_call(np.pad, " as it is called here")
    if "constant_values" not in options:
        return by_parts(lambda part: np.pad(part, pad_width, mode, **options), array)

    def padded(part: Any, values: Any) -> Any:
        return np.pad(part, pad_width, mode, **options | {"constant_values": values})

    return by_parts(padded, array, options["constant_values"])


def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    if not holds_complex([arr]):  # whose dtype the result has
        refuse_call(np.insert, " for a real array")
    return by_parts(lambda part, new: np.insert(part, obj, new, axis), arr, values)


def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*map(np.shape, args))
    return tuple(np.broadcast_to(lift_any(array), shape) for array in args)


def _meshgrid(*xi: Any, **options: Any) -> tuple[Any, ...]:
    real, imag = (np.meshgrid(*part_of_each(xi, part), **options) for part in (0, 1))
    grids = zip(xi, real, imag, strict=True)
    return tuple(
        from_parts(x, y) if holds_complex([given]) else x.astype(np.result_type(lift_any(given)))
        for given, x, y in grids
    )


for _name in ("dot", "repeat", "take"):
    admit_method(np.ndarray, _name, as_registered)
admit_method(np.poly1d, "__call__", lambda polynomial, x: np.polyval(polynomial.coeffs, x))
admit(np.meshgrid, _meshgrid)
admit(np.einsum, _einsum)
admit(np.correlate, _correlate)
admit(np.pad, _pad)
admit(np.insert, _insert)
admit(np.broadcast_arrays, _broadcast_arrays)
