"""SHAP values, against the definition, the predictions and the shap package."""

from itertools import combinations
from math import comb

import numpy as np
import pytest
import shap
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import gputrees as gt
from gputrees.arrays import on_device, to_host
from gputrees.backends import select_backend
from gputrees.model import trees as model_module
from tests.explain_data import classes_of, encoded, mixed_table

TOLERANCE = 1e-12  # for predictions of about one
X, Y = mixed_table()


def expectation(tree, row, known, node=0):
    """The prediction when only the `known` features are, and training weight decides the rest."""
    left, right = tree.children_left[node], tree.children_right[node]
    if left < 0:
        return tree.value[node, 0]
    if tree.feature[node] not in known:
        weight = tree.weighted_n_node_samples
        parts = (weight[child] * expectation(tree, row, known, child) for child in (left, right))
        return sum(parts) / weight[node]
    value = row[tree.feature[node]]
    if np.isnan(value):
        goes_left = tree.missing_go_to_left[node]
    elif tree.is_categorical[node]:
        goes_left = int(tree.left_categories[node]) >> int(value) & 1
    else:
        goes_left = value <= tree.threshold[node]
    return expectation(tree, row, known, left if goes_left else right)


def shapley_values(tree, row):
    """(features, classes or 1), by listing every coalition."""
    n_features = len(row)
    values = np.zeros((n_features, tree.value.shape[2]))
    for feature in range(n_features):
        for size in range(n_features):
            for known in combinations(set(range(n_features)) - {feature}, size):
                rise = expectation(tree, row, {*known, feature}) - expectation(tree, row, known)
                values[feature] += rise / (n_features * comb(n_features - 1, size))
    return values


@pytest.mark.parametrize("is_classifier", [False, True])
def test_values_match_brute_force(backend, is_classifier):
    kind = gt.RandomForestClassifier if is_classifier else gt.RandomForestRegressor
    forest = kind(3, max_depth=6, random_state=0).fit(X, classes_of(Y) if is_classifier else Y)
    rows = encoded(X)[:12]
    assert np.isnan(rows).any()
    assert any(tree.tree_.is_categorical.any() for tree in forest)
    expected = np.mean([[shapley_values(tree.tree_, row) for row in rows] for tree in forest], 0)

    values = forest.set_params(backend=backend).shap_values(X[:12])
    assert_allclose(values, expected if is_classifier else expected[..., 0], atol=TOLERANCE)


CASES = {
    "tree": (gt.DecisionTreeRegressor(), Y, "predict"),
    "outputs": (gt.ExtraTreesRegressor(3), np.column_stack([Y, -(Y**2)]), "predict"),
    "monotonic": (gt.RandomForestRegressor(3, monotonic_cst={"width": 1}), Y, "predict"),
    "binary": (gt.RandomForestClassifier(3), classes_of(Y, 2), "predict_proba"),
    "one class": (gt.RandomForestClassifier(3), classes_of(Y, 1), "predict_proba"),
    "votes": (gt.RandomForestClassifier(3, max_depth=3, voting="hard"), Y > 1, "predict_proba"),
    "bagged": (gt.BaggingClassifier(max_features=2), classes_of(Y), "predict_proba"),
    "boosted": (gt.AdaBoostClassifier(n_estimators=8), classes_of(Y), "decision_function"),
    "boosted binary": (gt.AdaBoostClassifier(n_estimators=8), Y > 1, "decision_function"),
    "hard examples": (gt.HardExampleBoostingRegressor(n_estimators=3), Y, "predict"),
    "constant": (gt.RandomForestRegressor(3), np.full(len(Y), 2.0), "predict"),
}


@pytest.mark.parametrize(("estimator", "y", "method"), CASES.values(), ids=CASES)
def test_values_add_up_and_backends_agree(backends, estimator, y, method):
    model = estimator.set_params(random_state=0, backend="numba").fit(X, y)
    prediction = getattr(model, method)(X[:20])
    reference = model.shap_values(X[:20])
    assert reference.shape == (20, X.shape[1], *prediction.shape[1:])
    assert np.shape(model.expected_value_) == prediction.shape[1:]
    assert_allclose(reference.sum(axis=1) + model.expected_value_, prediction, atol=TOLERANCE)
    for backend in backends:
        values = model.set_params(backend=backend).shap_values(X[:20])
        assert_allclose(values, reference, rtol=0, atol=TOLERANCE)


def interaction_index(tree, row, first, second):
    """Half of Shapley's index of a pair of features, by listing every coalition."""
    others, total = set(range(len(row))) - {first, second}, 0.0
    for size in range(len(others) + 1):
        for known in combinations(others, size):
            both, one, other, neither = (
                expectation(tree, row, {*known, *more})
                for more in ((first, second), (first,), (second,), ())
            )
            total += (both - one - other + neither) / ((len(row) - 1) * comb(len(others), size))
    return total / 2


def test_interaction_values_match_brute_force(backend):
    forest = gt.RandomForestClassifier(2, max_depth=6, random_state=0, backend="numpy")
    values = forest.fit(X, classes_of(Y)).set_params(backend=backend).shap_interaction_values(X[:6])
    assert_allclose(values.sum(axis=2), forest.shap_values(X[:6]), atol=TOLERANCE)
    assert_array_equal(values, values.swapaxes(1, 2))
    for row, found in zip(encoded(X)[:6], values, strict=True):
        for pair in combinations(range(len(row)), 2):
            expected = np.mean([interaction_index(tree.tree_, row, *pair) for tree in forest], 0)
            assert_allclose(found[pair], expected, atol=TOLERANCE)


@pytest.mark.parametrize("max_leaf_nodes", [2, 12])
def test_a_boosters_interaction_values_are_the_shap_packages(max_leaf_nodes):
    rows = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    model = gt.HistGradientBoostingClassifier(
        max_iter=2, max_leaf_nodes=max_leaf_nodes, early_stopping=False, backend="numpy"
    )
    model.fit(rows, classes_of(rows[:, 0] * rows[:, 1] + rows[:, 2]))
    by_tree = [shap.TreeExplainer(t.to_sklearn()).shap_interaction_values(rows) for t in model]
    expected = np.reshape(by_tree, (2, 3, 300, 4, 4)).sum(axis=0)
    assert_allclose(model.shap_interaction_values(rows), np.moveaxis(expected, 0, 3), atol=1e-7)


def test_several_class_outputs_come_as_a_list():
    y = np.column_stack([classes_of(Y), classes_of(-Y, 2)])
    forest = gt.RandomForestClassifier(3, random_state=0).fit(X, y)
    parts = forest.shap_values(X), forest.expected_value_, forest.predict_proba(X)
    for values, expected, probabilities in zip(*parts, strict=True):
        assert_allclose(values.sum(axis=1) + expected, probabilities, atol=TOLERANCE)


def test_expected_value_is_the_weighted_mean_target():
    weights = np.arange(len(Y)) % 4 * 0.3
    tree = gt.DecisionTreeRegressor(max_depth=3).fit(X, Y, weights)
    assert isinstance(tree.expected_value_, float)
    assert tree.expected_value_ == pytest.approx(np.average(Y, weights=weights))


@pytest.mark.parametrize("shape", ["one feature", "a feature a level"])
def test_any_depth(backend, shape):
    rows = np.arange(200.0)[:, None] if shape == "one feature" else np.eye(200, dtype=np.float32)
    tree = gt.DecisionTreeRegressor(random_state=0).fit(rows, np.arange(200) % 2)
    assert tree.get_depth() >= 100
    values = tree.set_params(backend=backend).shap_values(rows[::25])
    total = values.sum(axis=1) + tree.expected_value_
    assert_allclose(total, tree.predict(rows[::25]), atol=TOLERANCE)


def test_an_offset_in_the_target_costs_no_accuracy():
    y = np.round(Y * 8) / 8
    near, far = (gt.DecisionTreeRegressor(random_state=0).fit(X, y + shift) for shift in (0, 2**40))
    assert_array_equal(near.apply(X), far.apply(X))
    assert_allclose(far.shap_values(X), near.shap_values(X), atol=1e-4)  # 2⁴⁰ leaves 12 bits


def test_neither_runs_of_trees_nor_threads_change_the_values(monkeypatch):
    whole = gt.RandomForestRegressor(5, random_state=0, n_jobs=3).fit(X, Y).shap_values(X)
    monkeypatch.setattr(model_module, "_ITEMS_PER_PASS", 1)
    forest = gt.RandomForestRegressor(5, random_state=0, n_jobs=1).fit(X, Y)
    assert_allclose(forest.shap_values(X), whole, atol=TOLERANCE)


def test_changed_voting_is_explained_anew():
    forest = gt.RandomForestClassifier(3, max_depth=2, random_state=0).fit(X, Y > 1)
    for voting in ("soft", "hard"):
        total = forest.set_params(voting=voting).shap_values(X).sum(axis=1)
        assert_allclose(total + forest.expected_value_, forest.predict_proba(X), atol=TOLERANCE)


def test_device_rows_get_device_values(backends):
    rows = encoded(X)
    tree = gt.DecisionTreeRegressor(max_depth=4, backend="cuda").fit(rows, Y)
    values = tree.shap_values(select_backend("cuda").asarray(rows))
    assert on_device(values)
    assert_allclose(to_host(values), tree.shap_values(rows), atol=TOLERANCE)


def test_values_match_the_shap_package_and_go_into_its_plots():
    rows = np.random.default_rng(0).integers(50, size=(400, 14)).astype(np.float32)
    tree = gt.DecisionTreeRegressor(random_state=0).fit(rows, np.sin(rows).sum(axis=1))
    nodes = tree.tree_
    described = {
        "children_left": nodes.children_left,
        "children_right": nodes.children_right,
        "children_default": nodes.children_left,
        "features": nodes.feature,
        "thresholds": nodes.threshold,
        "values": nodes.value[:, 0],
        "node_sample_weight": nodes.weighted_n_node_samples,
    }
    values = tree.shap_values(rows)
    theirs = shap.TreeExplainer({"trees": [described]}).shap_values(rows)
    assert_allclose(values, theirs, atol=1e-10)

    explanation = shap.Explanation(values, np.full(len(rows), tree.expected_value_), rows)
    assert shap.plots.beeswarm(explanation, show=False).collections
    pyplot.close("all")
    assert shap.plots.waterfall(explanation[0], show=False).figure.axes[0].patches
    pyplot.close("all")


def test_models_that_are_no_sum_of_trees_say_so():
    rows = np.nan_to_num(encoded(X))
    for model, reason in (
        (gt.AdaBoostRegressor(n_estimators=2), "weighted median"),
        (gt.BaggingRegressor(Ridge(), 2), "members are Ridge"),
    ):
        assert not hasattr(model.fit(rows, Y), "shap_values")
        with pytest.raises(AttributeError, match=reason):
            _ = model.expected_value_
    with pytest.raises(NotFittedError):
        gt.RandomForestRegressor().shap_values(rows)
