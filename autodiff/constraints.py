"""The supports that a parameter of a `autodiff.TransformedLogDensity` can have."""

from autodiff.logdensity.constraints import (
    CholeskyCorrelation,
    Interval,
    Ordered,
    Positive,
    Real,
    Simplex,
)

__all__ = ["CholeskyCorrelation", "Interval", "Ordered", "Positive", "Real", "Simplex"]
