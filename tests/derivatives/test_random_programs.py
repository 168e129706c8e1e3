"""Every mode, order and chunk, on random programs, against complex steps through NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from random_programs import assert_near, programs

import autodiff as ad

options = st.one_of(
    st.builds(dict, mode=st.sampled_from(["auto", "forward", "reverse"])),
    st.builds(dict, chunk=st.integers(1, 40)),
)


@given(programs(), options, st.booleans())
def test_gradients(f, options, preallocate):
    config = ad.GradientConfig(f, f.point(), preallocate=preallocate, **options)
    for x in (f.point(1), f.point(2)):
        expected = f.jacobian(x)
        for value, gradient in (config.value_and_gradient(x), ad.value_and_gradient(f, x)):
            assert_near(value, f(x))
            assert_near(gradient, expected)
        assert config.value(x) == config.value_and_gradient(x)[0]


@given(programs([(1,), (3,), (2, 5), (41,)]), options)
def test_jacobians_and_their_products(f, options):
    x, v = f.point(1), f.point(2)
    expected, w = f.jacobian(x), np.random.default_rng(0).normal(size=f.outputs)
    assert_near(ad.JacobianConfig(f, f.point(), **options).jacobian(x), expected)
    assert_near(ad.jacobian(f, x), expected)
    assert_near(ad.jvp(f, x, v)[1], expected @ v)
    assert_near(ad.vjp(f, x, w)[1], np.tensordot(w, expected, w.ndim))


@given(programs(), options)
def test_second_derivatives(f, options):
    config, x, v = ad.HessianConfig(f, f.point(), **options), f.point(1), f.point(2)
    hessian = config.hessian(x)
    assert_near(hessian @ v, f.hessian_times(x, v), 1e-5)
    assert_near(hessian, hessian.T)
    assert_near(config.hvp(x, v), hessian @ v)
    assert_near(ad.hessian(f, x), hessian)


@settings(max_examples=settings().max_examples // 2)
@given(programs())
def test_nested_derivatives(f):
    x, v, inner = f.point(1), f.point(2), ad.GradientConfig(f, f.point())
    expected = ad.hvp(f, x, v)
    assert_near(ad.gradient(lambda y: ad.jvp(f, y, v)[1], x), expected)
    assert_near(
        ad.GradientConfig(lambda y: inner.gradient(y) @ v, f.point(3)).gradient(x), expected
    )
