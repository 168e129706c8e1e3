"""Small products and solves in registers, rounded at the very steps that their kernels round at.

A matrix here is an array of addresses. Each function takes the flags, whether it has to be careful
about zero times infinity, and the operands of one layer.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from autodiff.native.ir_values import WIDTH, Value, fma, select
from autodiff.specialise.arithmetic import multiply_add
from autodiff.specialise.registers import Registers
from autodiff.tape.format import ON_THE_LEFT, STRONG, TRANSPOSED


def in_vectors(row: list[int], width: int = WIDTH) -> list[list[int]]:
    return [row[j : j + width] for j in range(0, len(row), width)]


def padded(registers: Registers, value: Value, width: int, filler: float) -> Value:
    """A vector that goes on with `filler`."""
    if value.width == width:
        return value
    writer, lanes = registers.writer, {k: k for k in range(value.width)}
    blank = writer.constant(filler, width).ir
    return writer.wrap(registers.part.builder.merge(blank, width, value.ir, lanes))


def sum_of_products(zero: Value, pairs: Iterable[tuple[Value, Value]], careful: bool) -> Value:
    """One chain of multiply-adds."""
    for a, b in pairs:
        zero = multiply_add(zero, a, b, careful)
    return zero


def add_to(registers: Registers, addresses: list[int], terms: Value) -> None:
    registers.write(addresses, multiply_add(registers.read(addresses), terms, terms.like(1), False))


def _dot(registers: Registers, a: list[int], b: list[int], careful: bool) -> Value:
    """As `kernels.linalg.vector_products` takes two contiguous vectors: by lanes."""
    read, writer = registers.read, registers.writer
    whole, sums = len(a) // WIDTH * WIDTH, writer.constant(0.0, WIDTH)
    if a[whole:]:
        sums = padded(registers, read(a[whole:]) * read(b[whole:]), WIDTH, 0.0)
    for j in range(0, whole, WIDTH):
        sums = fma(read(a[j : j + WIDTH]), read(b[j : j + WIDTH]), sums)
    halves = sums.shuffle(range(WIDTH // 2)) + sums.shuffle(range(WIDTH // 2, WIDTH))
    first, second = (halves.shuffle([0, 2]) + halves.shuffle([1, 3])).lanes()
    total = first + second
    if not careful:
        return total
    pairs = [(read([i]), read([j])) for i, j in zip(a, b, strict=True)]
    return select(total != total, sum_of_products(writer.constant(0.0), pairs, True), total)


def _effort(registers: Registers, out: np.ndarray, right: np.ndarray) -> int:
    """Rough instructions for a product whose vectors run along the rows of these two."""
    targets, factors = ([v for row in m.tolist() for v in in_vectors(row)] for m in (out, right))
    scattering = out.size if out.shape[1] > 1 and out[0, 1] - out[0, 0] != 1 else 0
    shuffles = sum(map(registers.count_pieces, targets + factors))
    return 2 * len(targets) * len(right) + shuffles + scattering


def dots(registers: Registers, flags: int, careful: bool, *operands: np.ndarray) -> None:
    out, left, right, _ = operands
    left, right = (right, left) if flags & ON_THE_LEFT else (left, right)
    for (i, j), address in np.ndenumerate(out):
        vectors = left[i].tolist(), right[:, j].tolist()
        add_to(
            registers, [int(address)], _dot(registers, *vectors, careful and bool(flags & STRONG))
        )


def matmul(registers: Registers, flags: int, careful: bool, *operands: np.ndarray) -> None:
    out, left, right, _ = operands
    left, right = (right, left) if flags & ON_THE_LEFT else (left, right)
    read, careful = registers.read, careful and bool(flags & STRONG)
    if _effort(registers, out.T, left.T) < _effort(registers, out, right):
        out, left, right = out.T, right.T, left.T
    for j in range(0, out.shape[1], WIDTH):
        factors = list(map(read, right[:, j : j + WIDTH].tolist()))
        for target, row in zip(out[:, j : j + WIDTH].tolist(), left.tolist(), strict=True):
            pairs = zip([read([weight] * len(target)) for weight in row], factors, strict=True)
            add_to(registers, target, sum_of_products(factors[0].like(0), pairs, careful))


def _substitute(
    registers: Registers, lower: list[list[int]], unit: bool, rows: list[Value], careful: bool
) -> list[Value]:
    solved: list[Value] = []
    for i, rest in enumerate(rows):
        *weights, pivot = (registers.read([address] * rest.width) for address in lower[i][: i + 1])
        if weights:
            rest = rest - sum_of_products(rest.like(0), zip(weights, solved, strict=True), careful)
        quotient = rest if unit else rest / pivot
        if careful and not unit:
            quotient = select((rest == 0) & (quotient != quotient), rest, quotient)
        solved.append(quotient)
    return solved


def swap(rows: list[Value], i: int, k: int, condition: Value) -> None:
    rows[i], rows[k] = select(condition, rows[k], rows[i]), select(condition, rows[i], rows[k])


def _permute(registers: Registers, swaps: list[int], rows: list[Value], backwards: bool) -> None:
    """A row is only ever swapped with a later one."""
    for i in range(len(swaps))[:: -1 if backwards else 1]:
        for k in range(i + 1, len(swaps)):
            swap(rows, i, k, registers.read([swaps[i]] * rows[0].width) == k)


def _solve(
    registers: Registers,
    flags: int,
    careful: bool,
    matrices: Sequence[np.ndarray],
    swaps: list[int],
) -> None:
    """With `swaps`, the matrix is an LU."""
    out, a, matrix = matrices
    turned, careful = bool(flags & TRANSPOSED), careful and bool(flags & STRONG)
    matrix = matrix.T if turned else matrix
    lower, upper = matrix.tolist(), matrix[::-1, ::-1].tolist()
    for j in range(0, a.shape[1], WIDTH):
        rows = list(map(registers.read, a[:, j : j + WIDTH].tolist()))
        if not turned:
            _permute(registers, swaps, rows, turned)
        if swaps or not turned:
            rows = _substitute(registers, lower, bool(swaps) and not turned, rows, careful)
        if swaps or turned:
            rows = _substitute(registers, upper, bool(swaps) and turned, rows[::-1], careful)[::-1]
        if turned:
            _permute(registers, swaps, rows, turned)
        for target, row in zip(out[:, j : j + WIDTH].tolist(), rows, strict=True):
            registers.write(target, row)


def solve_lower(registers: Registers, flags: int, careful: bool, *operands: np.ndarray) -> None:
    _solve(registers, flags, careful, operands[:3], [])


def solve(registers: Registers, flags: int, careful: bool, *operands: np.ndarray) -> None:
    out, a, _, (factors,) = operands
    n = len(a)
    lu, swaps = factors[: n * n].reshape(n, n).T, factors[n * n : -1].tolist()
    _solve(registers, flags, careful, (out, a, lu), swaps)
