"""The adapter for walnutpie, whose threads call the C function without the GIL."""

import ctypes
from typing import Any

from autodiff.interop.common import (
    Witness,
    raising_error_of,
    require,
    starting_points,
)
from autodiff.sampling.target import Target


def sample_walnutpie(
    problem: Any,
    *,
    dimension: int | None = None,
    draws: int = 1000,
    warmup: int = 500,
    chains: int = 4,
    seed: int | None = None,
    init: Any = None,
    **options: Any,
) -> list[Any]:
    """Sample with walnutpie, on a thread for each chain. Threads may call this at once.

    The named options are those of `autodiff.sample`. Any others go to ``walnuts_pyfunc``; lower
    its ``min_warmup_iter`` or ``min_sampling_iter`` to let it stop early.

    Returns
    -------
    list of ndarray
        The unconstrained draws of each chain, of shape ``(draws, dimension)``.
    """
    walnutpie = require("walnutpie")
    target = Target(problem, dimension)
    inits = starting_points(target, init, seed, chains)
    source: Any
    if target.native:
        source = target.problem.c_function()
        density = walnutpie.logp_cfunc_type(source.address), ctypes.c_void_p(source.data)
    else:
        source = Witness()
        density = source.density(target)
    lengths = {
        "min_warmup_iter": warmup,
        "max_warmup_iter": warmup,
        "min_sampling_iter": draws,
        "max_sampling_iter": draws,
    }
    with raising_error_of(source):
        return walnutpie.walnuts_pyfunc(
            density, inits=inits, num_chains=chains, seed=seed, **(lengths | options)
        )
