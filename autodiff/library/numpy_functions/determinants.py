"""Determinants, whose derivatives are exact at any rank.

Jacobi's formula, d det(A) = det(A) tr(inv(A) dA), needs an inverse. A determinant is a polynomial,
though, and is smooth at a singular matrix too. So small matrices are expanded by cofactors, and
a large one goes through LU factors only as far as it is well conditioned.
"""

from typing import Any

import numpy as np

from autodiff.library.numpy_functions import entrywise
from autodiff.library.numpy_functions.reductions import by_halves
from autodiff.library.numpy_functions.signatures import Array, as_float, numpy_function
from autodiff.library.numpy_functions.stacks import matrices
from autodiff.library.numpy_functions.systems import Factors, factorise
from autodiff.tracing import linear_algebra
from autodiff.tracing.known_zeros import is_lower_triangular
from autodiff.tracing.primitives import rule, total

_SlogdetResult = type(np.linalg.slogdet(np.empty((0, 0))))
#: Through an inverse, higher derivatives lose as many digits as lie between the smallest singular
#: value and the next few. That is accepted up to this ratio, and never for a pivot that is noise.
_HEALTHY, _NOISE = 1e-5, 1e-13
#: A product of three entries that are within this factor of one stays in the range of a double.
_EXTREME = 1e100
#: So does every part of a product, if the sum of abs(log(factor)) is less than this.
_LARGEST_EXPONENT = 300.0


def _sign_of(negatives: Any) -> Any:
    """Of a product with that many negative factors."""
    return 1 - 2 * negatives + 4 * np.floor(negatives / 2)


def _sign(factors: Factors) -> Any:
    """P A = L U and L has a unit diagonal, so each swap and each negative pivot flips the sign."""
    if isinstance(factors, linear_algebra.LU) and (sign := factors.small_sign()) is not None:
        return sign
    swaps, are_negative = factors.count_swaps(), rule("less", factors.pivots, 0.0)
    flips = swaps + total(are_negative, (are_negative.ndim - 1,))
    return rule("where", factors.singular, 0.0, _sign_of(flips))


def _lower_if_triangular(a: Any) -> Any:
    """`a` or its transpose, whichever is lower triangular by construction; otherwise None."""
    return a if is_lower_triangular(a) else a.mT if is_lower_triangular(a.mT) else None


@numpy_function(np.linalg.slogdet)
def slogdet(a: Array) -> Any:
    a = matrices(a, square=True)
    if not a.size:
        return np.linalg.slogdet(np.empty(a.shape))
    if _lower_if_triangular(a) is not None:
        diagonal = np.diagonal(a, 0, -2, -1)
        logarithm = np.sum(np.log(abs(diagonal)), -1)
        if np.isfinite(np.sum(logarithm) + np.sum(a)):  # otherwise the factors decide
            return _SlogdetResult(_sign_of(np.sum(as_float(diagonal < 0), -1)), logarithm)
    factors = factorise(a)
    return _SlogdetResult(_sign(factors), factors.log_determinant())


def _first_column_cleared(a: Any) -> Any:
    """A step of elimination with a pivot.

    Adding a multiple of one row to another keeps the determinant, whatever the multiple is. So the
    multipliers need no derivative, and the division in them is never differentiated.
    """
    column = rule("detach", a[..., :1])
    is_pivot = np.arange(a.shape[-1])[:, None] == np.argmax(abs(column), -2, keepdims=True)
    row = np.sum(a, -2, keepdims=True, where=is_pivot)
    multipliers = column / rule("detach", row[..., :1])
    return a - np.where(is_pivot | ~np.isfinite(multipliers), 0.0, multipliers) * row


def _by_cofactors(a: Any) -> Any:
    """For a stack of matrices of order one, two or three."""
    if a.shape[-1] == 3:  # whose cofactors alone would cancel badly near rank one
        a = _first_column_cleared(a)
    rows = [list(row) for row in np.moveaxis(a, (-2, -1), (0, 1))]
    if len(rows) == 1:
        return rows[0][0].copy()

    def minor(i: int, j: int) -> Any:
        return rows[-2][i] * rows[-1][j] - rows[-2][j] * rows[-1][i]

    if len(rows) == 2:
        return minor(0, 1)
    return rows[0][0] * minor(1, 2) - rows[0][1] * minor(0, 2) + rows[0][2] * minor(0, 1)


def _without_division(a: Any) -> Any:
    """Bird's division-free algorithm, which is a polynomial in the entries.

    Let m(X) keep what is above the diagonal of X, and have on the diagonal minus the sum of the
    later diagonal entries. From X = A, n - 1 steps of X = m(X) A leave (-1)**(n - 1) det(A) in
    the first entry.
    """
    x, later = a, np.triu(np.ones(a.shape), 1)
    for _ in range(len(a) - 1):
        x = (np.triu(x, 1) - np.diag(later @ np.diag(x))) @ a
    return x[0, 0] if len(a) % 2 else -x[0, 0]


def _from_factors(factors: Factors) -> Any:
    return _sign(factors) * np.exp(factors.log_determinant())


def _by_blocks(a: Any) -> Any:
    """Nearly singular directions are split off, so that only a healthy block is ever inverted.

    For orthogonal U and V, let B = U' A V have the blocks [[P, Q], [R, S]]. Eliminating R gives
    det(A) = det(U V') det(P) det(S - R inv(P) Q), where det(U V') is 1 or -1. That holds for any
    U and V, so they need no derivative. The singular vectors put the large values into P.
    """
    u, s, vh, _ = linear_algebra.svd(rule("detach", a))
    rank = int(np.sum(s > _HEALTHY * s[0]))
    if rank in (0, len(a)):
        return _from_factors(linear_algebra.LU(a)) if rank else _without_division(a)
    b = u.T @ a @ vh.T
    healthy = linear_algebra.LU(b[:rank, :rank])
    rest = b[rank:, rank:] - b[rank:, :rank] @ healthy.solve(b[:rank, rank:])
    return _sign(linear_algebra.LU(u @ vh)) * _from_factors(healthy) * _det(rest)


def _is_ailing(pivots: Any) -> Any:
    """Whether the smallest pivot is noise, or is far below the third smallest."""
    sizes = abs(pivots)
    least, most = np.min(sizes, -1, keepdims=True), np.max(sizes, -1)
    is_far_below = np.sum(_HEALTHY * sizes < least, -1) < 3
    return (is_far_below | (least[..., 0] <= _NOISE * most)) & np.isfinite(most)


def _corrected(value: Any, a: Any) -> Any:
    """`value`, with the derivatives of the determinant of one ailing matrix."""
    # Rotations blur the scales of rows and columns, so the value stays that of the factors.
    exact = _by_blocks(a)
    corrected = rule("detach", value) + (exact - rule("detach", exact))
    return np.where(np.isfinite(exact), corrected, value)[()]


def _det(a: Any) -> Any:
    if a.shape[-1] <= 3:
        return _by_cofactors(a)
    factors = factorise(a)
    value, ailing = _from_factors(factors), _is_ailing(factors.pivots)
    if not (np.any(ailing) if ailing.ndim else ailing):
        return value
    if a.ndim == 2:
        return _corrected(value, a)
    value[ailing] = np.stack(list(map(_corrected, value[ailing], a[ailing])))
    return value


def _of_order_three(a: Any) -> Any:
    """For a stack. A product of two extreme entries may leave the range that one of three is in."""
    value, sizes = _by_cofactors(a), abs(rule("detach", a))
    if not np.any((sizes > _EXTREME) | ((sizes < 1 / _EXTREME) & (sizes > 0))):
        return value
    by_logarithms = _from_factors(linear_algebra.LU(a))
    is_lost = ~np.isfinite(value) | ((value == 0) & (by_logarithms != 0))
    return np.where(is_lost, by_logarithms, value)[()]


def _of_triangle(lower: Any) -> tuple[Any, Any]:
    """The product of the diagonal, and whether the triangle is finite and that stays in range."""
    if entrywise.pays(lower.shape[-1] ** 2, lower):
        return entrywise.determinant_of_lower(lower)
    diagonal = np.diagonal(lower, 0, -2, -1)
    is_in_range = np.sum(abs(np.log(abs(diagonal))), -1) < _LARGEST_EXPONENT
    value = by_halves(np.multiply, np.moveaxis(diagonal, -1, 0))
    return value, is_in_range & np.isfinite(np.sum(lower))


@numpy_function(np.linalg.det)
def det(a: Array) -> Any:
    a = matrices(a, square=True)
    if not a.size:
        return np.linalg.det(np.empty(a.shape))
    if a.shape[-1] > 2 and (lower := _lower_if_triangular(a)) is not None:
        value, is_ordinary = _of_triangle(lower)
        if np.all(is_ordinary):
            return value
    return _of_order_three(a) if a.shape[-1] == 3 else _det(a)
