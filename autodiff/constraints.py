"""The supports that a parameter of a `autodiff.TransformedLogDensity` can have."""

from autodiff.logdensity.constraint_base import Constraint
from autodiff.logdensity.constraints import Interval, Ordered, Positive, Real, Simplex, ZeroSum
from autodiff.logdensity.matrix_constraints import CholeskyCorrelation, Covariance

__all__ = [
    "CholeskyCorrelation",
    "Constraint",
    "Covariance",
    "Interval",
    "Ordered",
    "Positive",
    "Real",
    "Simplex",
    "ZeroSum",
]
