"""The disk cache of compiled kernels: one checksummed file each, named by all that shaped it.

Numba's own cache (``cache=True``) is not used, because it can run the wrong code in two ways.
Closures made from one function share an index there, and processes that fill it at the same time
can leave one closure's entry pointing at another's machine code. And it looks for changes only in
the file that defines a kernel, so it keeps stale code when a helper from another file is edited.

Here there is no index. A file's name is a hash of the kernel's name, the toolchain, and every
source file that could be inlined into it. A file is written whole and then renamed, so processes
may fill the cache together. Any failure to read or write only costs a compile.
"""

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Folders whose code can be inlined into any kernel.
_SHARED_SOURCES = ("native", "rules", "tape", "passes", "kernels")


def folder() -> Path | None:
    """Where kernels are kept, or None if this user has no home."""
    if chosen := os.environ.get("AUTODIFF_CACHE_DIR"):
        return Path(chosen)
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    try:
        return Path(os.environ.get(variable) or Path.home() / ".cache") / "numba-autodiff"
    except RuntimeError:
        return None


@functools.cache
def _source_digest(subpackage: str) -> str | None:
    paths = sorted((_PACKAGE / subpackage).rglob("*.py"))
    if not paths:
        return None
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()


def path_for(module: str, name: str, toolchain: object) -> Path | None:
    """The file for one kernel, or None if it cannot be cached.

    That is so without a cache folder, and for a kernel whose source files are not found in a folder
    of this package, since a change to them would go unnoticed.
    """
    package, _, rest = module.partition(".")
    root, own = folder(), rest.partition(".")[0]
    if root is None or package != _PACKAGE.name or _source_digest(own) is None:
        return None
    sources = [_source_digest(part) for part in (*_SHARED_SOURCES, own)]
    key = hashlib.sha256(repr((module, name, sys.version, toolchain, sources)).encode())
    return root / f"{name}-{key.hexdigest()[:32]}.kernel"


def read(path: Path) -> bytes | None:
    """What `write` stored there, or None if it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return payload if hashlib.sha256(payload).digest() == checksum else None


def write(path: Path, payload: bytes) -> None:
    """Store `payload` atomically, if the folder allows it."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".draft")
        try:
            with open(descriptor, "wb") as file:
                file.write(hashlib.sha256(payload).digest() + payload)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
