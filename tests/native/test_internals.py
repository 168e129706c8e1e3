"""Numba's private API. If one of these fails, ``native/internals.py`` needs porting."""

import numba
import numpy as np
import pytest

from autodiff.native import cache, internals


def doubled(x):
    return 2 * x[0]


def successor(n):
    return n + 1


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "path_for", lambda module, name, toolchain: tmp_path / name)
    return tmp_path


def test_a_kernel_is_saved_and_loaded_through_our_cache(stored):
    signature = numba.float64(numba.float64[::1])
    first, second = (internals.compile_for_python(doubled, signature) for _ in range(2))
    assert [path.name for path in stored.iterdir()] == ["doubled"]
    assert (len(first.stats.cache_hits), len(second.stats.cache_hits)) == (0, 1)
    assert second(np.array([4.0])) == 8
    with pytest.raises(TypeError):
        second(np.array([4]))


def test_so_is_a_c_function(stored):
    options = internals.without_reference_counts()
    first, second = (
        internals.compile_for_c(successor, "int64(int64)", **options) for _ in range(2)
    )
    assert (first.cache_hits, second.cache_hits, second.ctypes(1)) == (0, 1, 2)


def test_code_without_reference_counts_cannot_allocate():
    with pytest.raises(Exception, match="NRT"):
        numba.njit(**internals.without_reference_counts())(lambda: np.empty(2)[0])()


def test_the_target_is_known():
    triple, processor, features = internals.target()
    assert "-" in triple and isinstance(processor, str) and isinstance(features, str)
    assert set(internals.jit_options()) <= {"reloc", "codemodel", "jit", "abiname"}
    with internals.compiler_lock, internals.compiler_lock:
        assert internals.compiler_lock.is_locked()


def test_a_helper_is_compiled_once_for_all_constants():
    inner = internals.compile_for_kernels(successor)
    assert numba.njit(lambda: inner(1) + inner(20))() == 23 and len(inner.signatures) == 1
