"""Sylvester's and Lyapunov's equations, and the square root and the logarithm of a matrix.

No derivative here divides by a difference of eigenvalues, so repeated ones are nothing special.
SciPy's own Python reduces `solve_discrete_lyapunov` to these and to `solve`.
"""

import functools
from typing import Any

import numpy as np
from scipy import linalg

from autodiff.equations.implicit_function import ImplicitFunction, Inverse
from autodiff.equations.python_calls import LastResult, PureCall
from autodiff.library.numpy_functions.signatures import Array, UnsupportedError, numpy_function
from autodiff.library.numpy_functions.stacks import for_each
from autodiff.library.scipy_functions.common import SCIPY_VERSION, detached, real
from autodiff.library.scipy_functions.linalg.shape_checks import checked
from autodiff.tracing.refusal import refuse

#: An imaginary part below this share of the largest entry is an error of rounding.
_ROUNDING = 1e-12
#: Within this 1-norm of the identity, a rule of so many nodes is exact to 1e-21.
_REACH, _NODES = 0.5, 14
_MOST_ROOTS = 128
_NEEDS = "sqrtm and logm have derivatives only where no eigenvalue is zero or negative."


def _sylvester_inverse(a: np.ndarray, b: np.ndarray) -> Inverse:
    """Of ``X -> A X + X B``, by the Schur forms of A and of B.T (Bartels and Stewart 1972)."""
    r, u = linalg.schur(a)
    s, v = (r, u) if np.array_equal(a, b.T) else linalg.schur(b.T)

    def inverse(q: np.ndarray, transposed: bool) -> np.ndarray:
        rotated = u.T @ q.reshape(len(a), len(b)) @ v
        x, scale, is_singular = linalg.lapack.dtrsyl(r, s, rotated, *("TN" if transposed else "NT"))
        return np.full(q.shape, np.nan) if is_singular else (u @ (x / scale) @ v.T).ravel()

    return inverse


@functools.lru_cache(maxsize=16)  # so that calls of one shape share their recordings
class _Sylvester(ImplicitFunction):
    """``A X + X B = Q``, where X has m rows and n columns."""

    def __init__(self, m: int, n: int) -> None:
        super().__init__("scipy.linalg.solve_sylvester", m, n)
        self._m, self._n = m, n
        self._inverse = LastResult(lambda p: _sylvester_inverse(*self._sides(p)))

    def _sides(self, p: Any) -> tuple[Any, Any]:
        m, n = self._m, self._n
        return p[: m * m].reshape(m, m), p[m * m :][: n * n].reshape(n, n)

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        q = inputs[-self._m * self._n :]
        return self.inverse(q, inputs)(q, False)

    def residual(self, y: Any, p: Any) -> Any:
        (a, b), x = self._sides(p), y.reshape(self._m, self._n)
        return (a @ x + x @ b).reshape(-1) - p[-len(y) :]

    def inverse(self, y: np.ndarray, p: np.ndarray) -> Inverse:
        return self._inverse(p[: -len(y)])


@functools.lru_cache(maxsize=16)
class _SquareRoot(ImplicitFunction):
    """``X X = A``. The change of X solves Sylvester's equation ``X dX + dX X = dA``."""

    def __init__(self, n: int) -> None:
        super().__init__("scipy.linalg.sqrtm", n)
        self._shape = n, n
        self._inverse = LastResult(lambda y: _sylvester_inverse(y.reshape(n, n), y.reshape(n, n)))

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        root = linalg.sqrtm(inputs.reshape(self._shape))
        if np.abs(root.imag).max() > _ROUNDING * np.abs(root).max():
            refuse("The square root of this matrix is complex.", _NEEDS)
        return root.real.astype(float).ravel()

    def residual(self, y: Any, p: Any) -> Any:
        return (y.reshape(self._shape) @ y.reshape(self._shape)).reshape(-1) - p

    def inverse(self, y: np.ndarray, p: np.ndarray) -> Inverse:
        return self._inverse(y)


def _square_root(a: Any) -> Any:
    return _SquareRoot(len(a))(a).reshape(a.shape)


def _logarithm(a: Any) -> Any:
    """By inverse scaling and squaring (Higham 2008, chapter 11).

    ``log(A) = 2 log(sqrt(A))``, and roots bring A near the identity. There ``log(I + X)`` is the
    integral of ``inv(I + t X) X`` from 0 to 1, which Gauss's rule gives. For a root S of A,
    ``S - I`` is found as ``inv(S + I) (A - I)``, in which nothing cancels.
    """
    eye, (nodes, weights) = np.eye(len(a)), np.polynomial.legendre.leggauss(_NODES)
    x = a - eye
    for roots in range(_MOST_ROOTS):
        if np.max(np.sum(abs(detached(x)), axis=0)) <= _REACH:
            terms = np.linalg.solve(eye + (nodes[:, None, None] + 1) / 2 * x, x)
            return 2.0 ** (roots - 1) * np.tensordot(weights, terms, 1)
        if not np.isfinite(np.sum(a := _square_root(a))):
            break
        x = np.linalg.solve(a + eye, x)
    refuse("This matrix is singular, and has no logarithm.", _NEEDS)


@functools.lru_cache(maxsize=16)
def _logarithm_call(n: int) -> PureCall:
    """How many roots it takes varies with the matrix, and need not be a path of the caller's."""
    return PureCall("scipy.linalg.logm", lambda flat: _logarithm(flat.reshape(n, n)), n)


def _for_each(function: Any, *stacks: Any) -> Any:
    if any(stack.ndim > 2 for stack in stacks) and SCIPY_VERSION < (1, 16):
        raise UnsupportedError("a stack of matrices")
    return for_each(lambda *matrices: (function(*matrices),), *stacks)[0]


@numpy_function(linalg.sqrtm)
def sqrtm(A: Array) -> Any:
    return _for_each(_square_root, *checked(linalg.sqrtm, False, A))


@numpy_function(linalg.logm)
def logm(A: Array) -> Any:
    (stack,) = checked(linalg.logm, True, A)
    return _for_each(lambda a: _logarithm_call(len(a))(a).reshape(a.shape), stack)


def _solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    m, n = q.shape
    if a.shape != (m, m) or b.shape != (n, n):
        raise ValueError(f"shapes {a.shape}, {b.shape} and {q.shape} do not fit A X + X B = Q")
    return _Sylvester(m, n)(a, b, q).reshape(m, n)


@numpy_function(linalg.solve_sylvester)
def solve_sylvester(a: Array, b: Array, q: Array) -> Any:
    if any(each.ndim < 2 or not each.size for each in (a, b, q)):
        raise UnsupportedError(f"shapes {a.shape}, {b.shape} and {q.shape}")
    return _for_each(_solve_sylvester, real(a), real(b), real(q))


@numpy_function(linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Array, q: Array) -> Any:
    a, q = checked(linalg.solve_continuous_lyapunov, True, np.atleast_2d(a), np.atleast_2d(q))
    return _for_each(_solve_sylvester, a, a.mT, q)
