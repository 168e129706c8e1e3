"""The args that a config or a wrapper uses in a call that gives none."""

import array
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.configs.arguments import Arguments
from autodiff.configs.path_store import PathStore
from autodiff.configs.runner import Answer, Call, Runner
from autodiff.kernels import shortcuts
from autodiff.kernels.replay import replay
from autodiff.native.memory import Words
from autodiff.parallel.reference_counts import share_freely
from autodiff.pipeline.derive import Kind

#: A kernel, an array that holds its first argument, and whatever that points to. Reading the array
#: makes a new integer, whereas one that was kept would have a reference count for threads to share.
#: It is no `Words`, since reading a subclass takes a lock.
Shortcut = tuple[Callable[..., float], array.array, object]
#: It always gives NaN, which sends the caller the long way.
NO_SHORTCUT: Shortcut = (lambda *args: np.nan, array.array("q", [0]), None)
share_freely(NO_SHORTCUT)
_KERNELS = {
    Kind.VALUE: shortcuts.VALUE_SHORTCUTS,
    Kind.JACOBIAN: shortcuts.GRADIENT_SHORTCUTS,
    Kind.HVP: shortcuts.HVP_SHORTCUTS,
}


def frozen(args: tuple[Any, ...], like: Arguments) -> Arguments:
    """A copy of `args`, which must have the shapes of `like`. Traced ones stay traced."""
    given = Arguments(args, like)
    return given if given.is_traced else Arguments(given.plain(), like)


def hold_the_same(args: tuple[Any, ...], copy: Arguments) -> bool:
    """Whether `args` still hold what was copied from them."""
    try:
        today = Arguments(args)
    except (TypeError, ValueError):
        return False
    if today.is_traced or copy.is_traced:
        return False
    pairs = zip(today.blocks, copy.blocks, strict=False)
    return today.form == copy.form and all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def run_on_own_args(runner: Runner, call: Call) -> Answer:
    """`runner.run`, for a call whose arguments never change, and need not be the store's.

    If nothing is recorded yet, they become the store's. Its own may be mere examples, or data on
    which the function fails at this x.
    """
    store, own = runner.store, call.arguments
    if store.point is None and own is not store.arguments:
        with store._lock.here():
            if store.point is None:
                return _run_first(store, runner, call)
    return runner.run(call)


def _run_first(store: PathStore, runner: Runner, call: Call) -> Answer:
    before, own = store.arguments, call.arguments
    try:
        store.arguments = Arguments(own.plain()) if own.is_traced else own
        return runner.run(call)
    finally:
        if store.point is None:
            store.arguments = before


def shortcut(
    owner: object, runner: Runner, arguments: Arguments, kind: Kind, inputs: int
) -> Shortcut:
    """The quickest way to today's paths, for a scalar function on arguments that never change.

    `owner` is the object that will hold it, and that threads will call.
    """
    store, workspace = runner.store, runner.workspace
    for plan in store.plans(arguments.form, kind):
        live = arguments.addresses(store.arguments) or Words(())
        place = workspace.address if workspace else 0
        fields = replay.address, plan.address, place, live.address if live else 0, inputs
        words, kernel = Words(shortcuts.Shortcut(*fields)), _KERNELS[kind][plan.releases_gil]
        kept = words, plan, workspace, live, arguments
        found = kernel.unchecked, array.array("q", [words.address]), kept
        if not plan.releases_gil and not workspace:  # A long tape is worth freeing at once.
            share_freely(owner, found, *found)
        return found
    return NO_SHORTCUT  # another thread has just pushed those paths out
