"""The ways to register a ufunc of scipy.special.

A *formula* gives both the value and the derivatives. A *model* gives only the derivatives, and the
value is that of SciPy's own loop, with whatever that does at the edges of its domain.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special
from scipy.special import _ufuncs as sc

from autodiff.kernels.foreign import loop_numbers
from autodiff.library.scipy_functions.common import real, require_constant
from autodiff.rules.rule import Source
from autodiff.tape.operations import Op
from autodiff.tracing import ufuncs
from autodiff.tracing.lifting import has_derivative, lift, recording_of
from autodiff.tracing.primitives import emit_matrix, rule
from autodiff.tracing.registry import implements

Formula = Callable[..., Any]
_POSITIONS = ("first argument", "second argument", "third argument")


def _register(name: str, fixed: tuple[int, ...], run: Formula) -> None:
    """`run` gets the inputs as they were given, and then as doubles, of which some are traced."""
    if (ufunc := getattr(sc, name, None)) is None:  # it is not in this release of SciPy
        return

    # The public name is a wrapper of the ufunc when SCIPY_ARRAY_API is set.
    @implements(ufunc, getattr(special, name, ufunc))
    def implementation(*inputs: Any, **options: Any) -> Any:
        if options or len(inputs) > ufunc.nin:
            return ufuncs.call(ufunc, *inputs, **options)
        if len(inputs) < ufunc.nin:
            return ufunc(*[0.0] * len(inputs))  # NumPy's own error
        operands = [real(value) for value in inputs]
        if recording_of(operands) is None:
            return ufunc(*map(lift, inputs))
        for position in fixed:
            public = f"scipy.special.{name.lstrip('_')}"
            require_constant(public, _POSITIONS[position], operands[position])
        return run(inputs, operands)


def register(name: str, formula: Formula, fixed: tuple[int, ...] = ()) -> None:
    """`formula` gets doubles, some of them traced. It has no derivative in the `fixed` ones."""

    def run(inputs: Sequence[Any], operands: list[Any]) -> Any:
        if getattr(formula, "func", None) is rule:  # which computes nothing with NumPy
            return formula(*operands)
        with np.errstate(all="ignore"):
            return formula(*operands)

    _register(name, fixed, run)


def register_model(name: str, model: Formula, fixed: tuple[int, ...] = ()) -> None:
    """`model` has the derivatives of the ufunc, or of each of its results in a tuple."""

    def run(inputs: Sequence[Any], operands: list[Any]) -> Any:
        ufunc = getattr(sc, name)
        types = _types_for(ufunc, inputs)
        numbers = [loop_numbers()[Source(name, k, types)] for k in range(ufunc.nout)]
        results = [_emit(Op.SCIPY_VALUE, [operands], number) for number in numbers]
        if results[0].size and any(map(has_derivative, operands)):
            with np.errstate(all="ignore"):
                models = model(*operands) if ufunc.nout > 1 else [model(*operands)]
            results = list(map(functools.partial(rule, "graft"), results, models))
        return tuple(results) if ufunc.nout > 1 else results[0]

    _register(name, fixed, run)


def _types_for(ufunc: np.ufunc, inputs: Sequence[Any]) -> str:
    """Those of the loop that NumPy would choose, which may take a degree as an integer."""
    dtypes = [np.result_type(getattr(one, "dtype", one)) for one in map(lift, inputs)]
    for types in ufunc.types:
        is_real = Source(ufunc.__name__, 0, types) in loop_numbers()
        if is_real and all(map(np.can_cast, dtypes, types)):
            return types
    ufunc(*(np.zeros(0, dtype) for dtype in dtypes))  # NumPy's own error
    raise AssertionError(f"{ufunc.__name__} has no loop on doubles")


def _emit(op: Op, groups: Sequence[Sequence[Any]], number: int) -> Any:
    """An elementwise operation. Each group of operands is one matrix, with a row for each."""
    shape = np.broadcast_shapes(*(operand.shape for group in groups for operand in group))
    if not (size := math.prod(shape)):
        return np.empty(shape)
    stacks = [np.stack([np.broadcast_to(one, shape) for one in group]) for group in groups]
    matrices = [stack.reshape(-1, size) for stack in stacks]
    result = emit_matrix(op, (1, size), *matrices, np.full((1, 1), float(number)))
    return result.reshape(shape)[()]


def hyp2f1(*inputs: Any) -> Any:
    """Gauss's function, with derivatives in its last argument alone."""
    *parameters, x = map(real, inputs)
    return _emit(Op.HYP2F1, [[x], parameters], 0)


def with_slopes(*pairs: tuple[Any, Callable[[], Any]]) -> Any:
    """A model that is given by its partials: each variable, with a function for the slope in it."""
    model = 0.0
    for variable, slope in pairs:
        if has_derivative(variable):
            model = rule("with_slope", model, variable, slope())
    return model
