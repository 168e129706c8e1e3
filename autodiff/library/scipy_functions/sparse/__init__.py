"""Sparse matrices with traced entries on a constant pattern. Importing this registers them."""

from autodiff.library.questions import answer_as_plain
from autodiff.library.scipy_functions.sparse import constant_operands, constructors
from autodiff.library.scipy_functions.sparse.numpy_matrices import QUESTIONS

answer_as_plain(*QUESTIONS)

__all__ = ["constant_operands", "constructors"]
