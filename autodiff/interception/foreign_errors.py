"""Errors that other code raises because it was given a traced value in place of a number.

Compiled code, `Decimal`, `json` and many libraries reject a class that they do not know. If the
function catches that, it goes on as it never would with numbers. No list of such code could be
complete, so each error that a tracer may have caused is noted, whether it is caught or not, and
a run on plain numbers then shows whether it was one.
"""

import contextvars
import dis
import re
import traceback
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from autodiff.errors import TapeLimitError, TraceError
from autodiff.tape.tape import Site
from autodiff.tracing.refusal import (
    InLibrary,
    current_recording,
    inside_library,
    user_frame,
    worded,
)
from autodiff.tracing.traced import Traced
from autodiff.tracing.user_code import installed_package, is_a, is_user_file

#: These are about the numbers or the surroundings, and not about the class of an argument.
_UNRELATED = (
    ArithmeticError, ImportError, LookupError, MemoryError, NameError, OSError, RecursionError,
    StopIteration, Warning, np.linalg.LinAlgError, TapeLimitError, TraceError,
)  # fmt: skip
_NAMES_A_TRACER = re.compile(r"\bTraced[A-Z]|\bLazyArray\b|autodiff\.tracing")
#: What Python says of NumPy's scalars too, when a function tries whether it has a sequence.
_USUAL = re.compile(r"has no len\(\)|is not iterable|unhashable type|is not callable")
#: Our modules that only pass a call on. An error that ends in one came from compiled code.
_RELAYS = (
    "autodiff.interception.hook",
    "autodiff.library.python.built_ins",
    "autodiff.library.python.callbacks",
)
_CLASS_NAME = re.compile(r"[\w.]*(Traced\w+|LazyArray|ndarray|float64|float|int64|bool)\b")


class Suspect(NamedTuple):
    """An error that a tracer may have caused. It holds no frame, and so no traced value."""

    site: Site
    text: str
    inside: InLibrary | None

    def is_like(self, other: "Suspect") -> bool:
        """Whether both are one error, but for the classes that they name."""
        texts = {_CLASS_NAME.sub("", each.text) for each in (self, other)}
        return self.site == other.site and len(texts) == 1

    def is_reworded(self, other: "Suspect") -> bool:
        """Whether both are of one class and line, as when we word a mistake unlike NumPy."""
        classes = {each.text.partition(":")[0] for each in (self, other)}
        names_a_tracer = _NAMES_A_TRACER.search(self.text)
        return self.site == other.site and len(classes) == 1 and not names_a_tracer

    def is_from(self, other: "Suspect") -> bool:
        """Whether `other` is the same error, as it was seen further inside a library."""
        return bool(other.inside) and self.text == other.text

    def refusal(self) -> TraceError:
        return worded(
            f"A traced value reached code that takes only plain numbers ({self.text}).",
            self.site,
            "Write that step with NumPy, or give it a rule with autodiff.primitive.",
            self.inside,
        )


class Suspects(dict[Suspect, None]):
    """Those of one recording, each once, in the order in which they came."""


def _package(frame: FrameType) -> str | None:
    """Whose code a frame runs: None for the user's scripts, and otherwise a package's name."""
    module = str(frame.f_globals.get("__name__"))
    if is_user_file(frame.f_code.co_filename):
        return installed_package(module)
    return module.partition(".")[0]


def described(error: BaseException) -> Suspect | None:
    """`error` with the user's line that it came through, or that waits for the library it is in."""
    steps = list(traceback.walk_tb(error.__traceback__))
    users = [(frame, line) for frame, line in steps if is_user_file(frame.f_code.co_filename)]
    inside = inside_library(frame for frame, _ in reversed(steps))
    if not users and not inside:
        return None
    users = users or [(waiting := user_frame(), waiting.f_lineno)]
    frame, line = [step for step in users if _package(step[0]) == _package(users[0][0])][-1]
    lines = [each.strip() for each in str(error).splitlines() if each.strip()]
    summary = next(filter(_NAMES_A_TRACER.search, lines), lines[0] if lines else "")
    text = f"{type(error).__name__}: {summary[:200]}"
    return Suspect(Site(frame.f_code.co_filename, line), text, inside)


def suspect(error: BaseException) -> Suspect | None:
    """`error`, unless a tracer cannot have been its cause."""
    if not isinstance(error, Exception) or isinstance(error, _UNRELATED):
        return None
    found = described(error)
    if found is None or _USUAL.search(found.text):
        return None
    if _NAMES_A_TRACER.search(found.text):
        owner: Any = getattr(error, "obj", None)
        if isinstance(error, AttributeError) and is_a(owner, Traced):
            return found if hasattr(owner.example(), str(error.name)) else None
        return found
    last: Any = error.__traceback__
    packages = []
    while True:
        packages.append(_package(last.tb_frame))
        if last.tb_next is None:
            break
        last = last.tb_next
    if packages[-1] == "autodiff":  # the hook passes calls on, and our own errors are deliberate
        is_relayed = last.tb_frame.f_globals["__name__"].startswith(_RELAYS)
        return found if is_relayed and _is_calling(last) else None
    has_left = len({*packages} - {"autodiff"}) > 1
    return found if has_left or _is_calling(last) else None


def _is_calling(step: Any) -> bool:
    """Whether the last step of a traceback is a call, which must then be of compiled code."""
    code, offset = step.tb_frame.f_code.co_code, step.tb_lasti
    while dis.opname[code[offset]] == "CACHE":
        offset -= 2
    return "CALL" in dis.opname[code[offset]]


def note_caught(error: Any) -> Any:
    """The hook at the start of each ``except``, ``finally`` and ``__exit__``."""
    recording = current_recording.get()
    if recording is not None and (suspects := recording.attached(Suspects)) is not None:
        if found := suspect(error):
            suspects.setdefault(found)
    elif (seen := plain_errors.get()) is not None and (found := described(error)):
        seen.append(found)
    return error


def note_from_library(error: Exception) -> None:
    """Any error that leaves a library's Python may be one that plain numbers would not meet."""
    recording = current_recording.get()
    suspects = None if recording is None else recording.attached(Suspects)
    is_ours = isinstance(error, (TraceError, TapeLimitError))
    if suspects is not None and not is_ours and (found := described(error)):
        suspects.setdefault(found)


#: The errors that the function has met so far, while it runs on plain numbers for comparison.
plain_errors: contextvars.ContextVar[list[Suspect] | None] = contextvars.ContextVar(
    "plain errors", default=None
)
