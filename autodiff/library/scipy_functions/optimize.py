"""The test function of scipy.optimize, which is often the first thing that one differentiates."""

from typing import Any

import numpy as np
from scipy import optimize

from autodiff.library.numpy_functions.signatures import Array, numpy_function


@numpy_function(optimize.rosen)
def rosen(x: Array) -> Any:
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2.0) ** 2 + (1 - x[:-1]) ** 2, axis=0)
