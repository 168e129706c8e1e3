"""Checks the points and vectors that users pass, and lays them out flat."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from autodiff.tracing.lifting import lift
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import FLOAT, Tracer
from autodiff.tracing.ufuncs import convert

Shape = tuple[int, ...]
#: The shape of an array, or of each entry in a dict of them.
Form = Shape | dict[Any, "Form"]


def real_array(value: Any, name: str) -> Any:
    """`value` as an array of doubles, which may be the user's own; or as a tracer if it is one."""
    if type(value) is np.ndarray and value.dtype is FLOAT:
        return value
    if holds_traced([value]):
        return convert(lift(value), FLOAT)
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} must not be a masked array, whose mask would be lost")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None
    if array.dtype == object and holds_traced(array.flat):
        return convert(lift(array), FLOAT)
    numbers = array.dtype == object and all(
        hasattr(entry, "__float__") and not np.iscomplexobj(entry) for entry in array.flat
    )
    if array.dtype.kind not in "biuf" and not numbers:
        raise TypeError(
            f"{name} must hold real numbers, but is a {type(value).__name__} of dtype {array.dtype}"
        )
    return array.astype(FLOAT, copy=False)


def flatten(value: Any, name: str, *, dicts: bool = False) -> tuple[Any, Form]:
    """`value` as one contiguous vector, and its form."""
    if dicts and isinstance(value, Mapping):
        parts = {
            key: flatten(entry, f"{name}[{key!r}]", dicts=True) for key, entry in value.items()
        }
        flat = np.concatenate([np.empty(0), *(vector for vector, _ in parts.values())])
        return flat, {key: form for key, (_, form) in parts.items()}
    array = real_array(value, name)
    if isinstance(array, Tracer):
        return array.flatten(), array.shape
    flat = array.ravel()
    return flat if flat.flags.aligned else flat.copy(), array.shape


def flatten_like(value: Any, form: Form, name: str) -> Any:
    """`value` as one contiguous vector, or a ValueError if it has another form."""
    if type(value) is np.ndarray and value.dtype is FLOAT and value.shape == form:
        flat = value.ravel()
        if flat.flags.aligned:
            return flat
    if isinstance(form, dict):
        if not isinstance(value, Mapping) or value.keys() != form.keys():
            received = list(value) if isinstance(value, Mapping) else type(value).__name__
            raise ValueError(
                f"expected {name} to be a dict with keys {list(form)}, received {received}"
            )
        parts = [flatten_like(value[key], form[key], f"{name}[{key!r}]") for key in form]
        return np.concatenate([np.empty(0), *parts])
    flat, shape = flatten(value, name)
    if shape != form:
        raise ValueError(f"expected {name} of shape {form}, received shape {shape}")
    return flat


def size_of(form: Form) -> int:
    return sum(map(size_of, form.values())) if isinstance(form, dict) else math.prod(form)


def unflatten(flat: Any, form: Form, *, scalars: bool = False) -> Any:
    """The inverse of `flatten`. With `scalars`, what has no axes is not an array."""
    if not isinstance(form, dict):
        if not form and (scalars or isinstance(flat, Tracer)):
            return flat[0]
        return flat if len(form) == 1 else flat.reshape(form)
    entries, start = {}, 0
    for key, part in form.items():
        entries[key] = unflatten(
            flat[start : (start := start + size_of(part))], part, scalars=scalars
        )
    return entries


def flatten_rows(xs: Any, form: Form, name: str = "xs") -> Any:
    """A matrix with a flat point in each row."""
    if isinstance(form, dict):
        if not isinstance(xs, Mapping) or xs.keys() != form.keys():
            raise ValueError(f"expected {name} to be a dict with keys {list(form)}")
        parts = [flatten_rows(xs[key], form[key], f"{name}[{key!r}]") for key in form]
        if len(counts := {len(part) for part in parts}) != 1:
            raise ValueError(f"expected one number of rows in {name}, received {sorted(counts)}")
        return np.hstack(parts)
    array = real_array(xs, name)
    if array.shape[1:] != form or not array.ndim:
        raise ValueError(f"expected {name} with rows of shape {form}, received shape {array.shape}")
    rows = array if array.ndim == 2 else array.reshape(len(array), size_of(form))
    if type(rows) is not np.ndarray:
        return rows if len(rows) else np.empty(rows.shape)
    flags = rows.flags
    return rows if flags.c_contiguous and flags.aligned else rows.copy()


def unflatten_rows(rows: Any, shape: Shape, form: Form) -> Any:
    if not isinstance(form, dict):
        return rows.reshape(len(rows), *shape, *form)
    ends = np.cumsum([size_of(part) for part in form.values()])
    parts = zip(form.items(), np.split(rows, ends[:-1], axis=1), strict=True)
    return {
        key: unflatten_rows(np.ascontiguousarray(part), shape, inner)
        for (key, inner), part in parts
    }


def flatten_tree(value: Any, name: str) -> tuple[Any, Form]:
    """`flatten` for the point of a gradient."""
    return flatten(value, name, dicts=True)


def stored_form(form: Form) -> Any:
    """What a pickle holds for a form."""
    return form


def loaded_form(stored: Any) -> Form:
    """The inverse of `stored_form`."""
    return stored


def check_out(out: Any, form: Form) -> None:
    """Raise ValueError unless `out` is None or can hold a result of this form."""
    if out is None:
        return
    if isinstance(form, dict):
        if not isinstance(out, Mapping) or out.keys() != form.keys():
            raise ValueError(f"expected out to be a dict with keys {list(form)}, received {out!r}")
        for key, part in form.items():
            check_out(out[key], part)
    elif not isinstance(out, (np.ndarray, Tracer)) or out.shape != form or out.dtype != FLOAT:
        received = (
            f"{out.dtype} of shape {out.shape}" if hasattr(out, "dtype") else type(out).__name__
        )
        raise ValueError(f"expected out to be a float64 array of shape {form}, received {received}")
    elif isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("expected out to be writable, received a read-only array")


def deliver(flat: Any, form: Form, out: Any) -> Any:
    """The result in its form, in `out` if that is given."""
    result = unflatten(flat, form)
    if out is None:
        return result
    check_out(out, form)
    _copy_into(out, result)
    return out


def _copy_into(out: Any, result: Any) -> None:
    if isinstance(result, dict):
        for key, entry in result.items():
            _copy_into(out[key], entry)
    else:
        out[...] = result


def as_number(flat: Any) -> Any:
    """The one entry of a flat result, as a float unless it is traced."""
    return flat.item() if type(flat) is np.ndarray else flat[0]


def require_scalar(shape: Shape) -> None:
    if shape:
        raise ValueError(
            f"expected f to return a scalar, received shape {shape}: sum it, or use a Jacobian"
        )


def checked_args(args: Any) -> tuple[Any, ...]:
    if not isinstance(args, (tuple, list)):
        raise ValueError(f"expected args to be a tuple, received {type(args).__name__}: write (a,)")
    return tuple(args)
