"""Recording the Python of NumPy and SciPy, where a function has no rule.

It runs as a hooked copy, like the user's code. But the user has not read it, and cannot know where
the derivative of its steps is not that of the function which it computes. So two things that the
user's own code may do are refused here: iterating to an answer, and meeting a special case.
"""
