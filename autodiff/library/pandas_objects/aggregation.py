"""Reductions and sums of a traced pandas object, which skip NaN as pandas' own do."""

from typing import Any

import numpy as np

from autodiff.library.pandas_objects.stand_in import (
    PANDAS,
    Labelled,
    blank,
    is_nullable,
    numbers_of,
    require_no_na,
    shaped_like,
    unsupported,
)

#: What takes the place of a NaN that is skipped.
_NEUTRAL = {"sum": 0.0, "any": 0.0, "prod": 1.0, "all": 1.0, "min": np.inf, "max": -np.inf}
REDUCTIONS = (*_NEUTRAL, "mean", "var", "std")


def axis_number(axis: Any) -> int:
    """The number for one of pandas' names of an axis."""
    return 1 if axis in (1, "columns") else 0


def reduce(name: str, data: Labelled, axis: Any = 0, **options: Any) -> Any:
    """``data.sum(axis, **options)``, or another of the `REDUCTIONS`."""
    if unknown := options.keys() - {"skipna", "ddof"}:
        unsupported(f"{name} of a traced pandas object with {min(unknown)}=", data)
    if data._categorical and name in ("min", "max"):
        unsupported(f"{name} of a categorical column", data)
    model = getattr(blank(data), name)(axis=axis, **options)
    skipna = options.get("skipna", True)
    if not skipna:
        require_no_na(f"{name} with skipna=False", data)
    if data.empty and not is_nullable(data):
        return model
    # What a frame does for axis=None depends on the version of pandas.
    along = axis_number(axis) if isinstance(model, PANDAS) else None
    result = _reduced(name, numbers_of(data), along, skipna, options.get("ddof", 1))
    return shaped_like(result, model, data)


def _reduced(name: str, values: Any, axis: int | None, skipna: bool, ddof: Any) -> Any:
    skips = skipna and values.dtype.kind == "f"
    present = ~np.isnan(values) if skips else np.ones(values.shape, bool)
    count = present.sum(axis)
    if name in ("var", "std"):
        if skips:
            mean = _reduced("mean", values, axis, skipna, ddof)
            deviations = values - (mean if axis is None else np.expand_dims(mean, axis))
            variance = np.where(present, deviations**2, 0.0).sum(axis) / (count - ddof)
            result = variance if name == "var" else np.sqrt(variance)
        else:
            result = getattr(np, name)(values, axis, ddof=ddof)
        return np.where(count > ddof, result, np.nan)[()]
    if not skips:
        return getattr(np, name)(values, axis)
    if name == "mean":
        return np.where(present, values, 0.0).sum(axis) / count
    filled = np.where(present, values, _NEUTRAL[name])
    if name in ("min", "max"):
        extreme = getattr(np, name)(filled, axis) if values.size else np.nan
        return np.where(count > 0, extreme, np.nan)[()]
    return getattr(np, name)(filled, axis)


def cumsum(data: Labelled, axis: Any = None) -> Any:
    model = blank(data).cumsum(axis)
    values, along = numbers_of(data), axis_number(axis)
    if values.dtype.kind == "f":
        missing = np.isnan(values)
        sums = np.where(missing, np.nan, np.cumsum(np.where(missing, 0.0, values), along))
    else:
        sums = np.cumsum(values, along)
    return shaped_like(sums, model, data)
