"""What has to be known of a univariate distribution in its standard form."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from autodiff.tracing.scipy_functions.common import both

Formula = Callable[..., Any]


def _all_positive(*shapes: Any) -> Any:
    return both(*(shape > 0 for shape in shapes))


class Family(NamedTuple):
    """Formulas take a standardised point and then the shape parameters, plain or traced.

    They need only be right inside the support, for valid parameters, and NaN for a NaN point.
    """

    #: The log density as two terms. The second is free of the point, so it is computed once.
    log_density: Formula
    #: The two ends of the support, or a formula for them in the shapes.
    support: Any = (-math.inf, math.inf)
    #: From the shapes: whether they are allowed.
    valid: Formula = _all_positive
    #: Whether the density is zero at the ends of the support.
    is_open: bool = False
    #: The mass as a product of powers. Where a parameter at the end of its range makes it zero,
    #: this has a slope that the exponential of the log density has lost.
    powers: Formula | None = None
    cdf: Formula | None = None
    sf: Formula | None = None
    #: These two default to the logarithms of `cdf` and `sf`.
    logcdf: Formula | None = None
    logsf: Formula | None = None
    #: These two take a probability.
    ppf: Formula | None = None
    isf: Formula | None = None
    #: From the shapes: the mean and the variance.
    moments: Formula | None = None
    #: The shapes that are whole numbers, and so have no derivative.
    counts: tuple[str, ...] = ()
    #: The shapes in which the distribution function and its inverse have no derivative rule.
    incomplete: tuple[str, ...] = ()

    def ends(self, *shapes: Any) -> tuple[Any, Any]:
        return self.support(*shapes) if callable(self.support) else self.support
