"""The convolutions and filters of `scipy.signal`, on complex signals."""

import functools

from scipy import signal

from autodiff.library.complex_forms.linear_maps import admit_with, as_a_product, by_parts

admit_with(
    as_a_product,
    {
        signal.convolve: "IN1 IN2 mode method",
        signal.fftconvolve: "IN1 IN2 mode axes",
        signal.oaconvolve: "IN1 IN2 mode axes",
        signal.convolve2d: "IN1 IN2 mode boundary",
    },
)
admit_with(functools.partial(as_a_product, conjugated=1), {signal.correlate: "IN1 IN2 mode method"})
admit_with(by_parts, {signal.lfilter: "b a X axis", signal.sosfilt: "sos X axis"})
