"""The trees are right: by hand, by brute force, and beside scikit-learn's exact ones."""

from functools import partial

import numpy as np
import pytest
from scipy.special import xlogy
from sklearn import tree as exact

import gputrees as gt
from tests.support import basketball, noisy

CRITERIA = ["gini", "entropy", "squared_error", "poisson"]


def problem(criterion, rows=200, seed=0):
    """Data in which every value has its own bin, with our tree class and scikit-learn's."""
    is_classes = criterion in ("gini", "entropy")
    X, y = noisy(rows, 4, classes=3 * is_classes, seed=seed)
    name = "DecisionTreeClassifier" if is_classes else "DecisionTreeRegressor"
    y = np.exp(y / 2) if criterion == "poisson" else y
    ours, theirs = (partial(getattr(library, name), random_state=0) for library in (gt, exact))
    return X.astype(np.float32), y, ours, theirs


def uneven_weights(rows):
    """Weights under which no splits tie, and whose sums are exact.

    Given sums that round, scikit-learn splits some nodes that are already pure.
    """
    return np.round(np.random.default_rng(1).uniform(0.5, 2, rows) * 2**16) / 2**16


def loss(criterion, y, weights):
    """Weight × impurity, from the textbook definitions."""
    total = weights.sum()
    if criterion in ("gini", "entropy"):
        shares = np.bincount(y, weights) / total
        entropy = -xlogy(shares, shares).sum() / np.log(2)
        return total * (entropy if criterion == "entropy" else 1 - shares @ shares)
    mean = weights @ y / total
    return weights @ (xlogy(y, y / mean) if criterion == "poisson" else (y - mean) ** 2)


@pytest.mark.parametrize(
    ("left", "right", "gini", "entropy"),
    [
        ((2, 10), (18, 30), 0.4400, 0.9087),
        ((8, 18), (15, 22), 0.4609, 0.9423),
        ((9, 19), (13, 21), 0.4845, 0.9774),
    ],
)
def test_basketball_impurities(backend, left, right, gini, entropy):
    for criterion, expected in [("gini", gini), ("entropy", entropy), ("log_loss", entropy)]:
        model = gt.DecisionTreeClassifier(criterion=criterion, backend=backend)
        tree = model.fit(*basketball(left, right)).tree_
        assert np.float32(tree.threshold[0]) == 0.5
        assert tree.n_node_samples.tolist() == [40, left[1], right[1]]
        assert tree.impurity[1:] @ tree.n_node_samples[1:] / 40 == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 3},
        {"min_samples_split": 40},
        {"min_weight_fraction_leaf": 0.08},
        {"min_impurity_decrease": 0.01},
        {"ccp_alpha": 0.01},
    ],
    ids=str,
)
def test_equals_scikit_learn(criterion, limits):
    X, y, ours, theirs = problem(criterion)
    weights = uneven_weights(len(y))
    settings = {"criterion": criterion, "min_samples_leaf": 8, **limits}
    model = ours(backend="numpy", **settings).fit(X, y, weights)
    expected = theirs(**settings).fit(X, y, weights)
    assert model.get_n_leaves() == expected.get_n_leaves() > 3
    assert model.get_depth() == expected.get_depth()
    for name in ("children_left", "children_right", "feature", "n_node_samples"):
        np.testing.assert_array_equal(getattr(model.tree_, name), getattr(expected.tree_, name))
    # Ours are raised by at most a step of float32.
    np.testing.assert_allclose(model.tree_.threshold, expected.tree_.threshold, rtol=2**-23)
    for name in ("value", "impurity", "weighted_n_node_samples"):
        actual, wanted = getattr(model.tree_, name), getattr(expected.tree_, name)
        np.testing.assert_allclose(actual, wanted, atol=1e-9, err_msg=name)
    np.testing.assert_allclose(model.feature_importances_, expected.feature_importances_)
    unseen = noisy(300, 4, seed=5)[0].astype(np.float32)
    np.testing.assert_array_equal(model.apply(unseen), expected.apply(unseen))
    assert (model.decision_path(unseen) != expected.decision_path(unseen)).nnz == 0


@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_split_of_a_deep_tree_is_the_best_possible(criterion):
    X, y, ours, _ = problem(criterion, rows=120)
    generator = np.random.default_rng(2)
    X[generator.random(X.shape) < 0.1] = np.nan
    weights = generator.integers(1, 4, len(y)).astype(float)
    model = ours(criterion=criterion, backend="numpy", random_state=0).fit(X, y, weights)
    tree, members = model.tree_, model.decision_path(X).toarray().astype(bool).T
    assert tree.max_depth > 5

    def children_loss(node, left):
        sides = members[node] & left, members[node] & ~left
        return sum(loss(criterion, y[side], weights[side]) for side in sides)

    for node in np.flatnonzero(tree.children_left >= 0):
        candidates = [
            (column <= value) | (np.isnan(column) & missing_left)
            for column in X.T
            for value in column[members[node]]
            for missing_left in (False, True)
        ]
        real = [left for left in candidates if len(set(left[members[node]])) == 2]
        best = min(children_loss(node, left) for left in real)
        assert children_loss(node, members[node + 1]) == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize("classes", [0, 2])
def test_a_subset_split_is_the_best_of_all_subsets(backend, classes):
    generator = np.random.default_rng(0)
    codes = generator.integers(0, 7, 300)
    y = generator.normal(size=7)[codes] + generator.normal(size=300)
    y, criterion = ((y > 0).astype(int), "gini") if classes else (y, "squared_error")
    kind = gt.DecisionTreeClassifier if classes else gt.DecisionTreeRegressor
    tree = kind(max_depth=1, categorical_features=[0], backend=backend).fit(codes[:, None], y).tree_

    def children_loss(subset):
        left = subset >> codes & 1 == 1
        return sum(loss(criterion, y[side], np.ones(side.sum())) for side in (left, ~left))

    assert tree.is_categorical[0]
    best = min(map(children_loss, range(1, 127)))
    assert children_loss(int(tree.left_categories[0]) & 127) == pytest.approx(best)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_several_outputs_equal_scikit_learn(criterion):
    X, first, ours, theirs = problem(criterion)
    y = np.column_stack([first, problem(criterion, seed=1)[1]])
    weights = uneven_weights(len(y))
    settings = {"criterion": criterion, "max_depth": 3, "min_samples_leaf": 8}
    model, expected = (kind(**settings).fit(X, y, weights) for kind in (ours, theirs))
    np.testing.assert_allclose(model.predict(X), expected.predict(X))
    np.testing.assert_allclose(model.tree_.value, expected.tree_.value, atol=1e-12)
    np.testing.assert_allclose(model.tree_.impurity, expected.tree_.impurity, atol=1e-9)


@pytest.mark.parametrize("max_leaves", [2, 7, 20])
def test_best_first_equals_scikit_learn(max_leaves):
    X, y, ours, theirs = problem("squared_error")
    model, expected = (kind(max_leaf_nodes=max_leaves).fit(X, y) for kind in (ours, theirs))
    np.testing.assert_allclose(model.predict(X), expected.predict(X))


def test_monotonic_tree_equals_scikit_learn():
    X, y, ours, theirs = problem("squared_error")
    settings = {"monotonic_cst": [1, 0, -1, 0], "min_samples_leaf": 8}
    model, expected = (kind(**settings).fit(X, y) for kind in (ours, theirs))
    np.testing.assert_allclose(model.predict(X), expected.predict(X))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_pruning_path_equals_scikit_learn(criterion):
    X, y, ours, theirs = problem(criterion)
    weights = uneven_weights(len(y))
    settings = {"criterion": criterion, "min_samples_leaf": 8}
    path, expected = (
        kind(**settings).cost_complexity_pruning_path(X, y, weights) for kind in (ours, theirs)
    )
    np.testing.assert_allclose(path.ccp_alphas, expected.ccp_alphas, atol=1e-12)
    np.testing.assert_allclose(path.impurities, expected.impurities, atol=1e-12)
    sizes = [
        ours(ccp_alpha=alpha, **settings).fit(X, y, weights).get_n_leaves()
        for alpha in path.ccp_alphas
    ]
    assert (np.diff(sizes) < 0).all()
    assert sizes[-1] == 1
