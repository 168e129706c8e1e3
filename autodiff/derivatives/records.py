"""The recordings behind ``grad(f, replay=True)``: a config for each set of shapes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from autodiff.configs.arguments import Arguments, _describe
from autodiff.configs.classes import GradientConfig, JacobianConfig
from autodiff.derivatives.objectives import AuxLayout, Named, Objective, WithAux
from autodiff.errors import TraceError
from autodiff.parallel.locks import ProcessLock
from autodiff.pipeline.inputs import Shape, flatten_leaves, unflatten
from autodiff.pipeline.tree_forms import TreeForm
from autodiff.tracing.lifting import concrete, peek
from autodiff.tracing.traced import holds_traced
from autodiff.trees import TREES, Structure

#: How many recordings a function keeps. Beyond that it forgets the oldest.
MOST_RECORDS = 64


class _Key(NamedTuple):
    chosen: Structure
    others: Structure
    is_nested: bool  # which matters only to auxiliary results

    def shapes(self) -> tuple[Shape, ...] | None:
        """Of the arguments, if none is a tree or a keyword, and only the first is chosen."""
        parts = self.chosen.parts + self.others.parts
        is_in_order = (*self.chosen.keys, *self.others.keys) == tuple(range(len(parts)))
        if len(self.chosen.parts) > 1 or not is_in_order or any(part.kind for part in parts):
            return None
        first, *rest = (part.label for part in parts)
        return (first.shape, *rest) if getattr(first, "is_array", False) else None


class _Record(NamedTuple):
    key: _Key
    form: TreeForm
    config: Any
    layout: AuxLayout | None

    def run(self, x: Any, live: Sequence[Any]) -> tuple[Any, Named] | None:
        """The result of `f` and the gradients, or None if its aux has another form here."""
        if self.layout is None:
            value, slopes = self.config.value_and_gradient(x, *live)
            return value, unflatten(slopes, self.form)
        vector, slopes = self.config.vjp(x, self.layout.weights(), *live)
        return (self.layout.pair(vector), unflatten(slopes, self.form)) if vector[1] else None


class Records:
    """Thread-safe. Readers take no lock: the tables are replaced, and never changed."""

    def __init__(self, f: Callable[..., Any], *, has_aux: bool) -> None:
        self._f, self._has_aux, self._lock = f, has_aux, ProcessLock()
        self._all: tuple[_Record, ...] = ()
        #: A key has several records only if the form of the auxiliary results depends on the point.
        self._by_key: dict[_Key, list[_Record]] = {}
        #: A shortcut to the configs whose keys have `shapes`. Each takes a flat first argument.
        self.by_shapes: dict[Hashable, GradientConfig] = {}

    def run(self, chosen: Named, others: Named) -> tuple[Any, Named]:
        """The result of `f`, and its gradient in each of the `chosen` arguments."""
        x, structure = flatten_leaves(chosen, "args")
        live, rest = TREES.take_apart(others, "args", lambda leaf, _: getattr(leaf, "shape", ()))
        key = _Key(structure, rest, self._has_aux and holds_traced([x, *live]))
        while True:
            seen = self._all
            for record in self._by_key.get(key, ()):
                if answer := record.run(x, live):
                    return answer
            with self._lock.here():
                if self._all is seen:  # or else another thread may have recorded what is needed
                    record = self._record(key, x, live)
                    self._keep(record)
                    break
        if answer := record.run(x, live):
            return answer
        raise TraceError(f"{self._f!r} gives auxiliary results of two forms at one point.")

    def _record(self, key: _Key, x: Any, live: Sequence[Any]) -> _Record:
        # A config would refuse the same, but could not name the place.
        TREES.take_apart(key.others.rebuild(live), "args", _describe)
        form, arguments = TreeForm(key.chosen), Arguments(tuple(live))
        objective, point, args = (
            Objective(self._f, form, key.others.rebuild),
            peek(x),
            arguments.plain(),
        )
        try:
            if not self._has_aux:
                return _Record(key, form, GradientConfig(objective, point, args=args), None)
            with_aux = WithAux(objective, for_replay=True, is_nested=key.is_nested)
            config = JacobianConfig(with_aux, point, args=args)
            return _Record(key, form, config, with_aux.layouts[None])
        except Exception:
            # An outer function may catch this, and then holds for this very point alone.
            concrete(x)
            arguments.guard()
            raise

    def _keep(self, new: _Record) -> None:
        records = (*self._all, new)[-MOST_RECORDS:]
        by_key: dict[_Key, list[_Record]] = {}
        for record in records:
            by_key.setdefault(record.key, []).append(record)
        if not self._has_aux:
            self.by_shapes = {at: one.config for one in records if (at := one.key.shapes())}
        self._by_key = by_key
        self._all = records  # last, so that whoever sees these finds them by their keys

    def check_fresh(self) -> None:
        """Raise StaleConfigError if a new recording would differ from one that is kept."""
        for record in self._all:
            record.config._store.check_fresh()
