"""Compiles a hot program to machine code that gives the same bits."""

from autodiff.kernels.program import Program


def first_budget(program: Program) -> int:
    return 0


def specialise(program: Program) -> None:
    raise NotImplementedError
