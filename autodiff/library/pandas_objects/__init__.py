"""pandas objects that meet traced values. Importing this registers them, and imports pandas.

The numbers are computed by the rules for arrays. The form of a result (its class, labels and name)
is never guessed: pandas is asked, with plain objects in place of the traced ones. Whatever has no
traced form here is refused.
"""

from autodiff.library.pandas_objects import apply, methods, plain
from autodiff.library.pandas_objects.library_calls import call_on_labelled

__all__ = ["apply", "call_on_labelled", "methods", "plain"]
