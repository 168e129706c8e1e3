"""Calls of the special functions that are not simply a rule of the same name."""

import contextlib

import numpy as np
from hypothesis import strategies as st
from rules.references import FRAGILE
from scipy import special
from scipy.special import _ufuncs
from tracing.real_values.cases import Case, example

either, one_of = st.booleans(), st.sampled_from
SHARES, SIGNED = abs(example(6)) / 2, example(6)
DEGREES = one_of([0, 3, 4.0, -2, np.array([[0], [2], [5]]), np.array([[1.5], [2.0]])])


def of_ufunc(name, *counts):
    """Some of SciPy's series take as many terms as an argument is large."""
    ufunc, is_boosts = getattr(_ufuncs, name), name.startswith(("_", "nc", "fdtr"))
    operands = [abs(example(6, seed=k)) for k in range(ufunc.nin - len(counts))]
    case = Case(ufunc, *counts, *operands[1:], SHARES)

    def is_defined(*arguments):
        """A private ufunc may raise on overflow, where a tape gives NaN.

        SciPy computes some in single precision, if it can, and is then far from the rounded double.
        """
        if any(np.asarray(one).dtype.char in "efbBhH?" for one in arguments) and is_boosts:
            return False
        with contextlib.suppress(OverflowError, TypeError):
            return is_modest(*arguments) and ufunc(*arguments) is not None
        return False

    return case.where(decades=2, requires=is_defined, finite=name in FRAGILE or "nc" in name[:3])


def is_modest(*arguments, **options):
    return all(np.all(~np.isfinite(one) | (np.abs(one) < 1e4)) for one in arguments)


def real_lambertw(x, branch):
    return special.lambertw(x, branch).real


ANY_ARGUMENTS = """
    airy airye sici shichi fresnel radian zetac _riemann_zeta ellipk ellipkm1 ellipe ellipkinc
    ellipeinc ellipj elliprc elliprd elliprf elliprg agm chdtr chdtrc chdtri gdtr gdtrc gdtria
    gdtrix fdtr fdtrc fdtri _beta_pdf _beta_ppf _cauchy_ppf _cauchy_isf _skewnorm_cdf _ncx2_cdf
    _ncx2_ppf _invgauss_ppf _invgauss_isf _ncx2_pdf _ncx2_sf _ncx2_isf ncfdtr _ncf_cdf _ncf_sf
    _ncf_pdf nctdtr _nct_cdf _nct_sf _nct_pdf
"""
COUNTS = {
    "pdtr pdtrc pdtri _nbinom_pmf _nbinom_cdf _nbinom_sf kn yn expn": (one_of([2, 0, 2.5]),),
    "bdtr bdtrc bdtri nbdtr nbdtrc nbdtri _binom_pmf _binom_cdf _binom_sf": (
        one_of([2, 0, 5, 2.5, -1]), one_of([5, 5.0]),
    ),
    " ".join(name for name in dir(_ufuncs) if name.startswith("_spherical")): (one_of([2, 0]),),
    " ".join(name for name in special.__all__ if name.startswith("eval_")): (DEGREES,),
    "hyp0f1": (1.5,), "hyp1f1 hyperu": (one_of([0.5, -2]), 1.5), "hyp2f1": (0.5, 2, 1.25),
}  # fmt: skip
CASES = [
    *(of_ufunc(name) for name in ANY_ARGUMENTS.split() if hasattr(_ufuncs, name)),
    *(of_ufunc(name, *counts) for names, counts in COUNTS.items() for name in names.split()),
    *(
        Case(getattr(special, f"spherical_{kind}"), one_of([0, 1, [[2], [3]]]), SIGNED, either)
        .where(decades=2, requires=is_modest, rtol=1e-12)
        for kind in ("jn", "yn", "in", "kn")
    ),
    Case(real_lambertw, SHARES, 0),
    Case(real_lambertw, -SHARES / 4, one_of([0, -1])),
    Case(special.zeta, 3 * SIGNED).where(decades=2),
]  # fmt: skip
