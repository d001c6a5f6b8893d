"""Small data sets, and the assertion that every backend fits the same model."""

import numpy as np
from sklearn.base import clone, is_classifier

import gputrees as gt

CLASSIFIERS = [
    gt.DecisionTreeClassifier(),
    gt.RandomForestClassifier(5, max_features=None),
    gt.ExtraTreesClassifier(5, max_features=None),
    gt.BaggingClassifier(n_estimators=5),
    gt.AdaBoostClassifier(n_estimators=5),
    gt.HardExampleBoostingClassifier(n_estimators=5),
]
REGRESSORS = [
    gt.DecisionTreeRegressor(),
    gt.RandomForestRegressor(5),
    gt.ExtraTreesRegressor(5),
    gt.BaggingRegressor(n_estimators=5),
    gt.AdaBoostRegressor(n_estimators=5),
    gt.HardExampleBoostingRegressor(n_estimators=5),
]
BOOSTERS = [
    gt.HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=8, early_stopping=True),
    gt.HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=8),
]


def name_of(estimator):
    return type(estimator).__name__


def seeded(estimator, **parameters):
    """An unfitted copy with a fixed seed, unless `parameters` has another."""
    return clone(estimator).set_params(**{"random_state": 0, **parameters})


def noisy(rows=200, features=5, classes=2, seed=0):
    """Normal features and a noisy target: `classes` labels or, for zero, values."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, features))
    signal = X[:, 0] + X[:, 1] * X[:, -1] + 0.5 * generator.normal(size=rows)
    if not classes:
        return X, signal
    return X, np.searchsorted(np.quantile(signal, np.arange(1, classes) / classes), signal)


def answers(model, X):
    """Probabilities or values, as one array."""
    if not is_classifier(model):
        return model.predict(X)
    probabilities = model.predict_proba(X)
    return np.hstack(probabilities) if isinstance(probabilities, list) else probabilities


def fit_everywhere(estimator, backends, X, y, *, must_split=True, **fit_parameters):
    """Fit on each backend, assert that the models are equal bit for bit, and return them.

    Trees of one leaf are equal whatever the kernels do, so they pass only where a test says so.
    """
    models = [
        clone(estimator).set_params(backend=name).fit(X, y, **fit_parameters) for name in backends
    ]
    reference = models[0]
    assert len(reference._model.trees.forest.splits) or not must_split, "no tree has a split"
    for name, model in zip(backends, models, strict=True):
        assert model.backend_ == name
        assert model.fingerprint() == reference.fingerprint(), name
        np.testing.assert_array_equal(answers(model, X), answers(reference, X))
        for field in ("leaf_rows", "leaf_weights", "leaf_moments", "weight_units"):
            expected = getattr(reference._model.trees.forest, field)
            np.testing.assert_array_equal(getattr(model._model.trees.forest, field), expected)
    return models


def basketball(left, right):
    """One 0/1 column, from each side's (players, students)."""
    X = np.repeat([0.0, 1.0], [left[1], right[1]])[:, None]
    sides = [np.arange(students) < players for players, students in (left, right)]
    return X, np.concatenate(sides).astype(int)
