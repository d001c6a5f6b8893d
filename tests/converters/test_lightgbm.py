"""Converted models answer as LightGBM itself does."""

import pickle
import warnings

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import gputrees as gt
from tests.converters import cases
from tests.converters.cases import assert_close, assert_same_answers, on_numpy

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:These parameters of", "ignore:X does not have valid feature names"
)
SMALL = {"n_estimators": 6, "num_leaves": 12, "learning_rate": 0.3, "n_jobs": 1, "verbose": -1}
SMALL_GROUPS = {"min_data_per_group": 3, "cat_smooth": 1, "min_child_samples": 3}
FOREST = {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}
X, Y = cases.numbers()
#: Gaps in a column that had none, and infinities.
LATER = np.vstack(
    [X, np.roll(X, 1, axis=1), np.where(X > 1, np.inf, X), np.where(X < 0, -np.inf, X)]
)


def regressor(**parameters):
    return lgb.LGBMRegressor(**SMALL | parameters)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        *({"objective": name} for name in ("mae", "quantile", "huber", "fair", "mape")),
        *({"objective": name} for name in ("poisson", "gamma", "tweedie")),
        {"objective": lambda y, raw: (raw - y, np.ones(len(y)))},
        {"boosting_type": "dart", "drop_rate": 0.5, "skip_drop": 0.0},
        {"data_sample_strategy": "goss"},
        {"use_missing": False},
        {"zero_as_missing": True},
        {"min_split_gain": 1e9},
    ],
    ids=lambda parameters: "-".join(map(str, parameters)),
)
def test_regressors(parameters):
    theirs = regressor(**parameters).fit(X, np.abs(Y) + 0.1)
    model = gt.from_lightgbm(theirs)
    assert_same_answers(model, theirs, LATER)
    assert_same_answers(model, theirs, sparse.csr_matrix(LATER))
    cases.assert_same_shap(model, LATER, theirs.predict(LATER, pred_contrib=True))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("parameters", [{}, {"sigmoid": 0.4}, FOREST], ids=str)
def test_classifiers_keep_their_labels(parameters, n_classes):
    y = np.array(["low", "middle", "high"])[cases.classes(Y, n_classes)]
    theirs = lgb.LGBMClassifier(**SMALL | parameters).fit(X, y)
    model = gt.from_lightgbm(theirs)
    assert_same_answers(model, theirs, LATER)
    if not parameters:
        cases.assert_same_shap(model, X, theirs.predict(X, pred_contrib=True))
    unlabelled = gt.from_lightgbm(theirs.booster_)
    unlabelled.classes_ = theirs.classes_
    assert_same_answers(unlabelled, theirs, X)
    assert model.set_params(warm_start=True, max_iter=7).fit(X, y).n_iter_ == 7


def test_a_random_forest_averages():
    theirs = regressor(**FOREST).fit(X, Y)
    assert_same_answers(gt.from_lightgbm(theirs), theirs, LATER)


def test_zeros_that_are_missing(tmp_path, always_sparse):
    theirs = regressor(zero_as_missing=True).fit(X, Y)
    model = gt.from_lightgbm(theirs)
    assert_same_answers(model, theirs, np.where(X == 0, 1e-36, X))
    assert_same_answers(model, theirs, sparse.csr_matrix(X))
    cases.assert_travels(model, LATER, tmp_path)
    cases.assert_boosts_on(model, X, Y)


def test_each_form_stops_at_the_best_round(tmp_path):
    parameters = {"learning_rate": 1.0, "verbose": -1, "min_data_in_leaf": 2, "num_threads": 1}
    booster = lgb.train(
        parameters,
        lgb.Dataset(X[:200], Y[:200]),
        valid_sets=[lgb.Dataset(X[200:], Y[200:])],
        callbacks=[lgb.early_stopping(3, verbose=False)],
        keep_training_booster=True,
    )
    assert booster.best_iteration < booster.current_iteration()
    booster.save_model(tmp_path / "model.txt")
    for given in booster, tmp_path / "model.txt":
        assert_close(on_numpy(gt.from_lightgbm(given)).predict(X), booster.predict(X))


def test_the_categories_and_names_of_a_frame(tmp_path):
    X, y = cases.frame()
    X["town"] = X["town"].cat.rename_categories({"York": "Zürich"})
    theirs = regressor(**SMALL_GROUPS).fit(X, y)
    theirs.booster_.save_model(tmp_path / "model.txt")
    model = gt.from_lightgbm(tmp_path / "model.txt")
    assert_same_answers(model, theirs, X)
    assert model.feature_names_in_[0] == "floor_area"
    assert gt.from_lightgbm(theirs, X[:1]).feature_names_in_[0] == "floor area"
    plain = X.astype({"town": object, "floor": float, "shop": object}).iloc[:, ::-1]
    assert_close(model.predict(plain), theirs.predict(X))
    with pytest.warns(UserWarning, match="categories that fit did not see"):
        assert_same_answers(model, theirs, X.assign(town=pd.Categorical(["Rome"] * len(X))))
    gains = theirs.booster_.feature_importance("gain")
    np.testing.assert_allclose(model.feature_importances_, gains / gains.sum(), rtol=1e-4)
    cases.assert_same_shap(model, X, theirs.predict(X, pred_contrib=True))
    cases.assert_travels(model, X, tmp_path)
    cases.assert_boosts_on(model, X, y)
    cases.assert_travels(model, X, tmp_path)


@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_ordered_categories_are_split_by_their_codes(zero_as_missing):
    X, y = cases.frame()
    X["floor"] = X["floor"].cat.as_ordered()
    theirs = regressor(**SMALL_GROUPS, zero_as_missing=zero_as_missing).fit(X, y)
    assert_same_answers(gt.from_lightgbm(theirs), theirs, X)

    X.insert(2, "lifts", np.arange(len(X)) % 3)  # which looks just like the codes beside it
    theirs.fit(X, y)
    with pytest.raises(ValueError, match="Pass some rows of that frame as X"):
        gt.from_lightgbm(theirs)
    assert_same_answers(gt.from_lightgbm(theirs, X[:1]), theirs, X)
    with pytest.raises(ValueError, match="X has 2 categorical columns"):
        gt.from_lightgbm(theirs, X.astype({"town": object}))


def test_a_frame_with_codes_beside_categories():
    X, y = cases.frame()
    X["shop"], X["constant"] = X["shop"].cat.codes, pd.Categorical(["same"] * len(X))
    theirs = regressor(**SMALL_GROUPS).fit(
        X[X.shop >= 0], y[X.shop >= 0], categorical_feature=[1, 2, 3, 4]
    )
    assert_same_answers(gt.from_lightgbm(theirs), theirs, X)


@pytest.mark.parametrize("n_levels", [3, 12, 90])
def test_categorical_splits_of_numeric_codes(n_levels, tmp_path):
    X, y, later = cases.codes(n_levels)
    theirs = regressor(**SMALL_GROUPS).fit(X, y, categorical_feature=[0])
    model = gt.from_lightgbm(theirs)
    assert_same_answers(model, theirs, later)
    cases.assert_travels(model, later, tmp_path)
    cases.assert_boosts_on(model, later, y)


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        (regressor(linear_tree=True), "linear leaves"),
        (regressor(reg_sqrt=True), "reg_sqrt"),
        (regressor(objective="cross_entropy"), "Convert the Booster"),
        (regressor(objective="cross_entropy_lambda"), "cross_entropy_lambda"),
        (lgb.LGBMClassifier(objective="multiclassova", num_class=2, **SMALL), "multiclassova"),
    ],
)
def test_what_cannot_be_matched_is_refused(theirs, message):
    with pytest.raises(ValueError, match=message):
        gt.from_lightgbm(theirs.fit(X, (Y > 1).astype(int)))


def test_wrong_input_is_refused(tmp_path):
    theirs, path = regressor().fit(X, Y), tmp_path / "model.txt"
    with pytest.raises(TypeError, match="not dict"):
        gt.from_lightgbm({})
    text = theirs.booster_.model_to_string().encode()
    for content in b"", b'{"learner": {}}', text[:900], text[:-900], pickle.dumps(theirs):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="LightGBM cannot read"):
            gt.from_lightgbm(path)


def test_load_names_the_function(tmp_path):
    theirs = regressor().fit(X, Y)
    for content in theirs.booster_.model_to_string().encode(), pickle.dumps(theirs):
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(ValueError, match=r"gputrees\.from_lightgbm"):
            gt.load(tmp_path / "model")


def test_parameters_are_translated():
    warnings.simplefilter("error", UserWarning)
    theirs = lgb.LGBMClassifier(
        **SMALL,
        min_data_in_leaf=5,
        lambda_l2=2,
        reg_alpha=0.5,
        feature_fraction=0.7,
        subsample=0.8,
        subsample_freq=1,
        max_bin=63,
        monotone_constraints=[1, 0, -1],
        interaction_constraints=[[0, 1], [2]],
        class_weight="balanced",
        random_state=5,
    )
    expected = gt.HistGradientBoostingClassifier(
        max_iter=6,
        max_leaf_nodes=12,
        learning_rate=0.3,
        n_jobs=1,
        min_samples_leaf=5,
        min_hessian_leaf=0.001,
        l2_regularization=2.0,
        l1_regularization=0.5,
        max_features_per_tree=0.7,
        subsample=0.8,
        max_bins=64,
        monotonic_cst=[1, 0, -1],
        interaction_cst=[[0, 1], [2]],
        class_weight="balanced",
        random_state=5,
        early_stopping=False,
    )
    for given in clone(theirs), theirs.fit(X, Y > 1):
        assert gt.from_lightgbm(given).get_params() == expected.get_params()
    assert gt.from_lightgbm(regressor(subsample=0.5)).subsample == 1.0  # it has no frequency


def test_translated_parameters_grow_the_same_trees():
    X = np.random.default_rng(0).integers(8, size=(300, 3))
    y = np.sin(X).sum(axis=1) + X[:, 0] * X[:, 1] / 10
    theirs = regressor(reg_alpha=1.5, reg_lambda=3.0, min_child_samples=9)
    assert_same_answers(on_numpy(gt.from_lightgbm(theirs)).fit(X, y), theirs.fit(X, y), X)


def test_one_warning_lists_the_parameters_with_no_equivalent():
    with pytest.warns(UserWarning, match="no equivalent") as caught:
        gt.from_lightgbm(regressor(objective="fair", path_smooth=2, cat_l2=10))
    (warning,) = caught
    assert ": objective='fair', path_smooth=2. " in str(warning.message)
    with pytest.raises(ValueError, match=r"gputrees\.RandomForestRegressor"):
        gt.from_lightgbm(regressor(**FOREST))
