"""`ADGradient`: a log-density problem, with its derivatives."""

from typing import Any

import numpy as np

from autodiff.configs import pickles
from autodiff.configs.path_store import PathStore
from autodiff.configs.replayer import Replayer
from autodiff.logdensity.c_function import CFunction
from autodiff.logdensity.problems import density_and_dimension
from autodiff.pipeline.derive import Kind, Options
from autodiff.pipeline.inputs import as_number


class ADGradient(Replayer):
    """A log-density problem with exact first and second derivatives.

    It records at its first call, and is thread-safe unless it is preallocated. The data that the
    density reads is copied then, and is frozen for all methods: `refresh` gives a new wrapper on
    today's data. A log density of ``-inf`` is valid.

    Parameters
    ----------
    problem : object or callable
        An object with ``dimension`` and ``logdensity(x)``, or a plain function.
    dimension : int, optional
        The length of `x`, for a plain function.
    mode, chunk, preallocate : optional
        As for `GradientConfig`.

    Examples
    --------
    >>> import numpy as np
    >>> wrapped = ADGradient(lambda x: -np.sum(x**2) / 2, dimension=2)
    >>> wrapped.logdensity_and_gradient([1.0, 2.0])
    (-2.5, array([-1., -2.]))
    """

    def __init__(
        self,
        problem: Any,
        *,
        dimension: int | None = None,
        mode: str = "auto",
        chunk: int | None = None,
        preallocate: bool = False,
    ) -> None:
        f, size = density_and_dimension(problem, dimension)
        self._parent = problem
        store = PathStore(f, (size,), (), Options.checked(mode, chunk), scalar=True, check=True)
        self._adopt(store, bool(preallocate))

    @property
    def parent(self) -> Any:
        """The problem or function that this wraps."""
        return self._parent

    @property
    def dimension(self) -> int:
        """The length of `x`."""
        return self._size

    def logdensity(self, x: Any) -> float:
        """The log density at `x`."""
        return self._value(x)

    def logdensity_and_gradient(self, x: Any) -> tuple[float, np.ndarray]:
        """The log density at `x`, and its gradient."""
        return self._value_and_gradient(x)

    def logdensity_gradient_and_hessian(self, x: Any) -> tuple[float, np.ndarray, np.ndarray]:
        """The log density at `x`, its gradient and its Hessian."""
        (value, gradient, hessian), _ = self._runner.run(self._call(Kind.HESSIAN, x, ()))
        return as_number(value), gradient, hessian.reshape(self._size, self._size)

    def c_function(self) -> CFunction:
        """The log density and its gradient as a C function, which any number of threads may call.

        Its signature is ``int logp(size_t n, const double *x, double *grad, double *lp, void
        *data)``. It takes the GIL only to record a new path, to compile a hot one, or for a
        primitive. It is safe even if this wrapper is preallocated.

        Returns
        -------
        object
            With `address` and `data` as integers, and `ctypes` as a callable. Keep it while they
            are in use. If the density raises, the function returns 1, and `error` has the first
            exception.
        """
        return CFunction(self._store, preallocate=False)

    def _chain_function(self) -> CFunction:
        """Like `c_function`, but with buffers of its own, and so for one thread at a time."""
        return CFunction(self._store, preallocate=True)

    def __repr__(self) -> str:
        name = getattr(self._parent, "__qualname__", type(self._parent).__name__)
        return f"<ADGradient of {name}: dimension {self._size}, {self._safety()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced({"problem": self._parent}, "_parent")

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.reopen(self, state)
        self._parent = state["problem"]
        f = getattr(self._parent, "logdensity", self._parent)
        self._adopt(pickles.store_from(self, f, state, scalar=True), state["preallocate"])
