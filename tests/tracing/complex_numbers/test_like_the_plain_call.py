"""Where complex results could differ from NumPy's by more than rounding: signs, ties and views."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpy_oracle import slope
from scipy import fft, linalg

import autodiff as ad

X, MOVED = np.array([0.7, 1.3, 0.4, 2.1]), np.array([0.9, 1.1, 0.55, 1.7])


def check(function):
    """Recorded at one point, unchecked, and replayed at another."""

    def f(x):
        result = np.ravel(function(x))
        return np.concatenate([result.real, result.imag])

    for mode in ("forward", "reverse"):
        value, jacobian = ad.JacobianConfig(f, X, mode=mode, check=False).value_and_jacobian(MOVED)
        assert_allclose(value, f(MOVED), 1e-12, 1e-12)
        assert_allclose(jacobian.T, [slope(f, MOVED, v) for v in np.eye(4)], 1e-6, 1e-6)


def below(x):
    """Negative numbers, just below the cut."""
    return -(x + 0j)


def table(x):
    return np.sin(np.arange(24).reshape(6, 4) ** 1.5 * x) - 2


ON_THE_CUT = {
    "fft": lambda x: fft.fft(-x),
    "padded ifft": lambda x: fft.ifft(table(x), 7, 0),
    "fft2": lambda x: fft.fft2(table(x).T),
    "fftn": lambda x: fft.fftn(table(x).reshape(2, 3, 4), axes=(2, 0)),
    "SciPy's ihfft": lambda x: fft.ihfft(-x),
    "NumPy's ihfft": lambda x: np.fft.ihfft(-x),
    "sum": lambda x: below(x).sum(),
    "mean": lambda x: below(x).reshape(2, 2).mean(0),
    "trace": lambda x: np.trace(below(x).reshape(2, 2)),
    "cumsum": lambda x: np.cumsum(below(x)),
    "kron": lambda x: np.kron(below(x), x),
    "outer": lambda x: np.outer(below(x), np.conj(x + 0j)),
    "multiply.outer": lambda x: np.multiply.outer(np.conj(x + 0j), below(x)),
}


@pytest.mark.parametrize("name", ON_THE_CUT)
def test_a_real_result_is_on_numpys_side_of_the_cut(name):
    check(lambda x: np.log(ON_THE_CUT[name](x)))


@pytest.mark.parametrize("norm", [None, "backward", "ortho", "forward"])
def test_ihfft_has_the_scale_of_an_inverse(norm):
    check(lambda x: np.fft.ihfft(x, 5, norm=norm))


@pytest.mark.parametrize("transform", [fft.fft, fft.ifft, fft.fft2])
def test_the_peak_of_scipys_spectrum_is_the_first_of_two_mirrors(transform):
    def peaks(x):
        waves = (np.sin(x[0] * np.arange(3 * n)).reshape(3, n) for n in range(10, 30))
        return x[1] * np.array([np.argmax(abs(transform(wave))) for wave in waves])

    assert_allclose(ad.jvp(peaks, X, X)[0], peaks(X))


@pytest.mark.parametrize("view", [np.diag, lambda z: np.diff(z, 0), lambda z: np.roll(z, 0)])
def test_a_result_follows_later_writes_only_if_it_is_a_view(view):
    def f(x):
        z = (x + 1j * x[::-1] ** 2).reshape(2, 2)
        result = view(z)
        z *= x[0]
        return result

    check(f)


@pytest.mark.parametrize("size", [1e-200, 1e-140, 1e140, 1e200])
@pytest.mark.parametrize("turn", [1, 1j])
def test_the_eigenvalues_of_a_matrix_of_extreme_size(size, turn):
    def largest(x):
        matrices = np.multiply.outer([size, 1], [[0, 1], [-2, -3]]) * x[0] * turn
        return abs(np.linalg.eigvals(matrices)).max(1) / [size, 1]

    assert_allclose(ad.jvp(largest, [1.5], [1.0]), [[3, 3], [2, 2]])


def test_scipys_eigenvalues_may_turn_complex_in_a_scan():
    def margins(x):
        def step(carry, stiffness):
            return carry, linalg.eigvals(np.array([[0, 1], [-stiffness, -x[1]]])).real.max()

        return ad.scan(step, 0.0, x[0] * np.array([0.1, 3.0]))[1]

    check(margins)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.apply_along_axis(np.fft.fft, 0, table(x)),
        lambda x: np.apply_along_axis(np.linalg.norm, 1, table(x) + 1j * x),
        lambda x: np.apply_along_axis(lambda row, k: row[k] * x[0], 0, 1j * table(x), 2),
        lambda x: np.sinc((x - 0.9) * (1 + 0.5j)),
        lambda x: np.polymul([1, 1j * x[0]], x),
    ],
)
def test_a_real_implementation_serves_complex_numbers_too(function):
    check(function)
