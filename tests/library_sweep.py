"""Calls each public function of SciPy and NumPy on traced values, and judges the outcome.

Usage: python tests/library_sweep.py [--special] [PREFIX ...]

Arguments are found by trial: the first few lists of them that the plain function takes. A call is
*right* if its value is the plain one, and its slopes are those of finite differences, both where
it was recorded and in a replay nearby. With --special, the numbers are 0, 1 and 2, where libraries
have special cases. Functions also have kinks there, so read what it reports as wrong.
"""

import collections
import contextlib
import dataclasses
import functools
import importlib
import inspect
import io
import itertools
import multiprocessing
import signal
import sys
import warnings

import numpy as np
from scipy import optimize, sparse, stats
from scipy.stats._distr_params import distcont, distdiscrete

import autodiff as ad

MODULES = [
    *(f"scipy.{name}" for name in (
        "cluster.hierarchy", "cluster.vq", "constants", "differentiate", "fft", "fftpack",
        "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal", "signal.windows",
        "sparse", "sparse.csgraph", "sparse.linalg", "spatial", "spatial.distance",
        "spatial.transform", "special", "stats", "stats.contingency", "stats.mstats", "stats.qmc",
    )),
    *(f"numpy{name}" for name in (
        "", ".linalg", ".ma", ".polynomial", ".polynomial.chebyshev", ".polynomial.hermite",
        ".polynomial.legendre", ".polynomial.polynomial", ".lib.scimath", ".lib.stride_tricks",
    )),
]  # fmt: skip
#: These use files, draw plots, change settings, give memory as they find it, or take minutes.
LEFT_OUT = (
    "test", "show_", "save", "load", "from", "genfromtxt", "memmap", "info", "set_", "sete",
    "setb", "get_", "register_", "skip_", "dendrogram", "empty", "ndarray", "recarray",
    "masked_all", "errstate", "printoptions", "as_strided", "use_solver",
)  # fmt: skip
SLOW_FAMILIES = ("kstwo", "levy_stable", "studentized_range")
METHODS = (
    "logpdf", "pdf", "logpmf", "pmf", "logcdf", "cdf", "logsf", "sf", "ppf", "isf", "mean", "var",
    "median", "entropy", "rvs",
)  # fmt: skip
RIGHT, REFUSED, WRONG, ERROR = "right", "refused", "WRONG", "ERROR"
#: No arguments were found, or the plain call is too rough, slow or random to be compared.
UNTRIED = "untried"
_MOST_TRIALS, _MOST_CALLS, _SECONDS = 400, 3, 20

_rng = np.random.default_rng(0)
_root = _rng.uniform(0.1, 0.6, (3, 3))
#: Floats are traced. Each later argument of a kind is moved a little, so that no two are equal.
KINDS = {
    "vector": np.array([0.213, 0.337, 0.521, 0.579, 0.782, 0.868]),
    "number": np.array(0.63),
    "square": _root @ _root.T + np.diag([0.5, 0.9, 1.4]),
    "table": _rng.uniform(0.1, 0.9, (6, 3)),
    "triple": np.array([0.83, 0.29, 0.47]),
    "integer": 3,
    "function": None,
}


def floats_in(result, depth=3):
    """The real floats of a result, flat. An object gives its values at a point, if it has any."""
    if sparse.issparse(result):
        result = result.toarray()
    if isinstance(result, optimize.OptimizeResult) and "x" in result:
        result = result.x  # the rest mostly depends on the solver's steps
    if isinstance(result, dict):
        result = list(result.values())
    elif dataclasses.is_dataclass(result):
        result = [getattr(result, field.name) for field in dataclasses.fields(result)]
    if isinstance(result, (tuple, list)):
        return [part for one in result for part in floats_in(one, depth - 1)] if depth else []
    if isinstance(result, (float, np.ndarray, np.floating, np.complexfloating)):
        kind = np.asarray(result).dtype.kind
        assert kind != "O" or not any("Traced" in type(one).__name__ for one in result.flat)
        parts = [np.real(result)] if kind in "fc" else []
        if kind == "c" and np.any(np.imag(result)):  # a traced lambertw is real where it can be
            parts.append(np.imag(result))
        return [np.ravel(np.asarray(part)) for part in parts]
    for name in ("logpdf", "__call__") if depth > 1 else ():
        for point in (0.44, np.array([0.44, 0.37, 0.19])) if hasattr(result, name) else ():
            try:
                return floats_in(getattr(result, name)(point), 1)
            except (TypeError, ValueError, IndexError, AttributeError) as error:
                if isinstance(error, ad.TraceError):
                    raise
    return []


def call_with(function, kinds, special):
    """A function of one vector, and a point for it."""
    parts, shapes = [], []
    for place, kind in enumerate(kinds):
        value = KINDS[kind]
        if kind == "function":
            value = np.array(0.4)
        if isinstance(value, np.ndarray):
            value = value * (1 + 0.11 * place) + 0.03 * place * value**2
            parts.append(np.ravel(special if special is not None and not value.ndim else value))
        shapes.append(np.shape(value))

    def f(x):
        args, start = [], 0
        for kind, shape in zip(kinds, shapes, strict=True):
            if kind == "integer":
                args.append(KINDS[kind])
                continue
            size = int(np.prod(shape))
            value = x[start : start + size].reshape(shape).copy() if shape else x[start]
            start += size
            if kind == "function":
                value = functools.partial(lambda c, t, *rest: np.sin(t) * (1 + c) - c, value)
            args.append((value + value.T) / 2 if kind == "square" else value)
        return np.concatenate([np.zeros(0), *floats_in(function(*args))])

    return f, np.concatenate([np.zeros(0), *parts]).astype(float)


def calls_of(function, special=None):
    """The first few calls that work plainly, each with its label."""
    if isinstance(function, np.ufunc):
        counts = [function.nin]
    else:
        try:
            parameters = inspect.signature(function).parameters.values()
            needed = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
            counts = [needed] if needed else [1, 2]
        except (TypeError, ValueError):
            counts = [1, 2]
    trials = (
        kinds
        for count in counts
        for kinds in itertools.chain(
            ((kind,) * count for kind in KINDS), itertools.product(KINDS, repeat=count)
        )
    )
    found = set()
    for kinds in itertools.islice(trials, _MOST_TRIALS):
        f, x = call_with(function, kinds, special)
        if kinds in found or not len(x) or (special is not None and "number" not in kinds):
            continue
        with contextlib.suppress(Exception):
            if len(value := f(x.copy())) and np.isfinite(value).all():
                found.add(kinds)
                yield ", ".join(kinds), f, x
        if len(found) == _MOST_CALLS:
            return


def calls_of_a_method(family, method, shapes, special=None):
    """In the shapes that are real, and in the location and scale of a continuous family."""
    is_whole = [one.integrality or family.name == "erlang" for one in family._shape_info()]
    is_continuous = isinstance(family, stats.rv_continuous)
    free = [one or 0.013 for one, whole in zip(shapes, is_whole, strict=True) if not whole]
    points = [free] if special is None else [
        [*free[:at], special, *free[at + 1 :]] for at in range(len(free))
    ]  # fmt: skip

    def parameters(x):
        rest = iter(x)
        given = [one if whole else next(rest) for one, whole in zip(shapes, is_whole, strict=True)]
        return *given, *rest

    for point in points:
        x, chances = np.array([*point, *[0.3, 1.4] * is_continuous], float), [0.21, 0.43, 0.79]
        if method in ("ppf", "isf"):
            first = [chances]
        else:
            first = [family.ppf(chances, *parameters(x))] if method[-1] == "f" else []
        options = {"size": 3, "random_state": 1} if method == "rvs" else {}

        def f(x, first=first, options=options):
            return np.ravel(getattr(family, method)(*first, *parameters(x), **options)) * 1.0

        if len(x) and np.isfinite(f(x)).all():
            yield str(np.round(point, 2)), f, x


def subjects():
    """By name, what makes the calls of each function."""
    found = {}
    for module in MODULES:
        with contextlib.suppress(ImportError):
            members = vars(importlib.import_module(module))
            for name in members.get("__all__", ()):
                one = members.get(name)
                is_family = isinstance(one, (stats.rv_continuous, stats.rv_discrete))
                is_unwanted = name.startswith(("_", *LEFT_OUT)) or "plot" in name
                if callable(one) and not is_family and not is_unwanted:
                    found[f"{module}.{name}"] = functools.partial(calls_of, one)
    for name, shapes in dict(reversed([*distcont, *distdiscrete])).items():
        family = getattr(stats, name, None) if isinstance(name, str) else None
        for method in METHODS if family and not any(map(np.ndim, shapes)) else ():
            if hasattr(family, method) and name not in SLOW_FAMILIES:
                calls = functools.partial(calls_of_a_method, family, method, shapes)
                found[f"distributions.{name}.{method}"] = calls
    return dict(sorted(found.items()))


def _slope(f, x, direction, step):
    values = [f(x + k * step * direction) for k in (-2, -1, 1, 2)]
    return np.array([1, -8, 8, -1]) @ np.array(values) / (12 * step)


def _compared(f, x, value, jacobian, rtol):
    plain, direction = f(x.copy()), np.random.default_rng(1).uniform(0.5, 1.5, len(x))
    size = np.abs(plain).max()
    if not np.array_equal(plain, f(x.copy())):
        return UNTRIED, "random"
    if value.shape != plain.shape or not np.allclose(value, plain, rtol, rtol / 100 * size):
        return WRONG, f"value {value[:4]} for {plain[:4]}"
    try:
        coarse, fine = (_slope(f, x, direction, step) for step in (1e-4, 1.3e-5))
    except Exception:
        return UNTRIED, "no differences"
    room = 1e-5 * np.abs(fine).max() + 1e-8 * size + 1e-12
    if not np.allclose(coarse, fine, 0, room):
        return UNTRIED, "rough"
    if np.isnan(ours := jacobian @ direction).any():
        return REFUSED, "NaN"
    if not np.allclose(ours, fine, 0, 3 * room):
        worst = np.argmax(abs(ours - fine))
        return WRONG, f"slope {ours[worst]} for {fine[worst]}, of entry {worst}"
    return RIGHT, ""


def judged(f, x, rtol=1e-8):
    """The verdict on one call, with a few words."""
    near = x * (1 + 1e-3 * np.random.default_rng(2).uniform(-1, 1, len(x)))
    try:
        config = ad.JacobianConfig(f, x, check=False)
        verdict = _compared(f, x, config.value(x), config.jacobian(x), rtol)
        try:
            is_defined = np.isfinite(f(near.copy())).all()
        except Exception:
            is_defined = False
        if verdict[0] == RIGHT and is_defined:
            again = _compared(f, near, config.value(near), config.jacobian(near), rtol)
            return again if again[0] == WRONG else verdict
        return verdict
    except ad.TraceError as error:
        lines = str(error).splitlines()
        return REFUSED, next((line for line in lines if line.startswith("  in ")), lines[0]).strip()
    except Exception as error:
        return ERROR, f"{type(error).__name__}: {error}".splitlines()[0]


def verdicts(make_calls, specials=(None,)):
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        calls = [call for special in specials for call in make_calls(special)]
        yield None  # The plain calls have been found.
        for label, f, x in calls:  # a solver's value is only as good as its tolerance
            yield label, *judged(f, x, 1e-6 if label.startswith("function") else 1e-8)


def _work(jobs, specials, pipe):
    for make_calls in jobs:
        signal.alarm(_SECONDS)
        with contextlib.suppress(Exception):
            for message in verdicts(make_calls, specials):
                signal.alarm(5 * _SECONDS)
                pipe.send(message)
        pipe.send("done")


def outcomes(jobs, specials):
    """The verdicts on each job. A child does the work, since a plain call may hang or crash."""
    context = multiprocessing.get_context("fork")
    while jobs:
        ours, theirs = context.Pipe(duplex=False)
        context.Process(target=_work, args=(list(jobs.values()), specials, theirs)).start()
        theirs.close()
        for name in list(jobs):
            del jobs[name]
            received = []
            try:
                received += iter(ours.recv, "done")
            except EOFError:
                yield name, [("", ERROR if received else UNTRIED, "hung or crashed")]
                break
            yield name, received[1:] or [("", UNTRIED, "")]


def main(arguments):
    specials = (0.0, 1.0, 2.0) if "--special" in arguments else (None,)
    prefixes = tuple(one for one in arguments if one != "--special") or ("",)
    jobs = {name: calls for name, calls in subjects().items() if name.startswith(prefixes)}
    judged(np.linalg.cholesky, KINDS["square"])  # so that no child has to load the kernels
    counts = collections.defaultdict(collections.Counter)
    for name, results in outcomes(jobs, specials):
        for label, verdict, words in results:
            print(f"{verdict}\t{name}({label})\t{words}", flush=True)
        ranks = [WRONG, ERROR, RIGHT, REFUSED, UNTRIED]
        group = "distributions" if name.startswith("dist") else name.rpartition(".")[0]
        for key in (group, "all"):
            counts[key][min((verdict for _, verdict, _ in results), key=ranks.index)] += 1
    for group, count in counts.items():
        print("#", group, dict(count))
    return counts["all"][WRONG] + counts["all"][ERROR] > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
