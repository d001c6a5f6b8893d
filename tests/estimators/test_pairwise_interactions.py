"""`interaction_cst="pairwise"` gives the trees of a set for every pair, without making the sets."""

from itertools import combinations

import numpy as np

import gputrees as gt
from gputrees.data.columns import Column
from gputrees.data.schema import Schema
from gputrees.estimators.constraints import interaction_sets
from tests.estimators.test_boosted_categories import has_both_views, long_tail


def test_pairwise_is_a_set_for_every_pair_of_columns(backend):
    X, y = long_tail()
    X = np.column_stack([X, y[:, None] + np.random.default_rng(0).normal(size=(len(y), 2)) * 2])
    model = gt.HistGradientBoostingRegressor(
        max_iter=6, learning_rate=0.6, max_leaf_nodes=12, max_features=0.8, random_state=0
    )
    model.set_params(categorical_features=[1], early_stopping=False, backend="numpy")
    free = model.fit(X, y).fingerprint()
    listed = model.set_params(interaction_cst=list(combinations(range(4), 2))).fit(X, y)
    assert has_both_views(listed)
    expected = listed.fingerprint()
    model.set_params(interaction_cst="pairwise", backend=backend)
    assert model.fit(X, y).fingerprint() == expected != free


def test_many_columns_make_no_sets():
    assert interaction_sets("pairwise", Schema((Column(),) * 1000, None, False)).size == 0
