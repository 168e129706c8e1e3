"""The kernels of matrix products, linear systems and factorisations."""
