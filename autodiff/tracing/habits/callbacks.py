"""Standard functions that call a function which they are given: it has to be hooked too."""

import functools
import itertools
from typing import Any

from autodiff.tracing.hook import hooked
from autodiff.tracing.registry import Function, implements, implements_method


def _hooking(original: Function, position: int | None, keyword: str | None = None) -> Function:
    """`original`, with the argument at `position` or under `keyword` hooked."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if position is not None and position < len(args) and callable(args[position]):
            args = (*args[:position], hooked(args[position]), *args[position + 1 :])
        elif keyword is not None and callable(kwargs.get(keyword)):
            kwargs[keyword] = hooked(kwargs[keyword])
        return original(*args, **kwargs)

    return call


_TAKERS: list[tuple[Function, int | None, str | None]] = [
    (map, 0, None),
    (filter, 0, None),
    (sorted, None, "key"),
    (functools.reduce, 0, None),
    (functools.cmp_to_key, 0, "mycmp"),
    (itertools.accumulate, 1, "func"),
    (itertools.dropwhile, 0, None),
    (itertools.filterfalse, 0, None),
    (itertools.groupby, 1, "key"),
    (itertools.starmap, 0, None),
    (itertools.takewhile, 0, None),
]
for _original, _position, _keyword in _TAKERS:
    implements(_original, always=True)(_hooking(_original, _position, _keyword))
implements_method(list, "sort", always=True)(_hooking(list.sort, None, "key"))
