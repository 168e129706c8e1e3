"""Looking up implementations by the identity of a callable."""

import sys

import numpy as np
import pytest

from autodiff.tracing.registry import (
    implementation_of,
    implements,
    implements_method,
    register_late,
)


def test_a_callable_is_found_by_identity_not_by_name():
    first, second = (lambda: 1), (lambda: 1)
    stand_in = implements(first)(lambda: 2)
    assert implementation_of(first) is stand_in
    assert implementation_of(second) is None


def test_a_second_implementation_is_an_error():
    def original(): ...

    implements(original)(lambda: 1)
    with pytest.raises(ValueError, match="already"):
        implements(original)(lambda: 2)


def test_a_bound_method_of_one_object():
    one, other = np.zeros(1), np.zeros(1)
    stand_in = implements(one.tofile)(lambda: 1)
    assert implementation_of(one.tofile) is stand_in
    assert implementation_of(other.tofile) is None


def test_a_method_is_bound_and_inherited():
    class Base:
        def scale(self, by): ...
        def __call__(self, by): ...

    class Child(Base): ...

    implements_method(Base, "scale", "__call__")(lambda self, by: (self, by))
    child = Child()
    assert implementation_of(child.scale)(3) == (child, 3)
    assert implementation_of(child)(4) == (child, 4)


def test_a_late_module_waits_for_its_library(tmp_path, monkeypatch):
    (tmp_path / "late_library.py").write_text("def f(): ...")
    (tmp_path / "late_rules.py").write_text(
        "import late_library\n"
        "from autodiff.tracing.registry import implements\n"
        "implements(late_library.f)(lambda: 'rule')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    register_late("late_library", "late_rules")
    assert implementation_of(lambda: 0) is None
    assert "late_rules" not in sys.modules

    import late_library

    assert implementation_of(late_library.f)() == "rule"
