"""`fsolve`, `root`, `minimize` and `least_squares`. SciPy drives the recorded callbacks."""

import copy
import functools
import inspect
import numbers
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from scipy import optimize

from autodiff.derivatives.functions import gradient, jacobian
from autodiff.equations.captured import CallbackRecorder, CapturedFunction
from autodiff.equations.checked_roots import RootProblem, find_root
from autodiff.interception.hook import hooked
from autodiff.interception.hook.libraries.carriers import any_traced_under
from autodiff.interception.hook.libraries.iteration import watching
from autodiff.library.scipy_functions.common import any_has_derivative, real
from autodiff.solvers.partial_results import Unreadable
from autodiff.tracing.lifting import concrete, lift, map_leaves, name_of, without_a_rule
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import Function, implements
from autodiff.tracing.traced import holds_traced

_CALLBACKS = ("fun", "func", "jac", "fprime", "hess", "hessp")
#: The cost of each squared residual in `least_squares`.
_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(z) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


class _MetDerivative(BaseException):
    """Stops a solver that began on plain numbers."""


def _made_plain(value: Any) -> Any:
    return map_leaves(lambda leaf: concrete(lift(leaf)) if holds_traced([leaf]) else leaf, value)


def _run_plainly(solver: Function, given: dict[str, Any]) -> Any:
    """SciPy itself, until a callback gives a value that has a derivative."""

    def watched(function: Function) -> Function:
        sees_one = any_traced_under(function, given.get("args"), given.get("kwargs"))
        runs = hooked(function) if sees_one else function

        def call(*args: Any, **kwargs: Any) -> Any:
            if any_has_derivative(result := runs(*args, **kwargs)):
                raise _MetDerivative
            return _made_plain(result)

        return call

    callbacks = {name: watched(given[name]) for name in _CALLBACKS if callable(given.get(name))}
    return without_a_rule(watching(solver, hooked), (), given | callbacks)


def _solver(solver: Function) -> Callable[[Callable[["_Call"], Any]], None]:
    """Register the decorated function for those calls of `solver` that have a derivative."""
    signature = inspect.signature(solver)

    def register(differentiable: Callable[[_Call], Any]) -> None:
        @implements(solver, always=True)
        def solve(*args: Any, **kwargs: Any) -> Any:
            given = dict(signature.bind(*args, **kwargs).arguments)
            try:
                if not any_has_derivative([*given.values()]):
                    return _run_plainly(solver, given)
            except _MetDerivative:
                pass
            return differentiable(_Call(solver, given))

    return register


class TracedSolution(optimize.OptimizeResult):
    """Has all of SciPy's keys. It records a field when that is first read.

    Those that depend on the steps are refused: by name at once, and in a loop when they are used.
    """

    def __init__(self, solver: str, x: Any, fields: dict[str, Function], names: list[str]) -> None:
        super().__init__(x=x)
        self.__dict__.update(_solver=solver, _fields=fields, _names=names)

    def __contains__(self, name: object) -> bool:
        return name in self._names or super().__contains__(name)

    def __missing__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._names:
            raise KeyError(name)
        if name not in self._fields:
            self._refuse(name)
        return self.setdefault(name, self._fields[name]())

    def _readable(self) -> set[str]:
        return {*super().keys(), *self._fields}

    def _refuse(self, name: str) -> NoReturn:
        refuse(
            f"The {name} of {self._solver} depends on the steps that the solver takes.",
            f"Use only these: {', '.join(sorted(self._readable()))}.",
        )

    def keys(self) -> Any:
        return dict.fromkeys([*self._names, *super().keys()]).keys()

    def copy(self) -> dict[str, Any]:
        readable = self._readable()
        return {
            name: self[name]
            if name in readable
            else Unreadable(functools.partial(self._refuse, name))
            for name in self
        }

    def items(self) -> Any:
        return self.copy().items()

    def values(self) -> Any:
        return self.copy().values()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def __repr__(self) -> str:
        """Only what has been read, since reading is recorded."""
        return repr(dict(super().items()))

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class _Call:
    """One call of a solver, while it is being recorded."""

    def __init__(self, solver: Function, given: dict[str, Any]) -> None:
        self.solver, self.name = solver, name_of(solver)
        self.start = real(given.pop("x0"))
        self._recorder = CallbackRecorder(self.name, [self.start])
        args, kwargs = given.pop("args", ()), given.pop("kwargs", None) or {}
        if solver is not optimize.least_squares and not isinstance(args, tuple):
            args = (args,)
        jac = given.get("jac")
        has_pair = isinstance(jac, (numbers.Integral, np.bool_)) and bool(jac)
        self._callbacks = {
            name: self._recorder.add(
                given.pop(name), args, kwargs, gives_a_pair=has_pair and name == "fun"
            )
            for name in _CALLBACKS
            if callable(given.get(name))
        }
        self.function = self._callbacks.get("fun") or self._callbacks["func"]
        self.options = {name: self._option(name, value) for name, value in given.items()}

    def refuse(self, option: str) -> NoReturn:
        refuse(
            f"{self.name} cannot be differentiated with {option}.",
            "Leave that out, or wrap the call in a function for autodiff.implicit.",
        )

    def _option(self, name: str, value: Any) -> Any:
        """A copy, if it is plain data that leaves the problem unconstrained."""
        if any_has_derivative(value):
            self.refuse(f"a traced {name}=")
        value = _made_plain(value)
        if name == "bounds" and self.solver is optimize.least_squares:
            is_set = not isinstance(value, (list, tuple)) or any(
                np.isfinite(b).any() for b in value
            )
        else:
            is_set = value is not None and not (isinstance(value, (list, tuple)) and not value)
        if is_set and name in ("bounds", "constraints", "workers"):
            self.refuse(f"{name}=")
        if isinstance(value, str) and value == "cs":
            self.refuse(f"{name}='cs'")
        if isinstance(value, dict):
            return {key: self._option(key, part) for key, part in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(self._option(name, part) for part in value)
        if not (value is None or isinstance(value, (str, numbers.Real, np.generic, np.ndarray))):
            self.refuse(f"a {type(value).__name__} for {name}=")
        return copy.copy(value)

    def solve(
        self, residual: Function, *, is_minimum: bool = False, run: Function | None = None
    ) -> None:
        """Sets `x`, and `plain` to what SciPy gives today. `run` stands in for the solver."""
        searcher = _Searcher(run or self.solver, self._callbacks, self.options, self.start.shape)
        problem = RootProblem(
            self.name, residual, searcher, (self.options, self.start.shape), is_minimum
        )
        self._flat, self._report = find_root(problem, self._recorder, self.start.reshape(-1))
        self.plain = searcher.first_result
        self.x = self._flat.reshape(self.plain.x.shape).copy()

    def at_solution(self, function: Function) -> Any:
        """``function(y, data)``, with derivatives through both."""
        return function(self._flat, self._recorder.data())

    def reported(self, name: str) -> Any:
        """One of `_REPORTED`. A replay goes on only where the solver reports the same."""
        concrete(self._report[_REPORTED.index(name)])
        return self.plain[name]

    def result(self, **fields: Function) -> TracedSolution:
        """Each of `fields` is a function of the solution and the data."""
        lazy = {name: functools.partial(self.at_solution, field) for name, field in fields.items()}
        lazy |= {name: functools.partial(self.reported, name) for name in _REPORTED}
        known: dict[str, Function] = {name: lazy[name] for name in lazy if name in self.plain}
        return TracedSolution(self.name, self.x, known, list(self.plain))


_REPORTED = ("success", "status", "message")


class _Searcher:
    """Runs SciPy's solver on the tapes. It holds nothing traced."""

    def __init__(
        self,
        solver: Function,
        callbacks: dict[str, CapturedFunction],
        options: dict[str, Any],
        shape: tuple[int, ...],
    ) -> None:
        self._solver, self._callbacks, self._options, self._shape = (
            solver,
            callbacks,
            options,
            shape,
        )
        #: The recording sets it, before the tape is shared.
        self.first_result: Any = None

    def __call__(self, start: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, list[float]]:
        callbacks = {name: functools.partial(each, data) for name, each in self._callbacks.items()}
        x0, options = start.reshape(self._shape).copy(), copy.deepcopy(self._options)
        result = self._solver(x0=x0, **callbacks, **options)
        if self.first_result is None:
            self.first_result = result
        status, message = (zlib.crc32(str(result.get(name)).encode()) for name in _REPORTED[1:])
        return np.ravel(result.x), [result.success, status, message]


def _value_of(function: CapturedFunction) -> Function:
    return lambda y, data: function.first_result(data, y)


def _gradient_of(cost: Function) -> Function:
    return lambda y, data: gradient(cost, y, args=(data,))


def _as_returned(call: _Call) -> Function:
    """The value of the function, in the shape of the result's ``fun``."""
    return lambda y, data: _value_of(call.function)(y, data).reshape(np.shape(call.plain.fun))[()]


def _fsolve_in_full(full_output: Any = False, **arguments: Any) -> optimize.OptimizeResult:
    """`fsolve` as the others are. Without `full_output`, a failure is only a warning."""
    if not full_output:
        return optimize.OptimizeResult(x=optimize.fsolve(**arguments), success=False)
    x, details, status, message = optimize.fsolve(full_output=True, **arguments)
    return optimize.OptimizeResult(
        details, x=x, success=status == 1, status=status, message=message
    )


@_solver(optimize.fsolve)
def _fsolve(call: _Call) -> Any:
    value = _value_of(call.function)
    call.solve(value, run=_fsolve_in_full)
    if not call.options.get("full_output"):
        return call.x
    details = call.result(fvec=lambda y, data: value(y, data).reshape(-1))
    return call.x, details, call.reported("status"), call.reported("message")


@_solver(optimize.root)
def _root(call: _Call) -> Any:
    value, name = _value_of(call.function), call.name

    def residual(y: Any, data: Any) -> Any:
        if (result := value(y, data)).size != y.size:
            refuse(f"{name} is given more equations than unknowns.", "Use least_squares.")
        return result

    call.solve(residual)
    return call.result(fun=_as_returned(call))


@_solver(optimize.minimize)
def _minimize(call: _Call) -> Any:
    value = _value_of(call.function)
    call.solve(_gradient_of(lambda y, data: np.sum(value(y, data))), is_minimum=True)
    return call.result(fun=_as_returned(call))


@_solver(optimize.least_squares)
def _least_squares(call: _Call) -> Any:
    value, loss = _value_of(call.function), call.options.get("loss", "linear")
    scale = 1.0 if loss == "linear" else call.options.get("f_scale", 1.0)

    def misfits(y: Any, data: Any) -> Any:
        return value(y, data).reshape(-1)

    def cost(y: Any, data: Any) -> Any:
        return scale**2 / 2 * np.sum(_LOSSES[loss]((misfits(y, data) / scale) ** 2))

    call.solve(_gradient_of(cost), is_minimum=True)
    fields = {"cost": cost, "fun": misfits, "active_mask": lambda y, _: np.zeros(len(y), int)}
    if loss == "linear":  # for any other, SciPy rescales it
        fields["jac"] = lambda y, data: jacobian(misfits, y, args=(data,))
    return call.result(**fields)
