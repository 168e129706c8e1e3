"""Every case of the table against NumPy, and every registered function in the table."""

import ast
import contextlib
import functools
import inspect
from pathlib import Path

import numpy as np
import pytest
from numpy_cases import CASES, arrays, complex_cases, mathematics
from numpy_cases.common import after
from numpy_oracle import check

from autodiff.tracing.registry import entries
from autodiff.tracing.tracers import Tracer
from autodiff.tracing.ufuncs import RULE_OF


def label(case):
    code = getattr(case, "func", case).__code__
    choices = [getattr(choice, "__name__", str(choice)) for choice in getattr(case, "args", ())]
    return "-".join([f"{Path(code.co_filename).stem}:{code.co_firstlineno}", *choices])


@pytest.mark.filterwarnings("ignore:numpy.fix:DeprecationWarning")
@pytest.mark.parametrize("case", CASES, ids=label)
def test_case(case):
    check(case)


def home(implementation):
    """The module that has the code behind an entry of the registry."""
    code = getattr(getattr(implementation, "__self__", None), "implementation", implementation)
    return getattr(code, "func", code).__module__


def ours():
    """What `numpy_functions` stands in for. A method is given as its class."""
    return [
        entry.original[0] if type(entry.original) is tuple else entry.original
        for entry in entries()
        if home(entry.implementation).startswith("autodiff.library.numpy_functions")
        and not str(getattr(entry.original, "__module__", "")).startswith("scipy")
    ]


def is_ufunc_method(function):
    return isinstance(getattr(function, "__self__", None), np.ufunc)


def test_no_function_lacks_a_case():
    named = set()
    for table in (arrays, mathematics, complex_cases):
        for node in ast.walk(ast.parse(inspect.getsource(table))):
            if isinstance(node, (ast.Attribute, ast.Name)) and "(" not in ast.unparse(node):
                with contextlib.suppress(NameError, AttributeError):
                    named.add(id(eval(ast.unparse(node), vars(table))))
    named |= {id(getattr(np.fft, name)) for name in complex_cases.TRANSFORMS.split()}
    named.add(id(vars(np).get("trapz")))  # the older name of trapezoid
    named |= {id(type(np.r_)), id(type(np.c_))}
    assert len(ours()) > 200
    assert [f for f in ours() if id(f) not in named and not is_ufunc_method(f)] == []


def reduced_at(ufunc, m):
    """``ufunc.reduceat(m, [0, 3, 1], 1)``, written out where NumPy cannot be trusted.

    With AVX-512, NumPy 2.4 reduces a row with `power` or `arctan2` from its two ends alone.
    """
    if isinstance(m, Tracer) or ufunc not in (np.power, np.arctan2):
        return ufunc.reduceat(m, [0, 3, 1], 1)
    return np.stack([functools.reduce(ufunc, run) for run in (m.T[:3], m.T[3:4], m.T[1:])], 1)


@pytest.mark.parametrize("ufunc", [u for u in RULE_OF if u.nin == 2], ids=lambda u: u.__name__)
def test_methods_of_a_ufunc(ufunc):
    reduces = ufunc.reduce in ours() and ufunc is not np.nextafter

    def case(m):
        m = 1.1 + np.sin(m) / 2
        results = [ufunc.outer(m[0], m[1:])]
        if reduces:
            results += ufunc.reduce(m), ufunc.accumulate(m, 1), reduced_at(ufunc, m)
            ufunc.at(m, ([0, 1, 0], [2, 2, 2]), m[2, :3].copy())
        return results, m

    check(case)


def test_at_of_a_unary_ufunc():
    check(lambda v: after(np.sin.at, v, np.array([0, 3, 0])))
