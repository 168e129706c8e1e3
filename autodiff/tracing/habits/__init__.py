"""Python's own functions and everyday idioms, on traced values. Importing this registers them."""

from autodiff.tracing.habits import arrays, built_ins, callbacks, logs, math_module
from autodiff.tracing.registry import register_late

register_late("numpy.random", "autodiff.tracing.habits.shuffles")
register_late("pandas", "autodiff.tracing.habits.labelled")
register_late("statistics", "autodiff.tracing.habits.averages")

__all__ = ["arrays", "built_ins", "callbacks", "logs", "math_module"]
