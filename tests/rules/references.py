"""What each rule is in mpmath, and where to try it. Most rules need no entry here."""

import functools
import operator

import mpmath as mp
from scipy import special

#: Each operand is drawn from these, and a point where the function is not real is passed over.
CANDIDATES = (0.31, -0.62, 1.73, 0.84, -2.45, 3.16, -0.17, 12.3, 0.045, 1.28, -9.6, 0.57)
#: In place of those, where the reference is exact only in a small region.
ORDINARY = {"owens_t": [(0.3, 0.6), (-1.7, 1.3), (0.8, -2.4), (-0.2, -0.6), (3.1, 0.3), (0, 1.1)]}
#: Points where a textbook formula would lose its digits, or divide zero by zero.
HARD = {
    "divide": [(6e100, 2e100)], "tanh": [(30,), (0,)], "expit": [(60,), (-60,)],
    "log_expit": [(60,), (-60,), (0,)], "expm1": [(-60,)], "logaddexp": [(1, 1), (0, 70)],
    "power": [(0, 2), (-2, 3)], "arcsinh": [(1e100,)], "times": [(0, 2), (0, 0)],
    "times_log": [(0, 2, 3)], "gap": [(1, 1)], "arccosh": [(1e100,)],
    "gammaln": [(1e12,), (1e-9,)], "psi": [(1e12,)], "rgamma": [(0,), (-3,), (0.5,)],
    "betaln": [(1e13, 2.5), (0.5, 1e9), (101, 0.7), (1e3, 1e4)], "beta": [(1e13, 2.5)],
    "poch": [(1e12, 0.5), (150, -60.5)], "binom": [(1e12, 3), (2, 3), (4, 7), (5, 0)],
    "erfc": [(20,)], "erfcx": [(7.9,), (8.1,), (1e7,), (-20,)], "dawsn": [(8.1,), (-1e7,), (0,)],
    "ndtr": [(-30,), (30,)], "log_ndtr": [(-1e8,), (-50,), (-11.2,), (0,), (12,), (33,)],
    "ndtri": [(1e-30,)], "ndtri_exp": [(-1e4,), (-1e-9,)], "logit": [(1e-30,)],
    "exprel": [(0,), (1e-9,), (0.49,), (-0.51,), (-1e9,)],
    "boxcox": [(3, 0), (3, 1e-9), (1.001, 2)], "boxcox1p": [(3, 0), (1e-9, 2)],
    "inv_boxcox": [(2, 0), (2, 1e-9)], "inv_boxcox1p": [(2, 0), (1e-9, 2)],
    "i0": [(0,)], "i1": [(0,), (1e-9,)], "j1": [(0,), (1e-9,)], "iv": [(1, 0), (2, -3)],
    "i0e": [(99,), (101,), (1e10,), (-1e4,)], "i1e": [(121,), (1e10,), (-1e4,), (1e-9,)],
    "ive": [(2.5, 230), (3, -1e6)], "k0e": [(101,), (1e9,)], "k1e": [(1e9,)], "kve": [(2.5, 1e6)],
    "gammainc": [(1, 0.5), (400, 380)], "stdtr": [(1e9, 1.5)],
}  # fmt: skip


def _ndtr(x):
    return mp.erfc(-x / mp.sqrt(2)) / 2


def _log_ndtr(x):
    return mp.log(_ndtr(x)) if x < 0 else mp.log1p(-_ndtr(-x))


def _expit(x):
    return 1 / (1 + mp.exp(-x))


def _gammainc(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def _betainc(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def _stdtr(df, t):
    series = mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df)
    return 0.5 + t * series / (mp.sqrt(df) * mp.beta(0.5, df / 2))


def _box_cox(logarithm, power):
    return mp.expm1(power * logarithm) / power if power else logarithm


def _inverse_box_cox(x, power):
    return mp.log1p(power * x) / power if power else x


def _inverse(function, name):
    """The inverse in the last argument. SciPy's value is only where the search begins."""

    def inverse(*arguments):
        *parameters, target = arguments
        start = getattr(special, name)(*map(float, arguments))
        guesses = start, start * (1 + 1e-12)
        return mp.findroot(lambda x: function(*parameters, x) / target - 1, guesses)

    return inverse


@functools.cache
def _gauss_nodes():
    return mp.calculus.quadrature.GaussLegendre(mp.mp).get_nodes(0, 1, 5, 100)


def _owens_t(h, a):
    """A fixed rule is smooth in h and a."""
    squares = [(1 + (a * node) ** 2, weight) for node, weight in _gauss_nodes()]
    return a * mp.fsum(weight * mp.exp(-h * h * s / 2) / s for s, weight in squares) / (2 * mp.pi)


#: The rules that mpmath does not have under their own names.
EXACT = {
    "positive": operator.pos, "negative": operator.neg, "add": operator.add,
    "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv,
    "reciprocal": lambda x: 1 / x, "square": lambda x: x * x, "absolute": abs,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)), "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2), "logaddexp": lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "logaddexp2": lambda a, b: mp.log(2**a + 2**b, 2), "expit": _expit,
    "log_expit": lambda x: -mp.log1p(mp.exp(-x)), "arcsin": mp.asin, "arccos": mp.acos,
    "arctan": mp.atan, "arctan2": mp.atan2, "arcsinh": mp.asinh, "arccosh": mp.acosh,
    "arctanh": mp.atanh, "copysign": lambda a, b: abs(a) * mp.sign(b),
    "maximum": max, "minimum": min, "fmax": max, "fmin": min,
    "fmod": lambda a, b: a - b * int(a / b), "remainder": lambda a, b: a - b * mp.floor(a / b),
    "nextafter": lambda a, b: a, "heaviside": lambda x, at_zero: int(x > 0) if x else at_zero,
    "where": lambda c, a, b: a if c else b, "times": operator.mul, "gap": operator.sub,
    "sech_squared": lambda x: mp.sech(x) ** 2, "times_log": lambda a, logarithm, _: a * logarithm,

    "gammaln": lambda x: mp.loggamma(x).real, "psi": mp.digamma, "_zeta": mp.zeta, "poch": mp.rf,
    "binom": mp.binomial, "betaln": lambda a, b: mp.log(abs(mp.beta(a, b))),
    "gammainc": _gammainc, "gammaincc": lambda a, x: 1 - _gammainc(a, x),
    "gammaincinv": _inverse(_gammainc, "gammaincinv"),
    "gammainccinv": _inverse(lambda a, x: 1 - _gammainc(a, x), "gammainccinv"),
    "betainc": _betainc, "betaincc": lambda a, b, x: _betainc(b, a, 1 - x),
    "betaincinv": _inverse(_betainc, "betaincinv"),
    "betainccinv": _inverse(lambda a, b, x: _betainc(b, a, 1 - x), "betainccinv"),
    "stdtr": _stdtr, "stdtrit": _inverse(_stdtr, "stdtrit"),
    "erfcinv": lambda x: mp.erfinv(1 - x),
    "erfcx": mp.extradps(30)(lambda x: mp.exp(x * x) * mp.erfc(x)),
    "dawsn": mp.extradps(30)(lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x)),
    "ndtr": _ndtr, "log_ndtr": _log_ndtr, "ndtri": _inverse(_ndtr, "ndtri"),
    "ndtri_exp": _inverse(_log_ndtr, "ndtri_exp"), "owens_t": _owens_t,
    "logit": lambda p: mp.log(p / (1 - p)), "entr": lambda x: -x * mp.log(x),
    "rel_entr": lambda a, b: a * mp.log(a / b), "kl_div": lambda a, b: a * mp.log(a / b) - a + b,
    "huber": lambda d, r: r * r / 2 if abs(r) < d else d * (abs(r) - d / 2),
    "pseudo_huber": lambda d, r: d * d * (mp.hypot(1, r / d) - 1),
    "exprel": lambda x: _box_cox(1, x), "boxcox": lambda x, p: _box_cox(mp.log(x), p),
    "boxcox1p": lambda x, p: _box_cox(mp.log1p(x), p),
    "inv_boxcox": lambda x, p: mp.exp(_inverse_box_cox(x, p)),
    "inv_boxcox1p": lambda x, p: mp.expm1(_inverse_box_cox(x, p)),
    "expi": mp.ei, "exp1": mp.e1, "wrightomega": lambda x: mp.lambertw(mp.exp(x)),
    "iv": mp.besseli, "kv": mp.besselk, "jv": mp.besselj, "yv": mp.bessely,
    "ive": lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x)),
    "kve": lambda v, x: mp.besselk(v, x) * mp.exp(x),
}  # fmt: skip
for _name in ("i0", "i1", "i0e", "i1e", "k0", "k1", "k0e", "k1e", "j0", "j1", "y0", "y1"):
    _general = EXACT[_name.replace("0", "v").replace("1", "v")]
    EXACT[_name] = lambda x, general=_general, order=int(_name[1]): general(order, x)


def exact(name):
    """The mpmath function for the rule `name`."""
    assert name in EXACT or hasattr(mp, name), f"add {name} to EXACT"
    return EXACT.get(name) or getattr(mp, name)
