"""Traced values, and the recording in which their operations write a tape."""

# The tracers come first, since they and their operations import each other.
from autodiff.tracing import tracers

__all__ = ["tracers"]
