"""Traced values, and the recording in which their operations write a tape.

Each of these builds on those before it:

- `recording`: one run of a function, which owns the tape's builder.
- `tracers`: the classes of traced scalars and arrays, which hold slots of a recording.
- `lifting` and `primitives`: moving values onto the tape, and writing instructions.
- `ufuncs`, `indexing` and `dispatch`: NumPy's semantics, in terms of those.
- `tracer_operators` and `tracer_methods`: what makes ``a + b`` and ``a.sum()`` call all that.
- `complex_values` and `complex_operators`: the same for complex numbers, as pairs of slots.

Nothing here imports the layers above. They make themselves known in the `registry`.
"""

from autodiff.tracing import complex_operators, tracer_methods, tracer_operators

__all__ = ["complex_operators", "tracer_methods", "tracer_operators"]
