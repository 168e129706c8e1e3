"""A multilevel model, from a DataFrame through predictive checks to a comparison by LOO.

Seedlings of 16 varieties get different doses of a fertiliser. The varieties differ in height. Do
they also differ in how they respond? The data is simulated, and in truth they do.

    python examples/multilevel.py [FOLDER]

It needs pandas and ArviZ. With a folder, plots are saved there, which needs Matplotlib.
"""

import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
from scipy import stats

import autodiff as ad

c = ad.constraints


def simulate(varieties=16, plants=20):
    rng = np.random.default_rng(3)
    base, slope = rng.multivariate_normal([20, 2], [[9, 2], [2, 1.5]], varieties).T
    group = np.repeat(np.arange(varieties), plants)
    dose = np.tile(np.linspace(-2, 2, plants), varieties)  # relative to the usual dose
    height = rng.normal(base[group] + slope[group] * dose, 1.5)
    names = pd.Categorical([chr(ord("A") + index) for index in group])
    return pd.DataFrame({"variety": names, "dose": dose, "height": height})


DATA = simulate()
VARIETIES, GROUP = DATA.variety.cat.categories, DATA.variety.cat.codes


# 1. Both models give each variety a line: a row of `lines` is its height at the usual dose, and
# its slope. So they share the likelihood, which is kept as a term for each plant.
def expected(lines):
    return lines[GROUP, 0] + lines[GROUP, 1] * DATA.dose


def log_likelihood(lines, sigma):
    return stats.norm.logpdf(DATA.height, expected(lines), sigma)


def replicate(lines, sigma, rng):
    return rng.normal(expected(lines), sigma)


def shared_prior(mean, scale, sigma):
    spreads = stats.expon.logpdf(scale, scale=3).sum() + stats.expon.logpdf(sigma, scale=3)
    return stats.norm.logpdf(mean, [20, 0], [10, 5]).sum() + spreads


# 2. In the first model the lines are parallel.
def parallel_lines(base, mean):
    return np.column_stack([base, np.full(len(base), mean[1])])


def one_slope(mean, scale, sigma, base):
    prior = shared_prior(mean, scale, sigma) + stats.norm.logpdf(base, mean[0], scale).sum()
    return prior + log_likelihood(parallel_lines(base, mean), sigma).sum()


# In the second, heights and slopes both vary, and may be correlated.
def own_slopes(mean, scale, sigma, factor, lines):
    root = scale[:, None] * factor
    prior = shared_prior(mean, scale, sigma) + ad.lkj_cholesky_logpdf(factor, 2.0)
    prior += stats.multivariate_normal.logpdf(lines, mean, root @ root.T).sum()
    return prior + log_likelihood(lines, sigma).sum()


def fit():
    """The draws of both models, each with `lines` and `sigma` among its quantities."""
    n, common = len(VARIETIES), {"mean": c.Real(2), "sigma": c.Positive()}
    layout = common | {"scale": c.Positive(), "base": c.Real(n)}
    first = ad.sample(ad.TransformedLogDensity(one_slope, layout), seed=1)

    layout = common | {"scale": c.Positive(2), "factor": c.CholeskyCorrelation(2)}
    model = ad.TransformedLogDensity(own_slopes, layout | {"lines": c.Real((n, 2))})
    # A warm-up may try a covariance so extreme that SciPy refuses it. That only rejects the step.
    second = ad.sample(model, seed=1, reject_errors=True)
    return {
        "one slope": first.assign(lines=first.map(parallel_lines)),
        "own slopes": second.assign(correlation=second.map(lambda factor: factor[1, 0])),
    }


def spread_of_slopes(height):
    """How much the varieties' least-squares slopes differ, for heights along the last axis."""
    dose = (DATA.dose - DATA.dose.groupby(GROUP).transform("mean")).to_numpy()
    weights = pd.get_dummies(DATA.variety).to_numpy() * dose[:, None]
    return (height @ weights / (dose @ weights)).std(axis=-1)


def main(folder=None):
    results = fit()
    print(results["own slopes"].summary(["mean", "scale", "correlation", "sigma"]), end="\n\n")

    # 3. Check each model: does data that it simulates look like the real data, in the way that
    # matters here? A share near 0 or 1 says no.
    heights, data = DATA.height.to_numpy(), {}
    for name, result in results.items():
        replicas = result.map(replicate, seed=2)
        share = np.mean(spread_of_slopes(replicas) > spread_of_slopes(heights))
        print(f"{name}: the slopes differ more than in the data in {share:.0%} of simulations")
        data[name] = result.to_arviz(
            log_likelihood={"height": result.map(log_likelihood)},
            posterior_predictive={"height": replicas},
            observed_data={"height": heights},
            dims={"height": ["plant"], "lines": ["variety", "term"]},
            coords={"variety": VARIETIES, "term": ["base", "slope"]},
        )

    # 4. Compare them, by how well each would predict a plant that was left out.
    comparison = az.compare(data)
    print("", comparison.round(1).to_string(), sep="\n")

    if folder is not None:
        save_plots(data, comparison, Path(folder))
    return results, comparison


def save_plots(data, comparison, folder):
    import matplotlib.pyplot as plt

    def check():
        figure, axes = plt.subplots(figsize=(7, 3.5))
        for name, groups in data.items():
            spreads = spread_of_slopes(groups.posterior_predictive["height"].values)
            axes.hist(spreads.ravel(), bins=40, alpha=0.7, label=f"simulated with {name}")
        axes.axvline(spread_of_slopes(DATA.height.to_numpy()), color="black", label="observed")
        axes.set(xlabel="standard deviation of the varieties' fitted slopes", yticks=[])
        figure.legend(loc="outside upper center", ncols=3)

    def bands():
        figure, grid = plt.subplots(4, 4, sharex=True, sharey=True, figsize=(8, 7))
        replicas = data["own slopes"].posterior_predictive["height"].values
        low, high = np.quantile(replicas, [0.05, 0.95], axis=(0, 1))
        table = DATA.assign(low=low, high=high)
        for axes, (name, rows) in zip(
            grid.flat, table.groupby("variety", observed=True), strict=True
        ):
            axes.fill_between(rows.dose, rows.low, rows.high, alpha=0.3)
            axes.plot(rows.dose, rows.height, "k.")
            axes.set_title(name)
        figure.suptitle("Heights, and the 90% predictive intervals of the model with own slopes")
        figure.supxlabel("dose")
        figure.supylabel("height")

    plots = {"check": check, "bands": bands, "comparison": lambda: az.plot_compare(comparison)}
    folder.mkdir(parents=True, exist_ok=True)
    with plt.rc_context({"figure.constrained_layout.use": True}):
        for name, plot in plots.items():
            plot()
            plt.savefig(folder / f"{name}.png", dpi=100)
            plt.close()
    print(f"Saved {len(plots)} plots in {folder}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
