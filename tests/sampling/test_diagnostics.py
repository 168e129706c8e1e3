"""R-hat and effective sample sizes against ArviZ and closed forms."""

import numpy as np
import pytest
from scipy import signal, stats

from autodiff.sampling import diagnostics

ALL = diagnostics.r_hat, diagnostics.ess_bulk, diagnostics.ess_tail, diagnostics.mcse_mean


def autoregressive(correlation, shape, seed=0):
    noise = np.random.default_rng(seed).standard_normal(shape)
    return signal.lfilter([1], [1, -correlation], noise)


def ranks(values):
    return stats.rankdata(values).reshape(values.shape)


def awkward_draws(chains, length):
    shape = chains, length
    plain = autoregressive(0, shape)
    return np.stack(
        [
            *(autoregressive(c, shape, seed) for seed, c in enumerate([-0.9, -0.3, 0.5, 0.999])),
            plain + np.arange(chains)[:, None],
            plain * np.arange(1, chains + 1)[:, None],
            plain / autoregressive(0, shape, seed=9),
            np.round(plain),
            np.repeat(plain, 3, axis=1)[:, :length],
        ]
    )


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:divide by zero")
@pytest.mark.parametrize("shape", [(4, 1000), (3, 333), (2, 12), (2, 5)])
def test_diagnostics_equal_those_of_arviz(shape):
    arviz = pytest.importorskip("arviz")
    draws = awkward_draws(*shape)
    peers = (
        arviz.rhat,
        lambda values: arviz.ess(values, method="bulk"),
        # Ranks have the same tails, and spare ArviZ 0.x a rounding error at tied quantiles.
        lambda values: arviz.ess(ranks(values), method="tail", prob=(0.05, 0.95)),
        lambda values: arviz.mcse(values, method="mean"),
    )
    for ours, theirs in zip(ALL, peers, strict=True):
        expected = [np.asarray(theirs(values)).item() for values in draws]
        np.testing.assert_allclose(ours(draws), expected, rtol=1e-9, err_msg=ours.__name__)


@pytest.mark.parametrize("correlation", [-0.5, 0, 0.8])
def test_the_effective_size_of_an_autoregression(correlation):
    draws = autoregressive(correlation, (3, 4, 20_000))
    expected = 80_000 * (1 - correlation) / (1 + correlation)
    np.testing.assert_allclose(diagnostics.ess_bulk(draws), expected, rtol=0.1)
    assert (diagnostics.r_hat(draws) < 1.002).all()


def test_r_hat_sees_a_trend_in_a_single_chain():
    assert diagnostics.r_hat(np.arange(100.0).reshape(1, 1, 100)) > 1.5


def test_r_hat_of_constants():
    same, apart = np.ones((2, 50)), np.ones((2, 50)) * [[1], [2]]
    of_same, of_apart = diagnostics.r_hat(np.stack([same, apart]))
    assert np.isnan(of_same)
    assert of_apart > 1e3


@pytest.mark.parametrize("diagnostic", ALL)
def test_nan_spoils_only_its_own_quantity_and_three_draws_are_too_few(diagnostic):
    draws = autoregressive(0, (2, 2, 50))
    draws[0, 1, 7] = np.nan
    assert np.isnan(diagnostic(draws)).tolist() == [True, False]
    assert np.isnan(diagnostic(draws[..., :3])).all()
