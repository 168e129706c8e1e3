"""Holds a sparse derivative to the full one that plain sweeps give."""

import numpy as np
from random_programs import assert_near
from scipy import sparse

import autodiff as ad


def assert_equal_to_dense(matrix, dense, tolerance=1e-10):
    assert type(matrix) is sparse.csc_array
    checked = sparse.csc_array((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
    checked.check_format()
    assert checked.has_canonical_format
    assert_near(matrix.toarray(), dense.reshape(matrix.shape), tolerance)


def full_jacobian(f, x, *args):
    return ad.JacobianConfig(f, x, args=args, mode="forward", check=False).jacobian(x)


def full_hessian(f, x, *args):
    return ad.HessianConfig(f, x, args=args, mode="forward", check=False).hessian(x)


def point(size, seed=0):
    return 1 + 0.3 * np.random.default_rng(seed).normal(size=size)


def sparsity_line(config):
    """What `explain` says of the entries and the colours, or None for plain sweeps."""
    lines = config.explain().splitlines()
    return next((line[10:] for line in lines if line.startswith("sparsity: ")), None)
