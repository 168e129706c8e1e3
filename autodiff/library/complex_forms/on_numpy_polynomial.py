"""The series of `numpy.polynomial`, at complex points or with complex coefficients."""

from numpy import polynomial

from autodiff.library.complex_forms.admission import admit_as_written, admit_method
from autodiff.library.numpy_functions.as_written import recorded

admit_as_written(
    polynomial.polynomial.polyval, polynomial.chebyshev.chebval, polynomial.legendre.legval,
    polynomial.hermite.hermval, polynomial.hermite_e.hermeval, polynomial.laguerre.lagval,
)  # fmt: skip
for _name in ("Polynomial", "Chebyshev", "Legendre", "Hermite", "HermiteE", "Laguerre"):
    admit_method(getattr(polynomial, _name), "__call__", recorded)
