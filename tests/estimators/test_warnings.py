"""A warning about a fit points at the line that called `fit`."""

import numpy as np
import pytest
from sklearn.exceptions import DataConversionWarning

import gputrees as gt
from tests.support import noisy

X, Y = noisy(100)


@pytest.mark.parametrize(
    "model",
    [
        gt.HistGradientBoostingClassifier(max_iter=1, early_stopping=False),
        gt.RandomForestClassifier(1),
        gt.BaggingClassifier(n_estimators=1),
        gt.AdaBoostClassifier(n_estimators=1),
        gt.AutoTreesClassifier("fast", cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_column_vector(model):
    with pytest.warns(DataConversionWarning) as caught:
        model.set_params(backend="numpy").fit(X, Y[:, None])
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (gt.RandomForestRegressor(1, oob_score=True), "do not have OOB scores"),
        (gt.BaggingClassifier(n_estimators=1, max_samples=0.05), "low number"),
        (gt.ForestImputer(1, skip_complete=True), "no value to learn from"),
    ],
)
def test_other_warnings(model, message):
    with pytest.warns(UserWarning, match=message) as caught:
        model.set_params(backend="numpy").fit(np.column_stack([X, np.full(len(X), np.nan)]), Y)
    assert [each.filename for each in caught] == [__file__]
