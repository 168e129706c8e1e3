"""Loops as people write them, by hand and generated, and what rolling must keep of them."""

import math

import numpy as np
from hypothesis import strategies as st
from random_programs import assert_near

import autodiff as ad
from autodiff.kernels.program import Program
from autodiff.kernels.stepping import new_frame, run_in_steps
from autodiff.loops.simplifying import simplify
from autodiff.pipeline.derive import Kind, Options, derive, result_sizes

INPUTS = 12


def results_of(tape, x, kind=Kind.VALUE, mode="auto"):
    """Or None, if a guard fails."""
    program = Program(derive(tape, kind, Options(mode), 1 << 30, simplify))
    results = [np.empty(size) for size in result_sizes(kind, tape.length(tape.outputs[0]), len(x))]
    frame = new_frame(program.struct.frame_bytes)
    frame[:] = 12345.678
    return None if run_in_steps(program, frame, x, results) is None else results


def assert_alike(flat, tape, x, kind=Kind.VALUE, mode="auto"):
    expected, found = results_of(flat, x, kind, "reverse"), results_of(tape, x, kind, mode)
    assert (expected is None) == (found is None)
    if expected is not None:
        assert found[0].tobytes() == expected[0].tobytes()
        for mine, theirs in zip(found[1:], expected[1:], strict=True):
            assert_near(mine, theirs)


def count_instructions(tape):
    return len(tape.code) + sum(count_instructions(loop.body) for _, loop in tape.loops())


#: Steps of a turn `t`. `a` and `b` are numbers, `u` and `v` vectors of length `n`. The lists `h`
#: and `g` have earlier numbers and vectors. `y`, `Y` and `group` are data.
STEPS = [
    "a = np.tanh(a * x[0] + y[t])",
    "b = 0.5 * b + np.sin(a)",
    "a, b = b, a",
    "b = y[t]",
    "a = x[1]",
    "a = np.sin(np.sin(a) + np.sin(b))",
    "a = np.tanh(a + x[group[t]])",
    "a = np.tanh(a - early[t])",
    "b = np.where(a > y[t], np.log(a - y[t] + 1), 0.5 * b)",
    "b = abs(a - y[t]) / 2",
    "total = total + a * b",
    "total += u @ v",
    "total += math.log(1.3 + np.tanh(a) * x[2])",
    "total += b if x[3] > y[t] - 2 else a * a",
    "assert early[t] < 0.99 or x[7] < 9",
    "h.append(a)",
    "h.append(np.cos(b))",
    "a = np.tanh(h[-1] - 0.3 * h[-2])",
    "b = np.tanh(h[-7] + b)",
    "b = np.tanh(h[len(h) // 2] + b)",
    "a = np.tanh(a + h[8 % len(h)])",
    "a = np.tanh(np.array(h[-6:]) @ x[:6])",
    "stored[t] = np.sin(stored[t - 1] + a)",
    "b = np.tanh(np.sum(stored[max(t - 5, 0) : t + 1]))",
    "u = np.tanh(u * a + Y[t])",
    "v = 0.5 * v + np.sin(u[::-1])",
    "u, v = v, u",
    "v = np.tanh(M @ u)",
    "u = np.tanh(u @ M.T + v)",
    "u = np.tanh(np.linalg.solve(M @ M.T + np.diag(1 + v * v), u))",
    "total += np.linalg.slogdet(np.outer(u, u) + np.eye(n))[1]",
    "v = np.tanh(np.cumsum(v))",
    "v = np.roll(u, 1) - 0.5 * v[order]",
    "a = np.max(u) - v[t % n] / 2",
    "u = u.copy(); u[0] = np.sin(a)",
    "u = np.sin(u + table[group[t]])",
    "v = np.sin(v + table.T[t % n, 0] + M[:, t % n])",
    "u = np.tanh(np.convolve(np.append(v, u), x[:2], 'valid')[:n])",
    "v = np.tanh(np.lib.stride_tricks.sliding_window_view(np.append(v, u), n)[1:] @ u)",
    "v = np.sin(np.sort(u) + u[np.argmax(v)])",
    "a -= 0.1 * ad.derivative(lambda z: np.cos(z * b + y[t]), a)",
    "a, v = ad.scan(lambda c, z: (np.sin(c + z), c * z), a * x[0], u)",
    "g.append(u)",
    "v = np.tanh(g[-1] + g[-3])",
    "u = np.tanh(np.stack(g[-2:]).T @ x[:2])",
    "for k in range(5): a = np.sin(a + x[k] * y[t - k])",
    "for k in range(1 + group[t] // 2): b = np.sin(b + x[k]); h.append(b)",
    "for k in range(6): u = np.sin(u + a); total += math.sqrt(2 + u[0] * x[4])",
]
CONDITIONS = ["True"] * 8 + ["t == 0", "t > 0", "t % 2", "t % 7 == 3", "y[t] > 0", "y[t] != 1"]
CONDITIONS += ["t < turns - 1", "t > turns // 2"]
ENDINGS = [
    "a",
    "b * total",
    "np.sum(u * v)",
    "np.sum(np.array(h) ** 2)",
    "sum(np.sin(one) for one in h)",
    "np.array(h) @ np.cos(np.arange(len(h)))",
    "np.sum(np.array(h)[np.arange(30) ** 2 % len(h)])",
    "h[-2] * h[len(h) // 2]",
    "stored @ stored",
    "np.sum(np.sin(np.stack(g) @ M))",
    "np.sum(np.cumsum(np.stack(g), axis=0)[::2])",
    "g[-2] @ g[-1]",
]
_PROGRAM = """
def f(x):
    a, b, total = x[5], 0.25, 0.0
    u, v, M = np.resize(x, n), np.zeros(n) * x[0], np.sin(np.resize(x, (n, n)) + np.eye(n)) / n
    table, early = np.cos(np.resize(x, (12, n)) * 2), np.sin(x[6] * y)
    h, g, stored = list(x[:8]), [u, v, u], np.zeros(turns) * x[0]
    for _ in range({repeats}):
        for t in range(turns):
{steps}
        b = np.cos(b + total / 100)
    return total + {ending}
"""


class Generated:
    """A function with a loop. Hypothesis prints its source."""

    def __init__(self, steps, endings, turns, repeats, n, seed):
        lines = [f"{'':12}if {condition}:\n{'':16}{step}" for condition, step in steps]
        ending = " + ".join(endings)
        self._source = _PROGRAM.format(repeats=repeats, steps="\n".join(lines), ending=ending)
        self._numbers, random = (turns, n, seed), np.random.default_rng(seed)
        names = {
            "ad": ad,
            "np": np,
            "math": math,
            "turns": turns,
            "n": n,
            "y": np.round(random.normal(size=turns), seed % 2),
            "Y": np.round(random.normal(size=(turns, n))),
            "group": random.integers(12, size=turns).tolist(),
            "order": random.permutation(n),
        }
        exec(compile(self._source, "<generated>", "exec"), names)
        self.f, self.x = names["f"], 0.5 * random.normal(size=INPUTS)
        self.near, self.far = (self.x + s * random.normal(size=INPUTS) for s in (0.01, 1))

    def __repr__(self):
        return f"{self._source}# turns, n, seed = {self._numbers}"


generated_loops = st.builds(
    Generated,
    st.lists(
        st.tuples(st.sampled_from(CONDITIONS), st.sampled_from(STEPS)), min_size=1, max_size=7
    ),
    st.lists(st.sampled_from(ENDINGS), min_size=1, max_size=3),
    st.sampled_from([6, 13, 30, 80]),
    st.sampled_from([1, 1, 1, 2, 5]),
    st.sampled_from([1, 2, 5, 9]),
    st.integers(0, 1000),
)
