"""Every registered function, given complex operands, equals the real one or raises TraceError."""

import collections
import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpy_oracle import leaves
from tracing.real_values import numpy_calls, scipy_cases
from tracing.real_values.cases import example, simplest
from tracing.real_values.harness import quietly

import autodiff as ad
from autodiff.library.complex_forms.admission import _forms
from autodiff.tracing.lifting import shown
from autodiff.tracing.registry import entries, import_due

PARTS = 4
_STEP = 1e-6


def by_name():
    groups = collections.defaultdict(list)
    for case in (*numpy_calls.CASES, *scipy_cases.CASES):
        groups[case.name].append(case)
    return list(groups.values())


def flat(results):
    numbers = [one for one in results if np.result_type(one).kind in "biufc"]
    parts = [np.ravel(part) * 1.0 for one in numbers for part in (np.real(one), np.imag(one))]
    return np.concatenate([np.zeros(1), *parts])


def check(case, traced, complex_):
    """The operands at the places `traced` move with x. Tells whether the call was compared."""
    operands, seen = case.operands(), []

    def results(x):
        given = []
        for k, operand in enumerate(operands):
            value = operand * x[0] if k in traced else operand.copy()
            twist = 0.1 * example(*operand.shape, seed=k + 5)
            given.append(
                value + 1j * twist * (x[1] if k in traced else 1) if k in complex_ else value
            )
        result = case(given)
        return [one for one in leaves(given[0] if result is None else result) if one is not None]

    def f(x):
        found = results(x)
        seen[:] = [np.array(shown(one)) for one in found]
        return flat(found)

    x, v = np.ones(2), np.array([0.6, 0.8])
    try:
        _, slope = ad.jvp(f, x, v)
    except ad.TraceError:
        return False
    except Exception as error:
        kind = next(cls for cls in type(error).__mro__ if not cls.__module__.startswith("numpy._"))
        with pytest.raises(kind):
            results(x)
        return False
    expected = [np.array(one) for one in results(x)]
    assert [(a.shape, a.dtype) for a in seen] == [(a.shape, a.dtype) for a in expected]
    size = 1 + np.nanmax(abs(np.nan_to_num(flat(expected), posinf=0, neginf=0)))
    assert_allclose(flat(seen), flat(expected), 1e-10, 1e-12 * size)
    with contextlib.suppress(ValueError):  # the shape may change at a jump
        before, here, after = (flat(results(x + k * _STEP * v)) for k in (-1, 0, 1))
        is_smooth = abs(after - 2 * here + before) < 1e-9 * size
        differences = (after - before)[is_smooth] / (2 * _STEP)
        assert_allclose(slope[is_smooth], differences, 1e-4, 1e-6 * size)
    return True


def variants(case):
    """All the floats complex; and each alone, as a traced value or as data beside real ones."""
    floats = [k for k, operand in enumerate(case.operands()) if operand.dtype == float]
    yield from [(floats, floats)] if floats else []
    for k in floats[:3] if floats[1:] else ():
        yield floats, [k]
        yield [other for other in floats if other != k], [k]


@pytest.mark.parametrize("part", range(PARTS))
def test_complex_operands(part):
    compared, failures = 0, []
    for group in by_name()[part::PARTS]:
        for case in (one.drawn(simplest) for one in group[:3]):
            for traced, complex_ in variants(case):
                try:
                    with quietly():
                        compared += check(case, traced, complex_)
                except (Exception, pytest.fail.Exception) as error:
                    failures.append(f"{case.name} {traced} {complex_}: {error!r:.500}")
    assert not failures, "\n".join(failures)
    assert compared > 100


def test_a_ufunc_that_has_no_complex_form_says_so():
    import_due()
    ufuncs = [
        e.original
        for e in entries()
        if type(e.original) is np.ufunc and id(e.original) not in _forms
    ]
    assert len(ufuncs) > 100
    for ufunc in ufuncs:
        with pytest.raises(ad.TraceError, match="complex operands"):
            ad.gradient(lambda x, f=ufunc: abs(f(*[x[0] * 1j] * f.nin)), [0.5])
