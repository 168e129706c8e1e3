"""Which errors say only that a function is not defined at a point, so that another may be tried.

They are those that NumPy, SciPy, `math` or Python's arithmetic raises for a value. An error about a
shape or an option is a mistake in the function, and so is anything that is not recognised here.
"""

import dis
import re
from types import TracebackType
from typing import NamedTuple

from autodiff.errors import ConcurrentUseError, StaleConfigError, TapeLimitError
from autodiff.interception.foreign_errors import described
from autodiff.pipeline.failed_solvers import blamed_solver
from autodiff.tracing.refusal import describe
from autodiff.tracing.user_code import LIBRARIES, is_user_class, is_user_file

# Libraries raise ValueError, RuntimeError and even LinAlgError for values and shapes alike, so only
# the words can tell. The first of these patterns that matches decides.
_VALUE, _MISTAKE = True, False
_WORDS = [
    (_VALUE, r"\bnans?\b|\binfs?\b|infinit|finite\b|singular|converge|out of bounds in dim"),
    (_VALUE, r"degrees of freedom must (exceed|be greater)|different signs|domain error|unit vec"),
    (_MISTAKE, r"shape|dimension|broadcast|\bax[ie]s\b|length|(?<!step )size|square\b|\b\d-?d\b"),
    (_MISTAKE, r"integer|\bempty\b|\bindex|\bindices|unknown|unsupported|not supported|one of \["),
    (_MISTAKE, r"\b[a-z]?tol\b|maxiter|\border\b(?<!ing order)|\bdeg\b|must be specified"),
    (
        _MISTAKE,
        r"subscript|number of samples|larger sample|\bkth\b|\bslice step|range\(\)|'list' argument",
    ),
    (_VALUE, r"domain|\brange\b|\bbounds?\b|positive|negative|greater|smaller|larger|less than"),
    (_VALUE, r"between|\bwithin\b|\bexceed|must lie|simplex|\bsum|[<>]=? ?-?\d|\bzeros?\b"),
    (_VALUE, r"increasing|decreasing|ascending|sorted|symmetric|hermitian|duplicate|different"),
    (_VALUE, r"step size|infeasible|bracket(ing| is)|valid bracket|parameters not found"),
    (
        _VALUE,
        r"expected a number|failed to find|too close to|ill-conditioned|invalid numeric|too large",
    ),
]
_ORIGIN = "_autodiff_origin"
_OURS = (ConcurrentUseError, StaleConfigError, TapeLimitError, NotImplementedError, RecursionError)


class ErrorWords(NamedTuple):
    """The words for a numerical error."""

    problem: str
    line: str  # the user's, or empty if none of the user's code was running


def _operation(step: TracebackType) -> str:
    code, offset = step.tb_frame.f_code.co_code, max(step.tb_lasti, 0)
    while dis.opname[code[offset]] == "CACHE":
        offset -= 2
    return dis.opname[code[offset]]


def _is_users_own(error: BaseException) -> bool:
    """Whether a ``raise`` of the user's made it, or passed it on by name."""
    step = error.__traceback__
    while step is not None:
        # Cython's frames name their files by relative paths, which look like the user's.
        package = str(step.tb_frame.f_globals.get("__name__")).partition(".")[0]
        if is_user_file(step.tb_frame.f_code.co_filename) and package not in LIBRARIES:
            name = _operation(step)
            # Numba stands in for a compiled ``raise`` with a frame that is at no operation.
            is_end = step.tb_next is None and not re.search("CALL|BINARY", name)
            if name == "RAISE_VARARGS" or is_end:
                return True
        step = step.tb_next
    return False


def _is_about_a_value(error: BaseException) -> bool:
    kind = type(error)
    if is_user_class(kind) or isinstance(error, _OURS):
        return False
    if _ORIGIN in vars(error) or blamed_solver(error):
        return True
    if isinstance(error, ArithmeticError) or kind.__name__.endswith("NoConvergence"):
        return True
    if not isinstance(error, (ValueError, RuntimeError)):
        return False
    text = str(error).lower()
    verdicts = (verdict for verdict, words in _WORDS if re.search(words, text))
    return next(verdicts, kind.__name__ == "LinAlgError")


def is_numerical(error: BaseException) -> bool:
    """Whether a library raised `error` for a value, and not the user's code or for a mistake."""
    return _is_about_a_value(error) and not _is_users_own(error)


def origin_of(error: BaseException) -> ErrorWords:
    """What an error says and where. For a `repeated` one, that is where the first was raised."""
    if known := vars(error).get(_ORIGIN):
        return known
    found, solver = described(error), blamed_solver(error)
    problem = found.text if found else f"{type(error).__name__}: {error}"
    return ErrorWords(
        f"{problem}, after {solver}" if solver else problem, describe(found.site) if found else ""
    )


def repeated(error: Exception) -> Exception:
    """A new error of the same class, words and origin. It holds no frames."""
    twin = type(error).__new__(type(error), *error.args)
    vars(twin)[_ORIGIN] = origin_of(error)
    return twin
