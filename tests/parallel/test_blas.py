"""The limit on BLAS threads, as threadpoolctl reports it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np  # noqa: F401  (loads the BLAS)
import pytest
import threadpoolctl

from autodiff.parallel.blas import with_one_blas_thread


def counts():
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    return {library["num_threads"] for library in libraries}


@pytest.fixture(autouse=True)
def three_threads():
    with threadpoolctl.threadpool_limits(3, user_api="blas"):
        if counts() != {3}:
            pytest.skip("this BLAS has no thread count to set")
        yield


@pytest.fixture
def shared_count():
    with ThreadPoolExecutor(1) as other:
        if with_one_blas_thread(lambda: other.submit(counts).result(30)) != {1}:
            pytest.skip("this BLAS has a thread count for each caller")


def hold(gate):
    with_one_blas_thread(gate)


def test_blocks_nest_and_restore_after_an_exception():
    def fail():
        assert with_one_blas_thread(counts) == counts() == {1}
        raise KeyError

    with pytest.raises(KeyError):
        with_one_blas_thread(fail)
    assert counts() == {3}


def test_last_to_leave_restores_even_on_another_thread(gate, shared_count):
    with ThreadPoolExecutor(1) as other:
        held, _ = with_one_blas_thread(lambda: (other.submit(hold, gate), gate.await_entry()))
        assert counts() == {1}
        gate.open()
        held.result(30)
        assert counts() == {3}
        with threadpoolctl.threadpool_limits(2, user_api="blas"):
            assert counts() == {2}


def test_forked_child_keeps_only_its_own_hold(gate, in_child, shared_count):
    def expect(threads):
        assert counts() == {threads}

    with ThreadPoolExecutor(1) as other:
        other.submit(hold, gate)
        gate.await_entry()
        in_child(lambda: expect(3))
        with_one_blas_thread(lambda: in_child(lambda: expect(1)))
        gate.open()


def test_library_loaded_later_is_limited_too(run_python):
    source = """
import numpy, threadpoolctl
from autodiff.parallel.blas import with_one_blas_thread
def most():
    return max(library["num_threads"] for library in threadpoolctl.threadpool_info()
               if library["user_api"] == "blas")
before = most()
def load():
    import scipy.linalg
    print(with_one_blas_thread(most))
with_one_blas_thread(load)
print(most() == before)
"""
    assert run_python(source) == ["1", "True"]


def test_another_threads_limit_does_not_defeat_ours():
    with threadpoolctl.threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(1) as other:
        assert other.submit(with_one_blas_thread, counts).result(30) == {1}
        assert counts() == {2}


def test_a_limit_that_ends_during_ours_has_the_last_word(gate, shared_count):
    with ThreadPoolExecutor(1) as other:
        with threadpoolctl.threadpool_limits(2, user_api="blas"):
            held = other.submit(with_one_blas_thread, gate)
            gate.await_entry()
        assert with_one_blas_thread(counts) == {1}
        gate.open()
        held.result(30)
    assert counts() == {3}
