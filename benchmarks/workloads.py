"""Synthetic data whose targets are noisy and non-linear, so that trees grow as on real data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

WORDS_PER_TEXT = 60
READINGS_PER_ROW = 10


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


def make_texts(rows: int, features: int, classes: int, seed: int = 0) -> tuple[Any, np.ndarray]:
    """Word counts as float32 CSR, and `classes` labels that depend on the commoner words.

    Each row draws `WORDS_PER_TEXT` words by Zipf's law: the r-th commonest with a chance of 1 / r.
    """
    vocabulary, generator = np.random.default_rng(features), np.random.default_rng(seed)
    column_of = vocabulary.permutation(features).astype(np.int32)
    meaning = vocabulary.standard_normal(features) * (np.arange(features) < 1000)
    chances = 1 / np.arange(1, features + 1)
    ranks = generator.choice(features, (rows, WORDS_PER_TEXT), p=chances / chances.sum())
    starts = np.arange(0, ranks.size + 1, WORDS_PER_TEXT, dtype=np.int32)
    cells = np.ones(ranks.size, np.float32), column_of[ranks].ravel(), starts
    X = sparse.csr_matrix(cells, (rows, features))
    X.sum_duplicates()
    signal = meaning[ranks].sum(axis=1) + 2 * generator.standard_normal(rows)
    boundaries = np.quantile(signal, np.arange(1, classes) / classes)
    return X, np.searchsorted(boundaries, signal).astype(np.int32)


def make_readings(rows: int, features: int, classes: int, seed: int = 0) -> tuple[Any, np.ndarray]:
    """Float32 CSR with `READINGS_PER_ROW` continuous values in each row, and `classes` labels."""
    meaning = np.random.default_rng(features).standard_normal(features)
    generator = np.random.default_rng(seed)
    columns = generator.integers(features, size=rows * READINGS_PER_ROW, dtype=np.int32)
    starts = np.arange(0, len(columns) + 1, READINGS_PER_ROW, dtype=np.int32)
    cells = generator.random(len(columns), np.float32), columns, starts
    X = sparse.csr_matrix(cells, (rows, features))
    X.sum_duplicates()
    signal = X @ meaning
    boundaries = np.quantile(signal, np.arange(1, classes) / classes)
    return X, np.searchsorted(boundaries, signal).astype(np.int32)


@dataclass(frozen=True)
class Workload:
    """A size of data, and the ensemble to fit to it."""

    rows: int
    features: int
    #: Zero for regression.
    classes: int
    trees: int = 100
    max_depth: int | None = None
    #: For gradient boosting, which then grows best first.
    max_leaves: int | None = None
    #: A key of `contenders.FAMILIES`.
    family: str = "RandomForest"
    test_rows: int = 100_000
    #: Makes the table, dense or sparse, and its target, from the arguments of `make`.
    maker: Callable[..., tuple[Any, np.ndarray]] = make
    #: For gputrees, in bytes.
    memory_limit: float | None = None

    def __str__(self) -> str:
        task = f"{self.classes} classes" if self.classes else "regression"
        depth = f" of depth {self.max_depth}" if self.max_depth else ""
        size = f" of {self.max_leaves} leaves" if self.max_leaves else depth
        return f"{self.rows:,} × {self.features}, {task}, {self.trees} trees{size}"


_boosted = partial(Workload, family="HistGradientBoosting")


CPU_WORKLOADS = {
    "cpu-narrow": Workload(500_000, 28, 2, trees=20),
    "cpu-multiclass": Workload(200_000, 54, 7, trees=20),
    "cpu-wide": Workload(50_000, 784, 10, trees=20, test_rows=50_000),
    "cpu-small": Workload(10_000, 28, 2),
    "cpu-regression": Workload(100_000, 28, 0, trees=20),
    "cpu-adaboost": Workload(200_000, 28, 2, max_depth=1, family="AdaBoost"),
}
BOOSTING_WORKLOADS = {
    "cpu-boost-small": _boosted(20_000, 28, 2, max_depth=6),
    "cpu-boost": _boosted(200_000, 28, 2, max_depth=6),
    "cpu-boost-large": _boosted(1_000_000, 28, 2, max_depth=6, test_rows=1_000_000),
    "cpu-boost-broad": _boosted(500_000, 128, 2, max_depth=6),
    "cpu-boost-wide": _boosted(50_000, 784, 2, max_depth=6, test_rows=50_000),
    "cpu-boost-classes": _boosted(200_000, 54, 7, max_depth=6),
    "cpu-boost-leaves": _boosted(200_000, 28, 2, max_leaves=31),
    "cpu-boost-regression": _boosted(200_000, 28, 0, max_leaves=31),
}
GPU_WORKLOADS = {
    "narrow": Workload(1_000_000, 28, 2, test_rows=1_000_000),
    "narrow16": Workload(1_000_000, 28, 2, max_depth=16),
    "large16": Workload(10_000_000, 28, 2, max_depth=16),
    "large": Workload(10_000_000, 28, 2),
    "multiclass": Workload(500_000, 54, 7),
    "wide": Workload(100_000, 784, 10, test_rows=50_000),
    "regression": Workload(1_000_000, 28, 0),
    "small": Workload(10_000, 28, 2),
    "adaboost": Workload(1_000_000, 28, 2, trees=200, max_depth=1, family="AdaBoost"),
    "adaboost-large": Workload(10_000_000, 28, 2, trees=200, max_depth=1, family="AdaBoost"),
    "boost": _boosted(1_000_000, 28, 2, trees=500, max_depth=6, test_rows=1_000_000),
    "boost-large": _boosted(10_000_000, 28, 2, trees=500, max_depth=6),
    "boost-leaves": _boosted(1_000_000, 28, 2, trees=500, max_leaves=31),
}
_TEXTS = Workload(20_000, 200_000, 2, test_rows=20_000, maker=make_texts, memory_limit=5e8)
SPARSE_WORKLOADS = {
    "sparse-forest": replace(_TEXTS, trees=20),
    "sparse-booster": replace(_TEXTS, max_leaves=31, family="HistGradientBoosting"),
    "sparse-continuous": _boosted(
        200_000, 10_000, 2, trees=5, max_leaves=31, test_rows=20_000, maker=make_readings
    ),
}
WORKLOADS = {
    **CPU_WORKLOADS,
    **BOOSTING_WORKLOADS,
    **SPARSE_WORKLOADS,
    **GPU_WORKLOADS,
    "huge16": Workload(100_000_000, 28, 2, max_depth=16),
}
GROUPS = {
    "cpu": list(CPU_WORKLOADS),
    "boosting": list(BOOSTING_WORKLOADS),
    "shapes": [name for name in BOOSTING_WORKLOADS if name != "cpu-boost"],
    "sparse": list(SPARSE_WORKLOADS),
    "gpu": list(GPU_WORKLOADS),
}
