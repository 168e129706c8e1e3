"""The `statistics` module. This is imported only once the process has imported that."""

import functools
import statistics
from collections.abc import Iterable
from typing import Any

import numpy as np

from autodiff.tracing.lifting import lift, without_a_rule
from autodiff.tracing.python_floats import as_float
from autodiff.tracing.registry import Function, implements
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.user_code import is_user_file


def _register(plain: Function, formula: Function, least: int = 1) -> None:
    @implements(plain, always=True)
    def on_floats(data: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        items = list(data)
        if args or kwargs or len(items) < least or not holds_traced(items):
            return without_a_rule(plain, (items, *args), kwargs)
        return as_float(formula(lift(items)))


if not is_user_file(statistics.__file__):  # a module of the user's may have the same name
    _register(statistics.mean, np.mean)
    _register(statistics.fmean, np.mean)
    _register(statistics.pvariance, np.var)
    _register(statistics.pstdev, np.std)
    _register(statistics.variance, functools.partial(np.var, ddof=1), least=2)
    _register(statistics.stdev, functools.partial(np.std, ddof=1), least=2)
