"""Python's own functions and everyday idioms, on traced values. Importing this registers them."""

from autodiff.tracing.habits import callbacks

__all__ = ["callbacks"]
