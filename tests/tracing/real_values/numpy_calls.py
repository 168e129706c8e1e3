"""Calls of NumPy's functions: each one that the table in numpy_cases makes, and some more."""

import functools

import numpy as np
from hypothesis import strategies as st
from numpy import linalg as la
from numpy_cases import CASES as TABLE
from numpy_oracle import Flattened, point
from tracing.real_values import more_calls
from tracing.real_values.cases import Case, example, is_operand, map_nest, watching_calls
from tracing.real_values.harness import quietly

import autodiff as ad
from autodiff.tracing.lifting import shown
from autodiff.tracing.registry import entries
from autodiff.tracing.ufuncs import RULE_OF

_METHODS = {"__getitem__": lambda self, key: self[key], "__call__": lambda self, x: self(x)}


def _calls_in_the_table():
    found = {}

    def note(entry, args, kwargs):
        function, name = entry.original, None
        if type(function) is tuple:
            function, name = _METHODS[function[1]], function[0].__name__
        args, kwargs = map_nest(lambda leaf: _snapshot(shown(leaf)), (args, kwargs))
        case = Case(function, *args, **kwargs)
        case.name = name or case.name
        form = map_nest(lambda a: (a.shape, a.dtype) if is_operand(a) else a, case.arguments)
        found.setdefault((case.name, repr(form)), case)

    with quietly(), watching_calls(note):
        for f in map(Flattened, TABLE):
            ad.gradient(lambda x, f=f: (f.case(*f.arguments(x)), x[0])[1], point(f.size, 0))
    return list(found.values())


def _snapshot(value):
    return value.copy() if isinstance(value, np.ndarray) else value


def _is_sorted(a):
    return np.all(a[1:] >= a[:-1])


def _searchable(a, v, side="left", sorter=None):
    return _is_sorted(a if sorter is None else a[sorter.astype(int)])


def _moderate(a):
    return np.all(np.abs(a * 1.0) < 1000)


def _has_few_steps(*ends):
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    return np.isfinite(step) and _moderate((np.float64(stop) - start) / step)


def _in_order(result, *args, **kwargs):
    return np.sort(result, axis=None)


def _all_distinct(a, *args, kind=None, stable=None, **kwargs):
    """Where the order of ties is left open, there must be none."""
    return kind == "stable" or stable or len(np.unique(a)) == np.size(a)


def _well_apart(values):
    gaps = abs(np.diff(values, append=0))
    return np.all(gaps > 1e-6 * abs(values).max(initial=0))


def _has_definite_eigenvectors(a, UPLO="L"):
    return _well_apart(np.linalg.eigvalsh(a.astype(float), UPLO))


def _has_definite_singular_vectors(a, full_matrices=True, compute_uv=True, hermitian=False):
    return not compute_uv or _well_apart(np.linalg.svd(a.astype(float), False, False, hermitian))


def _has_independent_columns(a, mode="reduced"):
    """Otherwise rounding decides the later columns of Q."""
    return np.all(la.cond(a[..., : a.shape[-2]].astype(float)) < 1e10)


def _has_moderate_spacings(f, x=1, **options):
    """NumPy multiplies two spacings, and loses the result if that leaves the range of a double."""
    return np.ndim(x) == 0 or np.all((x[1:] > x[:-1] + 1e-154) & (x[1:] <= x[:-1] + 1e153))


def _can_be_fitted(x, y, deg, w=1.0, **options):
    """LAPACK may never return from a column of zeros, which NumPy scales to NaN."""
    return np.any(x * w != 0)


_FACTORISING = {"normwise": True, "finite": True}
_TRAITS = {
    **dict.fromkeys(
        (la.cholesky, la.cond, la.det, la.eigvalsh, la.inv, la.lstsq, la.matrix_power,
         la.matrix_rank, la.pinv, la.slogdet, la.solve, la.svdvals, la.tensorinv,
         la.tensorsolve, np.poly),
        _FACTORISING,
    ),
    la.qr: _FACTORISING | {"requires": _has_independent_columns},
    la.eigh: _FACTORISING | {"requires": _has_definite_eigenvectors},
    la.svd: _FACTORISING | {"requires": _has_definite_singular_vectors},
    np.polyfit: _FACTORISING | {"decades": 12, "requires": _can_be_fitted},
    np.polydiv: {"requires": lambda u, v: len(np.polydiv(u, v)[1]) < len(v)},
    np.result_type: {"requires": lambda *given: np.result_type(*given) != np.longdouble},
    np.searchsorted: {"requires": _searchable},
    np.interp: {"requires": lambda x, xp, *_, period=None: period or _is_sorted(np.asarray(xp))},
    np.digitize: {"requires": lambda x, bins, **_: not np.isnan(bins).any()},
    np.gradient: {"requires": _has_moderate_spacings},
    np.arange: {"requires": _has_few_steps},
    np.bincount: {"requires": lambda x, *_, **__: _moderate(np.asarray(x))},
    np.argsort: {"requires": _all_distinct},
    np.partition: {"canonical": lambda result, a, k: result[k]},
    np.argpartition: {"canonical": lambda result, a, k: np.take(a, result[k])},
    np.unique_values: {"canonical": _in_order},
}  # fmt: skip


def _traits(function):
    return _TRAITS.get(function, {})


def _ufuncs():
    for ufunc in RULE_OF:
        for shapes in ([(), ()], [(3,), ()], [(), (9,)], [(3, 4), (4,)]):
            operands = [example(*shape, seed=k) for k, shape in enumerate(shapes[: ufunc.nin])]
            yield Case(ufunc, *operands).where(exact=True)
        if ufunc.nin == 2:
            numbers = st.sampled_from([2, 3, 4, -1, 0, 1, 0.5, 0.1, 300, -2.0, 2**53 + 1, True])
            yield Case(ufunc, example(6), numbers).where(exact=True)
            yield Case(ufunc, numbers, example(6)).where(exact=True)
    for ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift):
        yield Case(ufunc, np.arange(6), np.arange(6)[::-1])
        yield Case(ufunc, example(6) > 0, example(6, seed=1) > 0)


def _folds_in_turn(method, a, *rest):
    """With AVX-512, NumPy's `arctan2` and `power` pass over entries of a row that they reduce."""
    found, folded = (method(np.asarray(a, dtype), *rest) for dtype in (float, np.longdouble))
    return np.allclose(found, folded, 1e-13, 0, equal_nan=True)


def _ufunc_methods():
    m, places = example(5, 4), np.array([0, 3, 0, 1])
    for entry in entries():
        method = entry.original
        if isinstance(ufunc := getattr(method, "__self__", None), np.ufunc):
            arguments = {
                "at": (m[0], places, m[1])[: 1 + ufunc.nin],
                "outer": (m[0], m[1]),
                "reduceat": (m, [0, 3, 1], st.integers(-2, 1)),
            }.get(method.__name__, (m, st.integers(-2, 1)))
            case = Case(method, *arguments).where(name=f"ufunc.{method.__name__}")
            if ufunc in (np.arctan2, np.power) and method.__name__.startswith("reduce"):
                case = case.where(requires=functools.partial(_folds_in_turn, method))
            yield case


CASES = [
    case.where(**_traits(case.function))
    for case in (*_calls_in_the_table(), *_ufuncs(), *_ufunc_methods(), *more_calls.CASES)
]
