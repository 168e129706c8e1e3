"""Draws and what goes with them, as ArviZ's groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Groups = dict[str, dict[str, np.ndarray]]


def arviz_data(
    groups: Groups,
    coords: Mapping[str, Any] | None,
    dims: Mapping[str, Sequence[str]] | None,
    attributes: Mapping[str, Any],
) -> Any:
    """An ``xarray.DataTree`` on ArviZ 1, and an ``InferenceData`` on earlier versions."""
    groups = {title: group for title, group in groups.items() if group}
    names = dict.fromkeys(name for group in groups.values() for name in group)
    if taken := sorted({"chain", "draw"} & names.keys()):
        raise ValueError(f"ArviZ keeps the names {taken} for its axes: rename the quantity")
    if unknown := [name for name in dims or () if name not in names]:
        known = [name for name in names if name not in groups.get("sample_stats", ())]
        raise ValueError(f"dims names {unknown}, but the quantities are {known}")
    try:
        import arviz
    except ModuleNotFoundError as error:
        error.add_note("to_arviz needs ArviZ: pip install arviz")
        raise
    # ArviZ 0.x also accepts one dict of groups, but takes it for the posterior.
    if arviz.__version__.startswith("0."):
        data = arviz.from_dict(**groups, coords=coords, dims=dims)
    else:
        data = arviz.from_dict(groups, coords=coords, dims=dims)
    for title in groups:
        data[title].attrs.update(attributes)
    return data
