"""Calls of SciPy's functions."""

from tracing.real_values import (
    complex_results,
    scipy_distributions,
    scipy_linalg,
    scipy_others,
    scipy_special,
    scipy_tables,
)

_MODULES = (
    scipy_others,
    scipy_linalg,
    scipy_distributions,
    scipy_tables,
    scipy_special,
    complex_results,
)
CASES = [case for module in _MODULES for case in module.CASES]
