"""Products, solves and factorisations in registers have the bits of their kernels."""

import numpy as np
import pytest
from both_tiers import assert_same_in_machine_code, with_edges

from autodiff.specialise.decoding import Form, decode
from autodiff.specialise.lengths import in_registers_if_small
from autodiff.tape.builder import Builder
from autodiff.tape.format import COPY, ON_THE_LEFT, STRONG, TRANSPOSED
from autodiff.tape.operands import ONE, flip, moved
from autodiff.tape.operations import Op

INPUTS = 400


class Case:
    """A tape of instructions on parts of x. Its value is all of their results, as they are."""

    def __init__(self, seed):
        self.random, self.builder = np.random.default_rng(seed), Builder(INPUTS)
        self.results = []

    def given(self, rows, columns):
        """In any layout, and from memory, from registers or from constants."""
        builder, random = self.builder, self.random
        down, across = [(columns, 1), (1, rows), (2 * columns + 1, 2), (-columns, -1), (1, 0)][
            random.choice(5, p=[0.35, 0.35, 0.1, 0.1, 0.1])
        ]
        start = int(random.integers(rows * columns, INPUTS - 2 * rows * columns - rows))
        if (source := random.random()) < 0.15:
            data = random.choice([0.0, 1.0, -1.0, 0.37, -2.9], INPUTS)
            start = moved(builder.constant(data), start)
        operand = builder.operand(start, rows, columns, down, across)
        if source > 0.6:
            copy = self.new(rows, columns)
            builder.emit(Op.AXPY, copy, operand, builder.constant(np.array([1.5])))
            return copy
        return operand

    def new(self, rows, columns, *, by_rows=False):
        start = self.builder.allocate(rows * columns)
        self.results.append((start, rows * columns))
        if by_rows or self.random.random() < 0.6:
            return self.builder.matrix(start, rows, columns)
        return flip(self.builder.matrix(start, columns, rows))

    def sum_so_far(self, rows, columns):
        out = self.new(rows, columns)
        if self.random.random() < 0.5:
            self.builder.emit(Op.AXPY, out, self.given(rows, columns), ONE)
        return out

    def flags(self, *choices):
        return int(sum(flag for flag in choices if self.random.random() < 0.5))

    def check(self, spacing):
        """With a `spacing`, most results are left out, and a NaN among those goes unseen."""
        builder, total = self.builder, sum(size for _, size in self.results)
        output = place = builder.allocate(total)
        for start, size in self.results:
            builder.emit(COPY, builder.vector(place, size), builder.vector(start, size))
            place = moved(place, size)
        total = -(-total // spacing)
        chosen = builder.vector(builder.allocate(total), total)
        builder.emit(COPY, chosen, builder.operand(output, 1, total, 0, spacing))
        tape = builder.finish(builder.vector(0, INPUTS), chosen)
        steps = [in_registers_if_small(tape, one) for one in decode(tape, 0, len(tape.code))]
        assert all(step.form is not Form.CALL for step in steps)
        x = self.random.normal(size=INPUTS)
        # Few different numbers make ties among pivots, and singular matrices.
        points = [
            *with_edges(self.random, x, 24),
            abs(x),
            *self.random.integers(-1, 3, (8, INPUTS)),
        ]
        # As a second output they are a derivative too, whose NaN has the run repeated.
        tape = tape._replace(outputs=tape.outputs * 2, nested=self.random.random() < 0.3)
        assert_same_in_machine_code(tape, np.array(points, float), [total, total])


def product(case):
    m, k, n = map(int, case.random.choice([1, 1, 2, 3, 5, 6, 8], 3))
    k = int(case.random.choice([k, 9, 16, 19])) if m * n < 5 else k
    n = 11 if m * k < 20 and k < 7 and case.random.random() < 0.2 else n
    flags, operands = case.flags(STRONG, ON_THE_LEFT), [case.given(m, k), case.given(k, n)]
    operands = operands[::-1] if flags & ON_THE_LEFT else operands
    case.builder.emit(Op.MATMUL, case.sum_so_far(m, n), *operands, flags=flags)


def general_system(case):
    n = int(case.random.integers(1, 6))
    columns = int(case.random.choice([1, 3, 8, 10 if n < 5 else 2]))
    matrix, factors = case.given(n, n), case.new(1, n * n + n + 1)
    case.builder.emit(Op.LU, factors, matrix)
    case.builder.emit(Op.LOGDET, case.new(1, 1), matrix, ONE, factors)
    out, flags = case.new(n, columns, by_rows=True), case.flags(STRONG, TRANSPOSED)
    case.builder.emit(Op.SOLVE, out, case.given(n, columns), matrix, factors, flags=flags)


def triangular_system(case):
    n, columns = int(case.random.integers(1, 8)), int(case.random.choice([1, 2, 5, 9]))
    out, flags = case.new(n, columns, by_rows=True), case.flags(STRONG, TRANSPOSED)
    case.builder.emit(Op.SOLVE_LOWER, out, case.given(n, columns), case.given(n, n), flags=flags)


def cholesky(case):
    n = int(case.random.integers(1, 6))
    matrix, factor = case.new(n, n), case.new(1, n * n + 1)
    case.builder.emit(Op.AXPY, matrix, case.given(n, n), ONE)
    shift = case.builder.constant(np.eye(n).ravel() * case.random.choice([1.0, 9.0]))
    case.builder.emit(Op.AXPY, matrix, case.builder.matrix(shift, n, n), ONE)
    case.builder.emit(Op.CHOLESKY, factor, matrix)
    out, flags = case.sum_so_far(n, n), STRONG | case.flags(TRANSPOSED)
    case.builder.emit(Op.CHOLESKY_TANGENT, out, case.given(n, n), case.given(n, n), flags=flags)


def sums(case):
    rows = int(case.random.integers(1, 4))
    columns = int(case.random.choice([1, 2, 3, 5, 8, 11, 16]))
    out = case.sum_so_far(*[(rows, 1), (1, columns), (1, 1)][case.random.integers(3)])
    case.builder.emit(Op.AXPY, out, case.given(rows, columns), case.given(rows, columns))


def gathers(case):
    size, count = map(int, case.random.integers(2, 13, 2))
    indices = case.builder.constant(case.random.integers(-1, size + 1, count).view(float))
    indices = case.builder.vector(indices, count)
    case.builder.emit(Op.GATHER, case.sum_so_far(1, count), case.given(1, size), indices)
    case.builder.emit(
        Op.GATHER, case.sum_so_far(1, size), case.given(1, count), indices, flags=TRANSPOSED
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("write", "count"),
    [
        (product, 10),
        (general_system, 3),
        (triangular_system, 4),
        (cholesky, 3),
        (sums, 8),
        (gathers, 3),
    ],
)
def test_in_any_layout_and_at_any_numbers(write, count, seed):
    case = Case(seed)
    for _ in range(count):
        write(case)
    case.check(spacing=[1, 1, 23][seed % 3])
