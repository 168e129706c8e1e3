"""The distributions of scipy.stats. Importing this registers them."""

from autodiff.library.scipy_functions.stats import kernel_density, multivariate, univariate

__all__ = ["kernel_density", "multivariate", "univariate"]
