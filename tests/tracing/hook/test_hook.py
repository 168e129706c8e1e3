"""The hook reaches all of the user's code, and changes nothing else about it."""

import abc
import asyncio
import contextlib
import dataclasses
import enum
import functools
import gc
import inspect
import itertools
import os
import pickle
import threading
import traceback
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
import pytest

import autodiff.library.python  # noqa: F401
from autodiff.interception.hook import copies, hooked
from autodiff.tracing.registry import implements
from autodiff.tracing.traced import Traced
from autodiff.tracing.user_code import is_user_file

# A library callable that gives 0 in plain code and 1 in hooked code.
probe = functools.partial(int, 0)
implements(probe, always=True)(lambda: 1)


def helper(*args, **kwargs):
    return probe()


def decorate(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Base(abc.ABC):  # noqa: B024
    def __init__(self):
        self.made = probe()

    def method(self):
        return probe()

    @property
    def value(self):
        return probe()

    @value.setter
    def value(self, new):
        self.stored = probe()

    @functools.cached_property
    def cached(self):
        return probe()

    @classmethod
    def of_class(cls):
        return probe()

    @staticmethod
    def static():
        return probe()

    @np.errstate(all="ignore")
    def quiet(self):
        return probe()

    def __setitem__(self, key, value):
        self.stored = probe()

    def __iter__(self):
        yield probe()

    __call__ = __add__ = __rmul__ = __isub__ = __neg__ = __lt__ = __getitem__ = helper


class Child(Base):
    def __init__(self):
        super().__init__()

    def method(self):
        return super().method()

    @property
    def value(self):
        return super().value


@dataclass(frozen=True)
class Frozen:
    given: int

    def __post_init__(self):
        object.__setattr__(self, "given", probe())


class Pair(NamedTuple):
    first: int

    def method(self):
        return probe()


class Number(float):
    def __new__(cls):
        return super().__new__(cls, probe())


@contextlib.contextmanager
def managed():
    yield probe()


def in_with():
    with managed() as value:
        return value


class Implicit:
    """Only Python itself calls these methods."""

    def __enter__(self):
        return probe()

    def __exit__(self, *error): ...

    def __getattr__(self, name):
        return probe()

    def __iter__(self):
        return self

    def __next__(self):
        if vars(self).setdefault("done", []):
            raise StopIteration
        self.done.append(True)
        return probe()


def in_own_with():
    with Implicit() as value:
        return value


def in_handler():
    try:
        raise KeyError
    except KeyError:
        return helper(1 if probe() else 2, key=[probe() for _ in "a"])
    finally:
        helper()


def in_place():
    value = Base()
    value -= 1
    return value


def by_setter():
    instance = Base()
    instance.value = 3
    return instance.stored


def by_item():
    instance = Base()
    instance[1:2] = 3
    return instance.stored


def local_definitions():
    @dataclass
    class Local:
        @decorate
        @decorate
        def method(self, *, keyword=2):
            return probe() * keyword // 2

    return Local().method()


def delegating():
    yield from Base()


async def coroutine():
    return helper(await asyncio.sleep(0))


def awaited():
    running = coroutine()
    try:
        while True:
            running.send(None)
    except StopIteration as stop:
        return stop.value


def sorted_in_place():
    values = [0, 1]
    values.sort(key=lambda v: -v * probe())
    return values[0]


ROUTES = [
    lambda: probe(),
    lambda: helper(*[1], **{"a": 2}),
    lambda: helper(*(i for i in "ab")),
    lambda: decorate(helper)(),
    lambda: Child().made,
    lambda: Child().method(),
    lambda: Child().value,
    lambda: Child().cached,
    lambda: Child.of_class(),
    lambda: Child().static(),
    lambda: Child().quiet(),
    lambda: Child()(),
    lambda: Child() + 1,
    lambda: 2.0 * Child(),
    lambda: [1] * Child(),
    lambda: -Child(),
    lambda: 1 > Child(),  # noqa: SIM300
    lambda: Child()[1:2],
    lambda: next(value for value in Child()),
    lambda: Frozen(5).given,
    lambda: Pair(1).method(),
    lambda: Number(),
    lambda: functools.partial(helper, 1)(2),
    lambda: [probe() for _ in "a"].pop(),
    lambda: {key: probe() for key in "a"}["a"],
    lambda: any(probe() for _ in "a"),
    lambda: (lambda: probe())(),
    lambda: next(map(helper, "a")),
    lambda: next(delegating()),
    lambda: functools.reduce(helper, "ab"),
    lambda: list(itertools.accumulate("ab", func=helper))[1],
    lambda: next(itertools.starmap(probe, [()])),
    lambda: sorted([0, 1], key=lambda v: -v * probe())[0],
    sorted_in_place,
    lambda: Implicit().anything,
    lambda: next(Implicit()),
    lambda: sum(Implicit()),
    lambda: [*Implicit()].pop(),
    lambda: max(tuple(Implicit())),
    lambda: dataclasses.replace(Frozen(5), given=4).given,
    lambda: functools.cache(helper)(),
    lambda: functools.lru_cache(None)(helper)(),
    in_own_with,
    in_with,
    in_handler,
    in_place,
    by_setter,
    by_item,
    local_definitions,
    awaited,
    Base(),
    Child().method,
    functools.partial(helper, 1),
    probe,
]


@pytest.mark.parametrize("route", ROUTES)
def test_the_hook_reaches_the_callee(route):
    assert (route(), hooked(route)(), route()) == (0, 1, 0)


def test_an_implementation_runs_only_for_traced_arguments():
    original = functools.partial(lambda *args, **kwargs: "plain")
    implements(original)(lambda *args, **kwargs: "ours")

    def f(value):
        return {original(value), original(1, key=[(value,)]), original(*[value])}

    assert hooked(f)(1.0) == {"plain"}
    assert hooked(f)(Traced()) == {"ours"}


@pytest.mark.parametrize("wrap", [numba.njit, functools.cache])
def test_a_compiled_or_cached_function_is_opened_for_a_traced_argument(wrap):
    function = wrap(lambda x: probe())
    assert hooked(lambda x: function(x))(Traced()) == 1


def test_a_function_without_source():
    namespace = {"probe": probe}
    exec("def f():\n    return probe()", namespace)
    assert hooked(namespace["f"])() == 1


def test_installed_packages_are_the_users_but_libraries_are_not():
    assert is_user_file(pytest.__file__)
    assert not any(is_user_file(module.__file__) for module in (os, np, numba, copies))


def test_globals_and_cells_are_shared():
    count = 0
    namespace = {}
    exec("def bump():\n    global total\n    total = 7", namespace)

    def f():
        nonlocal count
        count += 1
        namespace["bump"]()

    hooked(f)()
    assert (count, namespace["total"]) == (1, 7)


def test_builtins_see_the_users_frame():
    def f(a):
        b = a + 1
        return sorted(locals()), eval("a + b"), eval(*["b"]), inspect.currentframe().f_code.co_name

    assert hooked(f)(1) == (["a", "b"], 3, 2, "f")


def test_errors_and_warnings_name_the_users_line():
    def f():
        np.log(np.zeros(1))
        return 1 / 0

    with warnings.catch_warnings(record=True) as seen, pytest.raises(ZeroDivisionError) as error:
        warnings.simplefilter("always")
        hooked(f)()
    first = f.__code__.co_firstlineno
    last = traceback.extract_tb(error.tb)[-1]
    assert (seen[0].filename, seen[0].lineno) == (__file__, first + 1)
    assert (last.filename, last.lineno) == (__file__, first + 2)


def test_a_function_defined_in_hooked_code_is_plain():
    assert hooked(lambda: lambda: probe())()() == 0


def test_operators_fall_back_as_in_python():
    class Shy:
        def __add__(self, other):
            return NotImplemented

        __eq__ = __add__

    class Eager(Shy):
        def __radd__(self, other):
            return "reflected"

    shy = Shy()
    assert hooked(lambda: (shy + Eager(), shy == shy, shy == 1))() == ("reflected", True, False)
    with pytest.raises(TypeError, match="unsupported operand"):
        hooked(lambda: shy + 1)()


def test_classes_are_constructed_as_in_python():
    class Colour(enum.Enum):
        RED = 1

    class Empty: ...

    class ModelError(Exception): ...

    assert hooked(lambda: Colour(1))() is Colour.RED
    assert hooked(lambda: ModelError("why").args)() == ("why",)
    with pytest.raises(TypeError, match="takes no arguments"):
        hooked(lambda: Empty(1))()


def test_the_cache_does_not_keep_code_alive():
    namespace = {}
    exec("def f():\n    return abs(-1)", namespace)
    rewritten = weakref.ref(hooked(namespace["f"]).__code__)
    assert hooked(namespace["f"]).__code__ is rewritten()
    namespace.clear()
    gc.collect()
    gc.collect()  # without the GIL, only the collector frees code, and the first pass frees the key
    assert rewritten() is None


def test_threads_that_meet_a_new_function_share_one_rewriting():
    barrier = threading.Barrier(4)

    def fresh():
        return probe()

    def run(_):
        barrier.wait()
        copy = hooked(fresh)
        return id(copy.__code__), copy()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(run, range(4))) == {(id(hooked(fresh).__code__), 1)}


def as_user_module(name):
    """A module of the standard library, compiled as if the user had written it."""
    module = types.ModuleType("users_" + name)
    exec(compile(inspect.getsource(__import__(name)), "users.py", "exec"), vars(module))
    return module


@pytest.mark.parametrize(
    ("name", "program"),
    [
        ("fractions", lambda m: str(sum(m.Fraction(1, k) ** 2 for k in range(1, 9)) / 3 % 1)),
        ("difflib", lambda m: list(m.ndiff(["one\n", "two\n", "tree\n"], ["ore\n", "three\n"]))),
        ("pickle", lambda m: m._loads(pickle.dumps({"a": [1.5, (2, None)], "b": {b"c"}}))),
        ("pprint", lambda m: m.pformat({"k" * 30: list(range(40)), "b": ("x " * 50,)})),
    ],
)
def test_real_programs_give_the_same_results(name, program):
    module = as_user_module(name)
    assert hooked(program)(module) == program(module)
