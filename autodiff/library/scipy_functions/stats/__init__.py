"""The distributions of scipy.stats. Importing this registers them."""

from autodiff.library.scipy_functions.stats import multivariate, univariate

__all__ = ["multivariate", "univariate"]
