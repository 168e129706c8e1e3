"""The test function of scipy.optimize, which is often the first thing that one differentiates."""

from scipy import optimize

from autodiff.library.numpy_functions.as_written import record_as_written

record_as_written(optimize.rosen)
