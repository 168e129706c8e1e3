"""The names that a piece of code mentions, read quickly from its bytecode."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__", "__setstate__"})

_EXTENDED_ARG, _LOAD_GLOBAL, _LOAD_NAME, _STORE_ATTR = (
    dis.opmap[name] for name in ("EXTENDED_ARG", "LOAD_GLOBAL", "LOAD_NAME", "STORE_ATTR")
)


class Names(NamedTuple):
    """The names in a function and in those nested in it. A string constant counts as a name."""

    globals: frozenset[str]
    mentioned: frozenset[str]
    assigned: frozenset[str]  # attributes, of any object


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    loaded, assigned, mentioned = set(), set(), {*code.co_names, *_strings(code.co_consts)}
    high_bits = 0
    for opcode, low_bits in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        argument = high_bits | low_bits
        high_bits = argument << 8 if opcode == _EXTENDED_ARG else 0
        if opcode == _LOAD_GLOBAL:
            loaded.add(code.co_names[argument >> 1])  # the lowest bit is a flag
        elif opcode == _LOAD_NAME:
            loaded.add(code.co_names[argument])
        elif opcode == _STORE_ATTR:
            assigned.add(code.co_names[argument])
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = names_in(constant)
            loaded |= inner.globals
            mentioned |= inner.mentioned
            assigned |= inner.assigned
    return Names(frozenset(loaded), frozenset(mentioned), frozenset(assigned))


def _strings(constants: tuple[Any, ...]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple):
            yield from _strings(constant)
