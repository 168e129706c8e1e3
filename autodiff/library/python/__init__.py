"""Python's own functions, on traced values. Importing this registers them."""

from autodiff.library.python import built_ins, callbacks, logs, math_module, snippets
from autodiff.tracing.registry import register_late

register_late("cmath", f"{__name__}.cmath_module")
register_late("statistics", f"{__name__}.statistics_module")

__all__ = ["built_ins", "callbacks", "logs", "math_module", "snippets"]
