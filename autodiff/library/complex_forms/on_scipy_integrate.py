"""The rules of `scipy.integrate` for sampled functions, on complex samples."""

from scipy import integrate

from autodiff.library.complex_forms.admission import admit_as_written
from autodiff.library.complex_forms.linear_maps import admit_with, by_parts

admit_with(by_parts, {integrate.simpson: "Y x * dx axis"})
admit_as_written(integrate.trapezoid, integrate.cumulative_trapezoid)
