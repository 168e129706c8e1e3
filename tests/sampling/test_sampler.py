"""Options, starting points, warnings and progress."""

import io
import sys
import types
import warnings

import numpy as np
import pytest

import autodiff as ad
from autodiff.parallel.executors import InlineExecutor
from autodiff.sampling.chain import Chain, Settings
from autodiff.sampling.running import Run
from autodiff.sampling.starts import find_starts, random_streams
from autodiff.sampling.target import Target

quiet = pytest.mark.filterwarnings("ignore::autodiff.SamplingWarning")


def normal(x):
    return -0.5 * np.sum(x**2)


def positions(**options):
    return ad.sample(normal, dimension=2, **{"draws": 20, "warmup": 30} | options).positions


@quiet
def test_seeds():
    sequence = np.random.SeedSequence(5)
    first = positions(seed=5)
    assert np.array_equal(positions(seed=sequence), first)
    assert np.array_equal(positions(seed=sequence), first)
    assert np.array_equal(positions(seed=5, chains=2, draws=30)[:, :20], first[:2])
    assert not np.array_equal(first[0], first[1])
    assert not np.array_equal(positions(seed=6), first)
    assert not np.array_equal(positions(), positions())
    random = np.random.default_rng(1)
    assert np.array_equal(positions(seed=random), positions(seed=np.random.default_rng(1)))
    assert not np.array_equal(positions(seed=random), positions(seed=np.random.default_rng(1)))


@quiet
@pytest.mark.parametrize("adaptation", ["diagonal", "low_rank"])
@pytest.mark.parametrize("warmup", [0, 1, 2, 5, 21])
def test_any_short_warm_up_leaves_a_chain_that_moves(warmup, adaptation):
    draws = positions(seed=1, warmup=warmup, draws=500, adaptation=adaptation)
    assert draws.std() == pytest.approx(1, abs=0.2)


@quiet
def test_init_is_one_point_or_one_for_each_chain_and_may_be_named():
    model = ad.TransformedLogDensity(lambda a: -np.log(a), {"a": ad.constraints.Positive()})
    options = {"chains": 2, "warmup": 0, "draws": 1, "max_depth": 1, "seed": 0}
    for init, expected in [
        ([50], [50, 50]),
        (np.array([[50], [-50]]), [50, -50]),
        ({"a": np.exp(50)}, [50, 50]),
        ([{"a": np.exp(50)}, {"a": 1}], [50, 0]),
    ]:
        first = ad.sample(model, init=init, **options).positions.ravel()
        np.testing.assert_allclose(first, expected, atol=2)


def test_init_may_name_only_some_parameters():
    layout = {"a": ad.constraints.Positive(), "b": ad.constraints.Real(2)}
    target = Target(ad.TransformedLogDensity(lambda a, b: -a - b @ b, layout))

    def starts(init):
        return np.array([one.position for one in find_starts(target, init, random_streams(1, 2))])

    for init, expected in [
        ({"a": 50}, [50, 50]),
        ({"a": [50, 60]}, [50, 60]),
        ([{"a": 50}, {"a": 60}], [50, 60]),
    ]:
        points = starts(init)
        np.testing.assert_allclose(np.exp(points[:, 0]), expected)
        assert len(np.unique(points[:, 1:])) == 4 and abs(points[:, 1:]).max() < 2
    assert starts({"a": [1, 1], "b": [7, 8]}).tolist() == [[0, 7, 8]] * 2
    with pytest.raises(ValueError, match=r"init names \['c'\].*\['a', 'b'\]"):
        starts({"c": 1})
    with pytest.raises(ValueError, match="a: -1"):
        starts({"a": -1})


@quiet
def test_a_start_is_found_where_few_random_points_are_finite():
    def f(x):
        return -np.sum(x) if (x > 0).all() else -np.inf

    assert (ad.sample(f, dimension=30, draws=5, warmup=5, seed=1).positions > 0).all()


def test_no_finite_start_is_an_error_that_says_what_was_tried():
    with pytest.raises(ValueError, match=r"\(-2, 2\).* 500 gave a log density of -inf.*init="):
        ad.sample(lambda x: x[0] - np.inf, dimension=1)
    nan_slope = types.SimpleNamespace(logdensity_and_gradient=lambda x: (0, [np.nan]))
    with pytest.raises(ValueError, match="500 gave a gradient that is not finite"):
        ad.sample(nan_slope, dimension=1)
    with pytest.raises(ValueError, match="init gives a log density of -inf for chain 1"):
        ad.sample(lambda x: x[0] if x[0] < 0 else -np.inf, dimension=1, chains=2, init=[[-1], [1]])


@pytest.mark.parametrize(
    "option",
    [
        {"draws": 0},
        {"draws": 1.5},
        {"warmup": -1},
        {"chains": 0},
        {"thin": 0},
        {"resume": "run.pickle"},
        {"seed": -1},
        {"target_accept": 1},
        {"max_depth": 0},
        {"max_depth": 64},
        {"adaptation": "dense"},
        {"threads": 0},
        {"executor": 2},
        {"dimension": None},
        {"dimension": 0},
        {"init": [0.0]},
        {"init": np.zeros((3, 2))},
        {"init": [0.0, np.nan]},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        ad.sample(normal, **{"dimension": 2} | option)


def test_a_problem_must_agree_with_its_dimension():
    problem = types.SimpleNamespace(dimension=lambda: 2, logdensity_and_gradient=lambda x: (0, 1))
    with pytest.raises(ValueError, match=r"expected dimension=2, .* received 3"):
        ad.sample(problem, dimension=3)
    with pytest.raises(ValueError, match=r"gradient of shape \(2,\)"):
        ad.sample(problem)


@quiet
def test_minus_infinity_needs_no_gradient():
    def exponential(x):
        return (-x[0], [-1]) if x[0] > 0 else (-np.inf, None)

    problem = types.SimpleNamespace(dimension=1, logdensity_and_gradient=exponential)
    assert ad.sample(problem, seed=1, chains=2)["x"].mean() == pytest.approx(1, abs=0.25)


def test_a_wrappers_subclass_is_sampled_by_its_own_method_and_keeps_the_names():
    class Tempered(ad.ADGradient):
        def logdensity_and_gradient(self, x):
            value, gradient = super().logdensity_and_gradient(x)
            return value / 9, gradient / 9

    model = ad.TransformedLogDensity(lambda a: -a * a / 2, {"a": ad.constraints.Real()})
    result = ad.sample(Tempered(ad.ADGradient(model)), seed=1)
    assert result["a"].std() == pytest.approx(3, rel=0.1)


def messages_of(f, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = ad.sample(f, **{"seed": 1} | options)
    assert all(w.category is ad.SamplingWarning and w.filename == __file__ for w in caught)
    return result, " ".join(str(w.message) for w in caught)


def test_a_good_run_is_silent(capfd):
    assert messages_of(normal, dimension=3)[1] == ""
    assert capfd.readouterr() == ("", "")


def test_a_funnel_warns_of_divergences():
    def funnel(x):
        return -(x[0] ** 2) / 18 - 4 * x[0] - 0.5 * np.sum(x[1:] ** 2) * np.exp(-2 * x[0])

    result, text = messages_of(funnel, dimension=5)
    counts = result.stats["diverging"].sum(axis=1)
    assert f"{counts.sum()} of 4000 draws ended in a divergence" in text
    for chain, count in enumerate(counts):
        assert (f"{count} in chain {chain}" in text) == (count > 0)
    _, thinned = messages_of(funnel, dimension=5, draws=100, thin=10)
    assert f"{counts.sum()} of 4000 draws before thinning ended" in thinned


@pytest.mark.parametrize("seed", range(6))
def test_a_funnel_has_a_low_bfmi_and_is_not_taken_for_a_minor_mode(seed):
    def funnel(x):
        return -(x[0] ** 2) / 18 - 25 * x[0] - 0.5 * np.sum(x[1:] ** 2) * np.exp(-x[0])

    result, text = messages_of(funnel, dimension=51, seed=seed)
    energy = result.stats["energy"]
    bfmi = np.square(np.diff(energy)).mean(axis=1) / energy.var(axis=1, ddof=1)
    low = np.flatnonzero(bfmi < 0.3).tolist()
    assert f"E-BFMI is below 0.3 in chains {low}, and as low as {bfmi.min():.2f}" in text
    assert "run again" not in text


@pytest.mark.parametrize("kind", ["Real", "Positive"])
def test_a_parameter_without_a_prior_is_named(kind):
    layout = {"mu": ad.constraints.Real(), "lost": getattr(ad.constraints, kind)()}
    model = ad.TransformedLogDensity(lambda mu, lost: -(mu**2), layout)
    _, text = messages_of(model, draws=200, max_depth=6)
    assert text.startswith("Chains drifted off: lost reached") and "missing prior" in text


def test_a_large_parameter_that_mixes_is_no_drift():
    model = ad.TransformedLogDensity(
        lambda mass: -0.5 * (np.log(mass) - 70) ** 2, {"mass": ad.constraints.Positive()}
    )
    assert messages_of(model)[1] == ""


@pytest.mark.parametrize("init", [None, [0.0]])
def test_a_nan_in_the_data_names_its_line(init):
    def f(x, y):
        prior = -(x[0] ** 2)
        errors = y - x[0]
        return prior - errors @ errors

    density = ad.ADGradient(f, dimension=1, args=(np.ones(3),))
    density.logdensity([0.0])
    with pytest.raises(ValueError, match=r"test_sampler.py, line \d+: errors = y - x\[0\]"):
        ad.sample(density.with_args(np.array([1, np.nan, 2])), init=init)


def test_chains_that_reject_every_step_without_diverging_warn():
    result, text = messages_of(
        lambda x: -50 * x @ x, dimension=100, init=np.zeros(100), warmup=0, draws=50, max_depth=1
    )
    assert not result.positions.any() and not result.stats["diverging"].any()
    assert "Chains [0, 1, 2, 3] never moved in 100 of 100 coordinates" in text


def test_short_trees_warn_of_their_depth():
    result, text = messages_of(normal, dimension=50, max_depth=2)
    assert "maximum tree depth of 2" in text
    assert result.stats["n_steps"].max() == 3


def test_chains_in_different_modes_warn_of_r_hat():
    def two_modes(x):
        return -0.5 * x[0] ** 2 - (x[1] ** 2 - 100) ** 2

    _, text = messages_of(two_modes, dimension=2, chains=2, init=[[0, -10], [0, 10]])
    assert "R-hat is above 1.01 for 1 of 2 quantities" in text
    assert "x[1]" in text


def test_chains_that_stray_into_a_negligible_mode_are_run_again_unless_they_were_put_there():
    def f(x):
        return np.logaddexp(normal((x - 1) / 0.01), normal((x + 1) / 0.01) - 40)

    result, text = messages_of(f, dimension=2, chains=12)
    assert "run again" in text
    assert "R-hat" not in text
    assert result["x"].shape == (12, 1000, 2)
    assert result["x"].min() > 0.9
    assert np.array_equal(messages_of(f, dimension=2, chains=12, threads=1)[0]["x"], result["x"])
    result, text = messages_of(f, dimension=2, chains=2, init=[[1, 1], [-1, -1]])
    assert "R-hat" in text
    assert result["x"][1].max() < -0.9


def test_a_mode_of_low_density_but_equal_mass_is_kept():
    def f(x):
        return -0.5 * ((x[0] - 1) / 1e-10) ** 2 + np.log(1e9) if x[0] > 0 else -50 * (x[0] + 1) ** 2

    target = Target(f, 1)
    settings = Settings(100, 500, 0.8, 10, "auto")
    starts = find_starts(target, [[1], [-1]], random_streams(0, 2))
    run = Run(target, [Chain(settings, start, np.random.PCG64(0)) for start in starts])
    run.finish_locally(InlineExecutor(), 1, lambda: None)
    assert run.chains[0]["draw_lp"] - run.chains[1]["draw_lp"] > 17
    assert run.restart_outliers() == []


@quiet
@pytest.mark.parametrize(
    ("terminal", "progress", "shown"),
    [(True, None, True), (True, False, False), (False, None, False), (False, True, True)],
)
def test_a_bar_for_each_chain(terminal, progress, shown, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    positions(progress=progress, chains=2)
    for text in ("chain 0: 100%", "chain 1: 100%", "50/50", "divergences"):
        assert (text in screen.getvalue()) == shown
