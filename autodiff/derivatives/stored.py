"""The stored form of a config or a wrapper: its function, point, arguments and options.

It holds no address, and of the tape only a digest. Every release opens every earlier `FORMAT`.
"""

import contextlib
import copyreg
from collections.abc import Collection
from typing import Any

import numpy as np

from autodiff.derivatives.programs import Options
from autodiff.derivatives.shipping import for_a_worker
from autodiff.derivatives.store import PathStore
from autodiff.tape.limits import Limits

FORMAT = 1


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
    return {
        "shape": store.form,
        "point": store.point,
        "args": store.arguments.plain(copy=False),
        "mode": store.options.mode,
        "chunk": store.options.chunk,
        "check": store.check,
        "limits": store.limits._asdict(),
        "errors": store.errors,
        "digest": store.digest(),
        "must_match": for_a_worker.get(),
    }


def check_format(state: dict[str, Any]) -> None:
    if state["format"] > FORMAT:
        raise ValueError(
            f"This pickle has format {state['format']}, but this release of autodiff reads only up "
            f"to {FORMAT}. Upgrade it."
        )


def store_from(f: Any, state: dict[str, Any], *, scalar: bool) -> PathStore:
    """The store that `state_of` described, recorded afresh."""
    options, limits = Options(state["mode"], state["chunk"]), Limits(**state["limits"])
    store = PathStore(
        f, state["shape"], state["args"], options,
        scalar=scalar, check=state["check"], limits=limits, errors=state["errors"],
    )  # fmt: skip
    if state["point"] is not None:
        store.point, store.expected_digest = np.array(state["point"]), state["digest"]
        # An object that holds its own config is still empty here, and another release writes
        # another tape. Either way this fails, and the first call records.
        with contextlib.suppress(Exception):
            store.begin(store.point)
        if not state["must_match"]:
            store.expected_digest = None
    return store
