"""The rules for SciPy's special functions, whose values come from SciPy's own compiled loops."""

import math

from autodiff.rules.rule import Rule, op

SCIPY = 40.0  # cost
_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)

# fmt: off
SPECIAL = (
    Rule("gammaln", None, lambda x, y: op.psi(x), SCIPY),
    Rule("psi", None, lambda x, y: op._zeta(2, x), SCIPY),
    Rule("_zeta", None, lambda n, x, y: (math.nan, -(n * op._zeta(n + 1, x))), SCIPY),
    Rule("erf", None, lambda x, y: _TWO_OVER_ROOT_PI * op.exp(-(x * x)), SCIPY),
)
# fmt: on
