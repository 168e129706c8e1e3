"""What arms write into lists, dicts, cells and traced arrays. One arm's writes show at a time."""

from types import CellType
from typing import Any

import numpy as np

from autodiff.interception.adoption.places import owner_of
from autodiff.interception.adoption.references import Holder
from autodiff.tracing.arms import Unmergeable

#: The id of a container, and a key in it.
Location = tuple[int, Any]
Writes = dict[Location, Any]
#: The value of a variable, a cell or an entry that has none.
ABSENT: Any = object()


def read_entry(container: Any, key: Any) -> Any:
    try:
        return container.cell_contents if type(container) is CellType else container[key]
    except (LookupError, ValueError):
        return ABSENT


def write_entry(container: Any, key: Any, value: Any) -> None:
    if type(container) is CellType:
        if value is ABSENT:
            del container.cell_contents
        else:
            container.cell_contents = value
    elif value is ABSENT:
        del container[key]
    elif type(container) is list and key == len(container):
        container.append(value)
    else:
        container[key] = value


class Journal(Holder):
    """A traced array counts as the vector of slots that all of its views share."""

    def __init__(self, most_elements: int) -> None:
        """A store may have only so many elements, since each is noted by itself."""
        self._most_elements = most_elements
        self.containers: dict[int, Any] = {}
        #: The ids of those that are arrays.
        self.arrays: set[int] = set()
        #: What was in each location before any arm ran.
        self.originals: Writes = {}
        self._shown: Writes = {}

    def show(self, writes: Writes) -> None:
        """Undo the writes that show, and do these. Later ones are added to them."""
        if writes is self._shown:
            return
        if not self.originals:  # as in most branches
            self._shown = writes
            return
        for location in reversed(self._shown):
            write_entry(self.containers[location[0]], location[1], self.originals[location])
        self._shown = writes
        for (identity, key), value in writes.items():
            write_entry(self.containers[identity], key, value)

    def write(self, container: Any, key: Any, value: Any) -> None:
        """Set an entry, or a cell. A list's key is not negative, and may be its length."""
        location = id(container), key
        if location not in self.originals:
            self.originals[location] = read_entry(container, key)
            self.containers[id(container)] = container
        write_entry(container, key, value)
        self._shown[location] = value

    def store(self, slots: Any, key: Any, new: Any) -> None:
        """``slots[key] = new``"""
        if type(slots) is not np.ndarray:
            raise Unmergeable("stores through .flat")
        owner = owner_of(slots)
        flat = owner if owner.ndim == 1 else owner.ravel("K")
        if not flat.flags.c_contiguous or owner_of(flat) is not owner:
            raise Unmergeable("stores into an array of an unusual layout")
        if np.size(slots[key]) > self._most_elements:
            raise Unmergeable("stores a large array")
        self.arrays.add(id(owner))
        flat = self.containers.setdefault(id(owner), flat)
        places = _places(slots, key, owner)
        for place in places:
            self.originals.setdefault((id(owner), place), flat.item(place))
        slots[key] = new
        for place in places:
            self._shown[id(owner), place] = flat.item(place)


def _places(view: np.ndarray, key: Any, owner: np.ndarray) -> list[int]:
    """Where the elements of ``view[key]`` are in the memory of `owner`."""
    parts = key if type(key) is tuple else (key,)
    if view is owner or (view.size == owner.size and view.flags.c_contiguous):
        start = 0
    else:
        start = (view.ctypes.data - owner.ctypes.data) // view.itemsize
    # The whole array must not be numbered for the sake of one element or row of it.
    if len(parts) == view.ndim and all(type(part) in (int, np.int64) for part in parts):
        steps = zip(parts, view.shape, view.strides, strict=True)
        return [start + sum(int(i) % length * step for i, length, step in steps) // view.itemsize]
    places = start
    for axis, (length, step) in enumerate(zip(view.shape, view.strides, strict=True)):
        line = np.arange(length).reshape(-1, *[1] * (view.ndim - axis - 1))
        places = places + np.broadcast_to(line, view.shape)[key] * (step // view.itemsize)
    return np.ravel(places).tolist() if np.size(view[key]) else []
