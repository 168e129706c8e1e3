"""The hooks for the Python inside an `njit` function, where Numba differs from Python.

Its integers have 64 bits and wrap round, its booleans add up as integers, its floats are doubles
even beside a float32, and it has random generators of its own.
"""

import functools
import inspect
import operator
import random
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numba
import numpy as np

from autodiff.interception.hook.calls import resolve
from autodiff.interception.hook.compiled_calls import current_call
from autodiff.interception.hook.copies import COMPILED
from autodiff.interception.hook.operators import OPERATOR_HOOKS, Done
from autodiff.tracing.dtypes import is_narrow
from autodiff.tracing.either import Either
from autodiff.tracing.lifting import lift, name_of, without_a_rule
from autodiff.tracing.origins import settled
from autodiff.tracing.python_floats import TracedFloat
from autodiff.tracing.refusal import refuse
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import FLOAT, TRUTH, TracedArray, TracedScalar, Tracer
from autodiff.tracing.ufuncs import holds_everywhere

_SMALL = 2**31  # sums and products of integers below this fit in 64 bits
_SIGNED_LIMIT, _MODULUS = 2**63, 2**64
_WRAPPING = ("add", "sub", "mul", "pow", "lshift", "rshift", "and", "or", "xor", "mod", "floordiv")
_SHIFTS = ("lshift", "rshift")
_COUNTING = frozenset(_WRAPPING) - {"and", "or", "xor"}  # these take a boolean for an integer
_FLOATING = ("truediv", "lt", "le", "eq", "ne", "gt", "ge")
_SCALARS = (int, float, np.generic, TracedScalar)
#: No operand of these classes is a float32 or one of NumPy's booleans.
_WIDE = frozenset({bool, int, float, np.float64, np.int64, TracedFloat})
_PROMOTING = frozenset(map(id, (max, min, np.where)))
_INTEGERS = (int, np.integer)
_INTEGER_TYPES = {np.dtype(code).name: np.dtype(code) for code in np.typecodes["AllInteger"]}


def _note_unusual_integer() -> None:
    if call := current_call.get():
        call.has_unusual_integers = True


def _note_draw() -> None:
    if call := current_call.get():
        call.has_drawn = True


def _is_unsigned(value: Any) -> bool:
    return isinstance(value, np.unsignedinteger) or value >= _SIGNED_LIMIT


def _wrapped(exact: int, *, unsigned: bool) -> Any:
    if not unsigned and -_SIGNED_LIMIT <= exact < _SIGNED_LIMIT:
        return exact
    _note_unusual_integer()
    return (
        np.uint64(exact % _MODULUS)
        if unsigned
        else (exact + _SIGNED_LIMIT) % _MODULUS - _SIGNED_LIMIT
    )


def _on_integers(name: str, left: Any, right: Any) -> Any:
    """Numba widens both to 64 bits, and the result is signed if either of them is."""
    unsigned = _is_unsigned(left) and (name in _SHIFTS or _is_unsigned(right))
    a = int(_wrapped(int(left), unsigned=unsigned))
    b = int(_wrapped(int(right), unsigned=unsigned and name not in _SHIFTS))
    if name == "pow" and b < 0:
        _note_unusual_integer()  # it is a fraction if Numba has typed the variable as a float
        return a**-b if abs(a) == 1 else int(a**b)
    if name == "pow":
        return _wrapped(a**b if b < 64 else pow(a, b, _MODULUS), unsigned=unsigned)
    if name in _SHIFTS and not 0 <= b < 64:
        _note_unusual_integer()
        b %= 64
    return _wrapped(getattr(operator, f"__{name}__")(a, b), unsigned=unsigned)


def _is_real(value: Any) -> bool:
    return type(value) is float or getattr(value, "dtype", None) is FLOAT


def _is_narrow_integer(value: Any) -> bool:
    is_numeric = isinstance(value, (np.ndarray, Tracer))
    return is_numeric and value.dtype.kind in "iu" and value.dtype != np.int64


def _is_truth(value: Any) -> bool:
    return getattr(value, "dtype", None) is TRUTH


def _beside_float32(value: Any) -> Any:
    """To NumPy a Python float takes the type of the other operand, but to Numba it is a double."""
    return np.float64(value) if type(value) is float else lift(value) if _is_real(value) else value


def _counted(value: Any) -> Any:
    return value.astype(np.int64) if _is_truth(value) else value


def _promoted(name: str, left: Any, right: Any) -> tuple[Any, Any] | None:
    """The operands in the types that Numba gives them, if NumPy would give them others."""
    are_scalars = isinstance(left, _SCALARS) and isinstance(right, _SCALARS)
    if is_narrow(left) or is_narrow(right):
        if are_scalars and name != "pow":
            left, right = (float(one) if type(one) is int else one for one in (left, right))
        return _beside_float32(left), _beside_float32(right)
    if name in _COUNTING and (_is_truth(left) or _is_truth(right)):
        if are_scalars:
            return _counted(left), _counted(right)
        if name == "add" and all(type(one) is bool or _is_truth(one) for one in (left, right)):
            _refuse_two_truths(left & right)
    return None


def _refuse_two_truths(both: Any) -> None:
    if not (holds_everywhere(~both) if isinstance(both, Tracer) else not both.any()):
        refuse(
            "An njit function adds arrays of booleans. To Numba True + True is 2 or True, "
            "depending on the expression around it.",
            "Write a | b, or convert them with .astype(np.int64) first.",
        )


def _promoting(name: str, otherwise: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def hook(left: Any, right: Any) -> Any:
        is_wide = type(left) in _WIDE and type(right) in _WIDE
        if is_wide or (operands := _promoted(name, left, right)) is None:
            return otherwise(left, right)
        return Done(getattr(operator, f"__{name}__")(otherwise(*operands), operands[1]))

    return hook


def _call_promoting(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    args = tuple(map(_beside_float32, args))
    return resolve(function, *args, *kwargs.values())(*args, **kwargs)


def _invert(value: Any) -> Any:
    value = settled(value)
    return Done(not value) if type(value) is bool else OPERATOR_HOOKS["invert"](value)


def _may_wrap(name: str, *operands: Any) -> bool:
    """Whether a whole number that a branch chose takes part, and the result may be a large one."""
    if Either not in map(type, operands):
        return False
    bounds = [one.facts.bound if type(one) is Either else one for one in operands]
    are_small = all(abs(int(one)) < _SMALL for one in bounds if isinstance(one, _INTEGERS))
    return name in ("pow", *_SHIFTS) or not are_small


def _binary(name: str) -> Callable[[Any, Any], Any]:
    grows_fast = name in ("pow", *_SHIFTS)

    def hook(left: Any, right: Any) -> Any:
        if _is_real(left) or _is_real(right):
            return OPERATOR_HOOKS[name](left, right)
        if _may_wrap(name, left, right):
            left, right = settled(left), settled(right)
            return Done(getattr(operator, f"__{name}__")(hook(left, right), right))
        is_small = type(left) is type(right) is int and abs(left) + abs(right) < _SMALL
        if is_small and not grows_fast:
            return left  # the indices of a loop, for which Python's arithmetic is the same
        if isinstance(left, _INTEGERS) and isinstance(right, _INTEGERS):
            both_truths = type(left) is type(right) is bool
            return left if both_truths else Done(_on_integers(name, left, right))
        if _is_narrow_integer(left) or _is_narrow_integer(right):
            _note_unusual_integer()
            # To NumPy a Python integer takes the type of the array, but to Numba it is an int64.
            if type(left) is int or type(right) is int:
                operands = (np.int64(each) if type(each) is int else each for each in (left, right))
                return Done(getattr(operator, f"__{name}__")(*operands))
        return OPERATOR_HOOKS[name](left, right)

    return _promoting(name, hook)


_BINARY_HOOKS = {name: _binary(name) for name in _WRAPPING} | {
    name: _promoting(name, OPERATOR_HOOKS[name]) for name in _FLOATING
}


def _in_place(name: str) -> Callable[..., Any]:
    binary, otherwise = _BINARY_HOOKS[name], OPERATOR_HOOKS["i" + name]

    def hook(left: Any, right: Any, container: Any = None) -> Any:
        if isinstance(left, _SCALARS):
            return binary(left, right)
        # Adoption counts the references to the array, so this frame gives its own away.
        box = [left]
        del left
        return otherwise(box.pop(), right, container)

    return hook


def _converted(dtype: np.dtype, value: Any) -> Any:
    return np.uint64(int(value) % _MODULUS).astype(dtype)


def _setitem(value: Any, container: Any, key: Any) -> Any:
    is_whole = isinstance(value, _INTEGERS) and type(container) is np.ndarray
    if is_whole and container.dtype.kind in "iu" and not holds_traced([key]):
        return Done(operator.setitem(container, key, _converted(container.dtype, value)))
    box = [container]
    del container
    return OPERATOR_HOOKS["setitem"](value, box.pop(), key)


def _is_random(callee: Any) -> bool:
    """Whether `callee` uses the hidden generator of `random` or of `np.random`."""
    name = getattr(callee, "__name__", "")
    modules = (random, sys.modules.get("numpy.random"))
    return not isinstance(callee, type) and any(
        getattr(module, name, None) is callee for module in modules
    )


@functools.cache
def _compiled_form(function: Any) -> Any:
    return numba.njit(lambda *args: function(*args))


def _draw(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` in compiled code, where it uses Numba's generator."""
    _note_draw()
    try:
        if kwargs:  # which compiled code cannot pass on
            args = _by_position(function, args, kwargs)
        if function.__name__ in ("shuffle", "permutation") and isinstance(args[0], TracedArray):
            slots = _compiled_form(function)(args[0].slots)
            return None if slots is None else args[0].with_slots(slots)
        return without_a_rule(functools.wraps(function)(_caller(function)), args, {})
    except (numba.NumbaError, LookupError):
        refuse(
            f"{name_of(function)} cannot draw from Numba's generator as it is called here.",
            "Pass its arguments by position, or draw outside the function.",
        )


def _caller(function: Any) -> Callable[..., Any]:
    return lambda *args: _compiled_form(function)(*args)


def _by_position(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except ValueError:
        raise LookupError("this version of NumPy does not tell its parameters") from None
    names = list(bound.signature.parameters)
    bound.apply_defaults()
    return bound.args[: max(map(names.index, kwargs)) + 1]


def _resolve(callee: Any, *arguments: Any) -> Any:
    if _is_random(callee):
        return MethodType(_draw, callee)
    if type(callee) is FunctionType and (copy := COMPILED.copy_of(callee)):
        return copy
    if len(arguments) == 1 and isinstance(arguments[0], _INTEGERS):
        is_type = isinstance(callee, numba.types.Integer) or callee in np.ScalarType
        name = getattr(callee, "name", None) or getattr(callee, "__name__", "")
        if is_type and name in _INTEGER_TYPES:
            return functools.partial(_converted, _INTEGER_TYPES[name])
    is_promoting = type(callee) is np.ufunc or id(callee) in _PROMOTING
    has_float = is_promoting and any(type(one) in (float, TracedFloat) for one in arguments)
    if has_float and any(map(is_narrow, arguments)):
        return MethodType(_call_promoting, callee)
    if isinstance(getattr(callee, "__self__", None), np.random.Generator):
        _note_draw()
    return resolve(callee, *arguments)


def _spread(callee: Any, *arguments: Any) -> Any:
    if _is_random(callee):
        return MethodType(_draw, callee)
    copy = COMPILED.copy_of(callee) if type(callee) is FunctionType else None
    return copy or OPERATOR_HOOKS["spread_new"](callee, arguments[0] if arguments else ())


COMPILED_HOOKS: dict[str, Callable[..., Any]] = {
    **_BINARY_HOOKS,
    **{"i" + name: _in_place(name) for name in (*_WRAPPING, "truediv")},
    "invert": _invert,
    "setitem": _setitem,
    "call": _resolve,
    "spread": _spread,
    "spread_new": _spread,
}
