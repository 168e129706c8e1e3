"""Sends a config, or whatever holds one, to the workers of other processes."""

import collections
import contextvars
import hashlib
import pickle
from typing import Any

from autodiff.parallel.locks import ProcessLock

#: Whether the pickle being made is for a worker, which must record the very same tapes.
for_a_worker = contextvars.ContextVar("for_a_worker", default=False)

_MOST_OPEN = 8
_lock = ProcessLock()
_opened: collections.OrderedDict[bytes, Any] = collections.OrderedDict()


class Parcel:
    """An object in a form that any executor can send, even if its function has no source.

    Each process opens equal parcels once, and so records once. Its threads share what is inside.
    """

    def __init__(self, content: Any) -> None:
        import cloudpickle

        # The flag is set in a copy of the context, so that Ctrl-C cannot leave it on.
        context = contextvars.copy_context()
        context.run(for_a_worker.set, True)
        self._payload: bytes = context.run(cloudpickle.dumps, content)
        self._key = hashlib.sha256(self._payload).digest()

    def open(self) -> Any:
        with _lock.here():
            if self._key not in _opened:
                _opened[self._key] = pickle.loads(self._payload)
                if len(_opened) > _MOST_OPEN:
                    _opened.popitem(last=False)
            _opened.move_to_end(self._key)
            return _opened[self._key]
