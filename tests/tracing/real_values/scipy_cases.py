"""Calls of SciPy's functions."""

from tracing.real_values import scipy_distributions, scipy_linalg, scipy_others, scipy_special

CASES = [*scipy_others.CASES, *scipy_linalg.CASES, *scipy_distributions.CASES]
CASES += scipy_special.CASES
