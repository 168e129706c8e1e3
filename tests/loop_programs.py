"""Generated tapes with loops, whose bodies are recordings of random functions."""

import numpy as np
from hypothesis import strategies as st

from autodiff.kernels.inspection import KeptRun
from autodiff.loops.drafts import Draft
from autodiff.loops.simplifying import write_narrowed
from autodiff.passes.splice import splice
from autodiff.pipeline.debugging import tape_of
from autodiff.rules import OPCODE
from autodiff.tape.builder import Builder
from autodiff.tape.operands import ONE, moved
from autodiff.tape.operations import Op


def _square(v, n):
    return np.resize(v, (n, n)) / n + np.diag(2.0 + np.arange(n))


#: Each takes two vectors of any lengths, and a generator. None has a guard.
STEPS = {
    "product": lambda a, b, r: a * np.resize(b, len(a)),
    "scaled": lambda a, b, r: a * b[0] + r.normal(),
    "entry": lambda a, b, r: np.stack([a[-1] / (2 + b[0] ** 2), np.exp(a[0] - b[-1])]),
    "sum": lambda a, b, r: np.sum(a * a, keepdims=True) - b,
    "smooth": lambda a, b, r: np.sin(a)[::-1],
    "choice": lambda a, b, r: np.where(a > 0.1, np.log(a), a * b[0]),
    "kink": lambda a, b, r: np.maximum(abs(a), b[0]),
    "gather": lambda a, b, r: a[r.integers(len(a), size=11)],
    "cumsum": lambda a, b, r: np.cumsum(a),
    "matrix": lambda a, b, r: (np.resize(a, (3, 4)) @ np.resize(b, (4, 5))).ravel(),
    "vector": lambda a, b, r: np.resize(a, (6, len(b))) @ b,
    "data": lambda a, b, r: r.normal(size=(5, len(a))) @ a,
}


def step_tape(random, names, inputs, outputs):
    """A bounded function from so many inputs to so many outputs."""
    seed = random.integers(2**32)

    def f(x):
        r = np.random.default_rng(seed)
        values = [part for part in np.split(x, np.sort(r.integers(inputs, size=3))) if len(part)]
        for name in names:
            values.append(np.tanh(STEPS[name](values[-1], values[r.integers(len(values))], r)))
        return np.resize(np.concatenate(values[::-1][: r.integers(1, 6)]), outputs)

    return tape_of(f, np.ones(inputs))


def with_a_loop(random, inputs, outputs, make_step):
    """A tape from so many inputs to so many outputs, which come from the results of a loop.

    `make_step` takes the same two numbers, and gives the tape that each turn runs.
    """
    builder, turns = Builder(inputs), int(random.choice([1, 2, 3, 9]))
    draft = Draft(turns, backwards=random.random() < 0.3)

    def feed(moves):
        size = int(random.choice([1, 1, 2, 3, 9]))
        data = random.normal(size=size * (turns if moves else 1))
        if random.random() < 0.3:
            return draft.feed(data, size, moves=moves), size
        source = builder.vector(builder.allocate(len(data)), len(data))
        picks = builder.constant(random.integers(inputs, size=len(data)).view(float))
        builder.emit(Op.GATHER, source, builder.vector(0, inputs), builder.vector(picks, len(data)))
        start, name = builder.allocate(len(data)), random.choice(["sin", "sin", "sin", "sign"])
        builder.emit(OPCODE[name], builder.vector(start, len(data)), source)
        return draft.feed(start, size, moves=moves), size

    states = [feed(False) for _ in range(random.integers(4))]
    feeds = states + [feed(random.random() < 0.6) for _ in range(random.integers(1, 4))]
    sizes = [size for _, size in states] + random.integers(1, 4, random.integers(1, 3)).tolist()
    body, total = draft.body, sum(size for _, size in feeds)
    place = first = body.allocate(total)
    for start, size in feeds:
        body.copy(place, start, size)
        place += size
    [made] = splice(body, make_step(total, sum(sizes)), body.vector(first, total), {})
    ends = [moved(made, sum(sizes[:k])) for k in range(len(sizes))]
    loop = draft.finish(
        [(start, end) for (start, _), end in zip(states, ends, strict=False)],
        list(zip(ends, sizes, strict=True))[len(states) :],
    )
    wanted = [k for k in loop.results if random.random() < 0.7] or [len(sizes) - 1]
    output = builder.vector(builder.allocate(outputs), outputs)
    builder.emit(Op.AXPY, output, 0, ONE)
    for k, start in write_narrowed(builder, loop, wanted).items():
        count = len(loop.results[k])
        weights = builder.constant(random.normal(size=count * outputs) / count)
        weights = builder.matrix(weights, count, outputs)
        builder.emit(Op.MATMUL, output, builder.vector(start, count), weights)
    return builder.finish(builder.vector(0, inputs), output)


def loop_tape(seed, names, depth, inputs, outputs):
    """A tape with loops nested so deep, and a point for it."""
    random = np.random.default_rng(seed)

    def make(inputs, outputs, depth):
        if not depth:
            return step_tape(random, names, inputs, outputs)
        return with_a_loop(random, inputs, outputs, lambda *sizes: make(*sizes, depth - 1))

    return make(inputs, outputs, depth), random.normal(size=inputs)


def loop_tapes(outputs=(1, 1, 3)):
    return st.builds(
        loop_tape,
        st.integers(0, 2**32),
        st.lists(st.sampled_from(sorted(STEPS)), min_size=1, max_size=4),
        st.sampled_from([1, 1, 2]),
        st.sampled_from([1, 3, 12]),
        st.sampled_from(outputs),
    )


def outputs_of(tape, x):
    run = KeptRun(tape, x, [])
    return [run.matrix(output).ravel() for output in tape.outputs]
