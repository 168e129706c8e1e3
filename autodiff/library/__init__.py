"""NumPy, SciPy, pandas and Python's own functions, written in terms of `autodiff.tracing`.

Importing this registers them.
"""

from typing import Any

from autodiff.library import array_creation, numpy_functions, python, questions, scipy_functions
from autodiff.tracing.registry import on_complex_call, on_labelled_call, register_late

register_late("numpy.ma", "autodiff.library.masked_arrays")
register_late("numpy.random", "autodiff.library.draws")
register_late("numpy.random", "autodiff.library.shuffles")
register_late("pandas", "autodiff.library.pandas_objects")


@on_labelled_call.define
def _call_on_labelled(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    from autodiff.library.pandas_objects import call_on_labelled  # imports pandas

    return call_on_labelled(function, args, kwargs)


@on_complex_call.define
def _call_on_complex(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    from autodiff.library import complex_forms  # which most programs never need

    return complex_forms.call_on_complex(function, args, kwargs)


__all__ = ["array_creation", "numpy_functions", "python", "questions", "scipy_functions"]
