"""Sparse matrices that hold every awkward kind of cell."""

import numpy as np
from scipy import sparse


def awkward(rows=150, features=60, classes=2, seed=0):
    """A CSR matrix with negative values, NaN, stored zeros, and empty, full and rare columns.

    Column 1 holds category codes on both sides of zero. Row 0 and the last column are empty.
    """
    random = np.random.default_rng(seed)
    density = np.minimum(1.5 / np.arange(1, features + 1), 0.6)
    X = random.normal(size=(rows, features)) * (random.random((rows, features)) < density)
    X[:, 1::2] = np.round(2 * X[:, 1::2]) + 0.0
    X[:, 2], X[:, 3] = random.normal(size=rows), 1.0
    signal = X[:, 0] + X[:, 1] % 3 + X[:, 4:].sum(axis=1) + random.normal(size=rows)
    X[:, :20][random.random((rows, 20)) < 0.01] = np.nan
    X[0] = X[:, -1] = 0.0
    stored = np.nonzero((X != 0) | (random.random(X.shape) < 0.005))
    matrix = sparse.csr_array((X[stored], stored), X.shape)
    if not classes:
        return matrix, signal
    return matrix, np.argsort(np.argsort(signal)) * classes // rows
