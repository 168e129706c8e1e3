"""Writes the source of random functions that branch in a loop, with effects and aliases in arms."""

import math
from typing import NamedTuple

import numba
import numpy as np

DATA = np.array([0.4, -1.1, 0.9, 0.2, -0.3])
NUMBERS = ["a", "b", "n", "r", "y", "x[0]", "v[0]", "w[1]", "terms[-1]", "table['k']", "c"]
HEAD = """
def f(x):
    a, b, n, c, flag = 0.0, x[1], 0, 1, False
    v, u, terms, table = np.zeros(3), x * 2, [0.5], {'k': 1.0}
    w, same = v[1:], terms
    stream, random = iter(range(99)), np.random.default_rng(0)
    def bump(z):
        nonlocal c
        c = c + z
        return z
"""
LOOPS = [
    "    for t, y in enumerate(DATA):\n",
    "    t = -1\n    while t < 4:\n        t += 1\n        y = DATA[t]\n",
]
TAIL = """
    total = a + 0.3 * b + 0.7 * n + 1.1 * c + v @ [1, 2, 3] + 0.2 * u @ u + 5 * flag
    return total + sum(k * z for k, z in enumerate(same, 1)) + sum(table.values())
"""


class Pair(NamedTuple):
    low: float
    high: float


class Writer:
    """With `effects`, arms may also do what cannot be merged."""

    def __init__(self, random, effects):
        self.random, self.effects = random, effects

    def pick(self, safe, unsafe=(), **parts):
        is_unsafe = self.effects and unsafe and self.random.random() < 0.12
        text = self.random.choice(unsafe if is_unsafe else safe)
        for name, write in parts.items():
            while f"<{name}>" in text:
                text = text.replace(f"<{name}>", write(), 1)
        return text

    def number(self, names, depth=2):
        if not depth or self.random.random() < 0.3:
            return self.random.choice([*names, "r", "0.5", "2"])
        safe = [
            "(<e> + <e>)", "(<e> - <e>)", "(0.4 * <e> * <e>)", "np.sin(<e>)", "math.tanh(<e>)",
            "(<e> if <c> else <e>)", "float(<e>)", "-<e>", "(<e> / (1 + <e> ** 2))",
            "(math.log(r) if r > 0.1 else <e>)", "(np.sqrt(-r) if r < -0.1 else <e>)",
            "sum([k * <e> for k in range(2)])", "sum(<e> if <c> else k for k in (1, 2))",
            "Pair(<e>, <e>).high",
        ]  # fmt: skip
        unsafe = ["math.log(<e> + 1)", "(1 / float(<e>))", "(2 / n)", "DATA[n]", "[1.0, 2.0][n]"]
        if "a" not in names:
            unsafe = unsafe[:2]
        else:
            safe += [
                "helper(<e>, y)",
                "np.float64(jitted(r, y))",
                "bump(<e>)",
                "max(n, 1)",
                "(n % 2)",
            ]
        return self.pick(
            safe, unsafe, e=lambda: self.number(names, depth - 1), c=lambda: self.test(names, 1)
        )

    def test(self, names, depth=2):
        # Each comparison has `r` in it, so that it is never on a knife's edge.
        safe = [
            "r > 0.13 + 0.3 * <e>",
            "1.7 * r < <e>",
            "-0.6 < r < 0.7",
            "float(r) > 0.2",
            "y > 0",
        ]
        if "a" in names:
            safe += ["flag", "n > 1"]
        if depth:
            safe += ["(<c> and <c>)", "(<c> or <c>)", "not <c>"] * 2
        unsafe = ["flag is True", "isinstance(a, np.floating)", "type(c) is int", "str(n) == '1'"]
        return self.pick(
            safe,
            unsafe if "a" in names else (),
            e=lambda: self.number(names, 0),
            c=lambda: self.test(names, depth - 1),
        )

    def block(self, statement, depth, indent):
        lines = [statement(depth, indent) for _ in range(self.random.randint(1, 2))]
        return "".join(lines)

    def branch(self, statement, names, depth, indent):
        heads = self.random.choice([["if"], ["if", "else"], ["if", "elif"], ["if", "elif", "else"]])
        return "".join(
            f"{indent}{head}{'' if head == 'else' else ' ' + self.test(names)}:\n"
            + self.block(statement, depth - 1, indent + "    ")
            for head in heads
        )

    def statement(self, depth, indent):
        if depth and self.random.random() < 0.55:
            return self.branch(self.statement, NUMBERS, depth, indent)
        safe = [
            "a += <e>", "a = <e>", "b = 0.5 * b + np.cos(<e>)", "n += 1", "a, b = b, a",
            "v[t % 3] = <e>", "w[0] += <e>", "v[:2] = <e>", "v *= 0.5", "terms[0] = <e>",
            "table['k'] += <e>", "flag = <c>", "flag = True", "z = <e>\na += z", "u = u * 0.9 + r",
            "for k in range(2):\n    a += k * <e>",
            "try:\n    a += math.sqrt(4 + np.sin(<e>))\nexcept ValueError:\n    a = 0",
            *["continue"] * (depth < 2),
        ]  # fmt: skip
        unsafe = [
            "log.append(t)", "state['n'] += 1", "print(t)", "break", "return b",
            "terms.append(<e>)",
            "raise KeyError(t)", "table[t] = <e>", "OUT[t] = 1", "a += next(stream)", "u[0] = <e>",
            "u = v[1:]", "same = [<e>]", "a += random.normal()", "box.item = t", "assert r < 1",
            "state['n'] = n", "np.add(OUT, 1, OUT)", "OUT.fill(2)", "np.cumsum(DATA, 0, None, OUT)",
            "try:\n    a += math.log(<e>)\nexcept ValueError:\n    a = 0", "a += np.log(y)",
        ]  # fmt: skip
        text = self.pick(safe, unsafe, e=lambda: self.number(NUMBERS), c=lambda: self.test(NUMBERS))
        return "".join(f"{indent}{line}\n" for line in text.split("\n"))

    def in_helper(self, depth, indent):
        if depth and self.random.random() < 0.6:
            return self.branch(self.in_helper, ["r", "y"], depth, indent)
        safe = ["return <e>", "y = y + np.sin(<e>)", "return math.atan(<e> if <c> else <e>)"]
        text = self.pick(
            safe, ["log.append(-1)"], e=lambda: self.number(["y"], 1), c=lambda: self.test(["y"], 0)
        )
        return f"{indent}{text}\n"

    def source(self):
        helper = f"def helper(r, y):\n{self.block(self.in_helper, 2, '    ')}    return r * y\n"
        body = "".join(self.statement(2, " " * 8) for _ in range(self.random.randint(1, 3)))
        loop = self.random.choice(LOOPS) + "        r = y - x[0] + 0.3 * t * x[1]\n"
        first, test, second = self.number(NUMBERS), self.test(NUMBERS), self.number(NUMBERS)
        loop += f"        terms.append({first}) if {test} else same.append({second})\n"
        return helper + HEAD + loop + body + TAIL


@numba.njit
def jitted(r, y):
    if r > y:
        return r * r
    return y - r if r > -1 else np.exp(r)


class Box:
    item = None


class Program:
    """The function, and the state outside it."""

    def __init__(self, source):
        self.source, self.printed = source, []
        self.names = {"np": np, "math": math, "DATA": DATA, "Pair": Pair, "jitted": jitted}
        self.names |= {"__name__": "generated", "print": self.printed.append, "box": Box()}
        self.names |= {"log": [], "state": {"n": 0}, "OUT": np.zeros(5)}
        exec(compile(source, "generated.py", "exec"), self.names)
        self.f = self.names["f"]

    def effects(self):
        """Which effects the calls so far have had. A recording may repeat them."""
        names = self.names
        count = names["state"]["n"]
        shown = {*names["log"]}, {*self.printed}, names["box"].item, (names["OUT"] != 0).tolist()
        return *shown, type(count), count > 0
