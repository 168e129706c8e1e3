"""For contributors and tests: the tape of a function, to print it or to try a pass on it."""

import contextlib
from collections.abc import Callable
from typing import Any

from autodiff.pipeline.inputs import flatten
from autodiff.pipeline.record import record
from autodiff.tape.constants import ConstantStore
from autodiff.tape.tape import Tape


def tape_of(f: Callable[[Any], Any], x: Any) -> Tape:
    """`f` recorded at `x` as a config records it, with the user's line on every instruction."""
    flat, form = flatten(x, "x")
    return record(f, flat, form, lambda _: contextlib.nullcontext(()), ConstantStore()).tape
