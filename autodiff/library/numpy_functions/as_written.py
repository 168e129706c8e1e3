"""Functions whose own Python is as good as any form of ours would be.

Any function without a rule is recorded from its Python. Listing it here adds that this is done even
if nothing has a derivative, so that it keeps `args` live, and that a merged arm may call it.
"""

import functools
from typing import Any

import numpy as np

from autodiff.interception.hook.calls import python_of
from autodiff.interception.hook.libraries.entering import enter
from autodiff.library.numpy_functions.signatures import if_present
from autodiff.tracing.lifting import name_of, without_a_rule
from autodiff.tracing.registry import implements


def recorded(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` by its own Python. A rule may hand a call back with this too."""
    if python := python_of(function):
        return enter(name_of(function), python, *args, **kwargs)
    return without_a_rule(function, args, kwargs)  # a later release has compiled it


def record_as_written(*functions: Any) -> None:
    for function in functions:
        implements(function)(functools.partial(recorded, function))


record_as_written(
    np.histogram2d, np.isfortran, np.logspace, np.polyadd, np.polysub, np.require,
    np.setxor1d, np.trapezoid, *if_present("trapz"), np.union1d, np.linalg.cross,
    np.linalg.outer, np.linalg.svdvals, np.linalg.trace,
)  # fmt: skip
