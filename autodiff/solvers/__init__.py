"""SciPy's solvers of differential equations, integrals and roots, as instructions on a tape.

Each SciPy module's stand-ins are imported only once the process has imported that module.
"""

from autodiff.tracing.registry import register_late

register_late("scipy.integrate", f"{__name__}.scipy_odes")
register_late("scipy.integrate", f"{__name__}.scipy_quad")
register_late("scipy.optimize", f"{__name__}.scipy_roots")
