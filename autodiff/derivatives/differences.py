"""`check_gradient`: the gradient against finite differences of the plain function."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.derivatives.functions import gradient
from autodiff.derivatives.inputs import Form, flatten, flatten_like, size_of, unflatten

_STEPS = 10.0 ** -np.arange(2, 8.5, 0.5)
_EPSILON = np.finfo(float).eps


def _entry_name(form: Form, index: int) -> str:
    if not isinstance(form, dict):
        return f"[{', '.join(map(str, np.unravel_index(index, form)))}]" if form else ""
    for key, part in form.items():
        if index < size_of(part):
            return f"[{key!r}]{_entry_name(part, index)}"
        index -= size_of(part)
    raise IndexError(index)


def _slope(along: Callable[[float], float], at: float) -> tuple[float, float]:
    """A fourth-order difference, at the step where it is steadiest, and a bound on its error."""
    best = previous = np.nan
    least = np.inf
    for step in [*(max(abs(at), 1) * _STEPS), *(abs(at) * _STEPS if 0 < abs(at) < 1e-2 else ())]:
        try:
            far_left, left, right, far_right = values = [
                along(at + k * step) for k in (-2, -1, 1, 2)
            ]
        except (ValueError, ArithmeticError):  # beyond the edge of the domain
            continue
        slope = (8 * (right - left) - (far_right - far_left)) / (12 * step)
        error = abs(slope - previous) + 4 * _EPSILON * max(map(abs, values)) / step
        if error < least:
            best, least = slope, error
        elif error > 100 * least and abs(at) >= 1e-2:
            break
        previous = slope
    return best, least


def check_gradient(
    f: Callable[..., Any], x: Any, *, args: Sequence[Any] = (), rtol: float = 1e-6
) -> None:
    """Compare `gradient` with finite differences of the plain `f`. It is thread-safe.

    Use it on a function with a `primitive`, whose rule nothing else checks.

    Parameters
    ----------
    f, x, args
        As for `gradient`.
    rtol : float, optional
        How far an entry may be off, as a share of itself, beyond the differences' own error.

    Raises
    ------
    AssertionError
        With the worst entry, if any is further off than that, or is not finite.

    Examples
    --------
    >>> check_gradient(lambda x: np.sum(np.sin(x)), [1.0, 2.0])
    """
    if not 0 < rtol < np.inf:
        raise ValueError(f"expected a positive rtol, received {rtol!r}")
    flat, form = flatten(x, "x", dicts=True)
    exact = flatten_like(gradient(f, x, args=args), form, "the gradient")

    def along(index: int) -> Callable[[float], float]:
        def value(coordinate: float) -> float:
            point = flat.copy()
            point[index] = coordinate
            return float(f(unflatten(point, form, scalars=True), *args))

        return value

    with np.errstate(all="ignore"):
        slopes, errors = (
            np.array([_slope(along(k), at) for k, at in enumerate(flat)]).reshape(-1, 2).T
        )
        miss = np.abs(exact - slopes)
        excess = np.where(miss == 0, 0, miss / (rtol * np.abs(slopes) + 4 * errors))
    excess[np.isnan(excess)] = np.inf
    if (excess > 1).any():
        worst = int(np.argmax(excess))
        raise AssertionError(
            f"The gradient differs from finite differences in {np.sum(excess > 1)} of {len(flat)} "
            f"entries. The worst is x{_entry_name(form, worst)}: {exact[worst]:.10g}, against "
            f"{slopes[worst]:.10g} +- {errors[worst]:.1g}."
        )
