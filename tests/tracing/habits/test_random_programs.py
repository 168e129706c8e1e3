"""Random programs of views, aliases and in-place updates, against NumPy itself.

NumPy runs the same source on complex numbers, and the complex step gives exact derivatives.
"""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import autodiff as ad

DATA = np.linspace(-1, 1, 12).reshape(3, 4)
DATA.flags.writeable = False
X = np.linspace(0.3, 1.4, 6)

SOURCES = [
    "np.zeros((3, 4), x.dtype)",
    "np.ones((3, 3), x.dtype, order='F')",
    "np.eye(3, dtype=x.dtype)",
    "DATA.astype(x.dtype)",
    "DATA.T.astype(x.dtype)",
    "np.arange(6, dtype=x.dtype)",
    "np.zeros_like(x)",
    "np.full((2, 3), x[0])",
    "x.reshape(2, 3) * 2",
    "np.array([x[:3], DATA[:, 0]]).T",
]
DERIVED = [
    "{a}", "{a}.T", "{a}[::-1]", "{a}[..., ::2]", "{a}[..., 1:]", "{a}[-1:]", "{a}[None][0]",
    "{a}.ravel()", "{a}.ravel('K')", "{a}.reshape(-1)", "{a}.flatten()", "{a}.copy()",
    "np.array({a})",
    "np.asarray({a})", "np.ascontiguousarray({a})", "{a}[[0, -1, 0]]", "np.sin({a})", "{a} * x[1]",
    "np.atleast_1d({a}[0])", "{a}.swapaxes(0, -1)", "+{a}", "{a}.astype(x.dtype, copy=False)",
]  # fmt: skip
VALUES = ["x[2]", "0.5", "np.cos(x[3] * {b}.flat[-1])", "np.resize(x, {a}.shape)", "{a}[::-1]"]
UPDATES = [
    "{a} += {v}",
    "{a} *= {v}",
    "{a}[...] = {v}",
    "{a}[::-1] -= {v}",
    "{a}[0] = x[4]",
    "{a}[1:] = {a}[:-1]",
    "{a}[[0, 0]] += x[5]",
    "{a}.flat[::2] *= x[0]",
    "{a}.fill(x[1])",
    "np.subtract({a}, {v}, out={a})",
    "update({a}, {v})",
    "box = {{'k': ({a},)}}; box['k'][0][-1] = x[3]",
    "for i, row in enumerate({a}): {a}[i - 1] = row * x[2]",
]


def update(target, value):
    target += value


@st.composite
def programs(draw):
    lines, names = [], []
    for step in range(draw(st.integers(2, 10))):
        if step == 0 or draw(st.integers(0, 5)) == 5:
            expression = draw(st.sampled_from(SOURCES))
        else:
            a, b = draw(st.sampled_from(names)), draw(st.sampled_from(names))
            if draw(st.booleans()):
                value = draw(st.sampled_from(VALUES)).format(a=a, b=b)
                lines.append(f"if {a}.size and {b}.size:")
                lines.append("    " + draw(st.sampled_from(UPDATES)).format(a=a, v=value))
                continue
            expression = f"{draw(st.sampled_from(DERIVED)).format(a=a)} if {a}.size else {a}"
        names.append(f"v{step}")
        lines.append(f"{names[-1]} = {expression}")
    lines.append(f"return np.concatenate([v.flatten() for v in [x, {', '.join(names)}]])")
    return "def f(x):\n" + "".join(f"    {line}\n" for line in lines)


@settings(max_examples=300)
@given(programs())
def test_values_and_derivatives_are_numpys(source):
    namespace = {"np": np, "DATA": DATA, "update": update}
    exec(source, namespace)
    f = namespace["f"]
    direction = np.cos(np.arange(6))
    value, slope = ad.jvp(f, X, direction)
    np.testing.assert_allclose(value, f(X), rtol=1e-11, atol=1e-13)
    np.testing.assert_allclose(slope, f(X + 1e-30j * direction).imag * 1e30, 1e-10, 1e-12)
