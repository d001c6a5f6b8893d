"""Launches every CUDA kernel, for compute-sanitizer: `python -m tests.every_kernel`."""

from dataclasses import replace
from unittest import mock

import numpy as np
from scipy import sparse

import gputrees as gt
from gputrees.backends.cuda import stage_times
from tests.backends import ON_REAL_GPU, SMALL_SIZES, cuda_backend
from tests.support import fit_everywhere, noisy, seeded


def launch_all():
    """Check a few fits against the reference, and return the names of the stages that ran."""
    X, y = noisy(300, classes=3)
    X[:, 2], X[::7, 1] = X[:, 2].round(), np.nan
    estimators = [
        gt.RandomForestClassifier(2, categorical_features=[2]),
        gt.RandomForestRegressor(2, min_samples_leaf=2, max_leaf_nodes=60),
        gt.AdaBoostClassifier(n_estimators=3),
    ]
    with cuda_backend(SMALL_SIZES), stage_times() as stages:
        for estimator in estimators:
            reference, model = fit_everywhere(seeded(estimator), ["numpy", "cuda"], X, y)
            np.testing.assert_allclose(
                model.shap_values(X[:9]), reference.shap_values(X[:9]), atol=1e-12
            )
            np.testing.assert_array_equal(model[0].apply(X), reference[0].apply(X))
            np.testing.assert_array_equal(model.predict(X), reference.predict(X))
            np.testing.assert_array_equal(
                model.feature_importances_, reference.feature_importances_
            )
        fit_everywhere(seeded(gt.AdaBoostRegressor(n_estimators=2)), ["numpy", "cuda"], X, y)
    return set(stages) | _launch_alternatives(X[:120], y[:120]) | _launch_boosting(X, y)


def _launch_boosting(X, y):
    """Best first on dense cells, and depth-wise on sparse ones."""
    small = {"max_iter": 2, "min_samples_leaf": 5, "early_stopping": True, "random_state": 0}
    dense = gt.HistGradientBoostingClassifier(max_leaf_nodes=6, categorical_features=[2], **small)
    wide = gt.HistGradientBoostingRegressor(
        "absolute_error", max_leaf_nodes=None, max_depth=3, max_features=0.6, **small
    )
    many = seeded(dense, categorical_features=[0], min_samples_leaf=3, max_iter=1)
    codes = np.arange(len(y))[:, None] % 70
    limits = {"_SMALL_CELLS": 0, "_CELLS_PER_STORED": 0, "_NARROW_COLUMNS": 0}
    with cuda_backend(SMALL_SIZES), stage_times() as stages:
        fit_everywhere(many, ["numpy", "cuda"], codes, y, sample_weight=1e-5**y)
        fit_everywhere(dense, ["numpy", "cuda"], X, y)
        fit_everywhere(gt.HistGradientBoostingRegressor(**small), ["numpy", "cuda"], X[:60], y[:60])
        with mock.patch.multiple("gputrees.data.sparse", **limits):
            fit_everywhere(wide, ["numpy", "cuda"], sparse.csr_array(X * (abs(X) > 1)), y)
    return set(stages)


def _launch_alternatives(X, y):
    """The kernels that other sizes choose."""
    estimators = [
        gt.DecisionTreeClassifier(max_depth=2, max_bins=8),
        gt.AdaBoostClassifier(gt.DecisionTreeClassifier(max_depth=1, max_bins=8), n_estimators=2),
    ]
    with stage_times() as stages:
        for sizes in ({"banked_counts": True, "transit_bytes": 2048}, {"spill_bytes": 0}):
            with cuda_backend(replace(SMALL_SIZES, **sizes)):
                for estimator in estimators:
                    fit_everywhere(seeded(estimator), ["numpy", "cuda"], X, y)
    return set(stages)


if __name__ == "__main__":
    if ON_REAL_GPU:
        import cupy

        cupy.cuda.set_allocator(None)  # memcheck cannot see an overrun inside the pool's blocks
    print(*sorted(launch_all()))
