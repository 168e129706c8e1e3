"""Each case agrees with the plain call and its differences, in both modes and at second order."""

import pytest
from numpy_cases.complex_cases import COMPLEX_CASES
from numpy_oracle import check


@pytest.mark.parametrize("case", COMPLEX_CASES, ids=map(str, range(len(COMPLEX_CASES))))
def test_case(case):
    check(case)
