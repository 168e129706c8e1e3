"""The operations that are not elementwise rules."""

import enum

from autodiff.tape.format import FIRST_STRUCTURAL


class Op(enum.IntEnum):
    """The operations that are not elementwise rules."""

    # Linear in `a`, and added to `out`.
    AXPY = FIRST_STRUCTURAL  # a * b, all three broadcast; where `out` is, this is a sum
    MATMUL = enum.auto()  # a @ b
    GATHER = enum.auto()  # a[b], where b holds the bits of integers
    CUMSUM = enum.auto()  # along each row
    SOLVE_LOWER = (
        enum.auto()
    )  # inv(b) @ a; `a` and `out` are contiguous, and nothing else writes out
    SOLVE = enum.auto()  # the same for a general b, whose LU is c
    CHOLESKY_TANGENT = enum.auto()  # of the factor b, for the change a; nothing else writes out
    CALL_LINEAR = enum.auto()  # the site's linear map in Python, at the point b
    # Assigned to `out`.
    GUARD = enum.auto()  # stops the replay unless a has the bits of b
    CALL = enum.auto()  # the site's function in Python
    CHOLESKY = enum.auto()  # the factor, and then whether it failed
    LU = enum.auto()  # the factors by columns, the row swaps, and then whether it is singular
    LOGDET = enum.auto()  # log |det a|, from its LU in c
    EIGH = enum.auto()  # eigenvalues, eigenvectors by columns, and then whether it failed
    SVD = enum.auto()  # for a tall a: s, U and V.T by columns, and then whether it failed
    ARGSORT = enum.auto()  # of each row, stable, with NaN last


LAST_LINEAR = Op.CALL_LINEAR.value
