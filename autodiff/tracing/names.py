"""Which globals, cells, attributes and keys a piece of code mentions, and which it writes."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_MUTATORS = frozenset({
    "add", "append", "appendleft", "clear", "extend", "fill", "insert", "pop", "popitem",
    "popleft", "put", "setdefault", "update",
})  # fmt: skip
CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__", "__setstate__"})


class Names(NamedTuple):
    """The names in a function and in those nested in it. A string key counts as a name."""

    globals: frozenset[str]
    mentioned: frozenset[str]
    written: frozenset[str]  # rebound, or changed in place
    written_parameters: frozenset[str]


class _Step(NamedTuple):
    name: str
    argument: Any
    depth: int  # of the stack afterwards; only differences within an expression mean anything


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    """Read the bytecode of `code`. A write through another function's parameter is not seen."""
    steps = list(_steps(code))
    loaded = {step.argument for step in steps if step.name in ("LOAD_GLOBAL", "LOAD_NAME")}
    mentioned = {*code.co_names, *_strings(code.co_consts)}
    places = _written(steps, constructor=code.co_name in CONSTRUCTORS)
    written = {place for place in places if not place.startswith(".")}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = names_in(constant)
            loaded |= inner.globals
            mentioned |= inner.mentioned
            written |= inner.written
    parameters = {place[1:] for place in places if place.startswith(".")}
    written -= set(code.co_cellvars)
    return Names(*map(frozenset, (loaded, mentioned, written, parameters)))


def _strings(constants: tuple[Any, ...]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple):
            yield from _strings(constant)


def _steps(code: CodeType) -> Iterator[_Step]:
    """The instructions of `code`, in a form that is the same for every version of Python."""
    depth = 0
    for each in dis.get_instructions(code):
        name = each.opname.replace("_BORROW", "").replace("_CHECK", "")
        if name in ("LOAD_FAST_LOAD_FAST", "STORE_FAST_LOAD_FAST", "STORE_FAST_STORE_FAST"):
            for half, local in zip(name.split("_")[::2], each.argval, strict=True):
                depth += 1 if half == "LOAD" else -1
                yield _Step(half + "_FAST", local, depth)
        elif name == "KW_NAMES":
            yield _Step("LOAD_CONST", code.co_consts[each.arg or 0], depth)
        elif name != "EXTENDED_ARG":
            depth += dis.stack_effect(each.opcode, each.arg, jump=False)
            if name == "BINARY_OP" and each.argrepr == "[]":
                name = "BINARY_SUBSCR"
            elif name == "BINARY_OP" and each.argrepr.endswith("="):
                name = "IN_PLACE"
            yield _Step(name.replace("LOAD_METHOD", "LOAD_ATTR"), each.argval, depth)


def _written(steps: list[_Step], *, constructor: bool) -> set[str]:
    """The places that `steps` write. A parameter's name is marked with a leading dot."""
    aliases: dict[str, str | None] = {}

    def operand(position: int, depth: int) -> int:
        """The step that made the entry at `depth` of the stack before `position`."""
        level = steps[position - 1].depth - depth + 1
        return next((p for p in range(position - 1, 0, -1) if steps[p].depth <= level), 0)

    def item(position: int, depth: int) -> str | None:
        """The place of a subscript whose container is at `depth`."""
        container, key = place(operand(position, depth)), steps[operand(position, depth - 1)]
        if container is not None and key.name == "LOAD_CONST" and isinstance(key.argument, str):
            return key.argument
        return container

    def place(position: int) -> str | None:
        name, argument, _ = steps[position]
        if name in ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF"):
            return argument
        if name == "LOAD_FAST":
            return aliases.get(argument, "." + argument)
        if name in ("BINARY_SUBSCR", "BINARY_SLICE"):
            return item(position, 2 if name == "BINARY_SUBSCR" else 3)
        return None

    written: set[str | None] = set()
    for position, (name, argument, _) in enumerate(steps):
        if name == "STORE_FAST":
            aliases[argument] = place(position - 1)
        elif name in ("STORE_GLOBAL", "STORE_DEREF") or (name == "STORE_ATTR" and not constructor):
            written.add(argument)
        elif name in ("STORE_SUBSCR", "STORE_SLICE"):
            augmented = steps[position - 1].name == "SWAP"  # the value is then made last
            written.add(item(position, 2 + (name == "STORE_SLICE") + augmented))
        elif name == "IN_PLACE":
            written.add(place(operand(position, 2)))
        elif _writes_previous(name, argument):
            written.add(place(position - 1))
    return {name for name in written if name is not None}


def _writes_previous(name: str, argument: Any) -> bool:
    """Whether a step is ``.append`` or the like, or names the value before it ``out=``."""
    if name == "LOAD_ATTR":
        return argument in _MUTATORS
    return name == "LOAD_CONST" and isinstance(argument, tuple) and argument[-1:] == ("out",)
