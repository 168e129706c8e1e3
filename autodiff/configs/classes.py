"""Configs: a function recorded once, and replayed in kernels as often as it is called."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, ClassVar

from autodiff.configs import pickles
from autodiff.configs.batch import run_batch
from autodiff.configs.explain import explain
from autodiff.configs.path_store import PathStore
from autodiff.configs.replayer import Replayer
from autodiff.configs.wide import run_shared
from autodiff.kernels.program import Program
from autodiff.pipeline.derive import Kind, Options
from autodiff.pipeline.inputs import (
    check_out,
    checked_args,
    deliver,
    flatten,
    flatten_like,
    flatten_tree,
)
from autodiff.tracing.lifting import peek


class Config(Replayer):
    """The one implementation behind the three public configs."""

    _KIND: ClassVar[Kind]
    _SCALAR: ClassVar[bool] = True

    def __init__(
        self,
        f: Callable[..., Any],
        x: Any,
        *,
        args: Sequence[Any] = (),
        mode: str = "auto",
        chunk: int | None = None,
        preallocate: bool = False,
        check: bool = True,
    ) -> None:
        options = Options.checked(mode, chunk)
        flat, form = (flatten_tree if isinstance(self, GradientConfig) else flatten)(x, "x")
        store = PathStore(
            f, form, checked_args(args), options, scalar=self._SCALAR, check=bool(check)
        )
        store.begin(peek(flat))
        self._adopt(store, bool(preallocate))

    def _adopt(self, store: PathStore, preallocate: bool) -> None:
        super()._adopt(store, preallocate)
        if store.paths and self._runner.workspace:
            self._runner.workspace.reserve(self._first_program().struct.frame_bytes)

    def _first_program(self) -> Program:
        assert self._store.point is not None
        self._store.begin(self._store.point)
        return self._store.program(self._store.paths[0], self._KIND)

    @property
    def mode(self) -> str:
        """``"forward"`` or ``"reverse"``: what the first path uses."""
        sweeps = self._first_program().sweeps
        return "forward" if sweeps and not sweeps.transposed else "reverse"

    @property
    def chunk(self) -> int | None:
        """The most partials in one sweep of the first path, or None in reverse mode."""
        sweeps = self._first_program().sweeps
        return sweeps.chunk if sweeps and not sweeps.transposed else None

    value = Replayer._value

    def batch(
        self, xs: Any, *args: Any, threads: int | None = None, executor: Executor | None = None
    ) -> tuple[Any, ...]:
        """The value and the derivatives at each of many points, in kernels that release the GIL.

        Each worker has buffers of its own, so this is thread-safe even on a preallocated config.
        Every row has the bits that a single call gives.

        Parameters
        ----------
        xs : array_like
            A point in each row.
        *args
            As for a single call, and the same for every row.
        threads : int, optional
            The most threads to use. With 1, all runs on this one. The default is one per CPU.
        executor : concurrent.futures.Executor, optional
            Where to run: threads, processes or a Dask cluster.

        Returns
        -------
        tuple of ndarray
            The values, and then the gradients or Jacobians; for a `HessianConfig`, the Hessians
            too. Each has a row per point.
        """
        if not self._store.paths:
            self._first_program()
        return run_batch(self, self._KIND, xs, args, threads, executor)

    def _matrix(
        self, x: Any, args: tuple[Any, ...], out: Any, threads: int | None, executor: Any
    ) -> Any:
        call, form = self._call(self._KIND, x, args), self._store.form
        assert isinstance(form, tuple)
        if out is not None and self._SCALAR:
            check_out(out, form + form)
        elif out is not None and not args and not len(self._first_program().tape.guards()):
            check_out(out, self._store.paths[0].shape + form)  # otherwise the path will tell
        if type(threads) is int and threads == 1 and executor is None:
            results, shape = self._runner.run(call)
        else:
            results, shape = run_shared(self, call, args, threads, executor)
        return deliver(results[-1], (form if self._SCALAR else shape) + form, out)

    def explain(self, x: Any = None) -> str:
        """A description: mode, chunk, tape size, buffer bytes, paths and the lines that branch.

        Given `x`, it also names the line where a value or a derivative first stops being finite.
        """
        point = None if x is None else flatten_like(x, self._store.form, "x")
        return explain(repr(self), self._runner, self._first_program(), self._KIND, point)

    def __repr__(self) -> str:
        name = getattr(self._store.f, "__qualname__", type(self._store.f).__name__)
        method = self.mode if self.chunk is None else f"{self.mode} in chunks of {self.chunk}"
        return f"<{type(self).__name__} of {name}: {self._size} inputs, {method}, {self._safety()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced({"f": self._store.f})

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.reopen(self, state)
        store = pickles.store_from(self, state["f"], state, scalar=self._SCALAR)
        self._adopt(store, state["preallocate"])


class GradientConfig(Config):
    """A scalar function, recorded once, whose gradient is replayed in kernels without Python.

    It is thread-safe unless it is preallocated. What `f` reads from a closure, a global or `self`
    is copied when it is recorded, and is frozen from then on: pass data that changes in `args`, or
    use `refresh`. Branches are checked at every call, and a new one is recorded.

    Parameters
    ----------
    f : callable
        Ordinary NumPy and SciPy code, called as ``f(x, *args)``.
    x : array_like or tree
        Where to record, as for `gradient`. Later points have the same form and shapes.
    args : tuple, optional
        Floats and arrays here, also in tuples, lists and dicts, are live: any call may pass new
        ones of the same shape. Other values must be immutable, and each new one is recorded.
    mode : {"auto", "forward", "reverse"}, optional
        "auto" takes dual numbers, unless a reverse sweep is clearly cheaper for the tape.
    chunk : int, optional
        Partials in one sweep of dual numbers. Giving it means forward mode.
    preallocate : bool, optional
        Own one set of work buffers, and borrow none. The config is then **not thread-safe**:
        of two calls at once, one raises `ConcurrentUseError`. Give each thread a `copy`.
    check : bool, optional
        Record twice, and require equal tapes, and a value within a relative 1e-6 of a plain call's.

    Examples
    --------
    >>> import numpy as np
    >>> config = GradientConfig(lambda x, w: np.sum(w * x**2), np.zeros(2), args=(np.ones(2),))
    >>> config.gradient([1.0, 2.0])
    array([2., 4.])
    >>> config.value_and_gradient([1.0, 2.0], np.array([10.0, 0.0]))
    (10.0, array([20.,  0.]))
    """

    _KIND = Kind.JACOBIAN

    value_and_gradient = Replayer._value_and_gradient

    def gradient(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The gradient at `x`, with new `args` or else those of the recording."""
        if args or out is not None:
            return self._value_and_gradient(x, *args, out=out)[1]
        return self._value_and_gradient(x)[1]


class JacobianConfig(Config):
    """A function with any shape of value, recorded once for its Jacobian.

    Its parameters, its frozen data and its thread safety are those of `GradientConfig`.

    Examples
    --------
    >>> import numpy as np
    >>> JacobianConfig(np.cumsum, np.zeros(2)).jacobian([1.0, 2.0])
    array([[1., 0.],
           [1., 1.]])
    """

    _KIND, _SCALAR = Kind.JACOBIAN, False

    def jacobian(
        self,
        x: Any,
        *args: Any,
        out: Any = None,
        threads: int | None = 1,
        executor: Executor | None = None,
    ) -> Any:
        """The Jacobian at `x`. With `threads` or an `executor`, workers share out its chunks."""
        return self._matrix(x, args, out, threads, executor)


class HessianConfig(Config):
    """A scalar function, recorded once for its second derivatives.

    Its parameters, its frozen data and its thread safety are those of `GradientConfig`.
    The gradient always comes from a reverse sweep; `mode` and `chunk` apply to the next order.

    Examples
    --------
    >>> import numpy as np
    >>> config = HessianConfig(lambda x: x[0] ** 2 * x[1], np.zeros(2))
    >>> config.hessian([3.0, 5.0])
    array([[10.,  6.],
           [ 6.,  0.]])
    >>> config.hvp([3.0, 5.0], [0.0, 1.0])
    array([6., 0.])
    """

    _KIND = Kind.HESSIAN

    hvp = Replayer._hvp

    def hessian(
        self,
        x: Any,
        *args: Any,
        out: Any = None,
        threads: int | None = 1,
        executor: Executor | None = None,
    ) -> Any:
        """The Hessian at `x`. With `threads` or an `executor`, workers share out its chunks."""
        return self._matrix(x, args, out, threads, executor)
