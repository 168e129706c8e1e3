"""Which objects a function can store to, on any of its paths, found without running it.

A log that is appended to on a path that was never recorded is still the function's own state, and
so is a cache that is written only when it misses. So its bytecode is read with the real objects in
place of its names: ``self.log`` is that very list, and ``y[rows]`` is a copy and not ``y``.
"""

from autodiff.interception.stores.call_graph import stores_of
from autodiff.interception.stores.objects import Stores, holder_of

__all__ = ["Stores", "holder_of", "stores_of"]
