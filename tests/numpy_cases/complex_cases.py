"""Cases that pass through complex numbers. `results` splits each complex one into its parts."""

import cmath

import numpy as np
from numpy import fft
from numpy import linalg as la
from scipy import fft as scipy_fft
from scipy import integrate, linalg, signal, sparse, special

from numpy_cases.common import GRID, MASK, each, guarded

DATA = np.exp(1j * np.arange(12.0)).reshape(3, 4) + 0.3
EYE = np.eye(4)
SPARSE = sparse.csr_array(np.where(MASK, 0, DATA))


def split(result):
    if isinstance(result, (list, tuple)):
        return [split(part) for part in result]
    return [1 * result.real, 1 * result.imag] if np.iscomplexobj(result) else result


def in_parts(case):
    def wrapped(*arguments):
        return split(case(*arguments))

    wrapped.__wrapped__, wrapped.guarded = case, getattr(case, "guarded", False)
    return wrapped


def z(real, imag):
    return real + 1j * imag


def hermitian(a, b):
    return z(a + a.mT, b - b.mT)


def written(m, n):
    out = np.zeros((3, 4), complex)
    row, real = out[1], out.real
    out[0] = z(m, n)[0]
    row += m[1] * 1j
    row[::2] *= z(n, m)[1, :2]
    real[2] = n[2]
    out.imag[2, 1:] = out.real[0, :3]
    out[2, 0] += m[0, 0]
    out[:, 3] = out[:, 0].imag + 1j
    return out, row, real


def overwritten(m, n):
    a, b, c = DATA.copy(), np.empty_like(m, dtype=complex), np.ones(4, complex)
    a[MASK] = z(m, n)[MASK]
    b.real, b.imag = m, n
    b[m > 0] = 1j
    b.flat[::5] = a.flat[:3]
    c.imag = m[0]
    np.multiply(a, b, out=b)
    np.fill_diagonal(a, z(n, m)[0, :3])
    np.add.at(c, [0, 0, 2], b[:, 0])
    np.subtract.at(c, [1], 2j * n[0, 0])
    np.copyto(a, 2j, where=MASK[::-1])
    np.put(a, [1], b[0, 0])
    np.putmask(b, MASK, a)
    b.T[0].real[...] = 7
    return a, b, c


def aliased(m, n):
    a = z(m, n)
    flat, copy, doubles = a.ravel(), a.real.ravel(), a.view(float)
    flat[0], copy[1], doubles[1, 1] = 5j, 6, m[0, 0]
    np.einsum("ii->i", a[:, :3])[2] = n[0, 0] * 1j
    a[...] = a.imag
    pairs = (m * 2).view(complex)
    return a, copy, pairs, np.conj(a).real


def pythons(s, t):
    w = complex(s, t)
    u = (w * 2 - 1j) / (float(t) + 2j) ** 2 - w.conjugate() + complex(w, w)
    assert (type(u), type(u.real), type(abs(u))) == (complex, float, float)
    return np.array([u, -u, abs(u), cmath.rect(s, t), *cmath.polar(u), cmath.log(w, 3), 2**w])


def on_diagonal(a):
    return a + np.diag([0, 6, 12, 18])


def spinning(a):
    """A real matrix with a complex pair of eigenvalues, and two real ones."""
    return a / 3 + np.array([[0, 4, 0, 0], [-4, 0, 0, 0], [0, 0, 5, 0], [0, 0, 0, -5]])


_UNARY = """negative positive conjugate square reciprocal absolute sign exp exp2 expm1 log log2
    log10 log1p sqrt sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh angle
    real imag rint isnan isinf isfinite iscomplex isreal logical_not"""
_BINARY = """add subtract multiply divide power float_power equal not_equal less less_equal
    greater greater_equal logical_and logical_or logical_xor isclose"""
_CMATH = "exp log log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh phase"
_SPECIAL = "wofz erf erfc erfcx erfi dawsn gamma loggamma psi"


def all_of(module, names, *operands):
    return [getattr(module, name)(*operands) for name in names.split()]


# fmt: off
_ELEMENTWISE = [
    lambda v, w: all_of(np, _UNARY, z(v, w)),
    lambda s, t: all_of(np, _UNARY, z(s, t)),
    lambda v, w: all_of(np, _BINARY, z(v, w), z(w, v)[::-1]),
    lambda s, v: [all_of(np, _BINARY, *two) for two in ((z(s, v), s), (v, 1j), (DATA[0, 1], v))],
    lambda s, t: np.array(all_of(cmath, _CMATH, z(s, t))),
    lambda v, w: all_of(special, _SPECIAL, z(v, w) / 2),
    lambda v, w: (special.wofz(9 * v), special.wofz(z(30 * v, abs(w))), special.psi(9 * z(v, w))),
    lambda v, w: [special.voigt_profile(k * v, w**2, v[::-1] ** 2) for k in (1, 40)],
    lambda v, w: [z(v, w) ** k for k in (0, 1, 2, 3, -1, -4, 0.5, 1.5, 1j, np.arange(-2, 3))],
    lambda s, v: ((1j * np.arange(5) * s) ** (1 + v**2), abs(z(s, v)) ** 2, abs(z(s, v)) ** 4),
    pythons,
]
_ARRAYS = [
    written, overwritten, guarded(aliased),
    lambda m, n: (lambda a: (
        a.T, a.mT, a.reshape(2, 6), a.T.flatten("F"), a[1, 2], a[::-1, [0, 3]], a[None], list(a),
        np.moveaxis(a, 0, 1), np.flip(a), np.split(a, 2, 1), np.diagonal(a), a.astype(complex),
        np.broadcast_to(a[0, 0], 3), np.broadcast_arrays(a, m[0]), np.atleast_3d(a), a.copy(),
        np.asarray(a[0, 0]), np.array(a, ndmin=3), np.meshgrid(a[0], m[1]), sum(a), a.sum(),
        np.asfortranarray(a), np.complex128(m[0, 0]), m.astype(complex), np.array(a.tolist()),
        np.full(2, a[0, 0]), np.full_like(a, m[0, 0]), np.ones_like(a), np.zeros_like(a, float),
        np.array([[a[0, 0], 1], [m[0, 0], 2j]]), np.r_[a[0], 1, 2j, m[0]], np.c_[a, m],
        np.vectorize(lambda one: one * 1j)(m), np.fromiter(a[0], complex),
    ))(z(m, n)),
    lambda m, n: (lambda a: (
        np.concatenate([a, m, DATA]), np.stack([m, DATA], -1), np.block([[a, m], [DATA, a]]),
        np.append(a, 1), np.roll(a, 1), np.tile(a, 2), np.where(m > 0, a, 2), np.tril(a),
        np.diag(a[0]), np.pad(a, 1), np.pad(a, 1, constant_values=2j), np.pad(a, 2, "wrap"),
        np.select([m > 0, n > 0], [a, m], 1j), a[np.argmax(m[:, 0]), np.argsort(n[0])],
        np.diff(a, prepend=1j), np.gradient(a), np.linspace(a[0, 0], 2, 4), np.trapezoid(a, DATA),
        np.interp(GRID / 2, GRID[:4], a[0]), np.polyval(a[0], a[1]), np.polyval(m[0], 1j * GRID),
        np.vander(a[0]), linalg.block_diag(a, m), np.average(a, 0, weights=m**2),
    ))(z(m, n)),
    lambda m, n: (lambda a: (
        all_of(np, "sum mean prod cumsum cumprod var std max min argmax argmin trace any all", a),
        [all_of(np, "sum prod cumprod var max argmin sort argsort", a, axis) for axis in (0, -1)],
        np.prod(a, keepdims=True), np.sort_complex(a[0]), np.sum(m, dtype=complex),
        np.max(np.round(m) + 1j * n), np.allclose(a, a), np.array_equal(a, DATA),
    ))(z(m, n)),
    guarded(lambda v, w: (lambda a: (
        np.poly(a), np.poly([a[0], a[0].conj()]), np.insert(a, 1, 2), linalg.toeplitz(a),
        np.cov(a, w), np.nansum(a), np.multiply.reduce(a), np.array(v, "complex"),
        np.polynomial.Polynomial(v)(1j * GRID), np.polynomial.chebyshev.chebval(a, w),
        integrate.simpson(a, x=GRID), integrate.cumulative_trapezoid(a, GRID),
        linalg.solve_banded((1, 2), np.array([a, w, a + 9j, v]), a), linalg.circulant(a),
        la.lstsq(np.stack([a, w], 1), v)[:3], signal.welch(v, nperseg=4)[1],
    ))(z(v, w))),
    guarded(lambda v, w: (z(v, w)[v > 0], np.emath.sqrt(v), np.real_if_close(z(v, 0 * w)))),
    lambda m, n: (lambda a: (
        a @ a.conj().T, m @ DATA.T, DATA @ [n[0, 0], 1j, 2, a[0, 0]], a.dot(m[0]), DATA.dot(a[0]),
        np.vdot(a, DATA), np.vdot(m, a), np.vecdot(a, DATA * m, axis=0), np.kron(a, DATA[:2, :2]),
        np.outer(a[0], a[1]), np.tensordot(a, a, 2), np.cross(a[:, 0], a[:, 1]),
        np.einsum("ij,kj,k->i", a.conj(), DATA, a[:, 0]), np.einsum(a, [0, 1], m, [0, 1], [1]),
        np.convolve(a[0], a[1]), np.correlate(a[0], a[1], "full"), la.multi_dot([a, a.T, a]),
        signal.fftconvolve(a, DATA), signal.correlate(m, a), signal.lfilter([1, 2], [2, 1], a),
        SPARSE @ a[0], SPARSE @ m[0], SPARSE.real @ a.T, a[:, 0] @ SPARSE,
    ))(z(m, n)),
]
_LINEAR_ALGEBRA = [
    lambda a, b: (lambda c: (
        la.solve(c, b), la.solve(c, z(b, a)[0]), la.solve(on_diagonal(a), c), la.inv(c),
        la.matrix_power(c / 9, 3), la.matrix_power(c, -2), linalg.solve(c, c[0]), linalg.inv(c),
    ))(on_diagonal(z(a, b)) + 4 * np.eye(4)),
    lambda k, a: [(la.det(c), la.slogdet(c)) for n in (1, 2, 4) for c in [z(k, a)[:, :n, :n]]],
    lambda a, b: [la.det(z(a, b)[:, :k] @ z(b, a)[:k] / 4 + 1e-12 * b) for k in (2, 3)],
    guarded(lambda a, b: (linalg.expm(1j * hermitian(a, b)), linalg.cosm(a), linalg.det(z(a, b)))),
    guarded(lambda a, b: [  # SciPy 1.14 gives long doubles
        one.astype(complex) for one in all_of(linalg, "sqrtm logm", on_diagonal(z(a, b)) + 9 * EYE)
    ]),
    lambda a, b: [la.cholesky(z(a, b) + 9 * np.eye(4), upper=upper) for upper in (False, True)],
    *each(lambda side, k, a: la.eigh(on_diagonal(z(k, a)), side), "L", "U"),
    lambda a, b: linalg.eigh(on_diagonal(z(a, b)), subset_by_index=(1, 2)),
    lambda k: [part**2 for part in la.eig(spinning(k))],  # rounding may choose a vector's sign
    lambda a: (la.eig(on_diagonal(a)), linalg.eig(spinning(a)), linalg.eigvals(on_diagonal(a))),
    lambda a, b: (la.eig(on_diagonal(z(a, b))), la.eigvals(spinning(z(a, b)))),
    lambda u: (np.roots([0, 1, *u / 9 + [0, 4, 3], 0]), np.roots([1, 3j + u[0] / 9, u[1]])),
    lambda m, n: (lambda a: (
        [la.norm(a, order) for order in (None, 1, 2, "nuc", np.inf)], la.norm(a, 3, 0),
        la.svd(a, compute_uv=False), linalg.svdvals(a.T), linalg.norm(a), la.vector_norm(a),
        la.matrix_norm(a, keepdims=True), la.pinv(a), linalg.eigvalsh(a[:, :3]),
    ))(z(m, n)),
]
_OF_ANY = "fft ifft irfft hfft"
_OF_REALS = "rfft ihfft"
_OF_PLANES = "fft2 ifft2 irfft2 fftn ifftn irfftn"
_TO_SHAPES = "fftn irfftn rfftn rfft2"
TRANSFORMS = f"{_OF_ANY} {_OF_REALS} {_OF_PLANES} {_TO_SHAPES} fftshift ifftshift"
_FOURIER = [
    *each(
        lambda module, m, n: (
            all_of(module, _OF_ANY, z(m, n)), all_of(module, f"{_OF_ANY} {_OF_REALS}", m, 5, 0),
            all_of(module, f"{_OF_ANY} {_OF_REALS}", m, 3, 1, "ortho"), module.fftshift(z(m, n)),
            all_of(module, _OF_PLANES, z(m, n)), module.ifftshift(m),
        ),
        fft, scipy_fft,
    ),
    lambda c: all_of(fft, _TO_SHAPES, c, (5, 3), (2, 0), "forward"),
    lambda c: all_of(scipy_fft, "hfftn ihfftn hfft2 ihfft2 rfftn", c, (-1, 5)),
    *each(
        lambda kind, m: (
            [all_of(scipy_fft, "dct idct dst idst", m, kind, *rest)
             for rest in ((), (5, 0, "ortho"), (3, 1, "forward"))],
            all_of(scipy_fft, "dctn idctn dstn idstn", m, kind), scipy_fft.dct(m * DATA, kind),
        ),
        1, 2, 3, 4,
    ),
    lambda long: (signal.hilbert(long), signal.resample(long, 9), signal.freqz(long[:4], 1, 8)[1]),
]
# fmt: on
COMPLEX_CASES = list(map(in_parts, [*_ELEMENTWISE, *_ARRAYS, *_LINEAR_ALGEBRA, *_FOURIER]))
