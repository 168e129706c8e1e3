"""Lets a plain array that the function made become a traced one, when a tracer is stored in it.

``np.zeros``, ``data.copy()`` and the rest give real arrays, so until then nothing about them is
special. At the first traced write, every reference to the array and to its views is pointed at a
tracer. Reference counts then prove that none was missed; otherwise the write is refused.
"""
