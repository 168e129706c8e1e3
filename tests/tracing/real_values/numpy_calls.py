"""Calls of NumPy's functions: each one that the table in numpy_cases makes, and some more."""

import numpy as np
from numpy_cases import CASES as TABLE
from numpy_oracle import Flattened, point
from tracing.real_values.cases import Case, is_operand, map_nest, watching_calls
from tracing.real_values.harness import quietly

import autodiff as ad
from autodiff.tracing.values import shown


def _calls_in_the_table():
    found = {}

    def note(entry, args, kwargs):
        function = getattr(*entry.original) if type(entry.original) is tuple else entry.original
        args, kwargs = map_nest(lambda leaf: _snapshot(shown(leaf)), (args, kwargs))
        case = Case(function, *args, **kwargs)
        form = map_nest(lambda a: (a.shape, a.dtype) if is_operand(a) else a, case.arguments)
        found.setdefault((case.name, repr(form)), case)

    with quietly(), watching_calls(note):
        for f in map(Flattened, TABLE):
            ad.gradient(lambda x, f=f: (f.case(*f.arguments(x)), x[0])[1], point(f.size, 0))
    return list(found.values())


def _snapshot(value):
    return value.copy() if isinstance(value, np.ndarray) else value


CASES = _calls_in_the_table()
