"""pandas data gives pandas' results, or is refused."""

import math

import numpy as np
import pytest

import autodiff as ad

pd = pytest.importorskip("pandas")

FRAME = pd.DataFrame(
    {"a": [1.0, 2.0, 0.5, 4.0], "b": [0.3, np.nan, 1.5, 2.0], "group": [0, 2, 1, 0]},
    index=[3, 1, 0, 2],
)
A, B, BOTH = FRAME.a, FRAME.b, FRAME[["a", "b"]]
FULL = BOTH.fillna(1.0)


def accumulating(x):
    total = alias = x[0] * A
    total += B * x[1]
    return alias.sum()


def on_a_copy(x):
    residual = B.copy()
    residual -= x[0] * A
    return (residual**2).sum()


def a_new_column(x):
    frame = FRAME.copy()
    frame["mean"] = x[0] + x[1] * frame.a
    return ((frame.b - frame["mean"]) ** 2).sum()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum((B - x[0] - x[1] * A) ** 2),
        lambda x: np.mean(np.exp(x[0] * B)) + (x[1] * B).prod() + (B / x[2]).max(),
        lambda x: (x[0] * B).std() + np.std(x[1] * B) + (x[2] ** B).var(ddof=0) + np.min(B * x[0]),
        lambda x: (x[0] * A)[0] + 2 * (x[1] * A).iloc[0] + (x[2] * B).loc[[2, 3]].sum(),
        lambda x: (x[FRAME.group] * A).sum() + np.dot(x[0] * A, A) + (x[0] * A) @ A,
        lambda x: (FULL @ x[:2] - B).abs().sum() + FULL.dot(x[1:])[0] + (x[:2] @ FULL.T)[1],
        lambda x: (BOTH * x[:2]).sum(axis=1)[1] + (x[2] - BOTH).mean()["b"] + (x[0] * BOTH).a[0],
        lambda x: BOTH.mul(x[0] * A, axis=0).sum().sum() + A.sub(x[0]).pow(2).sum(),
        lambda x: np.sum(np.where(x[0] < B, x[1], A)) + B[x[2] < A].sum() * x[0],
        lambda x: (x[0] * B).dropna().to_numpy().sum() + np.asarray(x[1] * A)[0],
        lambda x: (x[0] * B).cumsum().sum() + (x[1] * B).fillna(x[0]).sum(),
        lambda x: B.clip(x[0], x[2]).sum() + np.clip(x[0] * A, 1, 2).std(),
        lambda x: B.apply(lambda v: math.exp(v * x[0])).sum(),
        lambda x: sum(row.a * math.exp(x[row.group]) for row in FRAME.itertuples()),
        lambda x: isinstance(x[0] * A, pd.Series) * sum(x[0] * A),
        lambda x: x[0] * FRAME["a"].values @ FRAME[["a"]].to_numpy() @ x[:1],
        lambda x: pd.Series(x, index=list("abc"))["b"] * pd.Series(x).std(),
        accumulating,
    ],
)
def test_program(f, agrees):
    agrees(f)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x[0] * A - B.sort_index()).sum(),
        lambda x: (x[0] * A) @ A.sort_index(),
        lambda x: (x[0] * A).groupby(FRAME.group).sum().sum(),
        lambda x: np.argmax(x[0] * B),
        lambda x: pd.DataFrame({"x": x}).x.sum(),
        lambda x: FRAME.assign(c=x[0]).c.sum(),
        on_a_copy,
        a_new_column,
    ],
)
def test_refusal(f):
    with pytest.raises(ad.TraceError, match=r"test_labelled\.py"):
        ad.gradient(f, np.ones(3))
