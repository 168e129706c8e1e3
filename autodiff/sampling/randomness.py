"""Whether a function draws random numbers, which a replay would repeat at every draw."""

import pickle
import random
from typing import Any

import numpy as np

from autodiff.interception.names import CONSTRUCTORS, names_in
from autodiff.interception.reach import Reach

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
#: These make a generator during the call, or use one that lies inside a library's object.
_OUT_OF_SIGHT = frozenset(
    {"Generator", "Random", "RandomState", "SystemRandom", "default_rng", "rvs", "urandom"}
)


class RandomSources:
    """The global generators and those that a function can reach, as they are now."""

    def __init__(self, function: Any) -> None:
        reach = Reach(function)
        self._generators = [one for one in reach.objects.values() if type(one) in _GENERATORS]
        self._before = self._states()
        # A model's constructor may well simulate data, but that was before any call.
        names = [
            names_in(one.__code__)
            for one in reach.functions
            if id(one) not in reach.foreign and one.__name__ not in CONSTRUCTORS
        ]
        self._has_others = any(_OUT_OF_SIGHT & (one.mentioned | one.globals) for one in names)

    def may_have_been_used(self) -> bool:
        """Whether one has moved on since, or the function has one that cannot be watched."""
        return self._has_others or self._states() != self._before

    def _states(self) -> bytes:
        return pickle.dumps([np.random.get_state(), random.getstate(), *self._generators])
