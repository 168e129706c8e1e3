"""Subclasses of dict in trees, whose attributes must neither go stale nor lose a derivative."""

import collections
import pickle

import pytest

import autodiff as ad


class OwnNamespace(dict):
    def __init__(self, **entries):
        super().__init__(**entries)
        self.__dict__ = self


class Mirror(dict):
    def __init__(self, **entries):
        super().__init__(**entries)
        vars(self).update(entries)


class Forwarding(dict):
    __slots__ = ()

    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


def with_setting(setting, **entries):
    node = Mirror(**entries)
    node.setting = setting
    return node


@pytest.mark.parametrize("kind", [OwnNamespace, Mirror, Forwarding])
def test_entries_that_are_read_as_attributes(kind):
    for replay in (False, True):
        slope = ad.grad(lambda p, q: q.w * p.w**2, replay=replay)
        assert [slope(kind(w=w), kind(w=5 * w)).w for w in (1.0, 2.0)] == [10, 40]
    assert ad.gradient(lambda p: p[0].w ** 2, [kind(w=3.0)]) == [{"w": 6}]
    assert ad.grad(lambda x: x * ad.stop_gradient(kind(w=x)).w)(3.0) == 3

    def tenth_power(x):
        return ad.scan(lambda state, _: (kind(w=state.w * x), None), kind(w=x), length=9)[0].w

    assert ad.grad(tenth_power)(2.0) == 10 * 2**9
    vector, unflatten = ad.flatten(kind(w=1.0))
    assert pickle.loads(pickle.dumps(unflatten))(2 * vector).w == 2


def test_other_settings_are_recorded_anew():
    slope = ad.grad(lambda p: p.w ** p.setting[0], replay=True)
    assert [slope(with_setting([k], w=2.0)).w for k in (2, 3, 2)] == [4, 12, 4]
    slope = ad.grad(lambda x, table: x * table["missing"], replay=True)
    tables = collections.defaultdict(lambda: 1.0), collections.defaultdict(lambda: 2.0)
    assert [slope(1.0, table) for table in tables] == [1, 2]


def test_data_outside_the_entries_is_refused():
    with pytest.raises(TypeError, match=r"args\[1\].setting is an attribute"):
        ad.grad(lambda x, p: x * p.setting, replay=True)(1.0, with_setting(2.0))
    with pytest.raises(TypeError, match=r"value.setting is an attribute"):
        ad.grad(lambda x: x * ad.stop_gradient(with_setting([x])).setting[0])(3.0)
    parted = Mirror(w=1.0)
    parted["w"] = 2.0
    with pytest.raises(TypeError, match=r"args\[0\].w is an attribute"):
        ad.grad(lambda p: p.w**2)(parted)
