"""`HistGradientBoostingRanker`, as a user meets it."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, cross_val_score

import gputrees as gt
from tests.files.models import mixed_frame
from tests.support import fit_everywhere, seeded

RANKER = gt.HistGradientBoostingRanker(
    max_iter=4, min_samples_leaf=5, max_leaf_nodes=8, early_stopping=False, backend="numpy"
)


def searches(n_rows=600, n_queries=40, seed=0):
    """Column 0 orders a query's rows. Column 1 raises a whole query's grades, which is no help."""
    rng = np.random.default_rng(seed)
    X, qid = rng.normal(size=(n_rows, 3)), rng.integers(n_queries, size=n_rows)
    X[:, 1] = qid % 3
    return X, np.digitize(X[:, 0] + 0.3 * rng.normal(size=n_rows), [0, 1]) + 3 * (qid % 3), qid


def test_it_learns_the_order_within_queries():
    (X, y, qid), (X_new, y_new, qid_new) = searches(), searches(seed=1)
    model = seeded(RANKER, max_iter=15).fit(X, y, qid=qid)
    assert model.score(X_new, y_new, qid=qid_new) > 0.95
    assert model.feature_importances_[0] > 0.9


@pytest.mark.parametrize("early_stopping", [True, "auto"])
def test_backends_agree_on_a_raw_table(backends, early_stopping):
    X, _, values, weights = mixed_frame()
    y, qid = np.digitize(values, [2, 3, 4]), [f"query {row % 35}" for row in range(len(X))]
    model = seeded(RANKER, max_iter=2, early_stopping=early_stopping, subsample=0.8)
    offset = X["number"].fillna(0.0)
    first, *others = fit_everywhere(
        model, backends, X.drop(columns="street"), y, qid=qid, sample_weight=weights
    )
    assert first.do_early_stopping_
    for other in others:
        np.testing.assert_equal(other.history_, first.history_)
    with_offset = [
        seeded(RANKER, max_iter=2, backend=name).fit(X, y, qid=qid, offset=offset)
        for name in backends
    ]
    assert len({each.fingerprint() for each in with_offset}) == 1


def test_only_the_queries_matter_and_not_their_names_or_order():
    X, y, qid = searches()
    expected, order = seeded(RANKER).fit(X, y, qid=qid).fingerprint(), qid.argsort(kind="stable")
    assert seeded(RANKER).fit(X[order], y[order], qid=qid[order]).fingerprint() == expected
    text = pd.Series(qid).astype(str)
    for names in (2**62 + qid, -qid, qid / 4, text, text.astype("category"), qid[:, None]):
        assert seeded(RANKER).fit(X, y, qid=names).fingerprint() == expected


def test_a_row_of_no_weight_is_in_no_pair():
    X, y, qid = searches()
    kept = np.arange(len(X)) % 4 > 0
    weighted = seeded(RANKER).fit(X, y, kept * 1.0, qid=qid)
    assert (
        weighted.fingerprint() == seeded(RANKER).fit(X[kept], y[kept], qid=qid[kept]).fingerprint()
    )
    assert weighted.score(X, y, kept, qid=qid) == weighted.score(X[kept], y[kept], qid=qid[kept])


@pytest.mark.parametrize(("early_stopping", "n_held_out"), [(True, [4]), ("auto", [13, 13, 14])])
def test_whole_queries_are_held_out(early_stopping, n_held_out):
    (X, y, qid), seen = searches(), set()

    def scorer(model, X, y, qid):
        seen.add(tuple(qid))
        return model.score(X, y, qid=qid)

    seeded(RANKER, early_stopping=early_stopping, scoring=scorer).fit(X, y, qid=qid)
    held_out = [rows for rows in seen if len(rows) < len(X) / 2]
    assert sorted(len(set(rows)) for rows in held_out) == n_held_out
    assert all(np.isin(qid, rows).sum() == len(rows) for rows in held_out)


def test_one_large_query_fits_with_nothing_held_out():
    X, y, qid = searches(10_001, n_queries=1)
    model = seeded(RANKER, early_stopping="auto", max_iter=2).fit(X, y, qid=qid)
    assert not model.do_early_stopping_
    assert model.score(X, y, qid=qid) > 0.9
    with pytest.raises(ValueError, match="holds out whole queries, but qid has only 1"):
        model.set_params(early_stopping=True).fit(X, y, qid=qid)


def test_watched_sets_have_the_ndcg_of_each_round():
    (X, y, qid), (X_new, y_new, qid_new) = searches(), searches(seed=1)
    per_row = {"qid": qid_new.astype(str), "sample_weight": 1.0 + qid_new, "offset": X_new[:, 2]}
    model = seeded(RANKER, ndcg_at=3).fit(
        X, y, qid=qid, offset=X[:, 2], eval_set=[(X_new, y_new, per_row)], metrics=["ndcg"]
    )
    expected = list(model.staged_score(X_new, y_new, **per_row))
    np.testing.assert_allclose(model.history_["eval_0"]["ndcg"], expected)
    model.set_params(early_stopping=True).fit(
        X, y, qid=qid, X_val=X_new, y_val=y_new, qid_val=qid_new
    )
    assert model.validation_score_.max() == model.score(X_new, y_new, qid=qid_new)


def test_a_warm_start_carries_on():
    X, y, qid = searches()
    model = seeded(RANKER, max_iter=2, warm_start=True).fit(X, y, qid=qid)
    model.set_params(max_iter=4).fit(X, y, qid=qid)
    assert model.fingerprint() == seeded(RANKER).fit(X, y, qid=qid).fingerprint()


def test_metadata_routing_passes_the_queries():
    X, y, qid = searches()
    with sklearn.config_context(enable_metadata_routing=True):
        params = {"qid": qid, "groups": qid}
        assert cross_val_score(seeded(RANKER), X, y, cv=GroupKFold(2), params=params).min() > 0.9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"qid": None}, "qid was not provided"),
        ({"qid": [30, 30]}, "X has 60 rows, but qid has 2"),
        ({"qid": np.arange(60)}, "No two rows have the same qid"),
        ({"qid": ["a", None] * 30}, "qid contains NaN"),
        ({"qid": [1, np.nan] * 30}, "qid contains NaN"),
        ({"qid": np.ones((60, 2))}, "one value for each row"),
        ({"y": [-1, 1] * 30}, "from 0 to 31"),
        ({"y": np.arange(60)}, "from 0 to 31"),
        ({"y": np.zeros(60)}, "Every grade in y is 0"),
        ({"y": np.ones((60, 2))}, "1d array"),
        ({"X_val": np.ones((2, 3)), "y_val": [0, 1]}, "qid_val was not provided"),
        ({"eval_set": [(np.ones((2, 3)), [0, 1])]}, "'qid' of the set 'eval_0' was not provided"),
        ({"metrics": ["concordance"]}, "only for HistGradientBoostingSurvival"),
    ],
)
def test_bad_arguments_are_explained(change, message):
    X, y, qid = searches(60, 4)
    with pytest.raises(ValueError, match=message):
        seeded(RANKER, early_stopping="auto").fit(**{"X": X, "y": y, "qid": qid} | change)
