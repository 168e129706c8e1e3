"""Mirrored values against plain arrays, with queued updates let through one at a time."""

import threading
from collections import deque

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import autodiff as ad

which = st.integers(0, 1)


def mix(component, other, amount):
    """A change whose result depends on the order of all earlier ones."""
    component[:] = (3 * component + other[::-1] + amount) % 1009
    return component.sum()


class MirrorMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.pending, self.pool = deque(), None
        self.expected = [np.array([1, 2]), np.array([3, 5])]
        self.log, self.expected_log = [], []

    @initialize(replicas=st.integers(1, 4), threads=st.integers(1, 3))
    def start(self, replicas, threads):
        self.pool = ad.RunHandlerPool(threads)
        self.strategy = ad.MirroredStrategy(replicas, self.pool.get())
        self.values = [self.strategy.mirror(array) for array in self.expected]

    @rule(target_index=which, source=which, amount=st.integers(0, 9), fault=st.integers(0, 15))
    def issue(self, target_index, source, amount, fault):
        gate, buffer = threading.Event(), np.array(amount)
        divisors = [int(replica != 15 - fault) for replica in range(self.strategy.replicas)]

        def held(*args):
            total = mix(*args)
            assert gate.wait(30)
            return int(total) // divisors.pop()

        def model():
            return mix(self.expected[target_index], self.expected[source].copy(), amount)

        fails, variable = 0 in divisors, self.values[target_index]
        futures = self.strategy.update(variable, held, self.values[source], buffer, grouped=False)
        buffer[...] = -1
        self.pending.append((gate, futures, None if fails else model))

    @rule(source=which)
    def issue_non_slot(self, source):
        gate = threading.Event()

        def held(value):
            assert gate.wait(30)
            self.log.append(value.tolist())

        futures = self.strategy.update_non_slot(held, self.values[source], grouped=False)
        self.pending.append(
            (gate, futures, lambda: self.expected_log.append(self.expected[source].tolist()))
        )

    @precondition(lambda self: self.pending)
    @rule()
    def let_one_through(self):
        gate, futures, model = self.pending.popleft()
        gate.set()
        if model is not None:
            assert [future.result(30) for future in futures] == [model()] * len(futures)
            return
        for doomed in [futures] + [behind for _, behind, _ in self.pending]:
            with pytest.raises(ZeroDivisionError):
                self.strategy.group(doomed)
        self.pending.clear()

    @precondition(lambda self: not self.pending)
    @rule(target_index=which, source=which)
    def grouped_step(self, target_index, source):
        strategy, count = self.strategy, self.strategy.replicas
        parts = strategy.run(np.multiply, self.values[source], strategy.distribute(range(count)))
        total = strategy.update(self.values[target_index], mix, strategy.reduce("sum", parts), 1)
        expected = mix(self.expected[target_index], self.expected[source] * sum(range(count)), 1)
        assert strategy.unwrap(total) == [expected] * count

    @invariant()
    def every_mirror_agrees_with_the_model(self):
        for replica in self.strategy.unwrap(self.values):
            assert np.array_equal(replica, self.expected)
        assert self.log == self.expected_log
        assert not any(future.done() for _, futures, _ in self.pending for future in futures)

    def teardown(self):
        try:
            while self.pending:
                self.let_one_through()
        finally:
            for gate, _, _ in self.pending:
                gate.set()
            if self.pool is not None:
                self.pool.shutdown()


TestMirrors = MirrorMachine.TestCase
TestMirrors.settings = settings(
    max_examples=50, stateful_step_count=25, derandomize=True, deadline=None, database=None
)
