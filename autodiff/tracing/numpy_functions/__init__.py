"""NumPy's functions, written in terms of the primitives. Importing this registers them."""

from autodiff.tracing.numpy_functions import (  # noqa: F401
    calculus,
    determinants,
    einsum,
    elementwise,
    joining,
    norms,
    products,
    reductions,
    selection,
    shapes,
    solving,
    statistics,
)
