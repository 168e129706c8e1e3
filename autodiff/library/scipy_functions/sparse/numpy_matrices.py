"""The ``np.matrix`` that SciPy's older sparse classes give for a full result."""

from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from autodiff.tracing.dispatch import dispatch
from autodiff.tracing.lifting import name_of
from autodiff.tracing.refusal import refuse
from autodiff.tracing.traced import TracedObject, holds_traced

#: They ask whether something is sparse, and in which format.
QUESTIONS = (
    sparse.issparse, sparse.isspmatrix, sparse.isspmatrix_coo, sparse.isspmatrix_csc,
    sparse.isspmatrix_csr,
)  # fmt: skip
#: These give what they do for an array of the same shape.
_CONVERSIONS = (np.array, np.asarray, np.ravel, np.shape, np.ndim, np.size)


class TracedMatrix(TracedObject):
    """Its operators are not those of an array, so it can only be made into one, or be summed."""

    def __init__(self, array: Any) -> None:
        self.A, self.shape, self.ndim = array, array.shape, 2

    @property
    def A1(self) -> Any:
        return self.A.ravel()

    def example(self) -> Any:
        return np.empty((0, 0)).view(np.matrix)

    def _refuse(self, use: str) -> NoReturn:
        refuse(
            f"A np.matrix from a sparse matrix has rules of its own, which {use} does not follow.",
            "Convert it with np.asarray, or use toarray() and classes such as csr_array.",
            self.A,
        )

    def to_numpy(self) -> NoReturn:
        self._refuse("a recording")

    def receive(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in QUESTIONS:
            return False
        is_total = function is np.sum and len(args) == 1 and not kwargs
        if not (args and args[0] is self and (is_total or function in _CONVERSIONS)):
            self._refuse(name_of(function))
        if not holds_traced([self.A]):
            return function(self.A, *args[1:], **kwargs)
        return dispatch(function, (self.A, *args[1:]), kwargs)
