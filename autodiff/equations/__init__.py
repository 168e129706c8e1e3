"""Values that a black box computes, and that an equation defines: roots, minima and linear systems.

The solver runs in Python at each replay. Derivatives of every order come from the equation's
residual, by the implicit function theorem. Importing this registers SciPy's solvers.
"""

from autodiff.tracing.registry import register_late

register_late("scipy.linalg", f"{__name__}.matrix_equations")
register_late("scipy.optimize", f"{__name__}.optimizers")
register_late("scipy.sparse.linalg", f"{__name__}.sparse_systems")
