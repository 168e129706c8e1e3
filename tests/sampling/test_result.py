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


def test_a_long_summary_shows_its_ends_and_its_worst_rows():
    draws = np.random.default_rng(0).normal(size=(2, 100, 2000))
    draws[0, :, 777] += 3
    draws[:, :, 1234] = np.sort(draws[:, :, 1234])
    draws[0, 0, 999] = np.nan
    result = ad.SamplingResult._of(draws, variables={"x": draws}, stats={})
    summary = result.summary()
    assert str(summary) == repr(summary)
    ends, _, worst = str(summary).partition("The worst of all 2000 rows")
    shown = [line.split()[0] for line in ends.splitlines()[1:]]
    assert shown == [*summary.names[:20], "...", *summary.names[-20:]]
    assert all(f"x[{row}]" in worst for row in (777, 999, 1234))
    assert len(worst.splitlines()) <= 16
    assert "x[777]" in summary._repr_html_()
    shorter = result.assign(y=draws[..., :100]).summary("y")
    assert "..." in repr(shorter) and len(str(shorter).splitlines()) == 101


def test_assign_adds_copies_to_a_new_result(result):
    total = result["mu"].sum(axis=(2, 3))
    fuller = result.assign(total=total, large=total > 15)
    expected, total[:] = total.mean(), 0
    assert (list(result), list(fuller)) == (["mu", "tau"], ["mu", "tau", "total", "large"])
    summary = pickle.loads(pickle.dumps(fuller)).summary(["large", "total"])
    assert summary.names == ("large", "total")
    assert summary["mean"] == pytest.approx([0.5, expected], abs=0.05)
    assert fuller.summary("large")["mean"] == fuller["large"].mean()
    assert not fuller.assign(total=total)["total"].any()
    assert fuller["total"].any()


def test_bad_quantities_are_named(result):
    with pytest.raises(ValueError, match=r"\['tau'\] are parameters"):
        result.assign(tau=result["tau"])
    with pytest.raises(ValueError, match=r"flat of shape \(4, 1000, ...\)"):
        result.assign(flat=np.zeros(4000))
    with pytest.raises(TypeError, match="nested must be"):
        result.assign(nested={"a": result["tau"]})
    with pytest.raises(KeyError, match="'sigma'"):
        result.summary(["sigma"])
    with pytest.raises(ValueError, match="names must"):
        result.summary([])


@pytest.mark.filterwarnings("ignore::autodiff.SamplingWarning")
def test_a_constant_has_an_r_hat_of_one_unless_the_chains_stood_still():
    layout = {"factor": ad.constraints.CholeskyCorrelation(2)}
    model = ad.TransformedLogDensity(lambda factor: np.log(factor[1, 1]), layout)
    r_hat = ad.sample(model, seed=1).summary()["r_hat"]
    assert r_hat[:2].tolist() == [1, 1] and r_hat.max() < 1.01
    still = np.zeros((2, 50, 1))
    stuck = ad.SamplingResult._of(still, variables={"x": still}, stats={})
    assert np.isnan(stuck.summary()["r_hat"]).all()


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


def test_arviz_gets_the_groups_of_the_data(result):
    pytest.importorskip("arviz")
    y = [1.0, 2.0, 3.0]
    terms, replicas = -((result["mu"][:, :, 0] - y) ** 2), result["mu"][:, :, 1]
    data = result.assign(square=result["tau"] ** 2).to_arviz(
        log_likelihood={"y": terms},
        posterior_predictive={"y": replicas},
        observed_data={"y": y},
        dims={"y": ["case"]},
        coords={"case": list("abc")},
    )
    assert np.array_equal(data.log_likelihood["y"].sel(case="b"), terms[..., 1])
    assert np.array_equal(data.posterior_predictive["y"].sel(case="c"), replicas[..., 2])
    assert data.observed_data["y"].sel(case="c") == 3
    assert np.array_equal(data.posterior["square"], result["tau"] ** 2)


def test_mistakes_in_what_arviz_is_given_are_named(result):
    with pytest.raises(ValueError, match=r"dims names \['nu'\].*\['mu', 'tau'\]"):
        result.to_arviz(dims={"nu": ["row", "column"]})
    with pytest.raises(ValueError, match=r"log_likelihood\['y'\] of shape \(4, 1000"):
        result.to_arviz(log_likelihood={"y": np.zeros((4000, 3))})
    with pytest.raises(TypeError, match="posterior_predictive must be a dict"):
        result.to_arviz(posterior_predictive=result["mu"])


def test_a_pickle_holds_no_function_and_no_private_name(result):
    stored = pickle.dumps(result)
    names = {text for _, text, _ in pickletools.genops(stored) if isinstance(text, str)}
    assert {name for name in names if "autodiff" in name or "logp" in name} == {"autodiff"}
    assert pickle.loads(stored).summary() == result.summary()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_pickle_opens(version):
    result = pickle.loads(Path(__file__).with_name(f"result_v{version}.pickle").read_bytes())
    np.testing.assert_allclose(result["tau"], np.exp(result.positions[..., 0]))
    assert result.stats["n_steps"].shape == (2, 8)
    assert (result.warmup, result.interrupted, result.summary().names[0]) == (20, False, "tau")
    assert list(result.assign(square=result["tau"] ** 2)) == ["tau", "square"]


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
