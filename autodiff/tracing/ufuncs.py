"""Calls of ufuncs on traced values, with NumPy's rules for dtypes, ``out=`` and ``where=``."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from autodiff.rules import OPCODE
from autodiff.tracing import float_errors, narrow_floats, precision
from autodiff.tracing.complex_values import (
    COMPLEX,
    TracedComplexArray,
    from_parts,
    holds_complex,
    parts_of,
)
from autodiff.tracing.dtypes import EXACT, NARROW, fits_doubles, is_narrow
from autodiff.tracing.float_errors import raising_under, settings
from autodiff.tracing.lifting import (
    concrete,
    has_derivative,
    lift,
    name_of,
    recording_of,
    without_a_rule,
)
from autodiff.tracing.primitives import elementwise, rule, square, total
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import implementation_of, on_complex_call, on_subtraction
from autodiff.tracing.small_arrays import NUMBERS, short_product
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import FLOAT, TRUTH, TracedArray, TracedScalar, Tracer
from autodiff.tracing.unlisted import TracedResult

#: NumPy's ufuncs that are rules. Other libraries' are in the registry.
RULE_OF = {
    getattr(np, name): op for name, op in OPCODE.items() if type(getattr(np, name, 0)) is np.ufunc
}
RULE_OF[np.fabs], RULE_OF[np.conjugate] = OPCODE["absolute"], OPCODE["positive"]
RULE_OF[np.float_power] = OPCODE["power"]
_TRUTHS = frozenset(ufunc for ufunc in RULE_OF if {"d->?", "dd->?"} & set(ufunc.types))
_ON_TRUTHS = {
    np.add: np.logical_or, np.multiply: np.logical_and, np.invert: np.logical_not,
    np.bitwise_or: np.logical_or, np.bitwise_and: np.logical_and, np.bitwise_xor: np.logical_xor,
}  # fmt: skip
_ON_INTEGERS = frozenset({
    np.add, np.subtract, np.multiply, np.negative, np.positive, np.absolute, np.square, np.sign,
    np.maximum, np.minimum, np.fmax, np.fmin, np.floor_divide, np.remainder, np.fmod,
    np.floor, np.ceil, np.trunc,
})  # fmt: skip
#: The classes whose dtype counts in NumPy's promotion, as that of a Python float does not.
_STRONG = frozenset({TracedArray, TracedResult, TracedScalar, np.ndarray, np.float64})
#: For `on_doubles`: the opcode, the dtype of the result, and the number of operands.
_PLAIN = {
    ufunc: (opcode, TRUTH if ufunc in _TRUTHS else FLOAT, ufunc.nin)
    for ufunc, opcode in RULE_OF.items()
    if ufunc not in (np.square, np.equal, np.not_equal)
}


def on_doubles(ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
    """`call` in the commonest case, with none of its questions about types; otherwise None."""
    entry = _PLAIN.get(ufunc)
    if entry is None:
        return short_product(*inputs) if ufunc is np.matmul and len(inputs) == 2 else None
    opcode, dtype, count = entry
    if len(inputs) != count or raising_under(settings()):
        return None
    is_traced = has_data = False
    for given in inputs:
        kind = type(given)
        if kind not in NUMBERS:
            if kind not in _STRONG or given.dtype is not FLOAT:
                return None
            if kind is np.ndarray:
                has_data = True
            else:
                is_traced = True
    if not is_traced:
        return None
    if has_data and ufunc is np.subtract:
        on_subtraction.call(*inputs)
    return power(*inputs) if ufunc is np.power else elementwise(opcode, inputs, dtype)


def call(ufunc: np.ufunc, *inputs: Any, **options: Any) -> Any:
    """``ufunc(*inputs, **options)``, where something is traced."""
    if options or len(inputs) > ufunc.nin:
        return _with_options(ufunc, inputs, options)
    if (result := on_doubles(ufunc, inputs)) is not None:
        return result
    if holds_complex(inputs):
        return on_complex_call.call(ufunc, inputs, {}) if holds_traced(inputs) else ufunc(*inputs)
    opcode = RULE_OF.get(ufunc)
    if opcode is None and (implementation := implementation_of(ufunc)):
        if precision.is_at_stake(inputs) or _truths_may_narrow(inputs):
            return precision.call(ufunc, implementation, inputs, {})
        return implementation(*inputs)
    operands = [lift(value) for value in inputs]
    if recording_of(operands) is None:
        return ufunc(*operands)
    for given in inputs:
        if type(given) in _STRONG and given.dtype is FLOAT:
            break
    else:
        if any(map(is_narrow, operands)):
            return _on_narrow_floats(ufunc, inputs, operands)
        if not any(type(one) is float or getattr(one, "dtype", None) is FLOAT for one in operands):
            return _on_integers(ufunc, operands)
    if opcode is None:
        return without_a_rule(ufunc, operands, {})
    if ufunc is np.subtract:
        on_subtraction.call(*operands)
    if ufunc in _TRUTHS:
        return elementwise(opcode, operands, TRUTH)
    if ufunc is np.power:
        result = power(*operands)
    else:
        result = square(*operands) if ufunc is np.square else elementwise(opcode, operands)
    if float_errors.raising():
        float_errors.check(ufunc, operands, result)
    return result


def power(base: Any, exponent: Any) -> Any:
    """The common exponents need no call of ``pow``."""
    if not isinstance(exponent, Tracer) and not getattr(exponent, "ndim", 0):
        if exponent == 2:
            return square(base)
        if name := {0.5: "sqrt", -1: "reciprocal", 1: "positive"}.get(float(exponent)):
            return rule(name, base)
        if exponent == 3:
            return rule("multiply", rule("square", base), base)
        if exponent == 4:
            return rule("square", square(base))
    return rule("power", base, exponent)


def _truths_may_narrow(inputs: tuple[Any, ...]) -> bool:
    """Without a double beside them, a ufunc may take booleans as float16."""
    dtypes = {getattr(one, "dtype", None) for one in inputs}
    return TRUTH in dtypes and FLOAT not in dtypes


def _loop(ufunc: np.ufunc, operands: Iterable[Any]) -> tuple[np.dtype, ...]:
    """The dtypes in which NumPy takes these lifted operands, and then those of its results."""
    kinds = [getattr(one, "dtype", TRUTH if type(one) is bool else type(one)) for one in operands]
    return ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))


def _as_double(value: Any) -> Any:
    return convert(value, FLOAT) if isinstance(value, Tracer) else np.asarray(value, FLOAT)


def _on_narrow_floats(ufunc: np.ufunc, inputs: tuple[Any, ...], operands: list[Any]) -> Any:
    """Operands that are float32 or float16, or small integers of which NumPy makes those."""
    if ufunc not in RULE_OF:
        return without_a_rule(ufunc, operands, {})
    examples = [
        given.example() if isinstance(given, TracedScalar) else operand
        for given, operand in zip(inputs, operands, strict=True)
    ]
    *kinds, dtype = _loop(ufunc, examples)
    if kinds[0] == FLOAT:
        return call(ufunc, *(_as_double(one) for one in operands))
    if ufunc is np.power and type(operands[1]) in (int, float) and operands[1] == 2:
        return call(np.square, operands[0])
    is_unrounded = dtype == TRUTH or ufunc in narrow_floats.UNROUNDED
    if ufunc is np.nextafter:  # its step is that of the dtype
        return without_a_rule(ufunc, operands, {})
    operands = [cast(one, kind) for one, kind in zip(operands, kinds, strict=True)]
    if is_unrounded:
        return elementwise(RULE_OF[ufunc], operands, dtype)
    result = narrow_floats.rounded(elementwise(RULE_OF[ufunc], operands), dtype)
    if float_errors.raising():
        float_errors.check(ufunc, operands, result)
    return result


def _on_integers(ufunc: np.ufunc, operands: list[Any]) -> Any:
    """Operands that are not floats. NumPy computes a result that would overflow."""
    dtype = _loop(ufunc, operands)[-1]
    if dtype in NARROW:
        return _on_narrow_floats(ufunc, tuple(operands), operands)
    if dtype == TRUTH:
        ufunc = _ON_TRUTHS.get(ufunc, ufunc)
    if ufunc in RULE_OF and dtype in (TRUTH, FLOAT):
        return elementwise(RULE_OF[ufunc], operands, TRUTH if dtype == TRUTH else FLOAT)
    if ufunc in _ON_INTEGERS or (
        ufunc is np.power and type(operands[1]) is int and operands[1] >= 0
    ):
        np.array([one for one in operands if type(one) is int], dtype)  # NumPy's own error
        exact = all(map(fits_doubles, operands))
        result = rule("add", elementwise(RULE_OF[ufunc], operands), 0.0, dtype=dtype)  # no -0.0
        if exact and fits(result, dtype):
            return result
    return without_a_rule(ufunc, operands, {})


def holds_everywhere(truths: Tracer, *, usual: bool = True) -> bool:
    """Whether all are true, with one guard on that alone."""
    misses = total(rule("logical_not", truths), range(truths.ndim))
    return bool(concrete(rule("equal", misses, 0.0), usual))


def fits(value: Tracer, dtype: np.dtype) -> bool:
    """Whether whole numbers are exact as doubles and in an integer `dtype`. This is guarded."""
    low, high = max(np.iinfo(dtype).min, 1 - EXACT), min(np.iinfo(dtype).max, EXACT - 1)
    inside = rule("logical_and", rule("greater_equal", value, low), rule("less_equal", value, high))
    return holds_everywhere(inside)


def relabel(value: Tracer, dtype: np.dtype) -> Any:
    """The same numbers in a new tracer of another dtype, in which they are exact."""
    result = value.__copy__()
    result.dtype = dtype
    return result


def convert(value: Any, dtype: np.dtype) -> Any:
    """A lifted value as `dtype`, as ``astype`` converts it. It may be `value` itself."""
    if not isinstance(value, Tracer):
        return value if dtype == FLOAT and not is_narrow(value) else np.asarray(value).astype(dtype)
    if dtype == value.dtype:
        return value
    if dtype == TRUTH:
        return rule("not_equal", value, 0.0, dtype=TRUTH)
    if dtype == FLOAT:
        return relabel(value, FLOAT)
    if dtype in NARROW and (is_narrow(value) or not has_derivative(value)):
        return cast(value, dtype)
    if dtype.kind not in "iu":
        refuse(
            f"A traced value cannot be converted to {dtype}.",
            "Leave it as float64, which all traced arithmetic uses.",
            value,
        )
    whole = rule("add", rule("trunc", value), 0.0)
    if value.dtype == TRUTH or fits(whole, dtype):
        return relabel(whole, dtype)
    return np.asarray(concrete(whole)).astype(value.dtype).astype(dtype)[()]


def cast(value: Any, dtype: np.dtype) -> Any:
    """`convert`, for a value that meets or is stored in an array. It may be made narrow."""
    if dtype not in NARROW or not isinstance(value, Tracer) or value.dtype == dtype:
        return convert(value, dtype)
    if np.can_cast(value.dtype, dtype):
        return relabel(value, dtype)
    return narrow_floats.rounded(value, dtype)


def _with_options(ufunc: np.ufunc, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    is_unknown = ufunc not in RULE_OF and implementation_of(ufunc) is None
    if is_unknown and len(arguments) == ufunc.nin and "out" not in options:
        return without_a_rule(ufunc, arguments, options)
    inputs, out = arguments[: ufunc.nin], arguments[ufunc.nin :] or options.pop("out", None)
    outs = out if isinstance(out, tuple) else (out,) * ufunc.nout
    where, dtype = options.pop("where", True), options.pop("dtype", None)
    casting = options.pop("casting", "same_kind")
    core = {"axis": options.pop("axis")} if ufunc is np.vecdot and "axis" in options else {}
    unknown = [
        name
        for name, value in options.items()
        if (name, value) not in (("order", "K"), ("subok", True))
    ]
    if dtype is not None and np.dtype(dtype) not in (FLOAT, COMPLEX):
        unknown.append("dtype")
    if where is not True and any(target is None for target in outs):
        unknown.append("where")
    if unknown:
        refuse(
            f"{name_of(ufunc)} cannot be differentiated with {unknown[0]}= as it is given here.",
            "Leave that argument out. For a mask, use np.where, or give out= as well.",
            *inputs,
        )
    if dtype is not None and np.dtype(dtype) == COMPLEX:
        inputs = tuple(from_parts(*parts_of(value)) for value in inputs)
    elif dtype is not None:
        inputs = tuple(_as_double(lift(value)) for value in inputs)
    implementation = implementation_of(ufunc) if core else None
    if implementation is None:
        results = call(ufunc, *inputs)
    elif holds_complex(inputs):
        results = on_complex_call.call(ufunc, inputs, core)
    elif precision.is_at_stake(inputs):
        results = precision.call(ufunc, implementation, inputs, core)
    else:
        results = implementation(*inputs, **core)
    stored = [
        result if target is None else store(ufunc, target, result, where, casting)
        for target, result in zip(outs, results if ufunc.nout > 1 else [results], strict=True)
    ]
    return stored[0] if ufunc.nout == 1 else tuple(stored)


def writable(function: Any, target: Any, *sources: Any) -> Any:
    """`target`, into which `function` is about to write what comes from `sources`."""
    if not isinstance(target, (TracedArray, TracedComplexArray)):
        refuse(
            f"{name_of(function)} would write a traced value into a plain array.",
            "Write a = a + b for a += b, and leave out= away.",
            *sources,
        )
    return target


def store(
    function: Any, out: Any, result: Any, where: Any = True, casting: Any = "same_kind"
) -> Any:
    """Write the `result` of `function` to its ``out=`` argument, and return that."""
    writable(function, out, result)
    if result.dtype != out.dtype and not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"Cannot cast the output of {name_of(function)} from {result.dtype!r} "
            f"to {out.dtype!r} with casting rule {casting!r}"
        )
    if result.shape != out.shape and np.broadcast_shapes(result.shape, out.shape) != out.shape:
        raise ValueError(f"the output has shape {out.shape}, but the result has {result.shape}")
    out[...] = result if where is True else np.where(where, result, out)
    return out
