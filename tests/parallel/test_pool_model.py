"""The pool against a plain model of its rules, with every closure held until it is released."""

import queue
import threading
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import autodiff as ad

PLACES = 3


@dataclass(eq=False)
class Request:
    handler: object
    rank: tuple
    closed: bool = False


@dataclass(eq=False)
class Job:
    request: Request
    state: str = "waiting"
    future: object = None
    release: threading.Event = field(default_factory=threading.Event)


class PoolMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.requests, self.jobs, self.begun = [], [], queue.SimpleQueue()
        self.pool = None

    @initialize(threads=st.integers(1, 3))
    def start(self, threads):
        self.pool = ad.RunHandlerPool(threads, max_handlers=PLACES)
        self.get(0)

    def jobs_that_are(self, *states):
        return [job for job in self.jobs if job.state in states]

    def work(self, job):
        self.begun.put(job)
        assert job.release.wait(30)
        return job

    def expect_free_workers_to_start(self):
        while (
            self.jobs_that_are("waiting") and len(self.jobs_that_are("running")) < self.pool.threads
        ):
            first = min(self.jobs_that_are("waiting"), key=lambda job: job.request.rank)
            assert self.begun.get(timeout=30) is first
            first.state = "running"

    @rule(priority=st.integers(-1, 1))
    def get(self, priority):
        busy = {job.request for job in self.jobs_that_are("waiting", "running")}
        if sum(not request.closed or request in busy for request in self.requests) < PLACES:
            handler = self.pool.get(priority, timeout=30)
            self.requests.append(Request(handler, (-priority, len(self.requests))))
        else:
            with pytest.raises(TimeoutError):
                self.pool.get(priority, timeout=0)

    @rule(picks=st.lists(st.integers(1, 4), min_size=1, max_size=4))
    def submit(self, picks):
        for pick in picks:
            job = Job(self.requests[-pick % len(self.requests)])
            if job.request.closed:
                with pytest.raises(RuntimeError):
                    job.request.handler.submit(self.work, job)
            else:
                job.future = job.request.handler.submit(self.work, job)
                self.jobs.append(job)
                self.expect_free_workers_to_start()

    @precondition(lambda self: self.jobs_that_are("running"))
    @rule(pick=st.integers(0, 2))
    def finish(self, pick):
        running = self.jobs_that_are("running")
        job = running[pick % len(running)]
        job.release.set()
        assert job.future.result(30) is job
        job.state = "done"
        self.expect_free_workers_to_start()

    @precondition(lambda self: self.jobs)
    @rule(pick=st.integers(1, 5))
    def cancel(self, pick):
        job = self.jobs[-pick % len(self.jobs)]
        if job.state == "waiting":
            job.state = "cancelled"
        assert job.future.cancel() == (job.state == "cancelled")

    @rule(pick=st.integers(1, 4), cancel=st.booleans())
    def close(self, pick, cancel):
        request = self.requests[-pick % len(self.requests)]
        request.handler.shutdown(wait=False, cancel_futures=cancel)
        request.closed = True
        for job in self.jobs_that_are("waiting"):
            if cancel and job.request is request:
                job.state = "cancelled"

    @invariant()
    def futures_agree_with_the_model(self):
        assert self.begun.empty()
        for job in self.jobs:
            assert job.future.running() == (job.state == "running")
            assert job.future.cancelled() == (job.state == "cancelled")
            assert job.future.done() == (job.state in ("done", "cancelled"))

    def teardown(self):
        try:
            while self.jobs_that_are("running"):
                self.finish(0)
        finally:
            for job in self.jobs:
                job.release.set()
            if self.pool is not None:
                self.pool.shutdown()


TestPool = PoolMachine.TestCase
TestPool.settings = settings(
    max_examples=60, stateful_step_count=30, derandomize=True, deadline=None, database=None
)
