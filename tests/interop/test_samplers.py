"""The adapters, against the real libraries."""

import subprocess
import sys

import numpy as np
import pytest

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def logp(mu, tau):
    return -0.5 * np.sum((mu - [1, -2]) ** 2) / 4 + 8 * np.log(tau) - 3 * tau


MODEL = ad.TransformedLogDensity(
    logp, {"mu": ad.constraints.Real(2), "tau": ad.constraints.Positive()}
)


def nutpie(problem, **options):
    posterior = ad.interop.sample_nutpie(problem, threads=2, **options).posterior
    return {name: values.values for name, values in posterior.data_vars.items()}


def walnutpie(problem, **options):
    return {"x": np.array(ad.interop.sample_walnutpie(problem, **options))}


def mici(problem, **options):
    traces = ad.interop.sample_mici(problem, threads=2, **options).traces
    return {name: np.array(values) for name, values in traces.items()}


@pytest.fixture(params=[nutpie, walnutpie, mici])
def sample(request):
    pytest.importorskip(request.param.__name__)
    return request.param


class OwnGradient:
    """Has one buffer for all its gradients, and says nothing of threads."""

    dimension = 3

    def __init__(self):
        self.wrapped, self.buffer = ad.ADGradient(MODEL, preallocate=True), np.empty(3, np.float32)

    def logdensity_and_gradient(self, x):
        value, self.buffer[:] = self.wrapped.logdensity_and_gradient(x)
        return value, self.buffer


@pytest.mark.parametrize("make", [lambda: ad.ADGradient(MODEL, preallocate=True), OwnGradient])
def test_draws_have_the_right_moments(sample, make):
    draws = sample(make(), seed=1, chains=2, warmup=150, draws=400)
    values = MODEL.constrain(draws["x"]) if "x" in draws else draws
    assert (values["mu"].shape, values["tau"].shape) == ((2, 400, 2), (2, 400))
    np.testing.assert_allclose(values["mu"].mean(axis=(0, 1)), [1, -2], atol=0.5)
    np.testing.assert_allclose(values["mu"].std(axis=(0, 1)), 2, rtol=0.2)
    assert values["tau"].mean() == pytest.approx(3, abs=0.25)


def test_the_users_exception_reaches_the_caller(sample):
    def f(x):
        if x[0] > 1:
            raise KeyError("mine")
        return -0.5 * x @ x

    with pytest.raises(KeyError, match="mine"):
        sample(f, dimension=1, init=[0.1], seed=1, chains=2, warmup=30, draws=30)


def test_a_nutpie_model_runs_in_nutpie_itself():
    library = pytest.importorskip("nutpie")
    trace = library.sample(ad.interop.to_nutpie(MODEL), seed=1, chains=2, progress_bar=False)
    assert trace.posterior["tau"].values.mean() == pytest.approx(3, abs=0.15)


def test_a_mici_system_has_the_negated_density():
    library = pytest.importorskip("mici")
    functions = ad.interop.to_mici(lambda x: -np.sum(x**2), dimension=2)
    system = library.systems.EuclideanMetricSystem(**functions)
    state = library.states.ChainState(pos=np.array([1.0, 2.0]), mom=np.zeros(2), dir=1)
    assert (system.dh1_dpos(state).tolist(), system.h1(state)) == ([2, 4], 5)


def test_a_missing_library_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "walnutpie", None)
    with pytest.raises(ImportError, match="pip install walnutpie"):
        ad.interop.sample_walnutpie(MODEL)


def test_importing_the_package_imports_none_of_the_libraries():
    late = {"arviz", "mici", "nutpie", "tqdm", "walnutpie"}
    code = f"import sys, autodiff.interop; sys.exit(sorted({late} & set(sys.modules)) or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)
