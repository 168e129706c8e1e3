"""Eigenvalues and eigenvectors that may be complex, by LAPACK.

`operations.py` says how the result is laid out. In LAPACK's own arrays, a complex number is two
adjacent doubles, and a matrix is stored by columns.
"""

import math

from autodiff.kernels.foreign import DGEEV, ZGEEV, ZHEEVD
from autodiff.kernels.linalg.blocks import copy_block
from autodiff.kernels.linalg.factors import gives_up, hold_one_thread, report
from autodiff.kernels.linalg.fortran import arguments, integer, letter
from autodiff.kernels.matrix import DOUBLE, Matrix, at, fill, operation_kernel
from autodiff.native.compile import helper
from autodiff.native.memory import allocate, call_void, get, integers_at, ints_at, put, release
from autodiff.tape.format import TRANSPOSED

_COMPLEX = 2 * DOUBLE


@helper
def _work_size(n: int) -> int:
    """More than any routine asks for, so that each takes the same steps as for NumPy."""
    return 2 * n * n + 256 * n + 8192


@helper
def _set_entry(address: int, n: int, i: int, j: int, real: float, imag: float) -> None:
    put(address + _COMPLEX * (n * j + i), real)
    put(address + _COMPLEX * (n * j + i) + DOUBLE, imag)


@helper
def _entry(address: int, n: int, i: int, j: int) -> complex:
    place = address + _COMPLEX * (n * j + i)
    return complex(get(place), get(place + DOUBLE))


@helper
def _store_vectors(out: Matrix, n: int, left: int, right: int) -> None:
    """Each row of the inverse of the vectors is a left vector, conjugated and scaled."""
    first, apart = out.address + 2 * DOUBLE * n, DOUBLE * n * n
    for j in range(n):
        overlap = 0j
        for i in range(n):
            overlap += _entry(left, n, i, j).conjugate() * _entry(right, n, i, j)
        size = abs(overlap)
        scale = complex(overlap.real / size / size, -overlap.imag / size / size)
        for i in range(n):
            entry, place = _entry(right, n, i, j), first + DOUBLE * (n * i + j)
            put(place, entry.real)
            put(place + apart, entry.imag)
            entry, place = scale * _entry(left, n, i, j).conjugate(), first + DOUBLE * (n * j + i)
            put(place + 2 * apart, entry.real)
            put(place + 3 * apart, entry.imag)


@helper
def _spread_pairs(target: int, source: int, n: int, frequencies: int) -> None:
    """For a conjugate pair, the real routine gives the two parts of the first vector alone."""
    columns = Matrix(source, n, n, DOUBLE, DOUBLE * n)
    for j in range(n):
        frequency = get(frequencies + DOUBLE * j)
        first = j - 1 if frequency < 0 else j
        for i in range(n):
            imag = get(at(columns, i, first + 1)) if frequency else 0.0
            _set_entry(
                target, n, i, j, get(at(columns, i, first)), -imag if frequency < 0 else imag
            )


@helper
def _real(lapack: int, out: Matrix, a: Matrix, space: int) -> int:
    n, cells = a.rows, arguments()
    square, frequencies = DOUBLE * n * n, out.address + DOUBLE * n
    left, right, work = space + square, space + 2 * square, space + 3 * square
    copy_block(Matrix(space, n, n, DOUBLE, DOUBLE * n), a)
    order, info, wanted = integer(cells, 0, n), integer(cells, 1, 1), letter(cells, 2, ord("V"))
    call_void(
        integers_at(lapack)[DGEEV], wanted, wanted, order, space, order, out.address, frequencies,
        left, order, right, order, work, integer(cells, 3, _work_size(n)), info,
    )  # fmt: skip
    if ints_at(info)[0] == 0:
        _spread_pairs(work, left, n, frequencies)
        _spread_pairs(work + 2 * square, right, n, frequencies)
        _store_vectors(out, n, work, work + 2 * square)
    return ints_at(info)[0]


@helper
def _general(lapack: int, out: Matrix, n: int, space: int) -> int:
    cells, square = arguments(), _COMPLEX * n * n
    left, right, values = space + square, space + 2 * square, space + 3 * square
    reals, work = values + _COMPLEX * n, values + 2 * _COMPLEX * n
    order, info, wanted = integer(cells, 0, n), integer(cells, 1, 1), letter(cells, 2, ord("V"))
    call_void(
        integers_at(lapack)[ZGEEV], wanted, wanted, order, space, order, values,
        left, order, right, order, work, integer(cells, 3, _work_size(n)), reals, info,
    )  # fmt: skip
    for j in range(n):
        put(at(out, 0, j), get(values + _COMPLEX * j))
        put(at(out, 0, n + j), get(values + _COMPLEX * j + DOUBLE))
    _store_vectors(out, n, left, right)
    return ints_at(info)[0]


@helper
def _hermitian(lapack: int, out: Matrix, n: int, space: int, upper: bool) -> int:
    cells, size = arguments(), _work_size(n)
    work = space + _COMPLEX * n * n
    reals, integers = work + _COMPLEX * size, work + (_COMPLEX + DOUBLE) * size
    order, info, length = integer(cells, 0, n), integer(cells, 1, 1), integer(cells, 2, size)
    triangle = letter(cells, 3, ord("U") if upper else ord("L"))
    call_void(
        integers_at(lapack)[ZHEEVD], letter(cells, 4, ord("V")), triangle, order, space, order,
        out.address, work, length, reals, length, integers, length, info,
    )  # fmt: skip
    fill(at(out, 0, n), n, 0.0)
    _store_vectors(out, n, space, space)
    return ints_at(info)[0]


@helper
def _begin(lapack: int, a: Matrix) -> int:
    """The memory that any of the routines needs, or 0."""
    hold_one_thread(lapack, a, 1)
    return allocate(_COMPLEX * (3 * a.rows * a.rows + 2 * _work_size(a.rows)))


@helper
def _begin_complex(lapack: int, a: Matrix, b: Matrix) -> int:
    """The same, with the matrix at its start."""
    n, space = a.rows, _begin(lapack, a)
    for i in range(n if space else 0):
        for j in range(n):
            _set_entry(space, n, i, j, get(at(a, i, j)), get(at(b, i, j)))
    return space


@helper
def _end(lapack: int, out: Matrix, a: Matrix, space: int, failed: bool) -> None:
    release(space)
    hold_one_thread(lapack, a, -1)
    if failed:
        fill(out.address, out.columns, math.nan)
    report(out, failed)


@operation_kernel
def eig(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    if not gives_up(out, a):
        space = _begin(lapack, a)
        _end(lapack, out, a, space, space == 0 or _real(lapack, out, a, space) != 0)


@operation_kernel
def complex_eig(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    if not (gives_up(out, a) or gives_up(out, b)):
        space = _begin_complex(lapack, a, b)
        _end(lapack, out, a, space, space == 0 or _general(lapack, out, a.rows, space) != 0)


@operation_kernel
def complex_eigh(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    """The flag TRANSPOSED reads the upper triangle, which changes only the vectors' phases."""
    if not (gives_up(out, a) or gives_up(out, b)):
        space, upper = _begin_complex(lapack, a, b), flags & TRANSPOSED != 0
        failed = space == 0 or _hermitian(lapack, out, a.rows, space, upper) != 0
        _end(lapack, out, a, space, failed)
