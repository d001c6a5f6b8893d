"""Sparse input stays sparse, and gives the model and the answers of the same data made dense."""

import numpy as np
import pytest
from sklearn.base import is_classifier

import gputrees as gt
from tests.sparse_data import awkward
from tests.support import answers, name_of, seeded

LIMITED = {"min_samples_leaf": 3, "max_bins": 8, "categorical_features": [1, 5]}
ESTIMATORS = [
    gt.DecisionTreeClassifier(),
    gt.RandomForestClassifier(3),
    gt.RandomForestClassifier(3, max_features=1, criterion="entropy", **LIMITED),
    gt.ExtraTreesClassifier(3, max_features=2, categorical_features=[1]),
    gt.BaggingClassifier(n_estimators=3, max_features=0.5, bootstrap_features=True),
    gt.BaggingClassifier(gt.DecisionTreeClassifier(max_features=1), 3, max_features=0.5),
    gt.RandomForestRegressor(2, max_features=3, **LIMITED),
    gt.ExtraTreesRegressor(2, max_depth=6, max_features=9, monotonic_cst={0: 1}),
]


@pytest.mark.usefixtures("always_sparse")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_the_model_is_that_of_the_dense_table(estimator, backend):
    X, y = awkward(classes=3 * is_classifier(estimator))
    weights = np.arange(len(y)) % 4
    dense = seeded(estimator, backend="numpy").fit(X.toarray(), y, weights)
    model = seeded(estimator, backend=backend).fit(X, y, weights)
    assert model.fingerprint() == dense.fingerprint()
    np.testing.assert_array_equal(answers(model, X), answers(dense, X.toarray()))
