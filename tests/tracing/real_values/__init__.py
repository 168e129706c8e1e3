"""Holds every registered function to the value of the real one.

A case is one call with example arguments, in the list `CASES` of numpy_calls.py or scipy_cases.py::

    Case(special.logsumexp, example(3, 4), axis=st.sampled_from([None, 0, -1]))
    Case(linalg.expm, example(3, 3)).where(normwise=True, finite=True)
    Case(lambda x, a: stats.gamma(a).logpdf(x), example(5), np.float64(2)).where(name="gamma")

Each NumPy array or NumPy scalar among the arguments, also within a list or a tuple, is an operand.
The test varies its values, dtype and layout, and whether it is traced, captured or one of a
config's `args`. A Hypothesis strategy is drawn from first, and may itself give operands. Anything
else is passed as it is. `Case` lists what `where` takes.

A registered function counts as covered if a case calls it directly, with all its operands traced.
"""
