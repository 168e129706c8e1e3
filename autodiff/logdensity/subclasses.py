"""What a user's subclass of one of our problems keeps in its pickles and copies."""

from collections.abc import Collection
from typing import Any


def added_state(problem: object, ours: Collection[str]) -> dict[str, Any]:
    """A subclass's attributes, all but those named in `ours`, as entries of a pickle's state."""
    if type(problem).__module__.partition(".")[0] == "autodiff":
        return {}
    attributes = vars(problem).copy()
    return {"attributes": {name: attributes[name] for name in attributes if name not in ours}}


def restore_added(problem: object, state: dict[str, Any]) -> None:
    """Undo `added_state`. Do it before any recording, which may read those attributes."""
    vars(problem).update(state.get("attributes", {}))
