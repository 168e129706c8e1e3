"""What a case is, and which registered functions a piece of code calls."""

import contextlib
import copy
import functools
import math

import numpy as np
import scipy
from hypothesis import Phase, find, settings
from hypothesis import strategies as st
from numpy_oracle import point

from autodiff.tracing import registry
from autodiff.tracing.lifting import name_of


def example(*shape, seed=0):
    """Distinct numbers of both signs, whose sizes are between 0.2 and 1.7."""
    return point(math.prod(shape), seed).reshape(shape)[()]


@functools.cache
def simplest(strategy):
    return find(strategy, lambda _: True, settings=settings(phases=[Phase.generate]))


def map_nest(function, nest):
    if type(nest) in (list, tuple):
        return type(nest)(map_nest(function, part) for part in nest)
    if type(nest) is dict:
        return {key: map_nest(function, part) for key, part in nest.items()}
    return function(nest)


def is_operand(value):
    return (type(value) is np.ndarray or isinstance(value, np.generic)) and (
        value.dtype.kind in "biuf"
    )


IS_OLD_SCIPY = np.lib.NumpyVersion(scipy.__version__) < "1.15.0"


class Case:
    """A function, example arguments, and how closely its results have to agree."""

    #: Each example of the test tries one case of each name. By default it is the function's.
    name = None
    #: The error that is allowed beside what follows from the conditioning, as a share of a result.
    rtol = 1e-13
    #: No sum can cancel, so `rtol` is all that is allowed, even at a jump or on overflow.
    exact = False
    #: Errors are relative to the largest entry of an array, as in a factorisation.
    normwise = False
    #: The real function gives nothing definite for an infinity or a NaN, so none is tried.
    finite = False
    #: The largest power of ten by which operands are scaled, up or down.
    decades = 200
    #: Takes the arguments, and tells whether the real function defines a result for them.
    requires = None
    #: Takes the result and then the arguments, and removes what the real function leaves open.
    canonical = None

    def __init__(self, function, /, *args, **kwargs):
        self.function, self.arguments = function, (args, kwargs)
        self.name = name_of(function)

    def where(self, **traits):
        assert all(hasattr(Case, trait) for trait in traits)
        case = copy.copy(self)
        vars(case).update(traits)
        return case

    def drawn(self, draw):
        """The case with a value in place of each strategy."""
        case = copy.copy(self)
        case.arguments = map_nest(
            lambda leaf: draw(leaf) if isinstance(leaf, st.SearchStrategy) else leaf, self.arguments
        )
        return case

    def operands(self):
        found = []
        map_nest(lambda leaf: is_operand(leaf) and found.append(leaf), self.arguments)
        return found

    def filled(self, operands):
        """The positional and the keyword arguments, with these operands."""
        remaining = iter(operands)
        return map_nest(lambda leaf: next(remaining) if is_operand(leaf) else leaf, self.arguments)

    def __call__(self, operands):
        args, kwargs = self.filled(operands)
        result = self.function(*args, **kwargs)
        return self.canonical(result, *args, **kwargs) if self.canonical else result

    def __repr__(self):
        return f"<a case of {self.name}>"


@contextlib.contextmanager
def watching_calls(note):
    """Tell `note` the entry and the arguments of each registered call that no other one makes."""
    depth = 0

    def watched(entry):
        def implementation(*args, **kwargs):
            nonlocal depth
            if not depth:
                note(entry, args, kwargs)
            depth += 1
            try:
                return entry.implementation(*args, **kwargs)
            finally:
                depth -= 1

        return entry._replace(implementation=implementation) if computes(entry) else entry

    registry.entries()  # which loads the rules of every library that has been imported
    with contextlib.ExitStack() as stack:
        for table in (registry._functions, *registry._methods.values()):
            # What is registered meanwhile, as a library is first imported, has to stay.
            stack.callback(table.update, dict(table))
            table.update({key: watched(entry) for key, entry in table.items()})
        yield


def home(entry):
    """The module that has the code behind an entry of the registry."""
    code = entry.implementation
    code = getattr(getattr(code, "__self__", None), "implementation", code)
    return getattr(code, "func", code).__module__


def computes(entry):
    """Whether an entry stands for a function of numbers. Python and pandas have their own tests."""
    return home(entry).startswith(
        ("autodiff.library.numpy_functions", "autodiff.library.scipy_functions")
    )
