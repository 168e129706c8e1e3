"""Random programs on Series and frames give what pandas gives, in form, value and slope.

A program is a list of steps. Each takes two earlier results and the parameters, and adds a result.
A step is dropped if pandas itself rejects it, or if its first operand is not of pandas.
"""

import copy
import operator
import warnings

import numpy as np
import pytest
from hypothesis import event, given, note
from hypothesis import strategies as st
from numpy.polynomial import Polynomial, chebyshev, polynomial
from scipy import special, stats

import autodiff as ad

pd = pytest.importorskip("pandas")

POINTS = np.array([[0.83, 1.37, 0.59], [1.21, 0.67, 1.73]])
INDEXES = [
    pd.RangeIndex(4),
    pd.Index([2, 0, 3, 1], name="row"),
    pd.Index([1, 1, 0, 2]),
    pd.Index(list("abcd")),
    pd.date_range("2020-01-01", periods=4),
    pd.MultiIndex.from_product([["a", "b"], [0, 1]]),
]
COLUMNS = [["a", "b"], [1, 0], ["count", "a"], ["a", "a"]]
ORDINARY = {
    "floats": [0.5, 2.25, 1.5, 3.125],
    "gaps": [np.nan, 0.75, 2.5, np.nan],
    "signs": [-1.25, 0.25, np.nan, 1.75],
    "nothing": [np.nan] * 4,
    "integers": [3, 1, 4, 2],
}
UNUSUAL = {
    "zeros": [0, 1, 0, -2],
    "infinite": [np.inf, 0.75, -np.inf, 2.5],
    "truths": [True, False, True, True],
    "narrow": np.array([100, 3, -120, 7], np.int8),
    "nullable": pd.array([1.5, 0.25, 2.75, 0.5], "Float64"),
    "missing": pd.array([1.5, None, 2.75, 0.5], "Float64"),
    "counts": pd.array([2, 0, None, 5], "Int64"),
    "maybe": pd.array([True, None, False, True], "boolean"),
    "objects": np.array([0.5, 2, np.nan, 1.25], object),
    "categories": pd.Categorical([1, 2, 0, 1], [2, 1, 0], ordered=True),
    "dates": pd.date_range("2021-01-01", periods=4).array,
    "text": list("wxyz"),
}


def in_place(update):
    def step(a, b, x):
        target = alias = a * x[0]
        earlier = target.copy()
        update(target, b)
        return alias + earlier

    return step


def relabelled(a, b, x):
    result = a * x[0]
    result.index = result.index[::-1]
    return result


def column_as_attribute(a, b, x):
    result = a * x[0]
    result.a = b
    return result


def added_to_an_array(a, b, x):
    total = x[0] * np.ones(a.shape)
    total += a
    return total


def after_a_write_to_the_source(a, b, x):
    source = x * 2
    series = pd.Series(source, copy=False), pd.Series(source)
    source[0] = x[1]
    return series[0] + 3 * series[1]


def after_a_write_to_a_part(a, b, x):
    whole = a * x[0]
    part = whole.iloc[:2]
    part += x[1]
    return whole


#: These are never refused for ordinary data with equal labels.
SUPPORTED = [
    lambda a, b, x: a + b,
    lambda a, b, x: a * b - x[1],
    lambda a, b, x: x[2] / (1 + a * a) - b,
    lambda a, b, x: x[0] ** np.tanh(a * 1.0),
    lambda a, b, x: -abs(a - x[0]),
    lambda a, b, x: a * np.resize(x, a.shape[-1]),
    lambda a, b, x: a.mul(b * x[1], axis=0),
    lambda a, b, x: a.sub(x[0]).pow(2).div(x[1]),
    lambda a, b, x: np.maximum(a, x[1]),
    lambda a, b, x: special.expit(a * x[0]),
    lambda a, b, x: (a > x[1]) * x[0],
    lambda a, b, x: a.clip(x[0], x[1]),
    lambda a, b, x: a.clip(upper=x[2]),
    lambda a, b, x: np.clip(a * x[0], b, 2.01),
    lambda a, b, x: a.fillna(x[2]),
    lambda a, b, x: (a * x[0]).fillna(b),
    lambda a, b, x: (a * x[0]).cumsum(),
    lambda a, b, x: np.cumsum(a * x[0], axis=a.ndim - 1),
    lambda a, b, x: (a * x[0]).isna() * x[1],
    lambda a, b, x: (a * x[0]).where(a > 1.01, x[1]),
    lambda a, b, x: copy.deepcopy(a * x[0]).astype(float),
    lambda a, b, x: polynomial.polyval(a, x),
    lambda a, b, x: Polynomial([1.0, 2.0])(a * x[0]),
    in_place(operator.imul),
]
#: These change the labels, or may be refused.
OTHERS = [
    lambda a, b, x: a * x[0],
    lambda a, b, x: a > x[0],
    lambda a, b, x: (a > x[0]) & (b < x[1]),
    lambda a, b, x: (a <= x[0]) | b,
    lambda a, b, x: ~(a != b * x[0]),
    lambda a, b, x: -a,
    lambda a, b, x: a == x.argmax(),
    lambda a, b, x: a < x.argmax(),
    lambda a, b, x: a * (x.argmax() + 1),
    lambda a, b, x: x.argmax() // a,
    lambda a, b, x: a % x.argmin(),
    lambda a, b, x: divmod(a, x[0])[1],
    lambda a, b, x: a // b,
    lambda a, b, x: a / b,
    lambda a, b, x: np.log(a * x[0]),
    lambda a, b, x: np.fmax(a, x[0]),
    lambda a, b, x: np.isnan(a * x[0]),
    lambda a, b, x: np.modf(a * x[0])[0],
    lambda a, b, x: special.xlogy(a, x[0]),
    lambda a, b, x: (a * x[0]).astype(int),
    lambda a, b, x: a.astype(bool),
    lambda a, b, x: a.add(b * x[0], fill_value=0),
    lambda a, b, x: a.sub(b * x[0], axis="columns"),
    lambda a, b, x: a.clip(b * x[0], b.iloc[::-1].to_numpy() * x[1]),
    lambda a, b, x: a @ (b * x[0]),
    lambda a, b, x: (a * x[0]).T.dot(b),
    lambda a, b, x: np.resize(x, len(a)) @ a,
    lambda a, b, x: a.T,
    lambda a, b, x: a.dropna(),
    lambda a, b, x: a[b > x[0]],
    lambda a, b, x: (a * x[0])[b > 1.01],
    lambda a, b, x: a.loc[b > x[1]],
    lambda a, b, x: a[0],
    lambda a, b, x: a[1],
    lambda a, b, x: a["a"],
    lambda a, b, x: a[1:3],
    lambda a, b, x: a[[x.argmax(), 0]],
    lambda a, b, x: a.a,
    lambda a, b, x: a.get("a", x[0]),
    lambda a, b, x: a.loc[1],
    lambda a, b, x: (a * x[0]).loc[x.argmax() :],
    lambda a, b, x: a.at[0],
    lambda a, b, x: a.iloc[x.argmin()],
    lambda a, b, x: a.iloc[::-1],
    lambda a, b, x: a.iloc[:0],
    lambda a, b, x: a.iloc[:, 0],
    lambda a, b, x: a.iloc[x.argsort()],
    lambda a, b, x: a.sort_index().head(3),
    lambda a, b, x: a.drop(1).to_frame(),
    lambda a, b, x: a.count(),
    lambda a, b, x: a.shift(),
    lambda a, b, x: a.shift(-1, fill_value=x[0]),
    lambda a, b, x: a.diff(),
    lambda a, b, x: a.pct_change(),
    lambda a, b, x: a.cumprod(),
    lambda a, b, x: a.cummax() - a.cummin(),
    lambda a, b, x: a.ffill() + a.bfill(),
    lambda a, b, x: a.mask(b > x[0], 0.5),
    lambda a, b, x: a.replace(np.nan, 2.0),
    lambda a, b, x: a.between(x[0], 2.01),
    lambda a, b, x: a.ge(b),
    lambda a, b, x: a.rsub(b).rdiv(2.0),
    lambda a, b, x: a.quantile(0.3),
    lambda a, b, x: a.sort_values(kind="stable"),
    lambda a, b, x: a.idxmax(),
    lambda a, b, x: a.argmin(),
    lambda a, b, x: a.reset_index(drop=True),
    lambda a, b, x: a.take([2, 0]).repeat(2).rename_axis("new"),
    lambda a, b, x: a.iloc[:1].squeeze(),
    lambda a, b, x: a.sum(min_count=3),
    lambda a, b, x: pd.concat([a, b]),
    lambda a, b, x: pd.concat([a, b], axis=1),
    lambda a, b, x: a.groupby([0, 1, 1, 2]).sum(),
    lambda a, b, x: a.groupby([0, 1, 1, 0]).var(),
    lambda a, b, x: a.groupby([0, 1, 1, 2]).transform("max"),
    lambda a, b, x: a.groupby([0, 1, 1, 0]).first(),
    lambda a, b, x: pd.Series([1, 0, 7, "a"]).map(a),
    lambda a, b, x: x[0] * ("a" in a) + x[1] * (0 in a) + x[2] * len(a),
    lambda a, b, x: x[0] * hasattr(a, "a") + x[1] * isinstance(a, pd.Series),
    lambda a, b, x: x[0] if a else x[1],
    lambda a, b, x: sum(one + one for one in a),
    lambda a, b, x: max(a),
    lambda a, b, x: sum(value * (place + 1) for place, (_, value) in enumerate(a.items())),
    lambda a, b, x: a.to_numpy(),
    lambda a, b, x: a.values.sum(),
    lambda a, b, x: np.array(a),
    lambda a, b, x: a.apply(lambda v: v * x[0]),
    lambda a, b, x: a.map(lambda v: v * x[0]),
    lambda a, b, x: a.transform(lambda v: v * x[0]),
    lambda a, b, x: a.assign(c=lambda frame: (b * x[0]).iloc[::-1]).c.sum(),
    lambda a, b, x: a.groupby([0, 1, 1, 2]).apply(lambda part: (part * x[0]).mean()),
    lambda a, b, x: a.reindex([1, 0]).rename({0: "a"}),
    lambda a, b, x: a * x[0] - b.array,
    lambda a, b, x: b.array < a * x[0],
    lambda a, b, x: a * x[0] + a.index,
    lambda a, b, x: x[0] * (a.index == x.argmax()),
    lambda a, b, x: a.apply(lambda row: (row * x[0]).iloc[::-1].cumsum(), axis=1),
    lambda a, b, x: pd.Series(x, list("abc"), name="x"),
    lambda a, b, x: pd.Series({"a": x[0], "b": x[1] * np.nan}),
    lambda a, b, x: pd.Series(x[0], a.index),
    lambda a, b, x: round(a * x[0], 1),
    lambda a, b, x: np.where(a > x[0], a, b),
    lambda a, b, x: np.clip(np.resize(x, a.shape), a, 2.01),
    lambda a, b, x: np.dot(a * x[0], b),
    lambda a, b, x: np.take(a, x.argsort()),
    lambda a, b, x: np.polyval(a, x[0]),
    lambda a, b, x: polynomial.polyval(x[0], a),
    lambda a, b, x: chebyshev.chebval(np.tanh(a * 1.0), x),
    lambda a, b, x: special.zeta(2.0, 1 + abs(a) * x[0]),
    lambda a, b, x: stats.norm.logpdf(a, b * x[0], x[1]),
    *(in_place(update) for update in (operator.iadd, operator.ipow, operator.itruediv)),
    relabelled,
    column_as_attribute,
    added_to_an_array,
    after_a_write_to_the_source,
    after_a_write_to_a_part,
]
FUNCTIONS = [
    np.argmax, np.argsort, np.average, np.cumprod, np.diff, np.fix, np.flip, np.median, np.nanmax,
    np.nanmean, np.nan_to_num, np.ptp, np.ravel, np.real, np.sinc, np.sort, np.squeeze,
    np.transpose, np.zeros_like, np.add.reduce, np.add.accumulate, np.maximum.reduce, np.isposinf,
    np.linalg.norm, special.logsumexp, special.softmax,
]  # fmt: skip
REDUCTIONS = ["sum", "prod", "mean", "var", "std", "min", "max", "any", "all"]


def applying(function):
    return lambda a, b, x: function(a * x[0])


@st.composite
def reductions(draw):
    name, through_numpy = draw(st.sampled_from(REDUCTIONS)), draw(st.booleans())
    choices = {"axis": st.sampled_from([0, 1, None, "index", "columns"])}
    if name in ("var", "std"):
        choices["ddof"] = st.integers(0, 4)
    if not through_numpy:
        choices["skipna"] = st.booleans()
    options = draw(st.fixed_dictionaries({}, optional=choices))
    note(f"{name}, {through_numpy=}, {options}")
    if through_numpy:
        return lambda a, b, x: getattr(np, name)(a, **options)
    return lambda a, b, x: getattr(a, name)(**options)


@st.composite
def tables(draw, kinds, index):
    contents = [kinds[name] for name in draw(st.tuples(*[st.sampled_from(list(kinds))] * 2))]
    if draw(st.booleans()):
        return pd.Series(contents[0], index, name=draw(st.sampled_from([None, "y"])))
    frame = pd.DataFrame(dict(enumerate(contents)), index)
    return frame.set_axis(draw(st.sampled_from(COLUMNS)), axis=1)


def programs(steps):
    # Operands are counted from the latest result, so that most steps build on one another.
    return st.lists(st.tuples(steps, st.integers(1, 2), st.integers(1, 4)), min_size=1, max_size=5)


def run(program, data, x):
    results = [data[1], data[0], data[1], data[0]]
    for step, first, second in program:
        results.append(step(results[-first], results[-second], x))
    return results[4:]


def numbers(result):
    if isinstance(result, (pd.Series, pd.DataFrame)):
        return np.array(result.astype(float)).ravel()
    return np.array(result, float).ravel()


def form(result):
    if isinstance(result, pd.Series):
        return "Series", list(result.index), result.index.names, result.name
    if isinstance(result, pd.DataFrame):
        return "DataFrame", list(result.index), result.index.names, list(result.columns)
    return isinstance(result, np.ndarray) and result.ndim > 0, np.shape(result)


def accepted_by_pandas(program, data):
    kept = []
    for entry in program:
        try:
            for x in POINTS:
                *earlier, result = data[1], data[0], *run([*kept, entry], data, x)
                numbers(result)
        except Exception:
            continue
        if isinstance(earlier[-entry[1]], (pd.Series, pd.DataFrame)):
            kept.append(entry)
    return kept


def check(program, data):
    """Raises TraceError if the program is refused."""
    program, forms = accepted_by_pandas(program, data), []
    note(f"lines {[step.__code__.co_firstlineno for step, _, _ in program]}")

    def f(x):
        results = run(program, data, x)
        forms[:] = map(form, results)
        return np.concatenate([x, *map(numbers, results)])

    config = ad.JacobianConfig(f, POINTS[0], check=False)
    recorded = list(forms)
    f(POINTS[0])
    assert recorded == forms
    for x in POINTS:
        value = f(x)
        np.testing.assert_allclose(config.value(x), value, rtol=1e-9, atol=1e-11)
        direction, step = np.array([0.3, -0.5, 0.8]), 1e-6
        ahead, behind = f(x + step * direction), f(x - step * direction)
        if ahead.shape == behind.shape == value.shape:
            forward, backward = (ahead - value) / step, (value - behind) / step
            smooth = np.isfinite(forward) & np.isclose(forward, backward, rtol=1e-4, atol=1e-4)
            slope = config.jacobian(x) @ direction
            rounding = 1e-8 * np.abs(value[np.isfinite(value)]).max()
            np.testing.assert_allclose(
                slope[smooth], (forward + backward)[smooth] / 2, rtol=1e-4, atol=1e-4 + rounding
            )


@pytest.fixture(autouse=True, scope="module")
def quietly():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


@pytest.mark.filterwarnings("ignore")
@given(st.data(), programs(st.sampled_from(SUPPORTED)), reductions())
def test_what_is_supported_is_as_in_pandas(data, program, reduction):
    table = data.draw(tables(ORDINARY, data.draw(st.sampled_from(INDEXES))))
    check([*program, (reduction, 1, 1)], [table, table * 0.75 + 0.125])


ANY_STEP = st.one_of(
    st.sampled_from(SUPPORTED),
    st.sampled_from(OTHERS),
    st.sampled_from(OTHERS),
    st.sampled_from(FUNCTIONS).map(applying),
    reductions(),
)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kinds", [ORDINARY, ORDINARY | UNUSUAL], ids=["ordinary", "unusual"])
@given(st.data(), programs(ANY_STEP))
def test_anything_is_as_in_pandas_or_is_refused(kinds, data, program):
    index = data.draw(st.sampled_from(INDEXES))
    other = data.draw(st.sampled_from([index, index, index, index[::-1]]))
    operands = [data.draw(tables(kinds, labels)) for labels in (index, other)]
    try:
        check([(OTHERS[0], 1, 1), *program], operands)
    except ad.TraceError:
        event("refused")
