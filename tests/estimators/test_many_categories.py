"""Columns of more than 64 categories, in the order of their targets."""

import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

import gputrees as gt
from gputrees.arrays import to_host
from gputrees.backends import select_backend
from tests.storage.test_released import FILES, PICKLES, opened
from tests.support import CLASSIFIERS, REGRESSORS, fit_everywhere, name_of, seeded

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")


def shops(n_rows=500, n_levels=70, n_numbers=2, seed=0):
    """Each shop has an effect of its own, beside that of the first column."""
    effects = np.random.default_rng(n_levels).normal(size=n_levels)
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(generator.normal(size=(n_rows, n_numbers))).add_prefix("x")
    codes = generator.integers(0, n_levels, n_rows)
    X["shop"] = [f"shop {code}" for code in codes]
    return X, effects[codes] + X["x0"].to_numpy() + 0.5 * generator.normal(size=n_rows)


def is_sorted(model):
    levels = list(model.category_codes()["shop"])
    return levels == sorted(levels)


@pytest.mark.parametrize(("n_rows", "n_levels"), [(8000, 65), (8000, 200), (40_000, 2000)])
def test_accuracy_does_not_fall_above_64_levels(n_rows, n_levels):
    forest = gt.RandomForestRegressor(30, random_state=0).fit(*shops(n_rows, n_levels, 8))
    assert forest.score(*shops(4000, n_levels, 8, seed=1)) >= 0.83


@pytest.mark.parametrize("wild", [1e3, -1e9])
def test_a_wild_target_does_not_hide_the_order(wild):
    X, y = shops(2000, 100)
    y[:3] = wild
    tree = gt.DecisionTreeRegressor(max_depth=1, random_state=0, backend="numpy").fit(X, y)
    means = pd.Series(y[3:]).groupby(X.shop[3:].to_numpy()).mean()
    assert np.corrcoef(means[list(tree.category_codes()["shop"])], range(100))[0, 1] > 0.9


def test_rare_large_targets_that_the_level_decides_still_set_the_order():
    X, _ = shops(4000, 300)
    y = X.x0 + 1000 * (X.shop == "shop 150")
    tree = gt.DecisionTreeRegressor(max_depth=1, random_state=0, backend="numpy").fit(X, y)
    assert list(tree.category_codes()["shop"])[-1] == "shop 150"


def test_many_classes_that_the_level_decides():
    X = shops(3000, 300)[0]
    y = X["shop"].map(lambda name: int(name.split()[1]) * 7 % 20)
    forest = gt.RandomForestClassifier(10, max_features=None, random_state=0)
    assert forest.fit(X[:2500], y[:2500]).score(X[2500:], y[2500:]) > 0.9


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS, ids=name_of)
def test_every_estimator_orders_them_alike_on_every_backend(backends, estimator):
    X, y = shops(300)
    y = y > 0 if is_classifier(estimator) else y
    assert not is_sorted(fit_everywhere(seeded(estimator), backends, X, y)[0])
    assert is_sorted(seeded(estimator, many_categories="sorted").fit(X, y))


def test_a_base_tree_can_ask_for_sorted_codes():
    tree = gt.DecisionTreeRegressor(many_categories="sorted")
    assert is_sorted(gt.BaggingRegressor(tree, 2).fit(*shops()))


def test_sparse_and_device_input_with_weights_and_two_outputs(backends):
    frame, y = shops(300)
    X = np.column_stack([frame["x0"], pd.factorize(frame["shop"])[0]])
    y, weights = np.column_stack([y[::-1], y]), np.arange(300) % 4 / 3
    forest = gt.RandomForestRegressor(2, categorical_features=[1], random_state=0)
    expected = clone(forest).fit(X, y, weights)
    assert expected._model.schema.columns[1].by_target
    assert (
        clone(forest).fit(sparse.csr_array(X), y, weights).fingerprint() == expected.fingerprint()
    )
    on_card = [select_backend("cuda").asarray(each) for each in (X, y, weights)]
    assert forest.set_params(backend="cuda").fit(*on_card).fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(to_host(on_card[0]), X)
    curves = forest.error_curve(*on_card[:2]), expected.error_curve(X, y)
    np.testing.assert_equal(*map(dict, curves))


@pytest.mark.filterwarnings("ignore:Column 'shop'")
@pytest.mark.parametrize("n_levels", [300, 1500, 10**5])
@pytest.mark.parametrize("is_forced", [False, True])
def test_noise_stays_at_chance_out_of_bag(n_levels, is_forced, monkeypatch):
    if is_forced:
        monkeypatch.setattr("gputrees.data.level_sums._CHANCE_ROWS", -np.inf)
    X, y = shops(4000, n_levels)[0], np.random.default_rng(5).integers(0, 2, 4000)
    forest = gt.RandomForestClassifier(25, oob_score=True, random_state=0).fit(X, y)
    assert is_sorted(forest) != is_forced
    assert forest.oob_score_ == pytest.approx(0.5, abs=0.03)
    curve = forest.error_curve(X, y)
    assert curve.out_of_bag
    assert curve.errors[-1] == pytest.approx(1 - forest.oob_score_)
    assert abs(forest.oob_permutation_importance(X, y).importances_mean).max() < 0.02


def test_out_of_bag_tools_see_the_training_codes_after_saving(tmp_path):
    X, y = shops(1500, 400)
    forest = gt.RandomForestRegressor(30, oob_score=True, keep_targets=True, random_state=0)
    forest.fit(X, y).save(tmp_path / "model")
    with warnings.catch_warnings(action="ignore"):
        new, y_new = shops(1500, 400, seed=1)
        assert forest.oob_score_ < forest.score(new, y_new) + 0.02
        low, high = forest.predict_interval(new, 0.9).T
        assert np.mean((low <= y_new) & (y_new <= high)) == pytest.approx(0.9, abs=0.04)
    for model in (forest, gt.load(tmp_path / "model"), pickle.loads(pickle.dumps(forest))):
        error = np.mean((forest.oob_prediction_ - y) ** 2)
        assert model.error_curve(X, y).errors[-1] == pytest.approx(error)
        assert model.error_curve(X, y, out_of_bag=False).errors[-1] == pytest.approx(
            np.mean((forest.predict(X) - y) ** 2)
        )
        np.testing.assert_array_equal(model.predict_quantiles(X), forest.predict_quantiles(X))


def test_a_warm_start_keeps_the_first_order():
    X, y = shops(1500)
    forest = gt.RandomForestRegressor(3, warm_start=True, random_state=0).fit(X, y)
    codes = forest.category_codes()
    whole = clone(forest).set_params(n_estimators=6).fit(X, y)
    assert forest.set_params(n_estimators=6).fit(X, y).fingerprint() == whole.fingerprint()

    (later, y_later), (new, y_new) = shops(1500, seed=1), shops(seed=2)
    forest.set_params(n_estimators=7, many_categories="sorted").fit(later, -y_later)
    assert list(forest.category_codes()["shop"]) == list(codes["shop"])
    assert forest[-1].score(new, -y_new) > 0.6


def test_sorted_codes_that_share_bins_give_a_warning():
    tree = gt.DecisionTreeRegressor(many_categories="sorted", max_bins=70)
    with pytest.warns(UserWarning, match="'shop' has 70 categories for 69 bins"):
        tree.fit(*shops(1000))
    with warnings.catch_warnings(action="error"):
        clone(tree).set_params(max_bins=71).fit(*shops(1000))
        clone(tree).set_params(many_categories="by_target").fit(*shops(1000))


def test_older_models_load_with_sorted_codes():
    for path in FILES + PICKLES:
        if path.parent.name.endswith("_1"):
            assert getattr(opened(path), "many_categories", "sorted") == "sorted"


def test_rules_name_levels_and_count_the_rest():
    X, y = shops(1000)
    tree = gt.DecisionTreeRegressor(max_depth=1, random_state=0).fit(X[["shop"]], y)
    pattern = r"shop in \{(shop \d+), shop \d+, shop \d+ and (\d+) more levels\}"
    sides = re.findall(pattern, gt.export_text(tree))
    levels = pd.DataFrame({"shop": X["shop"].unique()})
    leaves = pd.Series(tree.apply(levels), levels["shop"])
    for leaf, (level, n_more) in zip((1, 2), sides, strict=True):
        assert (leaves[level], (leaves == leaf).sum()) == (leaf, 3 + int(n_more))
