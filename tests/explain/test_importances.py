"""Permutation importance, interactions, error curves and their plots."""

import pickle
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.inspection import PartialDependenceDisplay
from sklearn.linear_model import Ridge

import gputrees as gt
from gputrees.backends import select_backend
from gputrees.explain import errors
from tests.explain_data import classes_of, encoded, mixed_table

X, Y = mixed_table()
LABELS = classes_of(Y)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def test_permutation_is_not_fooled_by_continuous_noise(backend):
    generator = np.random.default_rng(0)
    signal, noise = generator.integers(2, size=10_000), generator.random(10_000)
    y, rows = signal ^ (generator.random(10_000) < 0.3), np.column_stack([signal, noise])
    forest = gt.RandomForestClassifier(20, random_state=0, backend="numba").fit(rows, y)
    result = forest.set_params(backend=backend).oob_permutation_importance(rows, y)
    assert result.importances_mean[0] > 0.05
    assert abs(result.importances_mean[1]) < 0.01
    assert result.importances.shape == (2, 20)
    assert_array_equal(result.importances_std, result.importances.std(axis=1))


def test_rises_match_trying_every_donor(monkeypatch):
    monkeypatch.setattr(errors, "_CELLS_PER_BLOCK", 100)  # several blocks a tree
    forest = gt.RandomForestRegressor(40, max_depth=4, random_state=0).fit(encoded(X), Y)
    rises = []
    for tree, sample in zip(forest, forest.estimators_samples_, strict=True):
        out = np.setdiff1d(np.arange(len(Y)), sample)
        rows, y = encoded(X)[out], Y[out]
        taker, donor = np.nonzero(~np.eye(len(out), dtype=bool))
        for feature in range(rows.shape[1]):
            swapped = rows[taker]
            swapped[:, feature] = rows[donor, feature]
            after = np.mean((tree.predict(swapped) - y[taker]) ** 2)
            rises.append(after - np.mean((tree.predict(rows) - y) ** 2))
    expected = np.reshape(rises, (40, -1)).mean(axis=0)
    result = forest.oob_permutation_importance(encoded(X), Y)
    assert expected.max() > 1
    assert_allclose(result.importances_mean, expected, atol=0.1, rtol=0.1)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (gt.RandomForestClassifier(4), LABELS),
        (gt.RandomForestRegressor(4), np.column_stack([Y, Y**2])),
        (gt.BaggingRegressor(n_estimators=4, max_features=3), Y),
    ],
)
def test_backends_agree_exactly(backends, model, y):
    found = []
    for backend in backends:
        model.set_params(backend=backend, random_state=0).fit(X, y)
        rises = model.oob_permutation_importance(X, y).importances
        found.append((rises, model.feature_interactions(), model.error_curve(X, y).errors))
    for results in found[1:]:
        for result, reference in zip(results, found[0], strict=True):
            assert reference.any()
            assert_array_equal(result, reference)


def test_any_kind_of_matrix_gives_the_same_rises_and_is_left_unchanged(backends):
    rows = np.nan_to_num(encoded(X))
    forest = gt.RandomForestRegressor(3, random_state=0, backend="cuda").fit(rows, Y)
    expected = forest.oob_permutation_importance(rows, Y).importances
    assert_array_equal(rows, np.nan_to_num(encoded(X)))
    for same in (sparse.csc_array(rows), select_backend("cuda").asarray(rows)):
        assert_array_equal(forest.oob_permutation_importance(same, Y).importances, expected)
    reshuffled = forest.oob_permutation_importance(rows, Y, random_state=1).importances
    assert (reshuffled != expected).any()


def test_out_of_bag_needs_the_training_rows():
    forest = gt.RandomForestClassifier(3, random_state=0).fit(X, LABELS)
    with pytest.raises(ValueError, match="150 training rows"):
        forest.oob_permutation_importance(X[:100], LABELS[:100])
    with pytest.raises(ValueError, match="in their order"):
        forest.oob_permutation_importance(X[::-1], LABELS[::-1])
    with pytest.raises(ValueError, match="none of the model's classes"):
        forest.oob_permutation_importance(X, Y > 0)
    with pytest.raises(ValueError, match="bootstrap=True"):
        gt.ExtraTreesRegressor(3).fit(X, Y).oob_permutation_importance(X, Y)
    with pytest.raises(ValueError, match="no out-of-bag"):
        gt.AdaBoostRegressor(n_estimators=2).fit(X, Y).error_curve(X, Y, out_of_bag=True)


def test_interactions_match_listing_the_paths():
    forest = gt.ExtraTreesRegressor(4, max_depth=5, random_state=0).fit(X, Y)
    expected = np.zeros((4, 4))
    for tree in forest:
        for path in tree.decision_path(X).tolil().rows:
            for pair in permutations(set(tree.tree_.feature[path[:-1]]), 2):
                expected[pair] += 1 / (4 * len(X))
    assert_allclose(forest.feature_interactions(), expected)


@pytest.mark.parametrize("n_features", [4, 12])
def test_a_planted_product_ranks_first(n_features):
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(2000, n_features))
    y = rows[:, 1] * rows[:, 3] + 0.3 * generator.normal(size=2000)
    shared = gt.RandomForestRegressor(20, random_state=0).fit(rows, y).feature_interactions()
    assert np.unravel_index(shared.argmax(), shared.shape) == (1, 3)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize(
    ("model", "y"), [(gt.RandomForestClassifier(), LABELS), (gt.BaggingRegressor(Ridge()), Y)]
)
def test_the_curve_is_the_error_of_smaller_ensembles(model, y):
    rows = np.nan_to_num(encoded(X))
    model.set_params(n_estimators=25, random_state=0, oob_score=True).fit(rows, y)
    on_training, on_others = model.error_curve(rows, y), model.error_curve(rows[::-1][1:], y[1:])
    assert on_training.out_of_bag
    assert not on_others.out_of_bag

    model.set_params(n_estimators=20).fit(rows, y)
    predicted = model.predict(rows[::-1][1:])
    if y is LABELS:
        expected = 1 - model.oob_score_, np.mean(predicted != y[1:])
    else:
        expected = np.mean((model.oob_prediction_ - y) ** 2), np.mean((predicted - y[1:]) ** 2)
    assert_allclose((on_training.errors[19], on_others.errors[19]), expected)


def test_the_learning_curve_of_boosting_is_its_staged_error():
    model = gt.AdaBoostClassifier(n_estimators=8, random_state=0).fit(X, LABELS)
    (line,) = gt.plot_learning_curve(model, X, LABELS).lines
    assert line.get_label() == "staged"
    assert_array_equal(line.get_xdata(), np.arange(1, 9))
    assert_allclose(line.get_ydata(), 1 - np.array(list(model.staged_score(X, LABELS))))
    with pytest.raises(TypeError, match="ensembles"):
        gt.plot_learning_curve(model[0], X, LABELS)


def test_importances_are_drawn_largest_on_top_with_their_names():
    named = X.rename(columns={"width": r"$\width{$"})
    forest = gt.RandomForestRegressor(10, random_state=0).fit(named, Y)
    shuffled = forest.oob_permutation_importance(named, Y)
    by_name = pd.Series(forest.feature_importances_, named.columns)
    for source, values in (
        (forest, forest.feature_importances_),
        (shuffled, shuffled.importances_mean),
        (by_name.sort_values(), forest.feature_importances_),
        (by_name.to_dict(), forest.feature_importances_),
    ):
        ax = gt.plot_importances(source, max_features=3)
        ax.figure.canvas.draw()  # mathtext would fail on that name
        top = np.argsort(values)[-3:]
        assert [label.get_text() for label in ax.get_yticklabels()] == list(named.columns[top])
        assert_allclose([bar.get_width() for bar in ax.patches], values[top])
    with pytest.raises(ValueError, match="feature_names must contain 2"):
        gt.plot_importances([0.1, 0.9], feature_names=["a"])


@pytest.mark.parametrize(
    "model", [gt.DecisionTreeRegressor(), gt.RandomForestRegressor(5), gt.AdaBoostClassifier()]
)
def test_partial_dependence_display(model):
    rows, y = X.dropna(), Y[X.notna().all(axis=1)]
    model.set_params(random_state=0).fit(rows, y > 1)
    display = PartialDependenceDisplay.from_estimator(
        model, rows, ["width", "colour"], categorical_features=["colour"], grid_resolution=5
    )
    blue, green, grey, red = display.pd_results[1].average[0]
    assert min(blue, red) > max(green, grey)


def test_explaining_adds_nothing_to_a_saved_model():
    forest = gt.RandomForestRegressor(3, random_state=0).fit(X, Y)
    before = pickle.dumps(forest)
    forest.shap_values(X), forest.proximity(X), forest.oob_permutation_importance(X, Y)
    assert pickle.dumps(forest) == before
