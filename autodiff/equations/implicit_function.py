"""The implicit function theorem.

If ``F(y, p) = 0`` defines y, then ``F_y dy + F_p dp = 0``. So a derivative is one product with F_p,
which comes from a recording of F, and one linear solve with F_y. That solve is an equation too,
with the same matrix. So the rule can be differentiated, and one factorisation serves all orders.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.equations.python_calls import PythonCall
from autodiff.equations.replayed import PureFunction
from autodiff.tracing.tracers import Tracer

#: ``(b, transposed)`` gives ``inv(F_y) @ b`` or ``inv(F_y.T) @ b``, for a plain vector.
Inverse = Callable[[np.ndarray, bool], np.ndarray]


def singular(b: np.ndarray, transposed: bool) -> np.ndarray:
    """The `Inverse` of a matrix that has none."""
    return np.full(b.shape, np.nan)


class ImplicitFunction(PythonCall):
    """Gives y for p. A subclass defines `evaluate`, `residual` and `inverse`, on flat vectors."""

    def __init__(self, name: str, *settings: Any) -> None:
        super().__init__(name, *settings)
        self.in_unknowns = PureFunction(self.residual)
        self.in_parameters = PureFunction(lambda p, y: self.residual(y, p))

    def residual(self, y: Any, p: Any) -> Any:
        """F, on traced vectors."""
        raise NotImplementedError

    def inverse(self, y: np.ndarray, p: np.ndarray) -> Inverse:
        """That of F_y. It is asked for again for each product, so it should be remembered."""
        raise NotImplementedError

    def _solve(self, y: Any, p: Any, b: Any, transposed: bool) -> Any:
        if isinstance(b, Tracer):
            return _Linearised(self, len(y), transposed)(y, p, b)
        return self.inverse(y, p)(b, transposed)

    def product(self, inputs: Any, value: Any, row: Any, transposed: bool) -> Any:
        y, p = value, inputs
        if transposed:
            return self.in_parameters.product(p, y, self._solve(y, p, -row, True), True)
        return self._solve(y, p, -self.in_parameters.product(p, y, row, False), False)


class _Linearised(ImplicitFunction):
    """``F_y u = b``, or the same with the transpose. Its parameters are y, p and b."""

    def __init__(self, parent: ImplicitFunction, size: int, transposed: bool) -> None:
        super().__init__(parent.name, parent.signature, transposed)
        self._parent, self._size, self._transposed = parent, size, transposed

    def _split(self, parameters: Any) -> tuple[Any, Any, Any]:
        n = self._size
        return parameters[:n], parameters[n:-n], parameters[-n:]

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        y, p, b = self._split(inputs)
        return self._parent.inverse(y, p)(b, self._transposed)

    def residual(self, y: Any, p: Any) -> Any:
        u, (y, p, b) = y, self._split(p)
        return self._parent.in_unknowns.product(y, p, u, self._transposed) - b

    def inverse(self, y: np.ndarray, p: np.ndarray) -> Inverse:
        inverse = self._parent.inverse(*self._split(p)[:2])
        return lambda b, transposed: inverse(b, transposed != self._transposed)
