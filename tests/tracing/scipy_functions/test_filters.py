"""scipy.signal and scipy.ndimage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, signal
from tracing.scipy_functions.oracle import check, check_refused, check_values, registered

import autodiff as ad
from autodiff.library.scipy_functions.common import SCIPY_VERSION
from autodiff.pipeline.debugging import tape_of

X = np.array([[0.3, 1.2, -0.7], [1.9, 0.4, 0.8], [-1.1, 2.3, 0.15], [0.6, -0.9, 1.6]])
TIMES = np.array([0.0, 0.4, 1.1, 1.5])
MODES = ("full", "same", "valid")
BORDERS = ("reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant")
SOS = signal.butter(3, 0.3, output="sos")


def _convolutions(name):
    def f(x):
        pairs = [(x.ravel()[:m], x.ravel()[-n:]) for m, n in ((5, 2), (3, 4), (2, 5), (4, 4))]
        pairs += [(x, x[:2, 1:]), (x[:1, :2], X), (x.reshape(2, 3, 2), X[:2, :2, None])]
        return [getattr(signal, name)(*pair, mode) for pair in pairs for mode in MODES]

    return f


def _on_planes(name):
    return lambda x: [
        getattr(signal, name)(*pair, mode, boundary, x[0, 0])
        for pair in ((x, x[:2, 1:]), (X[:2, :2], x))
        for mode, boundary in zip((*MODES, "same"), ("wrap", "symm", "fill", "fill"), strict=True)
    ]


def _in_every_mode(function):
    return lambda x: [function(x, mode=mode, cval=x[0, 0]) for mode in BORDERS]


SIGNAL = {
    **{
        name: _convolutions(name) for name in ("convolve", "correlate", "fftconvolve", "oaconvolve")
    },
    **{name: _on_planes(name) for name in ("convolve2d", "correlate2d")},
    "lfilter": lambda x: [
        signal.lfilter(x[0], 2, x[:, 1]),
        signal.lfilter([1], x[1], TIMES),
        *signal.lfilter(x[:, 0], x[1, :2], x[2, :2], zi=x[3]),
        *signal.lfilter([1, 2], [2, 0.5, 0.1], TIMES, zi=x[3, :2]),
        *signal.lfilter(x[0], x[1], x, 0, x[2:]),
    ],
    "filtfilt": lambda x: signal.filtfilt([0.2, 0.3] * x[1, :2], [1, -0.4 * x[0, 0]], x.ravel()),
    "sosfiltfilt": lambda x: signal.sosfiltfilt(SOS, x, 0, padlen=2),
    "savgol_filter": lambda x: signal.savgol_filter(x.ravel(), 5, 2, 1),
    "lfilter_zi": lambda x: signal.lfilter_zi(x[:, 0], x[1]),
    "sosfilt": lambda x: [
        signal.sosfilt(np.where(SOS == 1, 1, SOS * x[0, 1]), TIMES),
        *signal.sosfilt(SOS, x, 0, x.reshape(2, 2, 3)),
    ],
}
NDIMAGE = {
    "correlate1d": _in_every_mode(lambda x, **o: ndimage.correlate1d(x, x.ravel()[:8], **o)),
    "correlate": _in_every_mode(lambda x, **o: ndimage.correlate(x, x[:2], origin=(-1, 1), **o)),
    "convolve": _in_every_mode(lambda x, **o: ndimage.convolve(X, x[:, 1:], origin=(1, 0), **o)),
    "uniform_filter1d": _in_every_mode(
        lambda x, **o: ndimage.uniform_filter1d(x, 4, origin=1, **o)
    ),
    "convolve1d": lambda x: ndimage.convolve1d(x, x[:, 0], 0, origin=1),
    "uniform_filter": lambda x: ndimage.uniform_filter(x, (2, 3)),
    "gaussian_filter": lambda x: [
        ndimage.gaussian_filter(x, x[0, :2], (1, 2), mode=("wrap", "nearest")),
        ndimage.gaussian_filter(X, x[1, 2], axes=[0], radius=2),
    ],
    "gaussian_filter1d": lambda x: ndimage.gaussian_filter1d(x, 0.5),
    "gaussian_laplace": lambda x: ndimage.gaussian_laplace(X, x[1, 2], truncate=2),
    "gaussian_gradient_magnitude": lambda x: ndimage.gaussian_gradient_magnitude(x, 0.7),
    "laplace": ndimage.laplace,
    "sobel": lambda x: ndimage.sobel(x, 0),
    "prewitt": lambda x: ndimage.prewitt(X, mode="constant", cval=x[0, 0]),
    "generic_laplace": lambda x: ndimage.generic_laplace(x, ndimage.prewitt),
    "generic_gradient_magnitude": lambda x: ndimage.generic_gradient_magnitude(x, ndimage.sobel),
    "spline_filter1d": lambda x: ndimage.spline_filter1d(x, 2, 0, mode="reflect"),
    "spline_filter": lambda x: ndimage.spline_filter(x, 4),
    "map_coordinates": _in_every_mode(lambda x, **o: ndimage.map_coordinates(x, 3.7 * x[:2], **o)),
    "shift": _in_every_mode(lambda x, **o: ndimage.shift(x, x[0, :2], order=1, **o)),
    "zoom": lambda x: [ndimage.zoom(x, 1.5), ndimage.zoom(x, 2, None, 0, "wrap", prefilter=False)],
    "affine_transform": lambda x: [
        ndimage.affine_transform(x, matrix, x[3, :2], (2, 3), order=5, mode="nearest")
        for matrix in (x[:2], x[:2, :2], x[0, :2])
    ],
}
OTHERS = {
    "rotate": lambda x: ndimage.rotate(x, 25),
    "some axes": lambda x: signal.fftconvolve(x, x[1:], "same", axes=0),
}
CASES = {f"signal.{name}": f for name, f in SIGNAL.items()} | NDIMAGE | OTHERS


@pytest.mark.parametrize("name", CASES)
def test_function(name):
    check(CASES[name], X, step=1e-3)


def test_every_function_has_a_case():
    assert (registered(signal), registered(ndimage)) == (set(SIGNAL), set(NDIMAGE))


@pytest.mark.parametrize("order", range(6))
def test_places_on_and_midway_between_pixels(order):
    places = np.arange(-9, 12, 0.5)[None]

    def f(x):
        return [ndimage.map_coordinates(TIMES, x, None, order, mode, 7) for mode in BORDERS]

    check_values(f, places + 0.2, places, atol=1e-12)


@pytest.mark.skipif(SCIPY_VERSION < (1, 15), reason="correlate has no axes=")
def test_some_axes_of_an_image():
    def f(x):
        image = x.reshape(2, 3, 2)
        return [
            ndimage.convolve(image, x[:3, :2], origin=(1, -1), axes=(1, 2)),
            ndimage.correlate(image, x[:2, :2], origin=(0, -1), axes=(-1, 1)),
        ]

    check(f, X)


def test_outputs():
    def f(x):
        plain, traced, own = np.zeros(x.shape), np.zeros_like(x), x.copy()
        assert ndimage.gaussian_filter(x, 0.6, output=plain) is plain
        ndimage.laplace(X, traced)
        ndimage.correlate(own, x[:2], own)
        ndimage.laplace(x, other := np.empty(x.shape))
        whole = ndimage.correlate1d(np.arange(4), x[0], output=float)
        return [plain, traced, own, other, whole]

    check(f, X)


def test_an_output_in_a_branch_is_written_only_if_it_is_taken():
    def f(x):
        buffer = np.zeros(X.shape)
        for entry in x:
            if entry > 1:
                ndimage.correlate1d(X, [1, entry], output=buffer)
        return buffer

    check_values(f, [0.5, 0.7], [0.5, 2], [3, 0.5], [0.5, 0.7])


def test_an_image_in_args_needs_one_recording():
    config = ad.GradientConfig(lambda x, image: np.vdot(x, ndimage.laplace(image)), X, args=(X,))
    assert_allclose(config.gradient(X, X**2), ndimage.laplace(X**2))
    assert "paths: 1 " in config.explain()


def test_an_image_of_integers_that_has_no_derivative():
    def f(x, image):
        return (
            x * (ndimage.correlate1d(image, [0.5, 0.25]) + ndimage.gaussian_filter(image, 1)).sum()
        )

    config = ad.GradientConfig(f, 1.0, args=(np.arange(4),))
    assert config.gradient(1.0, np.arange(4) ** 2) == f(1.0, np.arange(4) ** 2)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_spreads_as_in_scipy(bad):
    def f(x):
        cross = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
        return [
            ndimage.correlate(x, cross),  # which skips the zeros
            signal.convolve2d(x, cross),
            signal.convolve2d(cross, x),
            ndimage.correlate1d(x, [1, 0, 2]),
            ndimage.uniform_filter1d(x.ravel(), 3),
        ]

    check_values(f, X, np.where(X == 0.4, bad, X))


def test_weights_that_scipy_neglects_keep_their_derivative():
    def f(w):
        return [ndimage.correlate(TIMES, w), ndimage.correlate1d(TIMES, w)]

    check_values(f, X[0], 1e-20 * X[0], atol=0)
    assert_allclose(
        ad.jacobian(lambda w: np.concatenate(f(w)), np.zeros(3)).T,
        [np.concatenate(f(w)) for w in np.eye(3)],
    )


@pytest.mark.parametrize("mode", ["reflect", "constant", "wrap"])
def test_a_large_image(mode):
    """The tape does not grow with the pixels. The function is linear in each argument."""

    def f(image, kernel):
        return np.sum(
            ndimage.convolve(ndimage.gaussian_filter(image, 2), kernel, mode=mode) * image
        )

    rng = np.random.default_rng(0)
    lengths = [len(tape_of(lambda x: f(x, x[:5, :4]), np.ones((n, n))).code) for n in (80, 320)]
    assert lengths[0] == lengths[1]
    (image, change), kernel = rng.normal(size=(2, 200, 190)), rng.normal(size=(5, 4))
    slopes = ad.GradientConfig(lambda x: f(x, kernel), image).gradient(image)
    assert np.vdot(slopes, change) == pytest.approx(
        (f(image + change, kernel) - f(image - change, kernel)) / 2
    )
    slopes = ad.GradientConfig(lambda w: f(image, w), kernel).gradient(kernel)
    assert_allclose(slopes.ravel(), [f(image, w.reshape(5, 4)) for w in np.eye(20)], 1e-10)


def test_scipys_errors():
    for error, f in (
        (ValueError, lambda x: signal.convolve(x, x.T, "valid")),
        (ValueError, lambda x: signal.fftconvolve(x, x[:2], axes=1)),
        (ValueError, lambda x: ndimage.correlate1d(x, [1, 2], origin=1)),
        (RuntimeError, lambda x: ndimage.correlate(x, x, mode="bounce")),
        (RuntimeError, lambda x: ndimage.correlate(x, x, np.zeros(3))),
    ):
        for call in (f, lambda x, f=f: ad.jacobian(f, x)):
            with pytest.raises(error) as caught:
                call(X)
            assert caught.type is error


KEPT = np.zeros(X.shape)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: ndimage.correlate1d(np.arange(4), x[0]), "output of dtype int"),
        (lambda x: ndimage.gaussian_filter(x, 1, output=KEPT), "not made in this call"),
        (lambda x: ndimage.zoom(x, x[0, 1]), "a traced zoom="),
        (lambda x: ndimage.median_filter(x, 2), "no derivative rule"),
    ],
)
def test_refusal(f, words):
    check_refused(f, X, words)
