"""Small factorisations in registers, with the steps of their kernels and selects for branches.

The functions take what those of `autodiff.specialise.small_products` do.
"""

import functools
import itertools
import operator
from collections.abc import Iterable

import numpy as np

from autodiff.native.ir_values import Value, fma, select
from autodiff.rules import elementary
from autodiff.specialise.registers import Registers
from autodiff.specialise.small_products import in_vectors, sum_of_products, swap
from autodiff.tape.format import TRANSPOSED


def _entries(registers: Registers, matrix: np.ndarray) -> list[list[Value]]:
    return [[registers.read([address]) for address in row] for row in matrix.tolist()]


def _write_row(registers: Registers, out: np.ndarray, entries: Iterable[Value]) -> None:
    for address, entry in zip(out.ravel().tolist(), entries, strict=True):
        registers.write([address], entry)


def lu(registers: Registers, flags: int, careful: bool, *operands: np.ndarray) -> None:
    out, a, _, _ = operands
    columns, swaps, n = _entries(registers, a.T), [], len(a)
    for j, own in enumerate(columns):
        pivot, largest = own[j].like(j), abs(own[j])
        for i in range(j + 1, n):
            is_larger = abs(own[i]) > largest
            pivot, largest = select(is_larger, i, pivot), select(is_larger, abs(own[i]), largest)
        swaps.append(pivot)
        for i, column in itertools.product(range(j + 1, n), columns):
            swap(column, j, i, pivot == i)
        for i in range(j + 1, n):
            own[i] = select(own[j] != 0, own[i] / own[j], own[i])
            for column in columns[j + 1 :]:
                column[i] = fma(-column[j], own[i], column[i])
    singular = functools.reduce(operator.or_, [columns[j][j] == 0 for j in range(n)])
    _write_row(registers, out, itertools.chain(*columns, swaps, [select(singular, 1, 0)]))


def logdet(registers: Registers, flags: int, careful: bool, *operands: np.ndarray) -> None:
    out, a, _, (factors,) = operands
    total = registers.writer.constant(0.0)
    for pivots in in_vectors(factors[: a.size : len(a) + 1].tolist()):
        total = sum(elementary.log(abs(registers.read(pivots))).lanes(), total)
    _write_row(registers, out, [total])


def _less_products(start: Value, a: list[Value], b: list[Value], careful: bool) -> Value:
    return start - sum_of_products(start.like(0), zip(a, b, strict=True), careful)


def cholesky(registers: Registers, flags: int, careful: bool, *operands: np.ndarray) -> None:
    """The kernel stops at the first pivot that is not positive, and leaves the rest as it is."""
    out, a, _, _ = operands
    given, zero = _entries(registers, a), registers.writer.constant(0.0)
    lower: list[list[Value]] = [[] for _ in given]
    result, failed = [[zero] * len(a) for _ in given], zero != 0
    for j in range(len(a)):
        rests = [_less_products(given[i][j], lower[j], lower[i], False) for i in range(j, len(a))]
        root, fails = rests[0].intrinsic("sqrt"), rests[0] <= 0
        for i, rest in enumerate(rests, j):
            lower[i].append(root if i == j else rest / root)
            result[i][j] = select(failed, given[i][j], select(fails, rest, lower[i][j]))
        failed |= fails
    _write_row(registers, out, itertools.chain(*result, [select(failed, 1, 0)]))


def _over(number: Value, divisor: Value) -> Value:
    """Zero over anything is zero."""
    return select(number == 0, number, number / divisor)


def _forwards(change: list[list[Value]], lower: list[list[Value]], careful: bool) -> None:
    for j in range(len(change)):
        for i in range(j, len(change)):
            rest = _less_products(change[i][j], lower[j][:j], change[i][:j], careful)
            rest = _less_products(rest, change[j][:j], lower[i][:j], careful)
            if i > j:
                rest = _less_products(rest, [change[j][j]], [lower[i][j]], careful)
            change[i][j] = _over(rest, lower[j][j] if i > j else 2 * lower[j][j])


def _backwards(change: list[list[Value]], lower: list[list[Value]], careful: bool) -> None:
    for j in reversed(range(len(change))):
        weights, rest = [row[j] for row in lower[j + 1 :]], change[j][j]
        for i, weight in enumerate(weights, j + 1):
            entry = _less_products(change[i][j], weights, change[i][j + 1 :], careful)
            entry = change[i][j] = change[j][i] = _over(entry, lower[j][j])
            rest = rest - select((entry != 0) & (weight != 0), entry * weight, 0)
        change[j][j] = _over(rest, lower[j][j])


def cholesky_tangent(
    registers: Registers, flags: int, careful: bool, *operands: np.ndarray
) -> None:
    out, a, b, _ = operands
    change, turned = _entries(registers, a), flags & TRANSPOSED
    (_backwards if turned else _forwards)(change, _entries(registers, b), careful)
    for i, j in zip(*np.tril_indices(len(out)), strict=True):
        term = change[i][j] * 0.5 if turned and i == j else change[i][j]
        registers.write([out.item(i, j)], registers.read([out.item(i, j)]) + term)
