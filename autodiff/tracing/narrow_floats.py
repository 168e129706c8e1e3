"""Traced values of dtype float32 and float16, whose slots hold the same numbers as doubles."""

import math
from typing import Any

import numpy as np

from autodiff.tracing.primitives import rule

#: The results of these need no rounding at all.
UNROUNDED = frozenset({
    np.positive, np.negative, np.absolute, np.fabs, np.sign, np.copysign, np.heaviside,
    np.maximum, np.minimum, np.fmax, np.fmin, np.floor, np.ceil, np.trunc, np.rint,
})  # fmt: skip


def rounded(value: Any, dtype: np.dtype) -> Any:
    """A tracer rounded to the narrow `dtype`. Its derivative is that of `value`."""
    limits, number = np.finfo(dtype), rule("detach", value)
    size = rule("absolute", number)
    spacing = rule("subtract", rule("nextafter", size, math.inf), size)
    step = rule("multiply", spacing, 2.0 ** (52 - limits.nmant))
    step = rule("maximum", step, float(limits.smallest_subnormal))
    nearest = rule("multiply", rule("rint", rule("divide", number, step)), step)
    nearest = rule("subtract", nearest, rule("subtract", number, value))
    in_range = rule("less", size, 2.0**limits.maxexp * (1 - float(limits.eps) / 4))
    return rule("where", in_range, nearest, rule("multiply", value, math.inf), dtype=dtype)
