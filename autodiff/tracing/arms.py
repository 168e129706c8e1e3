"""What a recording has to know while it runs an arm of a branch that may not be taken."""

import contextvars
from typing import Any, Protocol

import numpy as np


class Unmergeable(BaseException):
    """Stops an arm before it does what cannot be undone. Its argument says what that is.

    It never reaches the user's code, and no ``except Exception`` of a library may catch it.
    """


class Arm(Protocol):
    """Takes the place of the recording for what must happen only if the arm is taken."""

    def assume(self, recording: Any, slot: int, truth: bool) -> None:
        """Have a replay check, wherever it takes this arm, that `slot` holds this truth."""

    def store(self, recording: Any, slots: Any, key: Any, new: Any) -> None:
        """``slots[key] = new``, in a way that can be undone."""


current_arm: contextvars.ContextVar[Arm | None] = contextvars.ContextVar("arm", default=None)


def assumed(arm: Arm, recording: Any, slots: np.ndarray, usual: bool | None) -> np.ndarray:
    """What a decision gives inside an arm. Any guess is safe, since it will be guarded."""
    if usual is None:
        raise Unmergeable("needs the plain number of a traced value")
    arm.assume(recording, slots.item(), usual)
    return np.full(slots.shape, float(usual))
