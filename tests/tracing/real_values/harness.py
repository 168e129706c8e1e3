"""Runs a case plainly, recorded and replayed, and compares the outcomes."""

import contextlib
import itertools
import warnings

import numpy as np
from numpy_oracle import leaves

import autodiff as ad
from autodiff.tracing.lifting import shown

#: A result may be off by as much as the real one moves if its operands are off by this share.
_NUDGE, _NUDGES = 2.0**-42, 8


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def _outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return error


def _results(case, arrays):
    """What a call returns. If that is nothing, it has written to its first operand."""
    result = case(arrays)
    return leaves(arrays[0] if result is None else result)


def _real(case, operands):
    return [_as_array(leaf) for leaf in _results(case, [one.plain() for one in operands])]


def _as_array(leaf):
    """Long doubles that doubles hold are taken for doubles."""
    array = np.array(leaf)
    return array.astype(float) if array.dtype == np.longdouble else array


def _fits_a_double(value):
    if value.dtype.kind == "f":
        return value.dtype == float
    return bool(np.all(np.abs(value.astype(float)) < 2**53))


class Program:
    """A case as a function of one vector and of `args`, which returns one vector."""

    def __init__(self, case, operands):
        self.case, self.operands, self.seen = case, operands, None
        self.args = tuple(one.plain() for one in operands if one.role == "argument")
        self.x = self.point([one.value for one in operands])

    def point(self, values):
        """What is not a double gets its traced form by another way, and needs no entries here."""
        pairs = zip(self.operands, values, strict=True)
        parts = [np.ravel(new) for one, new in pairs if self._is_in_x(one)]
        return np.concatenate([[1.0], *parts], dtype=float)

    @staticmethod
    def _is_in_x(operand):
        return operand.role == "stored" or (
            operand.role == "traced" and _fits_a_double(operand.value)
        )

    def function(self):
        case, operands, is_in_x = self.case, self.operands, list(map(self._is_in_x, self.operands))

        def f(x, *args):
            arrays, start, args = [], 1, iter(args)
            for operand, in_x in zip(operands, is_in_x, strict=True):
                value = operand.value
                if in_x:
                    part = x[start : (start := start + value.size)].reshape(value.shape)
                    if operand.role == "stored":
                        buffer = np.where(x[0] > 0, np.zeros_like(value), np.zeros_like(value))
                        buffer[...] = part
                        part = buffer
                    arrays.append(operand.laid_out(part.astype(value.dtype)))
                elif operand.role == "traced":
                    arrays.append(operand.laid_out(np.where(x[0] > 0, value, value)))
                else:
                    arrays.append(next(args) if operand.role == "argument" else operand.plain())
            results = _results(case, arrays)
            self.seen = [_as_array(shown(leaf)) for leaf in results]
            numbers = [
                leaf for leaf, seen in zip(results, self.seen, strict=True) if _is_real(seen)
            ]
            return np.concatenate([x[:1], *(np.ravel(leaf).astype(float) for leaf in numbers)])

        return f

    def config(self, x):
        return ad.JacobianConfig(self.function(), x, args=self.args, mode="forward", check=False)

    def recorded(self):
        self.config(self.x)
        return self.seen

    def replayed(self, start):
        """Recorded at `start` if the function works there."""
        try:
            config = self.config(start)
        except Exception:
            config = self.config(self.x)
        return config.value(self.x, *self.args)[1:]


def _is_real(array):
    return array.dtype.kind in "biuf"


def _nearby(rng, case, operands, nudge=_NUDGE, roundings=8):
    """What the real function gives when the operands are nudged. Indices and counts stay."""
    nudged = [
        _nudged(rng, case, operand, nudge, roundings) if example.dtype.kind == "f" else operand
        for operand, example in zip(operands, case.operands(), strict=True)
    ]
    return _outcome(_real, case, nudged)


def _nudged(rng, case, operand, nudge, roundings):
    value = operand.plain()
    value = np.array(value, np.result_type(value, 1.0))
    size = abs(value).max(initial=0, where=np.isfinite(value)) if case.normwise else abs(value)
    share = max(nudge, roundings * float(np.finfo(value.dtype).eps))
    moved = (value + size * share * rng.uniform(-1, 1, value.shape)).astype(value.dtype)
    return operand._replace(value=np.where(np.isfinite(value), moved, value), layout="C")


def _signals(error, case, operands):
    with np.errstate(**{error: "raise"}):
        return isinstance(_outcome(_real, case, operands), FloatingPointError)


def _slack(case, operands, expected):
    """For each entry of each result, how far the real function's own rounding could move it.

    The second list marks those that it made zero, infinite or NaN by leaving a double's range on
    the way, or by rounding.
    """
    over, under = (_signals(error, case, operands) for error in ("over", "under"))
    rng, slack = np.random.default_rng(0), [np.zeros(leaf.shape) for leaf in expected]
    unsure = [
        leaf.dtype.kind == "f" and (over or under) and ~np.isfinite(leaf) | (under & (leaf == 0))
        for leaf in expected
    ]
    for _ in range(_NUDGES):
        nearby = _nearby(rng, case, operands)
        if case.normwise and not _is_alike(nearby, expected):
            # Closer by, a matrix may keep its rank, or stay definite.
            nearby = _nearby(rng, case, operands, nudge=0, roundings=2)
        if not _is_alike(nearby, expected):
            continue
        for k, (leaf, other) in enumerate(zip(expected, nearby, strict=True)):
            if leaf.dtype.kind == "f" or (case.normwise and _is_real(leaf)):
                change = abs(other.astype(float) - leaf)
                slack[k] = np.maximum(slack[k], np.where(np.isfinite(change), change, 0))
                unsure[k] = unsure[k] | (~np.isfinite(leaf) & ~_same(other, leaf))
    return slack, unsure


def _is_alike(outcome, results):
    shapes = [leaf.shape for leaf in results]
    return not isinstance(outcome, Exception) and [leaf.shape for leaf in outcome] == shapes


def _same(a, b):
    return (a == b) | ((a != a) & (b != b))


def _agree(case, actual, expected, slack=0.0, unsure=False):
    if expected.dtype.kind != "f":
        same = _same(actual, expected.astype(actual.dtype))
        return np.all(same | (abs(actual - 1.0 * expected) <= slack) if np.any(slack) else same)
    size, limits = abs(expected), np.finfo(expected.dtype)
    if case.normwise:
        size = size.max(initial=0, where=np.isfinite(size))
    rtol = max(case.rtol, 8 * float(limits.eps))
    allowed = rtol * size + slack + (0 if case.exact else 1e-300)
    near = np.isfinite(expected) & (
        abs(actual - expected) <= allowed + 4 * limits.smallest_subnormal
    )
    # Whether infinities cancel to NaN depends on the order of operations.
    cancelled = np.isnan(expected) & np.isinf(actual) & (not case.exact)
    return np.all(near | _same(actual, expected) | cancelled | unsure)


def _compare(case, operands, actual, expected, how):
    if all(_agree(case, *pair) for pair in zip(actual, expected, strict=True)):
        return
    allowances = ([0.0] * len(actual),) if case.exact else _slack(case, operands, expected)
    for found, wanted, *allowed in zip(actual, expected, *allowances, strict=True):
        assert _agree(case, found, wanted, *allowed), f"{how}:\n{found!r}\nreal:\n{wanted!r}"


def _is_settled(case, operands, actual, expected, how):
    """Whether either call raised. Both must then, unless ours is a refusal."""
    if isinstance(actual, ad.TraceError) or "below 2**53 in args" in str(actual):
        return True
    if not isinstance(actual, Exception) and not isinstance(expected, Exception):
        return False
    kind = next(cls for cls in type(expected).__mro__ if not cls.__module__.startswith("numpy._"))
    if isinstance(expected, Exception) and isinstance(actual, kind):
        return True
    if case.normwise:  # A matrix may be singular, or not, by rounding alone.
        rng = np.random.default_rng(0)
        for _ in range(_NUDGES):
            nearby = _nearby(rng, case, operands)
            if type(nearby) is not type(expected):
                return True
            if isinstance(actual, np.linalg.LinAlgError) and isinstance(nearby, list):
                loose = case.where(rtol=0.1)
                if not all(_agree(loose, *pair) for pair in zip(nearby, expected, strict=False)):
                    return True
    cause = actual if isinstance(actual, Exception) else None
    raise AssertionError(f"{how}: {actual!r}\nreal: {expected!r}") from cause


def _is_objection_to_the_data(case, operands, outcome):
    """The real function may reject a dtype or a read-only array that a recording converts."""
    if case.name.endswith(".at") and operands[0].layout == "broadcast":
        return True  # which NumPy writes to, though it is read-only
    if case.name == "numpy.spacing" and operands[0].role == "argument":
        return operands[0].value.dtype.char == "g"  # which a config passes to `f` as doubles
    if isinstance(outcome, ValueError) and "read-only" in str(outcome):
        return operands[0].role == "argument" or operands[0].value.dtype.kind != "f"
    pairs = zip(operands, case.operands(), strict=True)
    return isinstance(outcome, TypeError) and any(a.value.dtype != b.dtype for a, b in pairs)


def check(case, operands):
    """Hold the case to the real function. Returns whether there were values to compare."""
    with quietly():
        args, kwargs = case.filled([one.plain() for one in operands])
        if case.requires and not case.requires(*args, **kwargs):
            return False
        expected, program = _outcome(_real, case, operands), Program(case, operands)
        if _is_objection_to_the_data(case, operands, expected):
            return False
        if not case.exact:
            floats = [one.value.dtype for one in operands if one.value.dtype.kind == "f"]
            case = case.where(rtol=max([case.rtol, *(8 * np.finfo(one).eps for one in floats)]))
        recorded = _outcome(program.recorded)
        compared = not _is_settled(case, operands, recorded, expected, "recorded")
        if compared:
            forms = [[(a.shape, a.dtype) for a in results] for results in (recorded, expected)]
            assert forms[0] == forms[1], "recorded: {}\nreal: {}".format(*forms)
            _compare(case, operands, recorded, expected, "recorded")
        flat = _outcome(program.replayed, program.point(case.operands()))
        if not _is_settled(case, operands, flat, expected, "replayed"):
            sizes = [leaf.size * _is_real(leaf) for leaf in expected]
            assert len(flat) == sum(sizes), f"replayed: {flat!r}\nreal: {expected!r}"
            parts = np.split(flat, list(itertools.accumulate(sizes))[:-1])
            replayed = [
                part.reshape(leaf.shape) if _is_real(leaf) else leaf
                for part, leaf in zip(parts, expected, strict=False)
            ]
            _compare(case, operands, replayed, expected, "replayed")
        return compared
