"""The kernels of the solvers. A *driver* calls recorded bodies for as many steps as it needs.

They know nothing of derivatives, and each is compiled only when a solver first needs it.
"""
