"""`resume` and `thin`, against one run of the total length."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore::autodiff.SamplingWarning")


def ridge(x):
    """It gets a low-rank metric."""
    return -0.5 * x[0] ** 2 - 200 * (x[1] - x[0]) ** 2 - x[2] ** 2


def funnel(x):
    """It diverges, and its step size varies after the warm-up."""
    return -(x[0] ** 2) / 18 - 2 * x[0] - 0.5 * np.sum(x[1:] ** 2) * np.exp(-2 * x[0])


GAMMA = ad.TransformedLogDensity(
    lambda tau: 4 * np.log(tau) - tau, {"tau": ad.constraints.Positive()}
)


def run(f, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = ad.sample(f, dimension=3, **options)
    return pickle.loads(pickle.dumps(result)), [str(one.message) for one in caught]


@pytest.mark.parametrize(
    ("f", "options"),
    [
        (ridge, {}),
        (ridge, {"warmup": 0, "max_depth": 3, "chains": 1}),
        (ridge, {"adaptation": "diagonal", "init": [1, 1, 0], "thin": 3}),
        (funnel, {}),
        (funnel, {"thin": 2, "target_accept": 0.6, "chains": 2}),
    ],
)
def test_a_run_in_pieces_has_the_bits_and_the_warnings_of_a_whole_one(f, options):
    whole, expected = run(f, draws=300, seed=1, **options)
    first, _ = run(f, draws=1, seed=1, **options)
    second, _ = run(f, draws=99, resume=first, seed=1, **options)
    for _ in range(2):  # resuming leaves the stored run as it was
        last, said = run(f, draws=200, resume=second)
        assert np.array_equal(last.positions, whole.positions)
        np.testing.assert_equal(last.stats, whole.stats)
        assert (last.warmup, said) == (whole.warmup, expected)
        assert np.array_equal(last.warmup_steps, whole.warmup_steps)
    assert f is ridge or len(np.unique(whole.stats["step_size"][0])) == 2


@pytest.mark.parametrize("floats", [2**18, 7])
def test_thinning_keeps_the_last_of_each_group(floats, monkeypatch):
    whole, _ = run(funnel, draws=210, seed=2)
    monkeypatch.setattr("autodiff.sampling.chain._BUFFER_FLOATS", floats)
    thinned, _ = run(funnel, draws=30, thin=7, seed=2)
    assert np.array_equal(thinned.positions, whole.positions[:, 6::7])
    np.testing.assert_equal(thinned.stats, {k: v[:, 6::7] for k, v in whole.stats.items()})


@pytest.fixture(scope="module")
def short():
    return ad.sample(ridge, dimension=3, draws=10, warmup=50, seed=1)


@pytest.mark.parametrize(
    "option",
    [
        {"warmup": 60},
        {"chains": 2},
        {"thin": 2},
        {"target_accept": 0.9},
        {"max_depth": 5},
        {"adaptation": "diagonal"},
        {"seed": 2},
        {"init": np.zeros(3)},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_option_that_cannot_change_is_refused(short, option):
    with pytest.raises(ValueError, match=f"cannot resume with .*{next(iter(option))}"):
        ad.sample(ridge, dimension=3, resume=short, **option)


def test_another_problem_is_refused(short):
    with pytest.raises(ValueError, match="its data has changed"):
        ad.sample(lambda x: ridge(x - 0.01), dimension=3, resume=short)
    with pytest.raises(ValueError, match=r"\['x'\] in 3 dimensions .* \['tau'\] in 1"):
        ad.sample(GAMMA, resume=short)


def stored(version):
    return pickle.loads(Path(__file__).with_name(f"result_v{version}.pickle").read_bytes())


@pytest.mark.parametrize("version", [1, 2])
def test_a_result_without_states_says_so(version):
    with pytest.raises(ValueError, match="stored without the chains' states"):
        ad.sample(GAMMA, resume=stored(version))


def test_a_stored_run_of_format_3_goes_on_without_what_was_assigned():
    old = stored(3)
    longer = ad.sample(GAMMA, resume=old, draws=3000)
    assert (list(old), list(longer)) == (["tau", "square"], ["tau"])
    assert np.array_equal(longer.positions[:, :8], old.positions)
    assert np.array_equal(longer.stats["step_size"][:, -1], old.stats["step_size"][:, -1])
    assert longer["tau"].mean() == pytest.approx(5, abs=0.2)
