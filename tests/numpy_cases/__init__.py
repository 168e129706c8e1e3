"""One table of cases. A case is a function, and the names of its parameters give their shapes."""

from numpy_cases.arrays import JOINING, ORDERING, REDUCTIONS, SELECTING, SHAPING, WRITING
from numpy_cases.mathematics import CALCULUS, ELEMENTWISE, LINEAR_ALGEBRA, POLYNOMIALS, PRODUCTS

CASES = [
    *SHAPING, *JOINING, *REDUCTIONS, *ORDERING, *SELECTING, *WRITING, *ELEMENTWISE, *CALCULUS,
    *POLYNOMIALS, *PRODUCTS, *LINEAR_ALGEBRA,
]  # fmt: skip
