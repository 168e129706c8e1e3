"""Traced values as text: they print as their numbers, which must not come back as values."""

import dis
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from autodiff.tracing.refusal import refuse

_BINARY_OP, _REMAINDERS = dis.opmap["BINARY_OP"], (6, 19)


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


def show(tracer: Any, render: Callable[[Any], str]) -> str:
    """What `render` gives for the plain value of `tracer`."""
    if not tracer.recording.is_open:
        return f"<traced {tracer.dtype} of shape {tracer.shape}, from a recording that has ended>"
    text = Printed(render(tracer.peek()))
    text.recording = tracer.recording
    return text


def is_formatting(frame: FrameType) -> bool:
    """Whether `frame` is at a ``%``. Only that of a string asks its operands for a float."""
    opcode, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return opcode == _BINARY_OP and argument in _REMAINDERS
