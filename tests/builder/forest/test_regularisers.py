"""Each limit on a tree holds, and binds: without it, the tree would break it."""

import numpy as np
import pytest
from scipy.stats import chi2_contingency

import gputrees as gt
from gputrees.arithmetic.hashing import tree_keys
from gputrees.backends.numpy.forest.features import draw_subsets
from gputrees.backends.numpy.forest.level import Level
from tests.support import basketball, fit_everywhere, noisy


def is_split(tree):
    return tree.children_left >= 0


def decreases(tree):
    losses = tree.impurity * tree.weighted_n_node_samples / tree.weighted_n_node_samples[0]
    return (losses - losses[tree.children_left] - losses[tree.children_right])[is_split(tree)]


LIMITS = [
    ({"max_depth": 3}, lambda tree: tree.max_depth == 3),
    ({"max_leaf_nodes": 11}, lambda tree: tree.n_leaves == 11),
    ({"min_samples_split": 15}, lambda tree: tree.n_node_samples[is_split(tree)].min() >= 15),
    ({"min_samples_split": 0.1}, lambda tree: tree.n_node_samples[is_split(tree)].min() >= 20),
    ({"min_samples_leaf": 6}, lambda tree: tree.n_node_samples.min() == 6),
    ({"min_samples_leaf": 0.05}, lambda tree: tree.n_node_samples.min() >= 10),
    (
        {"min_weight_fraction_leaf": 0.1},
        lambda tree: tree.weighted_n_node_samples.min() >= 0.1 * tree.weighted_n_node_samples[0],
    ),
    ({"min_impurity_decrease": 0.01}, lambda tree: decreases(tree).min() >= 0.01),
]


@pytest.mark.parametrize(("limit", "holds"), LIMITS, ids=[str(limit) for limit, _ in LIMITS])
@pytest.mark.parametrize("kind", [gt.DecisionTreeClassifier, gt.DecisionTreeRegressor])
def test_a_limit_holds_and_binds(backends, kind, limit, holds):
    X, y = noisy(classes=3 if kind is gt.DecisionTreeClassifier else 0)
    weights = np.linspace(0.1, 3, len(y))
    limited, *_ = fit_everywhere(
        kind(random_state=0, **limit), backends, X, y, sample_weight=weights
    )
    assert limited.get_n_leaves() > 3
    assert holds(limited.tree_)
    assert not holds(kind(random_state=0).fit(X, y, weights).tree_)


@pytest.mark.parametrize(
    ("max_features", "count"), [(1, 1), (0.5, 4), ("sqrt", 2), ("log2", 3), (None, 8), (99, 8)]
)
def test_max_features_holds_and_binds(max_features, count):
    X, _ = noisy(60, 8)
    y = X[:, 0] > 0
    settings = {"max_features": max_features, "max_depth": 1, "random_state": 0}
    forest = gt.RandomForestClassifier(1000, bootstrap=False, **settings).fit(X, y)
    assert forest.feature_importances_[0] == pytest.approx(count / 8, abs=0.05)
    assert gt.DecisionTreeClassifier(**settings).fit(X, y).max_features_ == count


def test_feature_subsets_are_uniform_in_singles_and_pairs():
    n_nodes = 60_000
    level = Level(np.zeros(n_nodes, int), tree_keys(0, range(n_nodes)), *[None] * 4)
    is_drawn = np.zeros((n_nodes, 7))
    np.put_along_axis(is_drawn, draw_subsets(level, np.arange(7)[None], 3), 1, axis=1)
    assert (is_drawn.sum(axis=1) == 3).all()
    expected = np.where(np.eye(7), 3 / 7, 3 / 7 * 2 / 6)
    np.testing.assert_allclose(is_drawn.T @ is_drawn / n_nodes, expected, atol=0.007)


def test_best_first_grows_deeper_where_it_must(backend):
    X = np.arange(20.0)[:, None]
    tree = gt.DecisionTreeRegressor(max_leaf_nodes=15, backend=backend).fit(X, 5.0 ** X[:, 0])
    assert tree.get_n_leaves() == 15
    assert tree.get_depth() > 8


def test_random_cuts_are_uniform_in_value():
    X = np.array([[0.0], [1.0], [2.0], [100.0]])
    forest = gt.ExtraTreesRegressor(1000, max_depth=1, random_state=0).fit(X, X[:, 0])
    thresholds = [tree.tree_.threshold[0] for tree in forest]
    np.testing.assert_allclose(np.quantile(thresholds, [0.1, 0.5, 0.9]), [10, 50, 90], atol=4)


@pytest.mark.parametrize("kind", [gt.RandomForestClassifier, gt.ExtraTreesRegressor])
def test_monotonic_constraints_hold_and_bind(backend, kind):
    X, y = noisy(classes=2)
    X[::9, 2] = np.nan

    def largest_fall(constraints):
        forest = kind(3, monotonic_cst=constraints, random_state=0, backend=backend).fit(X, y)
        grid = np.repeat(X[:30], 25, axis=0)
        grid[:, 0] = np.tile(np.linspace(-3, 3, 25), 30)
        is_classes = hasattr(forest, "classes_")
        scores = forest.predict_proba(grid)[:, 1] if is_classes else forest.predict(grid)
        return -np.diff(scores.reshape(30, 25)).min()

    assert largest_fall([1, 0, -1, 0, 0]) == 0
    assert largest_fall({0: 1}) == 0
    assert largest_fall(None) > 0


@pytest.mark.parametrize(
    ("alpha", "leaves"), [(None, 2), (0.05, 2), (0.0285, 2), (0.0284, 1), (0.01, 1)]
)
def test_chi2_pruning_of_the_basketball_split(backend, alpha, leaves):
    tree = gt.DecisionTreeClassifier(chi2_alpha=alpha, backend=backend)
    assert tree.fit(*basketball((2, 10), (18, 30))).get_n_leaves() == leaves


def test_chi2_pruning_repeats_until_every_last_split_is_significant(backends):
    X, y = noisy(400, classes=4)
    forest = gt.RandomForestClassifier(2, chi2_alpha=0.05, random_state=0)
    pruned, *_ = fit_everywhere(forest, backends, X, y)
    whole = gt.RandomForestClassifier(2, random_state=0).fit(X, y)

    def count_leaves(tree, node):
        children = [tree.children_left[node], tree.children_right[node]]
        if children[0] < 0:
            return 1
        below = sum(count_leaves(tree, child) for child in children)
        table = tree.value[children, 0] * tree.weighted_n_node_samples[children, None]
        p_value = chi2_contingency(table[:, table.any(axis=0)], correction=False).pvalue
        return 1 if below == 2 and p_value > 0.05 else below

    for small, full in zip(pruned, whole, strict=True):
        assert 1 < small.get_n_leaves() == count_leaves(full.tree_, 0) < full.get_n_leaves()


def test_chi2_pruning_keeps_a_weak_split_above_strong_ones():
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (25, 1))
    y = X[:, 0] ^ X[:, 1]
    assert gt.DecisionTreeClassifier(chi2_alpha=0.05).fit(X, y).score(X, y) == 1
