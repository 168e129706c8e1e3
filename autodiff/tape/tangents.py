"""The tangent of each structural operation, as a short linear program.

``dA`` is the change of ``A`` along some direction. Each tangent is written once, forwards: reverse
mode transposes the program, and higher orders differentiate it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.tape.format import (
    ACTIVE_A,
    ACTIVE_B,
    ON_THE_LEFT,
    STRONG,
    TRANSPOSED,
    Instruction,
)
from autodiff.tape.operands import ONE, Operand, flip
from autodiff.tape.operands import tangent_of as d
from autodiff.tape.operation import TangentWriter


def itself(w: TangentWriter, step: Instruction, active: int) -> None:
    """An operation that is linear in `a` changes by the same operation on ``da``.

    A product is linear in `b` too: ``d(a @ b) = da @ b + a @ db``.
    """
    if active & ACTIVE_A:
        w.repeat(step, d(step.a), step.b, step.flags)
    if active & ACTIVE_B:
        w.repeat(step, d(step.b), step.a, step.flags ^ ON_THE_LEFT)


def _change_of_a(w: TangentWriter, step: Instruction, active: int) -> Operand:
    """A new tangent that starts as ``da``, for more terms to be added to."""
    return w.scaled(d(step.a)) if active & ACTIVE_A else w.new_tangent(*w.shape(step.a))


def solve(w: TangentWriter, step: Instruction, active: int) -> None:
    """From ``M x = a`` comes ``dM x + M dx = da``, and so ``dx = inv(M) (da - dM x)``."""
    change = _change_of_a(w, step, active)
    if active & ACTIVE_B:
        matrix = flip(step.b) if step.flags & TRANSPOSED else step.b
        solution = w.compute("negative", step.out)
        if w.shape(solution)[1] == 1:  # as sums over rows, which a specialised loop can fuse
            w.add(change, d(matrix), flip(solution))
        else:
            w.right(d(matrix), solution, change)
    w.repeat(step, change, step.b, step.flags)


def cholesky(w: TangentWriter, step: Instruction, active: int) -> None:
    """From ``A = L L.T`` comes ``dL L.T + L dL.T = dA``, which one operation solves for dL.

    It is given a copy of dA. In its transpose that is the result, which `cholesky_tangent` needs to
    have no other terms in it.
    """
    n, _ = w.shape(step.a)
    lower = w.part(step.out, 0, n, n)
    w.apply("cholesky_tangent", d(lower), w.scaled(d(step.a)), lower, flags=STRONG)


def cholesky_tangent(w: TangentWriter, step: Instruction, active: int) -> None:
    """The operation solves ``X L.T + L X.T = a`` for X, or when transposed ``(X + X.T) L = a``.

    As in `solve`, dX is the solution of the same equation, with the terms in dL moved to the right.
    """
    change = _change_of_a(w, step, active)
    if active & ACTIVE_B:
        x = w.compute("negative", step.out)
        if step.flags & TRANSPOSED:
            w.left(w.compute("add", x, flip(x)), d(step.b), change)
        else:
            w.left(x, flip(d(step.b)), w.right(d(step.b), flip(x), change))
    w.repeat(step, change, step.b, step.flags)


def logdet(w: TangentWriter, step: Instruction, active: int) -> None:
    """By Jacobi's formula it is ``trace(inv(A) dA)``, which is ``sum(inv(A).T * dA)``."""
    n, _ = w.shape(step.a)
    inverse = w.evaluate("solve", (n, n), w.constant(np.eye(n)), step.a, step.c, flags=TRANSPOSED)
    w.add(d(step.out), d(step.a), inverse)


def _inverse_gaps(w: TangentWriter, values: Operand) -> Operand:
    """``1 / (values[j] - values[i])`` in row i and column j, and zero on the diagonal."""
    gaps = w.compute("reciprocal", w.compute("subtract", values, flip(values)))
    return w.compute("times", w.constant(1 - np.eye(w.shape(values)[1])), gaps)


def eigh(w: TangentWriter, step: Instruction, active: int) -> None:
    """V stays orthogonal, so ``dV = V C`` for some C that is antisymmetric.

    Differentiate ``A V = V W``, and multiply by ``V.T``. With ``P = V.T dA V``, that gives
    ``P = dW + C W - W C``. On the diagonal ``dw = P[i, i]``, and elsewhere
    ``C[i, j] = P[i, j] / (w[j] - w[i])``.
    """
    n, _ = w.shape(step.a)
    values, vectors = w.part(step.out, 0, 1, n), flip(w.part(step.out, n, n, n))
    projected = w.left(flip(vectors), w.right(d(step.a), vectors))
    w.add(d(values), w.diagonal(projected))
    w.left(vectors, w.scaled(projected, _inverse_gaps(w, values)), d(vectors))


#: The real and the imaginary part of a matrix. A tangent that is zero may be None.
_Parts = tuple[Any, Any]


def _add_product(
    w: TangentWriter, add: Callable[..., object], out: _Parts, tangent: _Parts, value: _Parts
) -> _Parts:
    """A complex product, from ``add(out, tangent, value)`` for real ones. Returns `out`."""
    of_real, of_imaginary = value, (w.compute("negative", value[1]), value[0])
    for part, factors in zip(tangent, (of_real, of_imaginary), strict=True):
        for target, factor in zip(out, factors, strict=True):
            if part is not None:
                add(target, part, factor)
    return out


def eig(w: TangentWriter, step: Instruction, active: int) -> None:
    """As in `eigh`, with ``P = inv(V) dA V``, ``dV = V C`` and ``d inv(V) = -C inv(V)``.

    The diagonal of C is taken to be zero. It only scales each vector, so whoever records this
    must scale the vectors in some way of their own.
    """
    n, _ = w.shape(step.a)
    values = w.part(step.out, 0, 1, n), w.part(step.out, n, 1, n)
    squares = [w.part(step.out, 2 * n + k * n * n, n, n) for k in range(4)]
    vectors, inverse = (squares[0], squares[1]), (squares[2], squares[3])

    def new() -> _Parts:
        return w.new_tangent(n, n), w.new_tangent(n, n)

    def left(out: Operand, tangent: Operand, matrix: Operand) -> None:
        w.left(matrix, tangent, out)

    def right(out: Operand, tangent: Operand, matrix: Operand) -> None:
        w.right(tangent, matrix, out)

    change = d(step.a) if active & ACTIVE_A else None, d(step.b) if active & ACTIVE_B else None
    projected = _add_product(
        w, left, new(), _add_product(w, right, new(), change, vectors), inverse
    )
    for value, part in zip(values, projected, strict=True):
        w.add(d(value), w.diagonal(part))
    gaps = [w.compute("subtract", value, flip(value)) for value in values]
    eye = w.constant(np.eye(n))
    size = w.compute("hypot", w.compute("add", gaps[0], eye), gaps[1])
    real, imaginary = (w.compute("divide", w.compute("divide", gap, size), size) for gap in gaps)
    mixing = _add_product(w, w.add, new(), projected, (real, w.compute("negative", imaginary)))
    _add_product(w, left, (d(vectors[0]), d(vectors[1])), mixing, vectors)
    negated = w.compute("negative", inverse[0]), w.compute("negative", inverse[1])
    _add_product(w, right, (d(inverse[0]), d(inverse[1])), mixing, negated)


def svd(w: TangentWriter, step: Instruction, active: int) -> None:
    """As in `eigh`, ``C = U.T dU`` and ``D = V.T dV`` are antisymmetric.

    From ``A = U S V.T`` and ``P = U.T dA V`` comes ``P = C S + dS - S D``. Its diagonal gives ds.
    Entries (i, j) and (j, i) are two equations for ``C[i, j]`` and ``D[i, j]``. With
    ``F[i, j] = 1 / (s[j]**2 - s[i]**2)``, their solution is ``C = F * (P S + S P.T)`` and
    ``D = F * (S P + P.T S)``. If A is tall, U also leaves its span, by ``(dA V - U P) inv(S)``.
    """
    m, n = w.shape(step.a)
    s, u = w.part(step.out, 0, 1, n), flip(w.part(step.out, n, n, m))
    v = w.part(step.out, n + m * n, n, n)
    moved = w.right(d(step.a), v)
    projected = w.left(flip(u), moved)
    w.add(d(s), w.diagonal(projected))
    gaps = _inverse_gaps(w, w.compute("square", s))
    by_column, by_row = w.compute("times", gaps, s), w.compute("times", gaps, flip(s))
    w.left(u, w.add(w.scaled(projected, by_column), flip(projected), by_row), d(u))
    w.left(v, w.add(w.scaled(projected, by_row), flip(projected), by_column), d(v))
    if m > n:
        outside = w.left(w.compute("negative", u), projected, w.scaled(moved))
        w.add(d(u), outside, w.compute("reciprocal", s))


def row_extreme(w: TangentWriter, step: Instruction, active: int) -> None:
    """It changes by the mean change of the entries that equal it. At NaN, every slope is NaN."""
    a, out = (flip(step.a), flip(step.out)) if step.flags & TRANSPOSED else (step.a, step.out)
    is_nan = w.compute("isnan", out)
    chosen = w.compute("logical_or", w.compute("equal", a, out), is_nan)
    count = w.evaluate("axpy", w.shape(out), chosen, ONE)
    share = w.compute("where", is_nan, out, w.compute("reciprocal", count))
    w.add(d(out), w.add(w.new_tangent(*w.shape(out)), d(a), chosen), share)


def loop(w: TangentWriter, step: Instruction, active: int) -> None:
    """It is another loop, which depends on the mode."""
    w.differentiate_loop(step)


def drive(w: TangentWriter, step: Instruction, active: int) -> None:
    """The solver gives it, from the equation that it solves and not from its steps."""
    w.differentiate_solver(step.out, step.a)


def drive_linear(w: TangentWriter, step: Instruction, active: int) -> None:
    """If the point `b` varies, the product is a solver in turn, with the inputs `b` and `a`."""
    if active == ACTIVE_A:
        w.repeat(step, d(step.a), step.b, step.flags)
    else:
        w.differentiate_solver(step.out, step.b, step.a, transposed=bool(step.flags & TRANSPOSED))


def call(w: TangentWriter, step: Instruction, active: int) -> None:
    """The user's rule gives it, from the inputs and the result."""
    w.apply("call_linear", d(step.out), d(step.a), w.joined(step.a, step.out))


def call_linear(w: TangentWriter, step: Instruction, active: int) -> None:
    """If the point `b` varies, the user's rule is itself differentiated, in `b` and `a`."""
    if active == ACTIVE_A:
        w.repeat(step, d(step.a), step.b, step.flags)
        return
    (_, point), (_, size) = w.shape(step.b), w.shape(step.a)
    w.differentiate_callback(bool(step.flags & TRANSPOSED), size)
    change = w.new_tangent(1, point + size)
    w.add(w.part(change, 0, 1, point), d(step.b))
    if active & ACTIVE_A:
        w.add(w.part(change, point, 1, size), d(step.a))
    w.apply("call_linear", d(step.out), change, w.joined(step.b, step.a, step.out))


def hyp2f1(w: TangentWriter, step: Instruction, active: int) -> None:
    """The slope of one derivative is the next."""
    slope = w.evaluate("hyp2f1", w.shape(step.out), step.a, step.b, w.compute("add", step.c, ONE))
    w.add(d(step.out), d(step.a), slope)
