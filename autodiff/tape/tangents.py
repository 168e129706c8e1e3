"""The tangents of solves, factorisations and Python calls, as short linear programs.

Each is written once, forwards. Reverse mode and higher orders follow from the program itself.
"""

from collections.abc import Callable

import numpy as np

from autodiff.passes.linear_writer import LinearWriter
from autodiff.tape.format import (
    ACTIVE_A,
    ACTIVE_B,
    COPY,
    LARGEST_CHOLESKY_TANGENT,
    ON_THE_LEFT,
    STRONG,
    TO_TANGENT,
    TRANSPOSED,
    Instruction,
)
from autodiff.tape.operands import flip
from autodiff.tape.operations import Op


def differentiate(writer: LinearWriter, step: Instruction, active: int) -> None:
    """Write the tangent of an instruction, whose `active` operands have one."""
    writer.values.site = step.site
    _TANGENTS[step.op](writer, step, active)


def _d(operand: int) -> int:
    return operand + TO_TANGENT


def _bilinear(w: LinearWriter, step: Instruction, active: int) -> None:
    """An operation that is linear in each operand is its own tangent."""
    flags = step.flags | STRONG if step.op == Op.MATMUL else step.flags
    if active & ACTIVE_A:
        w.emit(step.op, _d(step.out), _d(step.a), step.b, flags=flags)
    if active & ACTIVE_B:
        w.emit(step.op, _d(step.out), _d(step.b), step.a, flags=flags ^ ON_THE_LEFT)


def _solve(w: LinearWriter, step: Instruction, active: int) -> None:
    """``dx = inv(M) (da - dM x)``"""
    change = w.new_tangent(*w.shape(step.a))
    if active & ACTIVE_A:
        w.add(change, _d(step.a))
    if active & ACTIVE_B:
        matrix = flip(step.b) if step.flags & TRANSPOSED else step.b
        solution = w.compute("negative", step.out)
        if w.shape(solution)[1] == 1:  # as sums over rows, which a specialised loop can fuse
            w.add(change, _d(matrix), flip(solution))
        else:
            w.right(_d(matrix), solution, change)
    w.emit(step.op, _d(step.out), change, step.b, step.c, step.flags | STRONG)


def _cholesky(w: LinearWriter, step: Instruction, active: int) -> None:
    """``dL = L half(inv(L) dA inv(L).T)``; half keeps the lower triangle and halves the diagonal.

    Only the lower triangle of A is read, so ``dA = half(dA) + half(dA).T``.
    """
    n, _ = w.shape(step.a)
    lower = w.part(step.out, 0, n, n)
    if n <= LARGEST_CHOLESKY_TANGENT:
        w.emit(Op.CHOLESKY_TANGENT, _d(lower), w.scaled(_d(step.a)), lower, flags=STRONG)
        return
    half = w.constant(np.tri(n) - np.eye(n) / 2)

    def solved(tangent: int) -> int:
        w.emit(Op.SOLVE_LOWER, out := w.new_tangent(n, n), tangent, lower, flags=STRONG)
        return out

    both = solved(w.scaled(flip(solved(w.scaled(_d(step.a), half)))))
    w.left(lower, w.add(w.scaled(both, half), flip(both), half), _d(lower))


def _cholesky_tangent(w: LinearWriter, step: Instruction, active: int) -> None:
    """It solves ``X L.T + L X.T = a`` for X, or when transposed ``(X + X.T) L = a``."""
    change = w.new_tangent(*w.shape(step.a))
    if active & ACTIVE_A:
        w.add(change, _d(step.a))
    if active & ACTIVE_B:
        x = w.compute("negative", step.out)
        if step.flags & TRANSPOSED:
            w.left(w.compute("add", x, flip(x)), _d(step.b), change)
        else:
            w.left(x, flip(_d(step.b)), w.right(_d(step.b), flip(x), change))
    w.emit(step.op, _d(step.out), change, step.b, flags=step.flags)


def _logdet(w: LinearWriter, step: Instruction, active: int) -> None:
    """``sum(inv(A).T * dA)``"""
    n, _ = w.shape(step.a)
    inverse = w.new_value(n, n)
    w.values.emit(Op.SOLVE, inverse, w.constant(np.eye(n)), step.a, step.c, TRANSPOSED)
    w.add(_d(step.out), _d(step.a), inverse)


def _inverse_gaps(w: LinearWriter, values: int) -> int:
    """``1 / (values[j] - values[i])``, and zero on the diagonal."""
    gaps = w.compute("reciprocal", w.compute("subtract", values, flip(values)))
    return w.compute("times", w.constant(1 - np.eye(w.shape(values)[1])), gaps)


def _eigh(w: LinearWriter, step: Instruction, active: int) -> None:
    """With ``P = V.T dA V``: ``dw = diag(P)`` and ``dV = V (P / gaps)``."""
    n, _ = w.shape(step.a)
    values, vectors = w.part(step.out, 0, 1, n), flip(w.part(step.out, n, n, n))
    projected = w.left(flip(vectors), w.right(_d(step.a), vectors))
    w.add(_d(values), w.diagonal(projected))
    w.left(vectors, w.scaled(projected, _inverse_gaps(w, values)), _d(vectors))


def _svd(w: LinearWriter, step: Instruction, active: int) -> None:
    """With ``P = U.T dA V``: ``ds = diag(P)``, and U and V turn by mixtures of P and ``P.T``."""
    m, n = w.shape(step.a)
    s, u = w.part(step.out, 0, 1, n), flip(w.part(step.out, n, n, m))
    v = w.part(step.out, n + m * n, n, n)
    moved = w.right(_d(step.a), v)
    projected = w.left(flip(u), moved)
    w.add(_d(s), w.diagonal(projected))
    gaps = _inverse_gaps(w, w.compute("square", s))
    by_column, by_row = w.compute("times", gaps, s), w.compute("times", gaps, flip(s))
    w.left(u, w.add(w.scaled(projected, by_column), flip(projected), by_row), _d(u))
    w.left(v, w.add(w.scaled(projected, by_row), flip(projected), by_column), _d(v))
    if m > n:  # U also leaves its own span
        outside = w.left(w.compute("negative", u), projected, w.scaled(moved))
        w.add(_d(u), outside, w.compute("reciprocal", s))


def _joined(w: LinearWriter, *parts: int) -> int:
    sizes = [w.shape(part)[1] for part in parts]
    whole = w.new_value(1, sum(sizes))
    for k, part in enumerate(parts):
        w.values.emit(COPY, w.part(whole, sum(sizes[:k]), 1, sizes[k]), part)
    return whole


def _call(w: LinearWriter, step: Instruction, active: int) -> None:
    w.emit(Op.CALL_LINEAR, _d(step.out), _d(step.a), _joined(w, step.a, step.out))


def _call_linear(w: LinearWriter, step: Instruction, active: int) -> None:
    if active == ACTIVE_A:
        w.emit(Op.CALL_LINEAR, _d(step.out), _d(step.a), step.b, flags=step.flags)
        return
    site, (_, point), (_, size) = w.values.sites[step.site], w.shape(step.b), w.shape(step.a)
    assert site.callback is not None
    callback = site.callback.differentiated(bool(step.flags & TRANSPOSED), size)
    w.values.site = w.values.add_site(site._replace(callback=callback))
    change = w.new_tangent(1, point + size)
    w.add(w.part(change, 0, 1, point), _d(step.b))
    if active & ACTIVE_A:
        w.add(w.part(change, point, 1, size), _d(step.a))
    w.emit(Op.CALL_LINEAR, _d(step.out), change, _joined(w, step.b, step.a, step.out))


_TANGENTS: dict[int, Callable[[LinearWriter, Instruction, int], None]] = {
    Op.MATMUL: _bilinear,
    Op.GATHER: _bilinear,
    Op.CUMSUM: _bilinear,
    Op.SOLVE_LOWER: _solve,
    Op.SOLVE: _solve,
    Op.CHOLESKY: _cholesky,
    Op.CHOLESKY_TANGENT: _cholesky_tangent,
    Op.LOGDET: _logdet,
    Op.EIGH: _eigh,
    Op.SVD: _svd,
    Op.CALL: _call,
    Op.CALL_LINEAR: _call_linear,
}
