"""Sparse partitions stay sparse, and give the model of a local fit."""

from itertools import pairwise

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import gputrees.dask as gd
from tests.dask.support import assert_same_fit

N_ROWS, N_COLUMNS = 900, 2000
BOOSTING = {"max_iter": 3, "min_samples_leaf": 5, "max_leaf_nodes": 6, "backend": "numpy"}


def table():
    """Five columns that matter, of which one has gaps and one many categories; and rare ones."""
    rng = np.random.default_rng(0)
    common = rng.normal(size=(N_ROWS, 5)) * (rng.random((N_ROWS, 5)) < 0.5)
    common[:, 4] = rng.integers(-1, 70, N_ROWS)
    y = common[:, :4].sum(axis=1) + np.sin(common[:, 4])
    common[::9, 0] = np.nan
    rare = sparse.random_array((N_ROWS, N_COLUMNS - 5), density=2e-3, rng=0)
    return sparse.csr_array(sparse.hstack([sparse.csr_array(common), rare])), y


def in_chunks(X, ends=(0, 1, 300, 500, N_ROWS)):
    parts = [X[start:end] for start, end in pairwise(ends)]
    chunks = [da.from_delayed(dask.delayed(each), each.shape, meta=X[:0]) for each in parts]
    return da.concatenate(chunks)


@pytest.mark.parametrize(
    "estimator",
    [
        gd.HistGradientBoostingRegressor(early_stopping=True, max_features=0.5, **BOOSTING),
        gd.HistGradientBoostingRegressor(categorical_features=[4], **BOOSTING),
        gd.RandomForestRegressor(3, max_depth=3, oob_score=True, backend="numpy"),
        gd.RandomForestRegressor(3, max_depth=3, max_samples=0.5, backend="numpy"),
    ],
    ids=["booster", "categories", "forest", "samples"],
)
@pytest.mark.filterwarnings("ignore:.*(out-of-bag|OOB|out of bag)")
def test_sparse_partitions_are_never_binned_densely(client, estimator, monkeypatch):
    for module in ("forest", "session"):
        monkeypatch.delattr(f"gputrees.dask.{module}.find_bins")
    X, y = table()
    assert_same_fit(estimator, (X, y), (in_chunks(X), y))


def test_a_warm_start_on_sparse_partitions(client):
    X, y = table()
    estimator = gd.HistGradientBoostingRegressor(warm_start=True, **BOOSTING)
    model, local = assert_same_fit(estimator, (X, y), (X, y))
    model.set_params(max_iter=5).fit(X, y)
    assert model.fingerprint() == local.set_params(max_iter=5).fit(X, y).fingerprint()
