"""Configs: a function recorded once, and replayed in kernels as often as it is called."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, ClassVar

import numpy as np

from autodiff.configs.common_base import Config
from autodiff.configs.path_store import PathStore
from autodiff.configs.plans import pattern_in
from autodiff.configs.replayer import Replayer
from autodiff.configs.wide import run_shared
from autodiff.pipeline.derive import Kind, Options
from autodiff.pipeline.inputs import as_number, check_out, deliver, flatten, flatten_like, unflatten


def refuse_out(out: Any) -> None:
    if out is not None:
        raise ValueError("expected no out with sparse=True: each call makes a new sparse matrix")


def in_shape(flat: Any, shape: tuple[int, ...]) -> Any:
    """A function's value, or a change of it: a float if it has no axes."""
    return unflatten(flat, shape) if shape else as_number(flat)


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

    _kind, _TAKES_TREES = Kind.JACOBIAN, True

    value_and_gradient = Replayer._value_and_gradient

    def gradient(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The gradient at `x`, with new `args` or else those of the recording."""
        if args or out is not None:
            return self._value_and_gradient(x, *args, out=out)[1]
        return self._value_and_gradient(x)[1]


class MatrixConfig(Config):
    """What the configs for Jacobians and for Hessians share."""

    #: The kind of its full matrix, and that of its sparse one.
    _KINDS: ClassVar[tuple[Kind, Kind]]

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
        sparse: bool = False,
    ) -> None:
        self._kind = self._KINDS[bool(sparse)]
        super().__init__(
            f, x, args=args, mode=mode, chunk=chunk, preallocate=preallocate, check=check
        )

    @property
    def sparsity(self) -> Any:
        """A new boolean ``csc_array`` with the entries of the first path's sparse matrix."""
        pattern = pattern_in(self._first_program(self._KINDS[True]))
        assert pattern is not None
        return pattern.matrix(np.ones(pattern.size, bool))

    def _matrix(
        self, x: Any, args: tuple[Any, ...], out: Any, threads: int | None, executor: Any
    ) -> tuple[Any, tuple[int, ...], Any]:
        """The flat value, its shape, and the matrix. Workers give no value."""
        call, form = self._call(self._kind, x, args), self._store.form
        assert isinstance(form, tuple)
        if is_sparse := self._kind.is_sparse:
            refuse_out(out)
        elif out is not None and self._SCALAR:
            check_out(out, form + form)
        elif out is not None and not args and not len(self._first_program().tape.guards()):
            check_out(out, self._store.paths[0].shape + form)  # otherwise the path will tell
        if type(threads) is int and threads == 1 and executor is None:
            results, shape = self._runner.run(call)
        else:
            results, shape = run_shared(self, call, args, threads, executor)
        whole = (form if self._SCALAR else shape) + form
        return results[0], shape, results[-1] if is_sparse else deliver(results[-1], whole, out)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced({"f": self._store.f, "sparse": self._kind.is_sparse}, "_kind")

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._kind = self._KINDS[state.get("sparse", False)]
        super().__setstate__(state)


class JacobianConfig(MatrixConfig):
    """A function with any shape of value, recorded once for its Jacobian.

    Its frozen data, its thread safety and all but one parameter are those of `GradientConfig`.

    Parameters
    ----------
    sparse : bool, optional
        Give a new ``scipy.sparse.csc_array`` of shape ``(f(x).size, x.size)`` at each call. It
        stores every entry that can be other than zero on the path that holds, and so has the same
        pattern at all points of that path. Time and memory go by those entries.

    Examples
    --------
    >>> import numpy as np
    >>> JacobianConfig(np.cumsum, np.zeros(2)).jacobian([1.0, 2.0])
    array([[1., 0.],
           [1., 1.]])
    >>> JacobianConfig(np.diff, np.zeros(10_000), sparse=True).sparsity.nnz
    19998
    """

    _KINDS, _SCALAR = (Kind.JACOBIAN, Kind.SPARSE_JACOBIAN), False

    def jacobian(
        self,
        x: Any,
        *args: Any,
        out: Any = None,
        threads: int | None = 1,
        executor: Executor | None = None,
    ) -> Any:
        """The Jacobian at `x`. With `threads` or an `executor`, workers share out its chunks."""
        return self._matrix(x, args, out, threads, executor)[2]

    def value_and_jacobian(self, x: Any, *args: Any, out: Any = None) -> tuple[Any, Any]:
        """The value and the Jacobian at `x`, from one replay."""
        value, shape, jacobian = self._matrix(x, args, out, 1, None)
        return in_shape(value, shape), jacobian

    def jvp(self, x: Any, v: Any, *args: Any) -> tuple[Any, Any]:
        """The value at `x`, and its derivative along `v`, without forming the Jacobian."""
        call = self._call(Kind.JVP, x, args)._replace(
            direction=flatten_like(v, self._store.form, "v")
        )
        (value, product), shape = self._runner.run(call)
        return in_shape(value, shape), in_shape(product, shape)

    def vjp(self, x: Any, w: Any, *args: Any) -> tuple[Any, Any]:
        """The value at `x`, and the gradient of ``sum(w * f(x))``. `w` has the value's shape."""
        call, (weights, shape) = self._call(Kind.VJP, x, args), flatten(w, "w")
        assert isinstance(shape, tuple)
        (value, product), _ = self._runner.run(call._replace(direction=weights, shape=shape))
        return in_shape(value, shape), unflatten(product, self._store.form)


class HessianConfig(MatrixConfig):
    """A scalar function, recorded once for its second derivatives.

    Its parameters, its frozen data and its thread safety are those of `JacobianConfig`. A sparse
    Hessian has the shape ``(x.size, x.size)``, stores both triangles, and is exactly symmetric.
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
    >>> config.value_and_gradient([3.0, 5.0])
    (45.0, array([30.,  9.]))
    """

    _KINDS = Kind.HESSIAN, Kind.SPARSE_HESSIAN

    gradient = GradientConfig.gradient
    value_and_gradient = Replayer._value_and_gradient
    hvp = Replayer._hvp

    def _adopt(self, store: PathStore, preallocate: bool) -> None:
        store.options_for[Kind.JACOBIAN] = Options("reverse")
        super()._adopt(store, preallocate)

    def hessian(
        self,
        x: Any,
        *args: Any,
        out: Any = None,
        threads: int | None = 1,
        executor: Executor | None = None,
    ) -> Any:
        """The Hessian at `x`. With `threads` or an `executor`, workers share out its chunks."""
        return self._matrix(x, args, out, threads, executor)[2]
