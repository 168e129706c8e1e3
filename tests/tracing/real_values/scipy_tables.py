"""Calls of SciPy's tables, image filters, convolutions in several dimensions and banded solvers."""

import numpy as np
from hypothesis import strategies as st
from scipy import interpolate, linalg, ndimage, signal
from scipy.sparse.linalg import spsolve
from tracing.real_values.cases import Case, example
from tracing.real_values.scipy_others import KNOTS, POINTS, VALUES, at_points, nan_unless_finite

either, one_of = st.booleans(), st.sampled_from
#: For what solves a system or adds terms of both signs, in another order than SciPy does.
LINEAR = {"normwise": True, "finite": True, "decades": 50}
ACROSS, TABLE = np.array([-2.0, -0.5, 0, 1, 2.5]), example(6, 5)
TCK = interpolate.splrep(KNOTS, VALUES)
SURFACE = interpolate.RectBivariateSpline(KNOTS, ACROSS, TABLE)
degrees, extensions, orders = one_of([1, 2, 3]), one_of([0, 1, 2, 3]), one_of([0, 1])


def integral(make, name, values, *ends):
    """A short one is the difference of two long ones, so its error goes by the values."""
    return np.append(getattr(make(KNOTS, values), name)(*ends), values)


def splint(c, a, b):
    return np.append(interpolate.splint(a, b, (TCK[0], c, 3)), c)


def fitted(make, values, points, *args, **options):
    return make(KNOTS, values, *args, **options)(points)


def antiderivative(values, points):
    return interpolate.CubicSpline(KNOTS, values).antiderivative()(points)


def surface(values, x, y, grid):
    return interpolate.RectBivariateSpline(KNOTS, ACROSS, values)(x, y, grid=grid)


def table(values, points, method, **options):
    """Traced values in single precision are widened as the table is made."""
    made = interpolate.RegularGridInterpolator((KNOTS, ACROSS), values, method, **options)
    return made(points).astype(float)


def spline_of_table(values, points):
    made = interpolate.RegularGridInterpolator((KNOTS, ACROSS), values)
    return made._construct_spline("cubic", spsolve)(points)


def tensor_spline(values, points):
    return interpolate.NdBSpline((np.arange(9.0) - 4, np.arange(7.0) - 3), values, (2, 1))(points)


ends = example(), example(seed=1)
TABLES = [
    case.where(**LINEAR)
    for case in (
        Case(lambda c, x, *settings: interpolate.splev(x, (TCK[0], c, 3), *settings), TCK[1],
             POINTS, orders, extensions).where(name="splev"),
        Case(splint, TCK[1], *ends),
        Case(lambda y, k: interpolate.splrep(KNOTS, y, k=k)[1][:6], VALUES, degrees).where(
            name="splrep"),
        Case(integral, interpolate.CubicSpline, "integrate", VALUES, *ends),
        Case(integral, interpolate.make_interp_spline, "integrate", VALUES, *ends),
        Case(integral, interpolate.InterpolatedUnivariateSpline, "integral", VALUES, *ends),
        Case(antiderivative, VALUES, POINTS),
        Case(fitted, interpolate.UnivariateSpline, VALUES, POINTS, k=degrees, s=0),
        Case(fitted, interpolate.LSQUnivariateSpline, VALUES, POINTS, [0.2], k=degrees),
        Case(fitted, interpolate.CubicHermiteSpline, VALUES, POINTS, example(6, seed=3)),
        Case(fitted, interpolate.PchipInterpolator, VALUES, POINTS),
        Case(fitted, interpolate.Akima1DInterpolator, VALUES, POINTS),
        Case(lambda x, y: SURFACE.ev(x, y), POINTS, example()).where(name="ev"),
        Case(surface, TABLE, POINTS, POINTS / 2, either),
        Case(at_points, SURFACE.partial_derivative(1, 0), POINTS, POINTS / 2),
        Case(lambda x, y, dx: interpolate.bisplev(x, y, (*SURFACE.tck, 3, 3), dx), POINTS,
             POINTS[2:], orders).where(name="bisplev"),
        Case(table, TABLE, example(4, 2), one_of(["linear", "nearest"]), bounds_error=either,
             fill_value=one_of([None, 0.5])),
        Case(table, TABLE, example(4, 2) / 2, "cubic", solver=spsolve),
        Case(lambda values, x, y: interpolate.interpn((KNOTS, ACROSS), values, (x, y)), TABLE,
             example(3) / 2, example()).where(name="interpn"),
        Case(spline_of_table, TABLE, example(4, 2)),
        Case(interpolate._rgi._ndim_coords_from_arrays, (example(3, 1), example(2))),
        Case(tensor_spline, TABLE, example(4, 2)),
    )
]  # fmt: skip

modes = one_of(["full", "same", "valid"])
images, kernels = one_of([example(4, 5), example(2, 2)]), one_of([example(3, 2), example(1, 3)])
borders = one_of(["reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant"])
SOS = signal.butter(3, 0.3, output="sos")
FILTERS = [
    *(
        Case(function, images, kernels, modes, "direct").where(
            name=f"{function.__name__} in 2-D", canonical=nan_unless_finite)
        for function in (signal.convolve, signal.correlate)
    ),
    Case(signal.fftconvolve, example(3, 5), example(3, 2), modes, one_of([None, 1])).where(
        name="fftconvolve in 2-D", **LINEAR),
    *(
        Case(function, images, kernels, modes, one_of(["fill", "wrap", "symm"]), 2)
        for function in (signal.convolve2d, signal.correlate2d)
    ),
    Case(signal.lfilter, example(3), [2, 0.5], images, one_of([0, 1])).where(
        name="lfilter in 2-D", **LINEAR),
    Case(signal.lfilter_zi, example(3), [2, 0.5, 0.1]).where(**LINEAR),
    Case(signal.filtfilt, example(2), [2, 0.5], example(8)).where(**LINEAR),
    Case(signal.sosfiltfilt, SOS.tolist(), example(6), padlen=2).where(**LINEAR),
    Case(signal.savgol_filter, example(8), 5, 2, orders).where(**LINEAR),
    Case(signal.sosfilt, SOS.tolist(), example(2, 6), zi=example(2, 2, 2)).where(**LINEAR),
]  # fmt: skip


def is_image(image, *args, **options):
    """SciPy rejects these dtypes, which a recording converts."""
    return image.dtype.char not in "eg"


COMPOSITES = {
    "laplace prewitt sobel spline_filter uniform_filter": (),
    "gaussian_filter gaussian_filter1d gaussian_gradient_magnitude gaussian_laplace": (0.6,),
}
IMAGES = [
    *(
        Case(function, images, kernels, mode=borders, cval=0.5)
        for function in (ndimage.convolve, ndimage.correlate)
    ),
    Case(ndimage.correlate1d, images, one_of([example(3), example(4)]), one_of([0, 1]),
         mode=borders, origin=one_of([0, -1])).where(
        canonical=lambda y, *_, **__: nan_unless_finite(y)),
    *(case.where(**LINEAR) for case in (
        Case(ndimage.uniform_filter1d, images, one_of([2, 3, 7]), mode=borders),
        Case(ndimage.convolve1d, images, example(3), mode=borders),
        Case(ndimage.generic_laplace, images, ndimage.sobel),
        Case(ndimage.generic_gradient_magnitude, example(4, 5), ndimage.sobel),
        *(Case(getattr(ndimage, name), example(4, 5), *settings, mode=borders)
          for names, settings in COMPOSITES.items() for name in names.split()),
        Case(ndimage.spline_filter1d, images, one_of([1, 3]), mode=borders),
        Case(ndimage.map_coordinates, images, [[0.3, -1.2, 3], [1.7, 0.4, 2]], order=degrees,
             mode=borders),
        Case(ndimage.shift, images, [0.3, -1.2], order=degrees, mode=borders),
        Case(ndimage.zoom, images, 1.5, order=degrees, mode=borders),
        Case(ndimage.affine_transform, images, [[1, 0.2], [-0.3, 0.9]], 0.1, order=degrees,
             mode=borders),
    )),
]  # fmt: skip

BANDED = [
    case.where(**LINEAR)
    for n in (4, 35)
    for case in (
        Case(linalg.solve_banded, (1, 1), example(3, n) + 6 * np.eye(3, 1, -1), example(n)),
        Case(linalg.solveh_banded, example(3, n) + 9 * np.eye(3, 1, -2), example(n, 2)),
    )
]

CASES = [*TABLES, *FILTERS, *(case.where(requires=is_image) for case in IMAGES), *BANDED]
