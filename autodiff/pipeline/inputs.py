"""Checks the points and vectors that users pass, and lays them out flat."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from autodiff.pipeline.tree_forms import LeafForm, TreeForm
from autodiff.pipeline.tree_forms import Shape as Shape
from autodiff.tracing.lifting import lift, map_leaves
from autodiff.tracing.traced import holds_traced
from autodiff.tracing.tracers import FLOAT, TracedArray, Tracer
from autodiff.tracing.ufuncs import convert
from autodiff.trees import TREES, Place, Structure, Trees, is_container

#: The shape of an array, or the form of a tree.
Form = Shape | TreeForm


def real_array(value: Any, name: str | Place) -> Any:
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


def flatten(value: Any, name: str | Place) -> tuple[Any, Shape]:
    """The array `value` as one contiguous vector, and its shape."""
    array = real_array(value, name)
    if isinstance(array, Tracer):
        return array.flatten(), array.shape
    flat = array.ravel()
    return flat if flat.flags.aligned else flat.copy(), array.shape


def flatten_leaves(tree: Any, name: str, trees: Trees = TREES) -> tuple[Any, Structure]:
    """The leaves of a tree end to end in a new vector, and the structure for a `TreeForm`."""
    vectors = []

    def label(leaf: Any, place: Place) -> LeafForm:
        vector, shape = flatten(leaf, place)
        vectors.append(vector)
        return LeafForm(shape, bool(shape) or isinstance(leaf, (np.ndarray, TracedArray)))

    structure = trees.take_apart(tree, name, label)[1]
    return _joined(vectors), structure


def _joined(vectors: list[Any]) -> Any:
    return np.concatenate([np.empty(0), *vectors])


def _is_array_like(value: Any) -> bool:
    """Whether it makes an array of numbers. Tracers stay out of the trial, or it might refuse."""

    def plain(leaf: Any) -> Any:
        return np.broadcast_to(0.0, np.shape(leaf)) if holds_traced([leaf]) else leaf

    trial = map_leaves(plain, value)
    try:
        real_array(trial, "x")
    except ValueError:
        return False
    except TypeError:
        return np.iscomplexobj(trial)
    return True


def _has_fields(value: Any) -> bool:
    """Whether it is a NamedTuple, or a nest of lists and tuples with one in it."""
    if type(value) in (list, tuple):
        return any(map(_has_fields, value))
    return isinstance(value, tuple) and is_container(value)


#: Inside a tree, lists and tuples of numbers are arrays, but NamedTuples keep their fields.
_POINTS = Trees(lambda part: is_container(part) and (_has_fields(part) or not _is_array_like(part)))


def _with_arrays(value: Any, name: str) -> Any:
    """`value` as an array if it can be one. A mapping becomes a dict of such values."""
    if isinstance(value, Mapping):
        return {key: _with_arrays(entry, f"{name}[{key!r}]") for key, entry in value.items()}
    if value is None or isinstance(value, str):
        return value
    return value if is_container(value) and not _is_array_like(value) else real_array(value, name)


def flatten_tree(value: Any, name: str) -> tuple[Any, Form]:
    """`flatten` for the point of a gradient, which is a tree unless it can be an array."""
    point = _with_arrays(value, name)
    if not is_container(point):
        return flatten(point, name)
    flat, structure = flatten_leaves(point, name, _POINTS)
    if not (form := TreeForm(structure)).leaves and TREES.leaves(point):
        raise TypeError(f"{name} must hold real numbers, but is {value!r}")
    return flat, form


def flatten_like(value: Any, form: Form, name: str) -> Any:
    """`value` as one contiguous vector, or a ValueError if it has another form."""
    if type(value) is np.ndarray and value.dtype is FLOAT and value.shape == form:
        flat = value.ravel()
        if flat.flags.aligned:
            return flat
    if isinstance(form, TreeForm):
        return _joined([flatten_like(*part) for part in form.parts(value, name)])
    flat, shape = flatten(value, name)
    if shape != form:
        raise ValueError(f"expected {name} of shape {form}, received shape {shape}")
    return flat


def size_of(form: Form) -> int:
    return form.size if isinstance(form, TreeForm) else math.prod(form)


def unflatten(flat: Any, form: Form, *, scalars: bool = False) -> Any:
    """The inverse of `flatten`, in views. With `scalars`, what has no axes is a NumPy scalar."""
    if isinstance(form, TreeForm):
        return form.structure.rebuild(
            unflatten(flat[span], leaf.shape, scalars=scalars)
            if leaf.is_array or scalars
            else as_number(flat[span])
            for leaf, span in zip(form.leaves, form.spans, strict=True)
        )
    if not form and (scalars or isinstance(flat, Tracer)):
        return flat[0]
    return flat if len(form) == 1 else flat.reshape(form)


def flatten_rows(xs: Any, form: Form, name: str = "xs") -> Any:
    """A matrix with a flat point in each row. In a tree, each leaf has the rows."""
    if isinstance(form, TreeForm):
        parts = [flatten_rows(*part) for part in form.parts(xs, name)]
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
    """The inverse of `flatten_rows`, with the axes of `shape` after that of the rows."""
    if not isinstance(form, TreeForm):
        return rows.reshape(len(rows), *shape, *form)
    return form.structure.rebuild(
        unflatten_rows(np.ascontiguousarray(rows[:, span]), shape, leaf.shape)
        for leaf, span in zip(form.leaves, form.spans, strict=True)
    )


def stored_form(form: Form) -> Any:
    """What a pickle holds for a form. It names no class of ours."""
    return form.stored() if isinstance(form, TreeForm) else form


def loaded_form(stored: Any) -> Form:
    """The inverse of `stored_form`."""
    return stored if isinstance(stored, tuple) else TreeForm.loaded(stored)


def check_out(out: Any, form: Form) -> None:
    """Raise ValueError unless `out` is None or can hold a result of this form."""
    if out is not None:
        for part in form.parts(out, "out") if isinstance(form, TreeForm) else [(out, form, "out")]:
            _check_array(*part)


def _check_array(out: Any, shape: Shape, name: str) -> None:
    if not isinstance(out, (np.ndarray, Tracer)) or out.shape != shape or out.dtype != FLOAT:
        received = (
            f"{out.dtype} of shape {out.shape}" if hasattr(out, "dtype") else type(out).__name__
        )
        raise ValueError(
            f"expected {name} to be a float64 array of shape {shape}, received {received}"
        )
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError(f"expected {name} to be writable, received a read-only array")


def deliver(flat: Any, form: Form, out: Any) -> Any:
    """The result in its form, in `out` if that is given."""
    if out is None:
        return unflatten(flat, form)
    check_out(out, form)
    if isinstance(form, TreeForm):
        for (array, shape, _), span in zip(form.parts(out, "out"), form.spans, strict=True):
            array[...] = unflatten(flat[span], shape)
    else:
        out[...] = unflatten(flat, form)
    return out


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
