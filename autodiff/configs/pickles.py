"""The stored form of a config or a wrapper: its function, point, arguments and options.

It holds no address, and of the tape only a digest. Every release opens every earlier `FORMAT`.
Format 2 adds "value", which the function had at the point, and "circular".
Format 3 adds "own_args", for a wrapper that `with_args` made, and "sparse", for Jacobians and
Hessians. It also adds the assigned quantities of a sampling result, and the states of its chains.
"""

import contextlib
import copyreg
import functools
import gc
from collections.abc import Collection
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from autodiff.configs import staleness
from autodiff.configs.path_store import PathStore
from autodiff.configs.shipping import for_a_worker
from autodiff.pipeline.derive import Options
from autodiff.pipeline.inputs import loaded_form, stored_form
from autodiff.tape.limits import Limits
from autodiff.tracing.user_code import is_user_class, is_user_function, package_of

FORMAT = 3


def reduced(instance: object, state: dict[str, Any], ours: Collection[str]) -> tuple[Any, ...]:
    """What `__reduce__` returns, for an object that `__setstate__` fills in.

    Of a user's subclass it also stores the attributes, but for those that are `ours`.
    """
    state = {"format": FORMAT, **state}
    if type(instance).__module__.partition(".")[0] != "autodiff":
        attributes = vars(instance).copy()
        state["attributes"] = {name: attributes[name] for name in attributes if name not in ours}
    return copyreg._reconstructor, (type(instance), object, None), state  # type: ignore[attr-defined]


def reopen(instance: object, state: dict[str, Any]) -> None:
    """How `__setstate__` begins. Attributes come first, since a recording may read them."""
    check_format(state)
    vars(instance).update(state.get("attributes", {}))


def state_of(store: PathStore) -> dict[str, Any]:
    """All but the function. Raises StaleConfigError if loading would record something else."""
    store.check_fresh()
    must_match = for_a_worker.get()  # a worker compares the digests, and needs no value
    return {
        "shape": stored_form(store.form),
        "point": store.point,
        "args": store.arguments.plain(copy=False),
        "mode": store.options.mode,
        "chunk": store.options.chunk,
        "check": store.check,
        "limits": store.limits._asdict(),
        "errors": store.errors,
        "digest": store.digest(),
        "must_match": must_match,
        "value": None if must_match else staleness.todays_value(store),
        "circular": not must_match and _leads_to(store.f, store),
    }


def check_format(state: dict[str, Any]) -> None:
    if state["format"] > FORMAT:
        raise ValueError(
            f"This pickle has format {state['format']}, but this release of autodiff reads only up "
            f"to {FORMAT}. Upgrade it."
        )


def store_from(instance: object, f: Any, state: dict[str, Any], *, scalar: bool) -> PathStore:
    """The store that `state_of` described, recorded afresh for the `instance` being loaded."""
    options, limits = Options(state["mode"], state["chunk"]), Limits(**state["limits"])
    store = _LoadedStore(
        f, loaded_form(state["shape"]), state["args"], options,
        scalar=scalar, check=state["check"], limits=limits, errors=state["errors"],
    )  # fmt: skip
    if state["point"] is None:
        return store
    store.point, store.expected_digest = np.array(state["point"]), state["digest"]
    # An object that holds its own config may still be empty here, and then does not lead back.
    is_whole = not state.get("circular") or _leads_to(f, instance)
    if is_whole or state["digest"]:
        # This fails for an empty object, for other data, and for the tape of another release. The
        # first call then records.
        with contextlib.suppress(Exception):
            store.begin(store.point)
    if not state["must_match"]:
        store.expected_digest = None
    store.stored_value = state.get("value")
    if is_whole or store.paths:
        store.compare_values()
    return store


class _LoadedStore(PathStore):
    """Compares its function with the stored value, as soon as that function can run."""

    #: None once they have been compared, and for format 1.
    stored_value: np.ndarray | None = None

    def begin(self, x: np.ndarray) -> None:
        super().begin(x)
        self.compare_values()

    def compare_values(self) -> None:
        with self._lock.here():
            if self.stored_value is None:
                return
            differs = staleness.gives_another_value(self, self.stored_value)
            if differs is not None:
                self.stored_value = None
        if differs:
            staleness.warn(
                f"{self.f!r} gives another value at its recording point than when it was stored, "
                "so data that it captures differs here, and today's data will be used. If that is "
                "not meant, restore the data and call refresh(), or pass the data in args."
            )


_CONTAINERS = (dict, list, tuple, CellType, MethodType, SimpleNamespace, functools.partial)


def _leads_to(f: Any, target: object) -> bool:
    """Whether `f` refers to `target`, through the kinds of object that a pickle holds by value."""
    pending, seen = [f], {}
    while pending:
        value = pending.pop()
        if value is target:
            return True
        if id(value) not in seen:
            seen[id(value)] = value
            pending += _references(value)
    return False


def _references(value: Any) -> list[Any]:
    kind = type(value)
    if kind is FunctionType and is_user_function(value):
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        return [value.__closure__, value.__defaults__, vars(value), *used]
    if issubclass(kind, PathStore):
        return [value.f]
    if issubclass(kind, _CONTAINERS) or is_user_class(kind) or package_of(value) == "autodiff":
        return [part for part in gc.get_referents(value) if type(part) not in (float, int, str)]
    return []
