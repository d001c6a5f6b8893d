"""Synthetic data whose targets are noisy and non-linear, so that trees grow as on real data."""

import numpy as np


def make(rows: int, features: int, classes: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A float32 table of at least 11 features, and its target.

    The target is `classes` equally frequent int32 labels or, if `classes` is 0, float32 values.
    """
    generator = np.random.default_rng(seed)
    X = generator.standard_normal((rows, features), dtype=np.float32)
    signal = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3]) + np.abs(X[:, 4]) - 0.8
    signal += 0.5 * X[:, 5:10].sum(axis=1) * (X[:, 10] > 0)
    noise = 1.5 if classes == 2 else 0.5
    signal += noise * generator.standard_normal(rows, dtype=np.float32)

    heavy_tailed, coarse = X[:, ::4], X[:, 7::8]
    heavy_tailed[:] = np.exp(heavy_tailed)
    coarse[:] = np.round(coarse)
    if not classes:
        return X, signal
    boundaries = np.quantile(signal, np.arange(1, classes) / classes)
    return X, np.searchsorted(boundaries, signal).astype(np.int32)
