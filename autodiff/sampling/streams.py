"""Independent random streams from one seed."""

from typing import Any

import numpy as np


def seed_sequence(seed: Any) -> np.random.SeedSequence:
    """The option `seed`, checked. A Generator is drawn from."""
    if isinstance(seed, np.random.SeedSequence):
        return seed
    if isinstance(seed, np.random.Generator):
        seed = seed.integers(2**63, size=2)
    try:
        return np.random.SeedSequence(seed)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"seed must be a non-negative integer, a SeedSequence or a Generator, got {seed!r}"
        ) from None


def stream(seed: np.random.SeedSequence, *key: int) -> np.random.Generator:
    """The stream with this key, which does not depend on what others there are."""
    # `spawn` would change the caller's sequence, which then would not give the same draws again.
    child = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key))
    return np.random.Generator(np.random.PCG64(child))
