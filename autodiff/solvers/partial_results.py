"""SciPy's results, without what depends on the steps. Those are chosen anew in every replay."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from scipy.optimize import OptimizeResult

from autodiff.tracing.refusal import refuse

_COUNTS = "nfev", "njev", "nlu", "iterations", "function_calls"


def _refuse_steps(what: str) -> NoReturn:
    refuse(
        f"{what} depends on the solver's steps, which are chosen anew in each call.",
        "Read only the solution. For solve_ivp, pass the times that you need as t_eval.",
    )


class Solution(OptimizeResult):
    """It has no counts of steps or of calls."""

    def __missing__(self, name: str) -> NoReturn:
        if name in _COUNTS:
            _refuse_steps(f"The result's {name}")
        raise KeyError(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self or name in _COUNTS else default

    def __repr__(self) -> str:
        return dict.__repr__(self)


class Unreadable:
    """Stands for a number or an array that cannot be given. Any use of it is refused."""

    def __init__(self, refusal: Callable[[], NoReturn]) -> None:
        self._refusal = refusal

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refusal()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        self._refuse()

    def __repr__(self) -> str:
        return "<depends on the solver's steps>"

    def __getitem__(self, key: Any) -> Any:
        self._refuse()

    def __len__(self) -> int:
        self._refuse()

    __array__ = __array_ufunc__ = __array_function__ = __setitem__ = __bool__ = __float__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __abs__ = _refuse
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __int__ = __index__ = _refuse
    __hash__ = object.__hash__


class Ends(Unreadable):
    """An array with an axis of steps, of which only the first and the last can be read."""

    def __init__(self, both: Any, axis: int) -> None:
        """`both` has those two along the axis."""
        super().__init__(
            lambda: _refuse_steps("Without t_eval, all of the solution but its two ends")
        )
        self._both, self._axis = both, axis

    def __getitem__(self, key: Any) -> Any:
        keys = list(key) if type(key) is tuple else [key]
        gap = next((k for k, one in enumerate(keys) if one is Ellipsis), len(keys))
        before, after = keys[:gap], keys[gap + 1 :]
        keys = [*before, *[slice(None)] * (self.ndim - len(before) - len(after)), *after]
        if len(keys) != self.ndim or any(one is None for one in keys):
            self._refuse()
        step = keys[self._axis]
        if isinstance(step, slice) and step == slice(None):
            part = self._both[tuple(keys)]
            return Ends(part, part.ndim - 1 if self._axis else 0)
        is_end = isinstance(step, (int, np.integer)) and step in (0, -1)
        if not is_end and not (isinstance(step, slice) and step in (slice(1), slice(-1, None))):
            self._refuse()
        return self._both[tuple(keys)]

    @property
    def ndim(self) -> int:
        return self._both.ndim

    @property
    def T(self) -> "Ends":
        return Ends(self._both.T, self.ndim - 1 - self._axis)

    def __len__(self) -> int:
        return len(self._both) if self._axis else self._refuse()

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __repr__(self) -> str:
        return f"<the two ends of a solution: {self._both}>"
