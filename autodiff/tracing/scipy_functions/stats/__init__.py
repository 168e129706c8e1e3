"""The distributions of scipy.stats. Importing this registers them."""

from autodiff.tracing.scipy_functions.stats import multivariate, univariate

__all__ = ["multivariate", "univariate"]
