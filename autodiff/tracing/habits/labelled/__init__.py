"""pandas objects that meet traced values. Importing this registers them, and imports pandas.

The numbers are computed by the rules for arrays. The form of a result (its class, labels and name)
is never guessed: pandas is asked, with plain objects in place of the traced ones. Whatever has no
traced form here is refused.
"""

from autodiff.tracing.habits.labelled import callbacks, methods, plain
from autodiff.tracing.habits.labelled.functions import call_on_labelled

__all__ = ["call_on_labelled", "callbacks", "methods", "plain"]
