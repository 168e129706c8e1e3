"""The call hook: runs a copy of the user's code that asks us before each call and operator.

NumPy's protocols do not reach ``math.exp``, ``float``, ``np.array([a, b])`` or most of SciPy, and
patching those would show in other threads. The copy shares its globals and cells with the original.
"""

from autodiff.interception.hook.calls import hooked

__all__ = ["hooked"]
