"""Sample and class weights."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils import compute_sample_weight

import gputrees as gt
from tests.support import fit_everywhere, noisy


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error", "poisson"])
def test_integer_weights_equal_repeated_rows(backend, criterion):
    is_classes = criterion in ("gini", "entropy")
    X, y = noisy(120, classes=3 * is_classes)
    counts = np.random.default_rng(0).integers(0, 5, len(y))
    kind = gt.DecisionTreeClassifier if is_classes else gt.DecisionTreeRegressor
    tree = kind(criterion=criterion, max_features=3, max_depth=6, random_state=0, backend=backend)
    weighted = tree.fit(X, abs(y), counts).fingerprint()
    assert tree.fit(X.repeat(counts, axis=0), abs(y).repeat(counts)).fingerprint() == weighted


def test_rows_of_zero_weight_play_no_part(backend):
    X, y = noisy(600, classes=0)
    weights = np.random.default_rng(0).uniform(size=600) * (np.arange(600) % 3 > 0)
    y[weights == 0] = 1e30
    tree = gt.DecisionTreeRegressor(max_bins=16, max_depth=4, random_state=0, backend=backend)
    expected = tree.fit(X[weights > 0], y[weights > 0], weights[weights > 0]).fingerprint()
    assert tree.fit(X, y, weights).fingerprint() == expected


@pytest.mark.parametrize("weight", [0.1, 1e-200, 1e200])
def test_equal_weights_change_nothing(weight):
    X, y = noisy(classes=0)
    forest = gt.RandomForestRegressor(3, random_state=0)
    assert forest.fit(X, y, np.full(len(y), weight)).fingerprint() == forest.fit(X, y).fingerprint()


def test_tiny_weights_still_count(backend):
    X, y = noisy(100)
    weights = np.geomspace(1e-30, 1, 100)
    assert gt.DecisionTreeClassifier(backend=backend).fit(X, y, weights).score(X, y) == 1
    regressor = gt.DecisionTreeRegressor(backend=backend).fit(X, X[:, 0], weights)
    np.testing.assert_array_equal(regressor.predict(X), X[:, 0])


@pytest.mark.parametrize("class_weight", [{"no": 5.0}, "balanced"])
@pytest.mark.parametrize("kind", [gt.DecisionTreeClassifier, gt.RandomForestClassifier])
def test_class_weights_are_sample_weights(kind, class_weight):
    X, y = noisy(classes=5)
    y = np.where(y > 0, "yes", "no")
    by_class = kind(class_weight=class_weight, max_depth=3, random_state=0).fit(X, y)
    by_row = kind(max_depth=3, random_state=0).fit(X, y, compute_sample_weight(class_weight, y))
    assert by_class.fingerprint() == by_row.fingerprint()
    assert by_class.fingerprint() != kind(max_depth=3, random_state=0).fit(X, y).fingerprint()


def test_balanced_subsample_balances_each_trees_own_sample(backends):
    X, y = noisy(classes=5)
    forest = gt.RandomForestClassifier(4, class_weight="balanced_subsample", random_state=0)
    for tree in fit_everywhere(forest, backends, X, y > 0)[0]:
        np.testing.assert_allclose(tree.tree_.value[0, 0], [0.5, 0.5])
        assert tree.tree_.weighted_n_node_samples[0] == pytest.approx(len(y))


def test_with_bootstrap_weights_are_chances_and_a_fraction_is_of_their_sum(backend):
    X, y = noisy(50)
    weights = np.append(np.ones(49), 9951.0)
    forest = gt.RandomForestClassifier(2, max_samples=0.5, random_state=0, backend=backend)
    forest.fit(X, y, weights)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        assert tree.tree_.weighted_n_node_samples[0] == len(rows) == 5000
        assert tree.tree_.n_node_samples[0] == len(set(rows))
        assert (rows == 49).mean() == pytest.approx(0.9951, abs=0.005)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["0", "1"]),
        np.array(["0", "1"], np.dtypes.StringDType()),
        np.array([b"a", b"\xff"]),
        np.array([3, 4], object),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]"),
        pd.interval_range(0, 2).to_numpy(),
    ],
)
def test_labels_of_any_type_are_weighted_and_scored(labels):
    X, y = noisy()
    expected = gt.DecisionTreeClassifier(max_depth=2, class_weight={1: 5}, random_state=0).fit(X, y)
    tree = gt.DecisionTreeClassifier(max_depth=2, class_weight={labels[1]: 5}, random_state=0)
    np.testing.assert_array_equal(
        tree.fit(X, labels[y]).predict_proba(X), expected.predict_proba(X)
    )
    assert tree.score(X, labels[y]) == expected.score(X, y)
