"""The draws of a finished run."""

from collections.abc import Iterator, KeysView, Mapping, Sequence
from typing import Any, Self

import numpy as np

from autodiff.configs import pickles
from autodiff.sampling.summary import SamplingSummary, summarise


class SamplingResult:
    """What `autodiff.sample` returns. Threads may share it.

    ``result[name]`` is a parameter's constrained draws, of shape ``(chains, draws, *shape)``. A
    problem without named parameters has the one name ``"x"``. The result holds only arrays, so its
    pickle opens without the model.

    Attributes
    ----------
    positions : ndarray
        The unconstrained draws, of shape ``(chains, draws, dimension)``.
    stats : dict of ndarray
        For each draw: ``lp``, ``energy``, ``energy_error``, ``acceptance_rate``, ``step_size``,
        ``n_steps``, ``tree_depth``, ``diverging`` and ``reached_max_treedepth``.
    warmup : int
        The iterations that each chain spent on tuning. Their draws are not kept.
    warmup_steps : ndarray
        The gradients that each chain evaluated in those iterations.
    interrupted : bool
        Whether Ctrl-C cut the run short.

    Examples
    --------
    >>> import autodiff as ad
    >>> result = ad.sample(lambda x: -0.5 * x @ x, dimension=3, seed=1)
    >>> result["x"].shape, result.stats["lp"].shape
    ((4, 1000, 3), (4, 1000))
    """

    positions: np.ndarray
    stats: dict[str, np.ndarray]
    warmup: int
    warmup_steps: np.ndarray
    interrupted: bool

    def __init__(self) -> None:
        raise TypeError("a SamplingResult comes from autodiff.sample")

    @classmethod
    def _of(cls, **fields: Any) -> Self:
        """A result with the fields that `__getstate__` lists."""
        result = object.__new__(cls)
        result.__setstate__({"format": pickles.FORMAT, **fields})
        return result

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._variables:
            raise KeyError(f"{name!r} is not among the parameters {list(self)}")
        return self._variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def keys(self) -> KeysView[str]:
        """The names of the parameters, so that ``dict(result)`` and ``f(**result)`` work."""
        return self._variables.keys()

    def summary(self, *, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> SamplingSummary:
        """A table of the constrained parameters.

        Its columns are ``mean``, ``sd``, the `quantiles` (named like ``"5%"``), ``mcse_mean``,
        ``ess_bulk``, ``ess_tail`` and the rank-normalised split ``r_hat``.
        """
        return summarise(self._variables, quantiles)

    def to_arviz(
        self,
        *,
        coords: Mapping[str, Any] | None = None,
        dims: Mapping[str, Sequence[str]] | None = None,
    ) -> Any:
        """The groups ``posterior`` and ``sample_stats``, with ArviZ's `coords` and `dims`.

        ArviZ 1 gives an ``xarray.DataTree``, and earlier versions an ``InferenceData``.
        """
        if taken := sorted({"chain", "draw"} & self.keys()):
            raise ValueError(f"ArviZ keeps the names {taken} for its axes: rename the parameter")
        try:
            import arviz
        except ModuleNotFoundError as error:
            error.add_note("to_arviz needs ArviZ: pip install arviz")
            raise
        groups = {"posterior": dict(self._variables), "sample_stats": dict(self.stats)}
        # ArviZ 0.x also accepts one dict of groups, but takes it for the posterior.
        if arviz.__version__.startswith("0."):
            data = arviz.from_dict(**groups, coords=coords, dims=dims)
        else:
            data = arviz.from_dict(groups, coords=coords, dims=dims)
        for group in groups:
            data[group].attrs.update(inference_library="autodiff", tuning_steps=self.warmup)
        return data

    def __repr__(self) -> str:
        chains, draws, _ = self.positions.shape
        shapes = (f"{name}{list(self[name].shape[2:]) or ''}" for name in self)
        notes = f"{self.stats['diverging'].sum()} divergences" + ", interrupted" * self.interrupted
        return f"<SamplingResult: {chains} chains of {draws} draws of {', '.join(shapes)}; {notes}>"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": pickles.FORMAT,
            "positions": self.positions,
            "variables": self._variables,
            "stats": self.stats,
            "warmup": self.warmup,
            "warmup_steps": self.warmup_steps,
            "interrupted": self.interrupted,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.check_format(state)
        self.positions, self.stats = state["positions"], state["stats"]
        self._variables: dict[str, np.ndarray] = state["variables"]
        self.warmup, self.warmup_steps = state["warmup"], state["warmup_steps"]
        self.interrupted = state["interrupted"]
