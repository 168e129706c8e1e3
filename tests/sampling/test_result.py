"""The result: its names, its summary, its ArviZ form and its pickle."""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(scope="module")
def result():
    def logp(mu, tau):
        return -0.5 * np.sum((mu - np.arange(6).reshape(2, 3)) ** 2) + 4 * np.log(tau) - tau

    layout = {"mu": ad.constraints.Real((2, 3)), "tau": ad.constraints.Positive()}
    return ad.sample(ad.ADGradient(ad.TransformedLogDensity(logp, layout)), seed=1)


def test_parameters_are_constrained_and_named(result):
    assert {name: values.shape for name, values in dict(result).items()} == {
        "mu": (4, 1000, 2, 3),
        "tau": (4, 1000),
    }
    np.testing.assert_allclose(result["tau"], np.exp(result.positions[..., 6]))
    assert "tau" in result
    assert repr(result).startswith("<SamplingResult: 4 chains of 1000 draws of mu[2, 3], tau;")
    with pytest.raises(KeyError, match=r"\['mu', 'tau'\]"):
        result["x"]


def test_the_summary_has_a_row_for_each_scalar(result):
    summary = result.summary(quantiles=[0.025, 0.5])
    draws = result["mu"][..., 1, 0]
    row = summary.row("mu[1, 0]")
    assert [row[key] for key in ("mean", "sd", "2.5%", "50%")] == pytest.approx(
        [draws.mean(), draws.std(ddof=1), np.quantile(draws, 0.025), np.median(draws)]
    )
    header, *lines = str(summary).splitlines()
    assert header.split() == list(summary)
    assert [line[:8].strip() for line in lines] == list(summary.names)
    assert float(lines[-1].split()[1]) == pytest.approx(result["tau"].mean(), abs=0.005)
    assert summary._repr_html_().count("<tr>") == 8
    assert summary.to_pandas().loc["mu[1, 0]"].to_dict() == row
    assert pickle.loads(pickle.dumps(summary)) == summary


def test_a_long_summary_is_abridged_except_by_print():
    summary = ad.SamplingSummary._of([f"x[{i}]" for i in range(100)], {"sd": np.ones(100)})
    assert (len(repr(summary).splitlines()), len(str(summary).splitlines())) == (62, 101)


def test_the_summary_equals_that_of_arviz(result):
    arviz = pytest.importorskip("arviz")
    theirs, ours = arviz.summary(result.to_arviz(), round_to="none"), result.summary()
    assert tuple(theirs.index) == ours.names
    for column in ("mean", "sd", "mcse_mean", "ess_bulk", "r_hat"):
        np.testing.assert_allclose(ours[column], theirs[column], rtol=1e-8, err_msg=column)


def test_arviz_finds_the_statistics_and_the_coordinates(result):
    arviz = pytest.importorskip("arviz")
    data = result.to_arviz(dims={"mu": ["row", "column"]}, coords={"row": ["a", "b"]})
    assert np.array_equal(data.posterior["mu"].sel(row="b"), result["mu"][:, :, 1])
    assert data.sample_stats["diverging"].dtype == bool
    assert data.sample_stats["lp"].dims == ("chain", "draw")
    assert data.posterior.attrs["inference_library"] == "autodiff"
    assert arviz.bfmi(data) is not None


def test_a_pickle_holds_no_function_and_no_private_name(result):
    stored = pickle.dumps(result)
    names = {text for _, text, _ in pickletools.genops(stored) if isinstance(text, str)}
    assert {name for name in names if "autodiff" in name or "logp" in name} == {"autodiff"}
    assert pickle.loads(stored).summary() == result.summary()


def test_a_stored_pickle_opens():
    result = pickle.loads(Path(__file__).with_name("result_v1.pickle").read_bytes())
    np.testing.assert_allclose(result["tau"], np.exp(result.positions[..., 0]))
    assert result.stats["n_steps"].shape == (2, 8)
    assert (result.warmup, result.interrupted, result.summary().names) == (20, False, ("tau",))


def test_a_pickle_from_the_future_is_refused(result):
    with pytest.raises(ValueError, match="format 99"):
        object.__new__(ad.SamplingResult).__setstate__(result.__getstate__() | {"format": 99})


def test_the_attributes_are_the_documented_ones(result):
    def public(instance):
        return {name for name in vars(instance) if not name.startswith("_")}

    assert public(result) == {"positions", "stats", "warmup", "warmup_steps", "interrupted"}
    assert public(result.summary()) == {"names"}


@pytest.mark.parametrize("quantiles", [0.5, [5, 95], [[0.5]], [np.nan]])
def test_bad_quantiles_are_named(result, quantiles):
    with pytest.raises(ValueError, match="quantiles must"):
        result.summary(quantiles=quantiles)


def test_a_name_that_arviz_would_drop_is_refused():
    model = ad.TransformedLogDensity(lambda draw: -(draw**2), {"draw": ad.constraints.Real()})
    with pytest.raises(ValueError, match=r"\['draw'\]"):
        ad.sample(model, seed=1).to_arviz()
