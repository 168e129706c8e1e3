"""How large a recording may grow, and how many paths a config keeps."""

import contextlib
import contextvars
import numbers
from collections.abc import Iterator
from typing import NamedTuple


class Limits(NamedTuple):
    tape_bytes: int = 1 << 30
    paths: int = 256


_DEFAULTS = Limits()
current_limits = contextvars.ContextVar("autodiff.limits", default=_DEFAULTS)


@contextlib.contextmanager
def limits(*, tape_bytes: int | None = None, paths: int | None = None) -> Iterator[None]:
    """Change the limits for recordings made in this block, on this thread or task.

    A config keeps the limits under which it was built.

    Parameters
    ----------
    tape_bytes : int, optional
        The most that one recording may take. A scalar operation counts 128 bytes, an array
        operation 512 and 8 more for each element, and a branch 896. Captured data does not count.
        The default is 1 GiB.
    paths : int, optional
        How many paths through a function's branches a config keeps. Beyond that, it forgets the
        oldest but the first. The default is 256.

    Examples
    --------
    >>> import autodiff as ad
    >>> with ad.limits(tape_bytes=4 * 2**30):
    ...     ad.derivative(lambda t: t**2, 3.0)
    6.0
    """
    given = {"tape_bytes": tape_bytes, "paths": paths}
    changes = {name: limit for name, limit in given.items() if limit is not None}
    for name, limit in changes.items():
        if isinstance(limit, bool) or not isinstance(limit, numbers.Integral) or limit < 1:
            raise ValueError(f"expected a positive integer for {name}, received {limit!r}")
    token = current_limits.set(current_limits.get()._replace(**changes))
    try:
        yield
    finally:
        current_limits.reset(token)
