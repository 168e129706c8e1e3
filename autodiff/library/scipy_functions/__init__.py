"""SciPy's functions, written in terms of the primitives.

Each module is imported only once the process has imported the part of SciPy that it stands in for.
"""

from autodiff.tracing.registry import register_late

for _library, _module in (
    ("special", "special_ufuncs"),
    ("special", "special_composites"),
    ("special", "special_bessel"),
    ("special", "special_distributions"),
    ("special", "special_elliptic"),
    ("special", "special_faddeeva"),
    ("special", "special_noncentral"),
    ("special", "special_polynomials"),
    ("special", "special_zeta"),
    ("fft", "fourier_transforms"),
    ("linalg", "linalg"),
    ("sparse", "sparse"),
    ("spatial.distance", "distance"),
    ("integrate", "integrate"),
    ("interpolate", "interpolate"),
    ("ndimage", "image_filters"),
    ("ndimage", "resampling"),
    ("signal", "convolutions"),
    ("signal", "recursive_filters"),
    ("optimize", "optimize"),
    ("stats", "stats"),
):
    register_late(f"scipy.{_library}", f"{__name__}.{_module}")
