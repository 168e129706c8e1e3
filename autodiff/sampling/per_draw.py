"""`SamplingResult.map`: a function of the parameters, at every draw."""

import functools
import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autodiff.configs.batch import batch_values
from autodiff.configs.path_store import PathStore
from autodiff.configs.plans import Path
from autodiff.configs.runner import Call, Runner
from autodiff.errors import PerformanceWarning, StaleConfigError, TapeLimitError, TraceError
from autodiff.interception.hook import hooked
from autodiff.kernels.program import Derived, Program
from autodiff.pipeline.derive import Kind, Options, for_many_calls
from autodiff.pipeline.inputs import Shape, real_array
from autodiff.sampling.randomness import RandomSources
from autodiff.sampling.streams import seed_sequence, stream
from autodiff.specialise import first_budget
from autodiff.tape.format import COPY, fields
from autodiff.tape.operands import WORK, Operand, block_of, offset_of, view_number
from autodiff.tape.tape import Tape
from autodiff.tracing.traced import Traced

#: What a function gave, by key. A result that is no dict has the one key None.
Parts = dict[Any, np.ndarray]

#: If so many draws, spread over the run, take more than so many paths, recording does not pay.
_TRIAL_DRAWS, _MOST_PATHS = 32, 6
#: A config is compiled after a small budget of runs, in the hope of many more. Here their number is
#: known, and compiling pays only if it is so many times that budget.
_BUDGETS_TO_COMPILE = 20


def map_draws(
    fn: Callable[..., Any], variables: Mapping[str, np.ndarray], runs: Shape, seed: Any
) -> Any:
    """The values of `fn` for `variables`, whose leading axes are `runs`, the chains and draws."""
    names, wants_rng = _wanted(fn, variables)
    sequence, given = seed_sequence(seed), {name: variables[name] for name in names}
    if not math.prod(runs):
        raise ValueError("this result has no draws to call fn with")

    def in_python(place: Shape) -> Parts:
        # Both are copied, since `fn` may write to its arguments, and may reuse its result.
        arguments = {name: values[place].copy() for name, values in given.items()}
        if wants_rng:
            arguments["rng"] = stream(sequence, *place)
        return {key: np.array(value) for key, value in _by_key(fn(**arguments)).items()}

    places = np.ndindex(runs)
    first = in_python(next(places))
    parts = None if wants_rng else _replayed(fn, given, first)
    if parts is None:
        rows = [first, *(_checked(in_python(place), _shapes(first)) for place in places)]
        parts = {key: np.array([row[key] for row in rows]) for key in first}
    parts = {key: values.reshape(*runs, *first[key].shape) for key, values in parts.items()}
    return parts.get(None, parts)


def _wanted(fn: Callable[..., Any], variables: Mapping[str, Any]) -> tuple[list[str], bool]:
    """The quantities that `fn` names, and whether it names `rng` too."""
    if not callable(fn):
        raise TypeError(f"fn must be callable, got {fn!r}")
    named, takes_all = set(), False
    for name, parameter in inspect.signature(fn).parameters.items():
        by_keyword = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if parameter.kind is parameter.VAR_KEYWORD:
            takes_all = True
        elif by_keyword and (name in variables or name == "rng"):
            named.add(name)
        elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL:
            raise TypeError(
                f"fn needs {name!r}, but can be given only {list(variables)} and 'rng', by keyword"
            )
    if "rng" in named and "rng" in variables:
        raise TypeError("'rng' is both a quantity and the name of the generator: rename it")
    if not (named or takes_all):
        raise TypeError(f"fn must name some of {list(variables)} or 'rng' as its parameters")
    # A call's keywords would override those that a partial has fixed.
    fixed = fn.keywords if isinstance(fn, functools.partial) else {}
    wanted = (named | set(variables) if takes_all else named) - set(fixed)
    return [name for name in variables if name in wanted], "rng" in wanted


def _by_key(result: Any) -> dict[Any, Any]:
    parts = dict(result) if isinstance(result, Mapping) else {None: result}
    if any(value is None or isinstance(value, Mapping) for value in parts.values()):
        raise TypeError(f"fn must return a number, an array or a dict of these, got {result!r}")
    if any(isinstance(value, np.ma.MaskedArray) for value in parts.values()):
        raise TypeError("fn returned a masked array, whose mask would be lost: use filled(np.nan)")
    return parts


def _shapes(parts: Parts) -> dict[Any, Shape]:
    return {key: value.shape for key, value in parts.items()}


def _checked(parts: Parts, expected: dict[Any, Shape]) -> Parts:
    if (found := _shapes(parts)) != expected:
        first, later = (shapes.get(None, shapes) for shapes in (expected, found))
        raise ValueError(f"fn must give the same shapes at every draw, got {first} and {later}")
    return parts


def _spans(shapes: Mapping[Any, Shape]) -> dict[Any, slice]:
    """Where each of these arrays lies in a vector of them all."""
    ends = np.cumsum([0, *map(math.prod, shapes.values())]).tolist()
    return dict(zip(shapes, map(slice, ends, ends[1:]), strict=True))


def _joined(arrays: list[Any]) -> Any:
    """Along their last axis. A single one is not copied."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)


class _OnVectors:
    """The user's function, from a vector of its arguments to a vector of its results."""

    def __init__(
        self, fn: Callable[..., Any], inputs: dict[str, Shape], outputs: dict[Any, Shape]
    ) -> None:
        self._fn, self._inputs, self._outputs = fn, inputs, outputs

    def __call__(self, x: Any) -> Any:
        arguments = {
            name: x[span].reshape(shape).copy() if (shape := self._inputs[name]) else x[span.start]
            for name, span in _spans(self._inputs).items()
        }
        # Calls made by this package's own code are not intercepted, so hook the user's function.
        result = (hooked(self._fn) if isinstance(x, Traced) else self._fn)(**arguments)
        parts = {key: real_array(value, "fn's result") for key, value in _by_key(result).items()}
        _checked(parts, self._outputs)
        return _joined([parts[key].reshape(-1) for key in self._outputs])

    @property
    def _traced_parts(self) -> tuple[Any, ...]:
        """The user's objects inside this one, for the search for what a function can reach."""
        return (self._fn,)

    def __repr__(self) -> str:
        return repr(self._fn)


class _StoreForPoints(PathStore):
    """The paths of a function that gives its value once at each of these points, and no more."""

    def __init__(self, function: _OnVectors, points: np.ndarray) -> None:
        super().__init__(function, points.shape[1:], (), Options(), scalar=False, check=True)
        self._runs = len(points)

    def program(self, path: Path, kind: Kind) -> Program:
        with self._lock.here():
            if kind not in path.programs:
                program = Program(for_many_calls(Derived(_without_last_copy(path.tape))))
                budget = first_budget(program)
                program.prepare_for_plans(budget * (self._runs >= _BUDGETS_TO_COMPILE * budget))
                path.programs[kind] = program
            return path.programs[kind]


def _without_last_copy(tape: Tape) -> Tape:
    """A recording ends by copying its result together, even if that already lies in one piece."""
    last, output = fields(tape.code)[-1], tape.outputs[0]
    source = Operand(int(last["a"]))
    is_computed = block_of(source) == WORK and offset_of(source) >= tape.length(tape.inputs)
    is_whole = last["out"] == output and view_number(source) == view_number(output)
    if last["op"] == COPY and is_computed and is_whole:
        return tape._replace(code=tape.code[:-1], outputs=(source,))
    return tape


def _replayed(fn: Callable[..., Any], given: Parts, first: Parts) -> Parts | None:
    """The results in a row for each draw, or None if they have to come from Python."""
    takes_doubles = all(values.dtype == float for values in given.values())
    gives_numbers = all(value.dtype.kind in "biuf" for value in first.values())
    has_size = all(any(value.size for value in some.values()) for some in (given, first))
    if not (takes_doubles and gives_numbers and has_size):
        return None
    rows = [values.reshape(math.prod(values.shape[:2]), -1) for values in given.values()]
    function = _OnVectors(fn, {name: given[name].shape[2:] for name in given}, _shapes(first))
    try:
        table = _values(function, np.ascontiguousarray(_joined(rows)))
    except (TraceError, TapeLimitError, StaleConfigError) as error:
        message = f"map runs this function in Python, since it cannot be replayed. {error}"
        warnings.warn(message, PerformanceWarning, stacklevel=4)
        return None
    if table is None:
        return None
    parts = {key: table[:, span] for key, span in _spans(_shapes(first)).items()}
    # A double does not hold every integer beyond 2**53.
    if any(first[key].dtype.kind in "iu" and (abs(parts[key]) >= 2**53).any() for key in parts):
        return None
    return {key: _narrowed(values, first[key].dtype) for key, values in parts.items()}


def _values(function: _OnVectors, points: np.ndarray) -> np.ndarray | None:
    """The value at each point, or None if the function takes too many paths."""
    sources, store = RandomSources(function), _StoreForPoints(function, points)
    runner = Runner(store, None)
    for point in points[:: math.ceil(len(points) / _TRIAL_DRAWS)]:
        runner.run(Call(Kind.VALUE, point, store.arguments))
        if len(store.paths) > _MOST_PATHS:
            return None
    table = batch_values(store, points)
    # Two recordings of a random function may well agree, as for a rare event.
    if sources.may_have_been_used():
        raise TraceError("It draws random numbers. Let it name rng, and draw them from that.")
    return table


def _narrowed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Kernels give doubles. They get the type of the first draw's result if they all fit it."""
    if dtype == values.dtype:
        return np.ascontiguousarray(values)
    with np.errstate(all="ignore"):
        narrow = values.astype(dtype)
    return narrow if np.array_equal(narrow, values) else np.ascontiguousarray(values)
