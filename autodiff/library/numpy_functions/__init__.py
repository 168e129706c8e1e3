"""NumPy's functions, written in terms of the primitives. Importing this registers them."""

from autodiff.library.numpy_functions import (  # noqa: F401
    as_written,
    calculus,
    counting,
    decompositions,
    determinants,
    eigenproblems,
    einsum,
    elementwise,
    joining,
    least_squares,
    mutation,
    norms,
    polynomials,
    products,
    quantiles,
    reductions,
    selection,
    sets,
    shapes,
    solving,
    sorting,
    statistics,
    ufunc_methods,
)
from autodiff.tracing.registry import register_late

register_late("numpy.fft", f"{__name__}.fft_module")
register_late("numpy.polynomial", f"{__name__}.series")
