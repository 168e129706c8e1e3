"""The forms of NumPy's and SciPy's functions for complex operands. Importing this admits them.

It is imported when a recording first meets a complex number.
"""

from autodiff.library.complex_forms import (  # noqa: F401
    complex_creation,
    complex_linalg,
    complex_reductions,
    complex_ufuncs,
    linear_maps,
)
from autodiff.library.complex_forms.admission import call_on_complex
from autodiff.tracing.registry import register_late

for _library in ("fft", "polynomial"):
    register_late(f"numpy.{_library}", f"{__name__}.on_numpy_{_library}")
for _library in ("special", "linalg", "signal", "fft", "integrate"):
    register_late(f"scipy.{_library}", f"{__name__}.on_scipy_{_library}")

__all__ = ["call_on_complex"]
