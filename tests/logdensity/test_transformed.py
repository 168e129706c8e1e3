"""Named, constrained parameters as one unconstrained vector."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

import autodiff as ad

c = ad.constraints
LAYOUT = {"mu": c.Real(2), "tau": c.Positive(), "weights": c.Simplex(3)}


def logp(mu, tau, weights):
    return -mu @ mu / 2 - tau + np.sum(np.log(weights))


def test_the_vector_holds_the_parameters_in_order():
    model = ad.TransformedLogDensity(logp, LAYOUT)
    x = model.unconstrain({"weights": [1 / 3] * 3, "tau": math.e, "mu": [4, 5]})
    assert model.dimension == 5
    np.testing.assert_allclose(x, [4, 5, 1, 0, 0], atol=1e-15)
    assert model.constrain(x)["tau"] == pytest.approx(math.e)
    assert model.logdensity(x) == pytest.approx(-20.5 - math.e + 1 - 6 * math.log(3))
    assert ad.capabilities(model) == 0


@pytest.mark.parametrize(
    ("constraint", "law"),
    [(c.Positive(), stats.gamma(3)), (c.Interval(1, 4), stats.beta(2, 3, loc=1, scale=3))],
)
def test_a_density_still_integrates_to_one(constraint, law):
    model = ad.TransformedLogDensity(lambda v: law.logpdf(v), {"v": constraint})
    total, _ = integrate.quad(lambda x: np.exp(model.logdensity([x])), -30, 30)
    assert total == pytest.approx(1)


def test_logp_may_use_the_math_module():
    model = ad.TransformedLogDensity(lambda tau: 2 * math.log(tau), {"tau": c.Positive()})
    assert ad.ADGradient(model).logdensity_and_gradient([0.3])[1] == pytest.approx([3])


def test_data_that_only_an_unseen_branch_of_logp_reads_is_watched():
    data = np.ones(3)
    model = ad.TransformedLogDensity(lambda a: a if a > 0 else a * data.sum(), {"a": c.Real()})
    wrapped = ad.ADGradient(model)
    wrapped.logdensity([1.0])
    data[0] = 2
    with pytest.raises(ad.StaleConfigError):
        wrapped.logdensity([-1.0])


def test_mistakes_are_named():
    model = ad.TransformedLogDensity(logp, LAYOUT)
    good = {"mu": [0, 0], "tau": 1, "weights": [0.2, 0.3, 0.5]}
    with pytest.raises(ValueError, match=r"\(5,\), got \(4,\)"):
        model.logdensity(np.zeros(4))
    with pytest.raises(ValueError, match=r"5\), got \(6,\)"):
        model.constrain(np.zeros(6))
    with pytest.raises(ValueError, match=r"tau: .* Positive\(\)"):
        model.unconstrain(good | {"tau": -1})
    with pytest.raises(ValueError, match="leading axes"):
        model.unconstrain(good | {"tau": [1, 2]})
    with pytest.raises(ValueError, match="expected values for"):
        model.unconstrain({"mu": [0, 0]})
    with pytest.raises(TypeError, match="'tau'"):
        ad.TransformedLogDensity(logp, {"tau": c.Positive})


def test_a_stored_pickle_opens():
    model = pickle.loads(Path(__file__).with_name("transformed_v1.pickle").read_bytes())
    assert isinstance(model, ad.TransformedLogDensity)
    assert list(model.parameters.values()) == [
        c.Real(2),
        c.Positive(),
        c.Interval(0, [1, 2]),
        c.Ordered(2),
        c.Simplex(3),
        c.CholeskyCorrelation(2),
    ]
    assert model.constrain(np.zeros(10))["c"].tolist() == [0.5, 1]


@pytest.mark.parametrize("x", [np.array([1j]), ["1"], [None], np.ma.array([1.0], mask=True)])
def test_only_real_numbers_are_taken(x):
    model = ad.TransformedLogDensity(lambda a: a[0], {"a": (real := c.Real(1))})
    for method in (model.logdensity, model.constrain, real.log_jacobian, real.unconstrain):
        with pytest.raises(TypeError, match=r"real numbers|masked"):
            method(x)
