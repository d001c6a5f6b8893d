"""Rows that share a query or a risk set may lie on different workers, and the model is the same."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import gputrees.dask as gd
from tests.dask.support import dask_frame
from tests.estimators.test_survival import structured
from tests.files.models import mixed_frame

SMALL = {"max_iter": 3, "min_samples_leaf": 5, "max_leaf_nodes": 8, "random_state": 0}
SMALL |= {"backend": "numpy"}
ROWS = np.arange(300)


def assert_same(model, local):
    assert model.fingerprint() == local.fingerprint()
    np.testing.assert_equal(model.history_, local.history_)


@pytest.mark.parametrize(
    ("qid", "early_stopping"),
    [
        (ROWS // 8, True),
        (ROWS % 37, "auto"),
        (np.searchsorted([3, 50, 110, 111], ROWS, "right"), False),
    ],
    ids=["some are split", "all are split", "none is split"],
)
def test_queries(client, qid, early_stopping):
    X, _, values, weights = mixed_frame()
    y, qid = np.digitize(values, [2, 3, 4]), pd.Series([f"query {each}" for each in qid])
    weights, offset = np.where(ROWS < 3, 0, weights), X["number"].fillna(0.0)
    model = gd.HistGradientBoostingRanker(early_stopping=early_stopping, **SMALL)
    local = model.to_local().fit(X, y, weights, qid=qid, offset=offset)
    spread = dask_frame(X), da.from_array(y, 70), weights
    per_row = {"qid": dd.from_pandas(qid, 2), "offset": dd.from_pandas(offset, 4)}
    assert_same(model.fit(*spread, **per_row), local)
    assert model.score(*spread, **per_row) == local.score(X, y, weights, qid=qid, offset=offset)


@pytest.mark.parametrize("loss", ["cox", "aft"])
def test_survival(client, loss):
    X, _, values, weights = mixed_frame()
    y, weights = structured(np.exp(values).round(), ROWS % 3 > 0), np.where(ROWS < 3, 0, weights)
    model = gd.HistGradientBoostingSurvival(loss, early_stopping=True, **SMALL)
    local = model.to_local().fit(X, y, weights, eval_set=[(X, y)])
    spread = dask_frame(X), da.from_array(np.asarray(y), 70)
    assert_same(model.fit(*spread, weights, eval_set=[spread]), local)
    curves = model.predict_survival(spread[0], [5, 20, 50])
    np.testing.assert_equal(curves.compute(), local.predict_survival(X, [5, 20, 50]))
    assert model.score(*spread) == local.score(X, y)
