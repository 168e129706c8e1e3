"""Traced values as text and as keys: what they print must not come back as a constant."""

import dis
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from autodiff.tape.operands import WORK, block_of
from autodiff.tracing.lifting import concrete, has_derivative
from autodiff.tracing.refusal import refuse
from autodiff.tracing.registry import on_key
from autodiff.tracing.tracers import Tracer

_BINARY_OP = dis.opmap["BINARY_OP"]
_REMAINDERS = (6, 19)  # its arguments for % and %=


class Printed(str):
    """The text of a traced value."""

    __slots__ = ("recording",)
    recording: Any

    def _escape(self, how: str) -> NoReturn:
        refuse(
            f"The text of a traced value was {how}, which would drop its derivative.",
            "Use the text only to show it.",
            self,
        )

    def __float__(self) -> float:
        if self.recording.is_open:
            self._escape("converted to a number")
        return float(str.__str__(self))

    def __hash__(self) -> int:
        if self.recording.is_open:
            self._escape("hashed, as the key of a cache is")
        return str.__hash__(self)

    def __str__(self) -> str:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str.__str__(self),)


class MadeText:
    """Marks a recording in which a traced number became text, with no guard."""


def _is_label(value: Any) -> bool:
    """Whether its text is guarded, as it may steer the function: ``table[f"group{k}"]``."""
    if not isinstance(value, Tracer):
        return False
    is_given = not value.recording.captures and (block_of(value.slots) != WORK).all()
    return value.dtype.kind != "f" or bool(is_given)


def show(tracer: Any, render: Callable[[Any], str]) -> str:
    """What `render` gives for the plain value of `tracer`."""
    if not tracer.recording.is_open:
        return f"<traced {tracer.dtype} of shape {tracer.shape}, from a recording that has ended>"
    if _is_label(tracer):
        return render(concrete(tracer))
    on_key.call(tracer)
    tracer.recording.attach(MadeText())
    text = Printed(render(tracer.peek()))
    text.recording = tracer.recording
    return text


def formatted_number(tracer: Any) -> float:
    """The float that ``%`` shows."""
    if _is_label(tracer):
        return float(concrete(tracer))
    on_key.call(tracer)
    tracer.recording.attach(MadeText())
    return float(tracer.peek())


def as_key(tracer: Any, how: str) -> Any:
    """The plain value, for a hash or for bytes. `how` says which, if that is refused."""
    if has_derivative(tracer):
        tracer._escape(f"{how}, as the key of a cache is")
    if not _is_label(tracer):
        on_key.call(tracer)
    return concrete(tracer)


def is_formatting(frame: FrameType) -> bool:
    """Whether `frame` is at a ``%``. Only that of a string asks its operands for a float."""
    opcode, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return opcode == _BINARY_OP and argument in _REMAINDERS
