"""The running sums of each row."""

from autodiff.kernels.matrix import Matrix, at, operation_kernel
from autodiff.native.memory import get, put
from autodiff.tape.format import TRANSPOSED


@operation_kernel
def cumsum(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    for i in range(a.rows):
        total = -0.0
        for k in range(a.columns):
            j = a.columns - 1 - k if flags & TRANSPOSED else k
            total += get(at(a, i, j))
            put(at(out, i, j), get(at(out, i, j)) + total)
