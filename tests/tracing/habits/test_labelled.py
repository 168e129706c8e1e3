"""pandas data gives pandas' results, or is refused."""

import math
import operator

import numpy as np
import pytest
from scipy import sparse, special, stats

import autodiff as ad

pd = pytest.importorskip("pandas")

FRAME = pd.DataFrame(
    {"a": [1.0, 2.0, 0.5, 4.0], "b": [0.3, np.nan, 1.5, 2.0], "group": [0, 2, 1, 0]},
    index=[3, 1, 0, 2],
)
A, B, BOTH = FRAME.a, FRAME.b, FRAME[["a", "b"]]
FULL = BOTH.fillna(1.0)
NULLABLE = B.astype("Float64")
CATEGORIES = FRAME.group.astype(pd.CategoricalDtype(ordered=True))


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


def a_column_as_an_attribute(x):
    frame = x[0] * BOTH
    frame.a = frame.b
    return frame["a"].sum()


def into_a_series(x):
    series = x[0] * A
    np.add.at(series, [0], x[1])
    return series.sum()


def an_attribute_of_ones_own(x):
    series = x[0] * A
    series.weight = 1.0
    series.weight += x[1]
    return series.weight * series.sum() * hasattr(series, "weight")


def through_a_callback_of_pandas(effects):
    return FRAME.pipe(lambda frame: frame.group.map(effects)).sum()


def named_parameters(x):
    p = pd.Series(x, ["mu", "sigma", "nu"])
    return p.mu * p["sigma"] * ("sigma" in p) + (0.9 in p) + math.hypot(*dict(p).values())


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
        named_parameters,
        an_attribute_of_ones_own,
        lambda x: (FRAME.assign(c=lambda frame: x[0] * frame.a).c - B).mean(),
        lambda x: (x[0] * BOTH)[BOTH > 1].sum().sum() + np.mean(x[1] * BOTH, axis=0).b,
        lambda x: special.zeta(2.0, x[0] * A).var() + np.polynomial.polynomial.polyval(B, x).std(),
        lambda x: stats.norm(x[0] * A, x[1]).logpdf(A).var() + stats.norm.cdf(A, x[0]).var(),
        lambda x: (x[0] * NULLABLE > 1).mean() * x[1] + (x[2] * NULLABLE)[x[0] < NULLABLE].sum(),
        lambda x: special.xlogy(0 * A, x[0] * NULLABLE).isna().sum() + (NULLABLE * x[1]).var(),
        lambda x: (1.1 * x[0] * A).clip(x[2], x[1]).sum(),
        lambda x: pd.Series({"a": x[0], "b": x[1], "c": x[2] * np.nan}).mean(),
        lambda x: FRAME.group.map({0: x[0], 1: x[1]}).sum(),
        lambda x: (sparse.eye_array(4) @ (x[0] * A)).var(),
        lambda x: np.apply_along_axis(np.sum, 0, x[0] * FULL).var(),
        lambda x: x[0] * A.where(x[1] * A > 0.3).std(),
        lambda x: FRAME.group.map(pd.Series(x, [2, 0, 1])).fillna(0) @ A,
        lambda x: FRAME.group.map(pd.Series({1: x[0], 0: x[1]})).sum(),
        lambda x: CATEGORIES.map({0: x[0], 1: x[1], 2: x[2]}).astype(float) @ A,
        lambda x: (x[0] * A - B.sort_index()).sum() + (FULL * pd.Series(x[:2], ["b", "a"])).a[0],
        lambda x: A.sub(x[0] * A.sort_index()).iloc[0] + B.add(x[1] * A, fill_value=0).var(),
        lambda x: (x[0] * B).diff().sum() + (x[1] * B).shift().mean() + (B * x[2]).cumprod().sum(),
        lambda x: pd.Series(x).sort_values().iloc[0] * pd.Series(x).idxmin(),
        lambda x: pd.concat([x[0] * A, B, x[1] * B]).std(),
        lambda x: (x[0] * B).apply(math.exp).pipe(np.log).map(lambda v: v * x[1]).sum(),
        lambda x: (
            (x[0] * A).groupby(FRAME.group).sum()[0] + (B ** x[1]).groupby(A > 1).mean().sum()
        ),
        lambda x: (B ** x[0]).groupby(FRAME.group).transform(lambda part: part / part.sum())[3],
        lambda x: sum(key * part.sum() for key, part in (B * x[0]).groupby(FRAME.group)),
        lambda x: A.groupby(FRAME.group).agg(lambda part: (part * x[0]).sum()).quantile(0.3),
        lambda x: pd.DataFrame([{"a": one, "b": "text"} for one in x]).groupby("b").a.sum().text,
        lambda x: pd.DataFrame([{"a": x[0]}, {"a": np.nan * x[1], "b": x[2]}]).sum().prod(),
    ],
)
def test_program(f, agrees):
    agrees(f)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.maximum(x[0] * A, B.sort_index()).sum(),
        lambda x: (x[0] * A) @ A.sort_index(),
        lambda x: (x[0] * A).groupby(FRAME.group).median().sum(),
        lambda x: np.argmax(x[0] * B),
        lambda x: pd.DataFrame({"x": x}).x.sum(),
        lambda x: FRAME.assign(c=x[0]).c.sum(),
        on_a_copy,
        a_new_column,
        a_column_as_an_attribute,
        into_a_series,
        lambda x: FRAME.astype({"group": "category"}).fillna(x[0]).b.sum(),
        lambda x: (x[0] * A * np.nan + pd.Index(list("wxyz"), object)).sum(),
        lambda x: (FRAME.astype({"group": "int8"}) * (x.argmax() + 100)).group.sum(),
        lambda x: operator.iadd(x[0] * A, A.sort_index()).sum(),
        lambda x: (x[0] * A).sum(0, True),
        lambda x: (x[0] * BOTH.rename(columns={"a": "median"})).median().sum(),
        lambda x: (x[0] * NULLABLE).iloc[1] is pd.NA,
        lambda x: (x[0] * NULLABLE).values.sum(),
        lambda x: np.cumprod(x[0] * B).sum(),
        lambda x: BOTH.fillna({"b": x[0]}).b.sum(),
        lambda x: (x[0] * NULLABLE.values).sum(),
        lambda x: through_a_callback_of_pandas(pd.Series(x, [2, 0, 1])),
        lambda x: CATEGORIES.map({0: 3 * x[0], 1: 2 * x[1], 2: x[2]}).max(),
        lambda x: (x[0] * A).sort_values(inplace=True),
        lambda x: (x[0] * NULLABLE).diff().sum(),
    ],
)
def test_refusal(f):
    with pytest.raises(ad.TraceError, match=r"test_labelled\.py"):
        ad.gradient(f, np.ones(3))


def test_pandas_sees_a_nan_that_appears_later_in_its_own_method(agrees):
    with np.errstate(invalid="ignore"):
        agrees(lambda x: np.sqrt(A - x[0]).cumprod().sum(), [[0.1], [0.7], [1.5]])


def test_a_float32_column_stays_float32_beside_a_traced_scalar():
    dose = pd.Series([0.1, 0.2], dtype="float32")

    def f(x):
        return x[1] * (dose * x[0] <= 0.1).sum()

    assert ad.value_and_gradient(f, np.ones(2))[0] == f(np.ones(2)) == 1


def test_a_nan_that_appears_later_is_not_passed_over():
    config = ad.GradientConfig(lambda x: x[0] * np.argmax(np.sqrt(A - x[0])), [0.1])
    assert config.gradient([0.2]) == 3
    with pytest.raises(ad.TraceError, match="unlike arrays"):
        config.gradient([0.7])


def test_a_function_that_only_converts_adds_no_decision():
    config = ad.GradientConfig(lambda x: stats.norm.logpdf(A, np.sqrt(A - x[0])).sum(), [0.1])
    plain = ad.GradientConfig(
        lambda x: stats.norm.logpdf(A.values, np.sqrt(A.values - x[0])).sum(), [0.1]
    )
    assert len(config._store.paths[0].decisions) == len(plain._store.paths[0].decisions)


def test_a_function_without_a_rule_is_called_once():
    random, twin = np.random.default_rng(0), np.random.default_rng(0)
    slope = ad.gradient(lambda x: x[0] * random.normal(x[0] * A > 1).sum(), [1.0])
    assert slope == twin.normal(A > 1).sum() and random.random() == twin.random()


def written_from(k):
    weights = A.copy()
    weights.iloc[k:] = 0.25
    return weights


@pytest.mark.parametrize(
    "part",
    [
        lambda x, k: A.loc[k:] * x[0],
        lambda x, k: A.iloc[:k] * x[0],
        lambda x, k: A[k:] * x[0],
        lambda x, k: FULL.loc[k:, "b"] * x[0],
        lambda x, k: (A * x[0]).loc[k:],
        lambda x, k: (A * x[0]).iloc[:: k + 1],
        lambda x, k: written_from(k) * x[0],
    ],
)
def test_a_traced_integer_as_the_bound_of_a_slice(part):
    def f(x):
        return part(x, np.argmax(x)).sum()

    config = ad.GradientConfig(f, [1.0, 2.0, 0.5])
    for x in np.array([[1.0, 2.0, 0.5], [1.0, 0.5, 2.0], [2.0, 1.0, 0.5]]):
        value, slopes = config.value_and_gradient(x)
        assert value == pytest.approx(f(x))
        assert slopes == pytest.approx([f(x) / x[0], 0, 0])


def test_a_bare_nullable_array_is_refused_only_if_a_value_is_missing():
    def slope(values):
        column = pd.array(values, dtype="Float64")
        return ad.gradient(lambda x: np.sum(np.multiply(column, x)), np.ones(3))

    assert slope([1.0, 2.0, 3.0]).tolist() == [1, 2, 3]
    with pytest.raises(ad.TraceError, match="missing values"):
        slope([1.0, None, 3.0])
