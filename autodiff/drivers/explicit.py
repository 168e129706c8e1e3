"""One attempt at a step of an explicit Runge-Kutta pair."""

from autodiff.drivers.routines import driver
from autodiff.drivers.stepper import (
    combine,
    find_rates,
    find_scales,
    method_at,
    norm,
    stage,
    stepper_at,
)
from autodiff.native.memory import floats_at


@driver
def attempt_explicit(address: int) -> int:
    """The state of the last stage is the new one. The others need only what the rates depend on."""
    s = stepper_at(address)
    method, h = method_at(s.method), s.t_new - s.t
    count = method.last + 1
    for k in range(1, count):
        node, size = floats_at(method.nodes)[k], s.size if k == method.last else s.coupled
        combine(s, s.y_new, size, s.y, h, method.weights, k, k)
        find_rates(s, s.t_new if node == 1 else s.t + node * h, s.y_new, stage(s, k))
    combine(s, s.spare, s.size, s.zeros, h, method.errors, 0, count)
    if method.is_tempered:
        combine(s, s.other_spare, s.size, s.zeros, h, method.errors, 1, count)
    find_scales(s)
    s.error = norm(s, s.spare, s.other_spare if method.is_tempered else s.zeros)
    return 0
