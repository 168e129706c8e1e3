"""Admits `numpy.fft`, whose one implementation takes real and complex arrays."""

import numpy as np

from autodiff.library.complex_forms.admission import admit_as_written, admit_registered
from autodiff.library.numpy_functions.fft_module import TRANSFORMS

admit_registered(*TRANSFORMS)
admit_as_written(np.fft.fftshift, np.fft.ifftshift)
