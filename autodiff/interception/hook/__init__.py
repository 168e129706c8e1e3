"""The call hook: runs a copy of the user's code that asks us before each call and operator.

NumPy's protocols do not reach ``math.exp``, ``float``, ``np.array([a, b])`` or most of SciPy, and
patching those would show in other threads. The copy shares its globals and cells with the original.
"""

from autodiff.interception.hook.branches.branch_hooks import branch_hooks
from autodiff.interception.hook.calls import hooked, resolve
from autodiff.interception.hook.compiled import COMPILED_HOOKS
from autodiff.interception.hook.copies import use_hooks
from autodiff.interception.hook.operators import OPERATOR_HOOKS

use_hooks(
    {"call": resolve, "spread": hooked, **OPERATOR_HOOKS, **branch_hooks(as_compiled=False)},
    COMPILED_HOOKS | branch_hooks(as_compiled=True),
)

__all__ = ["hooked"]
