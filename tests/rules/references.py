"""What each rule is in mpmath, and where to try it. Most rules need no entry here."""

import functools
import itertools
import math
import operator

import mpmath as mp
from scipy import special

#: Each operand is drawn from these, and a point where the function is not real is passed over.
CANDIDATES = (0.31, -0.62, 1.73, 0.84, -2.45, 3.16, -0.17, 12.3, 0.045, 1.28, -9.6, 0.57)
#: In place of those, where the reference is exact only in a small region.
ORDINARY = {
    "owens_t": [(0.3, 0.6), (-1.7, 1.3), (0.8, -2.4), (-0.2, -0.6), (3.1, 0.3), (0, 1.1)],
    **dict.fromkeys(
        ("kn", "yn", "expn", "_spherical_jn", "_spherical_yn", "_spherical_in", "_spherical_kn"),
        ((0, 0.31), (1, 1.73), (2, 0.045), (5, 12.3), (0, 7.5), (11, 3.16)),
    ),
    "lambertw": [
        *((x, 0, 1e-8) for x in (0.31, -0.3, 0, 1e-9, 1e90)),
        *((x, -1, 1e-8) for x in (-0.3, -1e-30)),
    ],
    "tklmbda": [(0.31, 0.84), (-0.62, -0.17), (1.73, 0), (-2.45, 0.045), (0.1, 3.16), (2, -1)],
    **dict.fromkeys(
        ("kolmogorov", "_kolmogc", "_kolmogp"), ((0.2,), (0.57,), (0.81,), (0.84,), (1.73,), (6,))
    ),
}  # fmt: skip
#: At an infinity or an extreme operand, SciPy's own loops for these may hang, raise or abort.
FRAGILE = {
    "hyp0f1", "hyp1f1", "hyperu", "yn", "_invgauss_ppf", "_invgauss_isf", "_ncx2_pdf", "_ncx2_sf",
    "_ncx2_isf",
}  # fmt: skip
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
    "sici_si": [(0,), (1e-9,), (0.99,)], "shichi_shi": [(0,), (1e-9,)], "spence": [(1,), (1.49,)],
    "_spherical_jn": [(1, 1e-9), (2, 1e-9)], "_spherical_in": [(1, 1e-9)], "airy_ai": [(40,)],
    "hyp0f1": [(1.5, 0)], "hyp1f1": [(-3, 1.5, 2), (0.5, 1.5, -300), (0, 2, 1), (-2, -2, 0.3)],
    "_log1mexp": [(-1e-20,), (-300,)], "_log1pmx": [(1e-9,), (1e9,)], "powm1": [(1 + 1e-9, 2)],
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
        ratio = mp.findroot(
            lambda ratio: function(*parameters, start * ratio) / target - 1, (1, 1 + 1e-12)
        )
        return start * ratio

    return inverse


@functools.cache
def _gauss_nodes():
    return mp.calculus.quadrature.GaussLegendre(mp.mp).get_nodes(0, 1, 5, 100)


def _owens_t(h, a):
    """A fixed rule is smooth in h and a."""
    squares = [(1 + (a * node) ** 2, weight) for node, weight in _gauss_nodes()]
    return a * mp.fsum(weight * mp.exp(-h * h * s / 2) / s for s, weight in squares) / (2 * mp.pi)


def _spherical(function):
    return lambda n, x: mp.sqrt(mp.pi / (2 * x)) * function(n + mp.mpf(0.5), x)


def _kolmogorov(x):
    return -2 * mp.fsum((-1) ** k * mp.exp(-2 * (k * x) ** 2) for k in range(1, 200))


def _kolmogorov_slope(x):
    return 8 * x * mp.fsum((-1) ** k * k * k * mp.exp(-2 * (k * x) ** 2) for k in range(1, 200))


def _cosine_cdf(x):
    return min(max((mp.pi + x + mp.sin(x)) / (2 * mp.pi), 0), 1)


def _tukey(x, power):
    def miss(p):
        return _box_cox(mp.log(p), power) - _box_cox(mp.log1p(-p), power) - x

    start = special.tklmbda(float(x), float(power))
    return mp.findroot(miss, (start, start * (1 + 1e-12)))


def _inverse_gaussian(x, mean, shape):
    root = mp.sqrt(shape / x)
    return _ndtr(root * (x / mean - 1)) + mp.exp(2 * shape / mean) * _ndtr(-root * (x / mean + 1))


def _chndtr(x, df, centre):
    """A Poisson mixture. Each incomplete gamma function is the one before, less one term."""
    a, x, mean = df / 2, x / 2, centre / 2
    total, weight, mass = 0, mp.exp(-mean), _gammainc(a, x)
    term = x**a * mp.exp(-x) / mp.gamma(a + 1)
    for k in range(1, 60):
        total, mass = total + weight * mass, mass - term
        weight, term = weight * mean / k, term * x / (a + k)
    return total


def _ncx2_pdf(x, df, centre):
    factor = mp.exp(-(x + centre) / 2) * (x / centre) ** (df / 4 - 0.5) / 2
    return factor * mp.besseli(df / 2 - 1, mp.sqrt(centre * x))


def _quantile(function, name):
    """The inverse in the first argument."""

    def inverse(target, *parameters):
        start = getattr(special._ufuncs, name)(float(target), *map(float, parameters))
        guesses = start, start * (1 + 1e-12)
        return mp.findroot(lambda x: function(x, *parameters) / target - 1, guesses)

    return inverse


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
    "jve": mp.besselj, "yve": mp.bessely, "kn": mp.besselk, "yn": mp.bessely,
    "_spherical_jn": _spherical(mp.besselj), "_spherical_yn": _spherical(mp.bessely),
    "_spherical_in": _spherical(mp.besseli), "_spherical_kn": _spherical(mp.besselk),
    "airy_ai": mp.airyai, "airy_aip": lambda x: mp.airyai(x, 1),
    "airy_bi": mp.airybi, "airy_bip": lambda x: mp.airybi(x, 1),

    "_lgam1p": lambda x: mp.loggamma(1 + x).real,
    "_log1mexp": lambda x: mp.log1p(-mp.exp(x)) if x < -1 else mp.log(-mp.expm1(x)),
    "_log1pmx": lambda x: mp.log1p(x) - x, "_sinpi": mp.sinpi, "_cospi": mp.cospi,
    "sindg": lambda x: mp.sin(mp.radians(x)), "cosdg": lambda x: mp.cos(mp.radians(x)),
    "tandg": lambda x: mp.tan(mp.radians(x)), "cotdg": lambda x: mp.cot(mp.radians(x)),
    "sici_si": mp.si, "sici_ci": lambda x: mp.ci(abs(x)),
    "shichi_shi": mp.shi, "shichi_chi": lambda x: mp.chi(abs(x)),
    "fresnel_s": mp.fresnels, "fresnel_c": mp.fresnelc, "expn": mp.expint,
    "spence": lambda x: mp.polylog(2, 1 - x).real,
    "lambertw": lambda x, branch, _: mp.lambertw(x, int(branch)),

    "kolmogorov": _kolmogorov, "_kolmogc": lambda x: 1 - _kolmogorov(x),
    "_kolmogp": _kolmogorov_slope, "kolmogi": _quantile(_kolmogorov, "kolmogi"),
    "_kolmogci": _quantile(lambda x: 1 - _kolmogorov(x), "_kolmogci"),
    "_cosine_cdf": _cosine_cdf, "_cosine_invcdf": _quantile(_cosine_cdf, "_cosine_invcdf"),
    "tklmbda": _tukey, "_invgauss_ppf": _quantile(_inverse_gaussian, "_invgauss_ppf"),
    "_invgauss_isf": _quantile(lambda *inputs: 1 - _inverse_gaussian(*inputs), "_invgauss_isf"),
    "_ncx2_pdf": _ncx2_pdf, "chndtr": _chndtr, "_ncx2_sf": lambda *inputs: 1 - _chndtr(*inputs),
    "chndtrix": _quantile(_chndtr, "chndtrix"),
    "_ncx2_isf": _quantile(lambda *inputs: 1 - _chndtr(*inputs), "_ncx2_isf"),
}  # fmt: skip
for _name in ("i0", "i1", "i0e", "i1e", "k0", "k1", "k0e", "k1e", "j0", "j1", "y0", "y1"):
    _general = EXACT[_name.replace("0", "v").replace("1", "v")]
    EXACT[_name] = lambda x, general=_general, order=int(_name[1]): general(order, x)


#: The functions of a complex number whose two parts are rules.
HOLOMORPHIC = {
    "sqrt": mp.sqrt, "log": mp.log, "tanh": mp.tanh, "arccos": mp.acos, "arcsinh": mp.asinh,
    "arctanh": mp.atanh, "erf": mp.erf, "erfc": mp.erfc, "loggamma": mp.loggamma,
    "psi": mp.digamma, "wofz": mp.extradps(30)(lambda z: mp.exp(-z * z) * mp.erfc(-1j * z)),
}  # fmt: skip
for _part in ("real", "imag"):
    HARD[f"wofz_{_part}"] = [(8.1, 0.5), (-300, 2), (1e4, 3e4), (9, -2), (0.5, -8.5)]
    HARD[f"loggamma_{_part}"] = [(-40.3, 0.2), (-7.5, 30), (1e6, 2e6)]
    HARD[f"psi_{_part}"] = [(-40.3, 0.2), (-7.5, 30)]
    HARD[f"tanh_{_part}"] = [(30, 1), (-30, 1)]
    HARD[f"sqrt_{_part}"] = HARD[f"log_{_part}"] = [(-3e100, 2e100)]


def exact(name):
    """The mpmath function for the rule `name`."""
    function, _, part = name.rpartition("_")
    if part in ("real", "imag"):
        return lambda x, y: getattr(HOLOMORPHIC[function](mp.mpc(x, y)), part)
    if name == "unless_spent":
        return operator.pos
    assert name in EXACT or hasattr(mp, name), f"add {name} to EXACT"
    return EXACT.get(name) or getattr(mp, name)


def derivatives(function, point, free, step=1e-9):
    """The gradient and Hessian by central differences, in enough digits to make them exact."""
    steps = [step * (abs(x) or 1) / min(max(abs(x), 1), 1000) for x in point]

    @functools.cache
    def at(digits, *moves):
        moved = list(map(mp.mpf, point))
        for k, sign in moves:
            moved[k] += sign * steps[k]
        return function(*moved)

    def difference(*operands):
        for digits in (40, 90, 350):
            with mp.workdps(digits):
                terms = [
                    math.prod(signs) * at(digits, *sorted(zip(operands, signs, strict=True)))
                    for signs in itertools.product((1, -1), repeat=len(operands))
                ]
                change = mp.fsum(terms)
                if abs(change) > abs(terms[0]) * mp.mpf(10) ** (15 - digits):
                    break
        else:
            return 0.0
        quotient = change / mp.fprod(2 * steps[k] for k in operands)
        is_real = abs(mp.im(quotient)) <= 1e-15 * abs(quotient)
        return float(mp.re(quotient)) if is_real else math.nan

    return [difference(i) for i in free], [[difference(i, j) for j in free] for i in free]


def sharp_derivatives(function, point, free):
    """The same, for a point near a singularity or a function whose own terms cancel."""
    return derivatives(mp.extradps(30)(function), point, free, step=1e-14)
