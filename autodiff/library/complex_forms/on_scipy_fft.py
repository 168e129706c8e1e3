"""Admits `scipy.fft`, whose one implementation takes real and complex arrays."""

from autodiff.library.complex_forms.admission import admit_registered
from autodiff.library.scipy_functions.fourier_transforms import TRANSFORMS

admit_registered(*TRANSFORMS)
