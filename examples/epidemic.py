"""Sample the rates of an epidemic, through SciPy's `solve_ivp`.

An infection spreads through a school, and each day the pupils who are ill are counted. In the SIR
model, each of them infects `beta` others a day while all are susceptible, and a share `gamma` of
them recovers. The counts here are simulated, so the posterior can be compared with the truth.
"""

import numpy as np
from scipy import integrate, stats

import autodiff as ad

PUPILS, DAYS = 800, np.arange(1.0, 15)
TRUTH = {"beta": 1.7, "gamma": 0.5, "first": 2.0}


def ill(beta, gamma, first):
    def rate(t, y):
        susceptible, infected = y
        infections = beta * susceptible * infected / PUPILS
        return [-infections, infections - gamma * infected]

    start = [PUPILS - first, first]
    return integrate.solve_ivp(rate, (0, DAYS[-1]), start, t_eval=DAYS, rtol=1e-6, atol=1e-6)


COUNTS = np.random.default_rng(1).poisson(ill(**TRUTH).y[1])


def logp(beta, gamma, first):
    path = ill(beta, gamma, first)
    if not path.success:
        return -np.inf
    prior = stats.lognorm.logpdf([beta, gamma, first], 1.0).sum()
    return prior + stats.poisson.logpmf(COUNTS, np.maximum(path.y[1], 1e-9)).sum()


def main():
    # The bounds keep warm-up from rates so large that the equation would be stiff.
    rate, count = ad.constraints.Interval(0, 10), ad.constraints.Interval(0, 50)
    model = ad.TransformedLogDensity(logp, {"beta": rate, "gamma": rate, "first": count})
    result = ad.sample(model, seed=1)
    print(result.summary())

    low, high = np.quantile(result["beta"] / result["gamma"], [0.05, 0.95])
    truth = TRUTH["beta"] / TRUTH["gamma"]
    print(f"\nR0 is between {low:.2f} and {high:.2f} with 90% probability. The truth is {truth}.")
    assert all(abs(result[k].mean() - TRUTH[k]) < 4 * result[k].std() for k in TRUTH)


if __name__ == "__main__":
    main()
