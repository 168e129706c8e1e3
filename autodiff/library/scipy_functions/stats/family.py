"""What has to be known of a univariate distribution in its standard form."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from autodiff.library.scipy_functions.common import both

Formula = Callable[..., Any]


def _all_positive(*shapes: Any) -> Any:
    return both(*(shape > 0 for shape in shapes))


def _no_powers(*inputs: Any) -> list[Any]:
    return []


class Family(NamedTuple):
    """Formulas take a standardised point and then the shape parameters, plain or traced.

    They need only be right for valid parameters and in the support, and NaN for a NaN point. At
    a finite end of the support or of a parameter's range, they have the derivatives from inside.
    """

    #: The log density but for `powers`, as two terms. The second is free of the point, so it is
    #: computed once.
    log_density: Formula
    #: The two ends of the support, or a formula for them in the shapes.
    support: Any = (-math.inf, math.inf)
    #: From the shapes: whether they are allowed.
    valid: Formula = _all_positive
    #: Whether the density is zero at the ends of the support. Unless it has `powers`, so are all
    #: its derivatives.
    is_open: bool = False
    #: The factors of the density that can vanish at an end, as a list of `Power`.
    powers: Formula = _no_powers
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

    @property
    def is_flat_at_ends(self) -> bool:
        return self.is_open and self.powers is _no_powers

    def ends(self, *shapes: Any) -> tuple[Any, Any]:
        return self.support(*shapes) if callable(self.support) else self.support
