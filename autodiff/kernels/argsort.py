"""The order that sorts each row."""

from autodiff.kernels.linalg.solves import swap_rows
from autodiff.kernels.matrix import Matrix, at, operation_kernel
from autodiff.native.compile import helper
from autodiff.native.memory import get, put


@helper
def _before(keys: Matrix, i: float, j: float) -> bool:
    """Whether entry `i` sorts before entry `j`. No two tie, so any sort by this is stable."""
    a, b = get(at(keys, 0, int(i))), get(at(keys, 0, int(j)))
    if a == b or (a != a and b != b):
        return i < j
    return a < b or b != b


@helper
def _sift(order: Matrix, keys: Matrix, top: int, end: int) -> None:
    root = top
    while 2 * root + 1 < end:
        left, right = 2 * root + 1, min(2 * root + 2, end - 1)
        child = right if _before(keys, get(at(order, left, 0)), get(at(order, right, 0))) else left
        if not _before(keys, get(at(order, root, 0)), get(at(order, child, 0))):
            return
        swap_rows(order, root, child)
        root = child


@helper
def _argsort(order: Matrix, keys: Matrix) -> None:
    """A heap sort, which needs no other memory. `order` is a column."""
    n = order.rows
    for i in range(n):
        put(at(order, i, 0), i)
    for top in range(n // 2 - 1, -1, -1):
        _sift(order, keys, top, n)
    for end in range(n - 1, 0, -1):
        swap_rows(order, 0, end)
        _sift(order, keys, 0, end)


@operation_kernel
def argsort(lapack: int, flags: int, out: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
    for i in range(a.rows):
        keys = Matrix(at(a, i, 0), 1, a.columns, 0, a.across)
        _argsort(Matrix(at(out, i, 0), a.columns, 1, out.across, 0), keys)
