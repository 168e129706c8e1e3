"""Densities with a factor that vanishes at the end of a support, or of a parameter's range.

As the exponential of its logarithm, ``p ** 2`` has lost its derivatives at zero, and their digits
near zero. So such a factor is kept apart from the log density, and raised as a power there.
"""

import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import _ufuncs as sc

from autodiff.library.scipy_functions.common import both, choose, is_constant
from autodiff.rules.incomplete import FLAT_EXPONENT
from autodiff.tracing.lifting import has_derivative
from autodiff.tracing.tracers import Tracer


class Power(NamedTuple):
    """``x ** exponent``, or ``(1 - x) ** exponent`` if it is of the complement."""

    x: Any
    exponent: Any
    of_complement: bool = False

    def log(self) -> Any:
        if self.of_complement:
            return sc.xlog1py(self.exponent, -self.x)
        if np.ndim(self.exponent) == 0 and is_constant(self.exponent, 1):
            return np.log(self.x)
        return sc.xlogy(self.exponent, self.x)

    def split(self) -> tuple[Any, Any]:
        """A factor that is raised as a power, and the logarithm of the remaining one."""
        if not has_derivative(self.x) or is_constant(self.exponent < FLAT_EXPONENT, False):
            return 1.0, self.log()
        base = 1 - self.x if self.of_complement else self.x
        raised = both(self.exponent < FLAT_EXPONENT, base < 0.5)
        rest = self._replace(exponent=choose(raised, 0.0, self.exponent))
        return base ** choose(raised, self.exponent, 0.0), rest.log()


def total(terms: Iterable[Any]) -> Any:
    """The sum, with the small and the plain terms first, so that it takes the fewest passes."""
    needed = [term for term in terms if np.ndim(term) or not is_constant(term, 0)]
    needed.sort(key=lambda term: (np.size(term), isinstance(term, Tracer)))
    return functools.reduce(operator.add, needed) if needed else 0.0


def product(powers: Iterable[Power], logarithms: Iterable[Any]) -> Any:
    """The product of the powers, and of the factors that have these logarithms."""
    parts = [power.split() for power in powers]
    result = np.exp(total([*logarithms, *(rest for _, rest in parts)]))
    for factor, _ in parts:
        result = result if is_constant(factor, 1) else result * factor
    return result
