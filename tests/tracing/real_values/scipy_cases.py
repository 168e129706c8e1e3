"""Calls of SciPy's functions."""

CASES = []
