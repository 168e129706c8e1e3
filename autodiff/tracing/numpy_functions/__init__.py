"""NumPy's functions, written in terms of the primitives. Importing this registers them."""

from autodiff.tracing.numpy_functions import basics

__all__ = ["basics"]
