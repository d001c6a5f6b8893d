"""Converted models answer as XGBoost itself does."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from scipy import sparse
from sklearn.base import clone

import gputrees as gt
from tests.converters import cases
from tests.converters.cases import assert_close, assert_same_answers, on_numpy

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:These parameters of")
SMALL = {"n_estimators": 6, "max_depth": 4, "n_jobs": 1}
X, Y = cases.numbers()


def regressor(**parameters):
    return xgb.XGBRegressor(**SMALL | parameters)


def contributions(theirs, X):
    rows = xgb.DMatrix(X, enable_categorical=True)
    return theirs.get_booster().predict(rows, pred_contribs=True)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"base_score": 7.0},
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.8},
        {"objective": "reg:pseudohubererror", "huber_slope": 3.0},
        {"objective": "reg:squaredlogerror"},
        {"objective": "count:poisson"},
        {"objective": "reg:gamma"},
        {"objective": "reg:tweedie", "tweedie_variance_power": 1.2},
        {"objective": lambda y, raw: (raw - y, np.ones(len(y)))},
        {"booster": "dart", "rate_drop": 0.5},
        {"num_parallel_tree": 3, "subsample": 0.5},
        {"tree_method": "exact", "gamma": 5.0},  # pruning leaves deleted nodes in the dump
        {"gamma": 1e9},
    ],
    ids=lambda parameters: "-".join(map(str, parameters)),
)
def test_regressors(parameters):
    theirs = regressor(**parameters).fit(X, np.abs(Y) + 0.1)
    model = gt.from_xgboost(theirs)
    assert_same_answers(model, theirs, X)
    cases.assert_same_shap(model, X, contributions(theirs, X))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", [xgb.XGBClassifier, xgb.XGBRFClassifier])
def test_classifiers(kind, n_classes):
    y = np.minimum(cases.classes(Y, 5), n_classes - 1)  # uneven, so the base scores differ
    theirs = kind(**SMALL).fit(X, y)
    model = gt.from_xgboost(theirs)
    assert_same_answers(model, theirs, X)
    assert_close(model.decision_function(X), theirs.predict(X, output_margin=True))
    cases.assert_same_shap(model, X, contributions(theirs, X))
    model.set_params(warm_start=True, max_iter=7).fit(X, y)
    assert model.n_iter_ == 7


def test_two_classes_with_a_score_each():
    y = cases.classes(Y, 3) > 0
    booster = xgb.train({"objective": "multi:softprob", "num_class": 2}, xgb.DMatrix(X, y), 3)
    model = on_numpy(gt.from_xgboost(booster))
    assert_close(model.predict_proba(X), booster.predict(xgb.DMatrix(X)))
    model.set_params(warm_start=True, max_iter=7).fit(X, y.astype(int))


def test_values_beside_a_threshold_are_rounded_as_xgboost_rounds_them():
    column = np.array([-2.5, -1e-40, 0, 0.1, 0.3, 1, 1 + 2**-23, 2**24, 2**24 + 2, 1e30], "f4")
    theirs = regressor(max_depth=9, reg_lambda=0.0).fit(column[:, None], np.arange(10) ** 2)
    halfway = (column.astype(float) + np.nextafter(column, -np.inf)) / 2
    probes = [column, halfway, np.nextafter(halfway, np.inf), np.nextafter(halfway, -np.inf)]
    assert_same_answers(gt.from_xgboost(theirs), theirs, np.concatenate(probes)[:, None])
    assert_same_answers(gt.from_xgboost(theirs), theirs, column[:, None])


@pytest.mark.parametrize("missing", [0.0, -999.9, np.inf])
def test_a_number_that_stands_for_missing(missing, tmp_path):
    marked = np.where(np.isnan(X), missing, X)
    theirs = regressor(missing=missing).fit(marked, Y)
    model = gt.from_xgboost(theirs)
    for rows in marked, marked.astype(np.float32), X, sparse.csr_matrix(marked):
        assert_same_answers(model, theirs, rows)
    assert_same_answers(gt.from_xgboost(theirs.get_booster(), missing=missing), theirs, marked)
    records = [dict(zip(("x0", "x1", "x2"), row, strict=True)) for row in marked[:20].tolist()]
    assert_close(model.predict(records), theirs.predict(marked[:20]))
    cases.assert_travels(model, marked, tmp_path)
    cases.assert_boosts_on(model, marked, Y)


@pytest.mark.parametrize("stays_sparse", [False, True])
def test_absent_cells_are_missing_and_stored_zeros_are_not(stays_sparse, request, tmp_path):
    if stays_sparse:
        request.getfixturevalue("always_sparse")
    where = np.nonzero(~np.isnan(X))
    stored = sparse.csr_matrix((X[where], where), X.shape)
    theirs = regressor().fit(stored, Y)
    on_numpy(gt.from_xgboost(theirs)).save(tmp_path / "model")
    model, twin = gt.load(tmp_path / "model"), gt.from_xgboost(theirs)
    assert_same_answers(model, theirs, stored)
    cases.assert_boosts_on(model, stored, Y)
    cases.assert_boosts_on(twin, X, Y)
    assert model.fingerprint() == twin.fingerprint()


def test_each_form_stops_where_its_own_predict_does(tmp_path):
    theirs = regressor(n_estimators=40, learning_rate=1.0, early_stopping_rounds=3)
    theirs.fit(X[:200], Y[:200], eval_set=[(X[200:], Y[200:])], verbose=False)
    booster = theirs.get_booster()
    assert theirs.best_iteration + 1 < booster.num_boosted_rounds()
    assert_same_answers(gt.from_xgboost(theirs), theirs, X)
    assert_close(on_numpy(gt.from_xgboost(booster)).predict(X), booster.inplace_predict(X))
    for name in "model.json", "model.ubj":
        theirs.save_model(tmp_path / name)
        assert gt.from_xgboost(tmp_path / name).n_iter_ == theirs.best_iteration + 1
        assert_same_answers(gt.from_xgboost(str(tmp_path / name)), theirs, X)
        booster.save_model(tmp_path / name)
        assert gt.from_xgboost(tmp_path / name).n_iter_ == booster.num_boosted_rounds()


@pytest.fixture(scope="module")
def with_categories():
    X, y = cases.frame()
    return regressor(enable_categorical=True).fit(X, y), X, y


def test_the_categories_of_a_frame(with_categories, tmp_path):
    theirs, X, y = with_categories
    theirs.save_model(tmp_path / "model.ubj")
    model = gt.from_xgboost(tmp_path / "model.ubj")
    assert_same_answers(model, theirs, X)
    plain = X.astype({"town": object, "floor": float, "shop": object}).iloc[:, ::-1]
    assert_close(model.predict(plain), theirs.predict(X))
    with pytest.warns(UserWarning, match="categories that fit did not see"):
        new = model.predict(X.assign(town="Rome"))
    assert_close(new, theirs.predict(X.assign(town=X["town"].mask(np.ones(len(X), bool)))))
    np.testing.assert_allclose(
        model.feature_importances_,
        clone(theirs).set_params(importance_type="total_gain").fit(X, y).feature_importances_,
        rtol=1e-4,
    )
    cases.assert_same_shap(model, X, contributions(theirs, X))
    cases.assert_travels(model, X, tmp_path)
    cases.assert_boosts_on(model, X, y)
    cases.assert_travels(model, X, tmp_path)


def test_missing_also_applies_to_the_codes_of_a_frame(tmp_path):
    X, y = cases.frame()
    theirs = regressor(enable_categorical=True, missing=0).fit(X, y)
    for rows in X, X[:20]:
        assert_same_answers(gt.from_xgboost(theirs), theirs, rows)
    cases.assert_travels(gt.from_xgboost(theirs), X, tmp_path)


def test_a_file_that_does_not_store_its_categories(with_categories, tmp_path):
    theirs, X, _ = with_categories
    dump = json.loads(theirs.get_booster().save_raw("json"))
    del dump["learner"]["gradient_booster"]["model"]["cats"]
    dump["version"] = [2, 1, 0]
    (path := tmp_path / "old.json").write_text(json.dumps(dump))
    assert_same_answers(gt.from_xgboost(path, X[:1]), theirs, X)

    model = on_numpy(gt.from_xgboost(path))
    as_codes = X.assign(**{n: X[n].cat.codes.replace(-1, np.nan) for n in X.columns[1:]})
    assert_close(model.predict(as_codes), theirs.predict(X))
    for rows in (
        X,
        as_codes.assign(floor=X["floor"]),
        as_codes.assign(floor=X["floor"]).dropna()[:2],
    ):
        with pytest.raises(ValueError, match="knows only their codes"):
            model.predict(rows)
    with pytest.raises(ValueError, match="in their order"):
        gt.from_xgboost(path, X.iloc[:, ::-1])
    with pytest.raises(ValueError, match="categorical type"):
        gt.from_xgboost(path, X.astype({"town": object}))
    with pytest.raises(ValueError, match="trained with more"):
        gt.from_xgboost(path, X.assign(shop=pd.Categorical(["one"] * len(X))))


def test_categories_that_xgboost_stores_cut_short():
    X, y = cases.frame()
    X["town"] = X["town"].cat.rename_categories({"York": "Zürich", "Ely": "東京"})
    theirs = regressor(enable_categorical=True).fit(X, y)
    with pytest.raises(ValueError, match="'town' has categories that are not ASCII"):
        gt.from_xgboost(theirs)
    model = on_numpy(gt.from_xgboost(theirs, X))
    codes = X.assign(**{n: X[n].cat.codes.replace(-1, np.nan) for n in X.columns[1:]})
    assert_close(model.predict(X), theirs.predict(codes.to_numpy(), validate_features=False))


@pytest.mark.parametrize("n_levels", [3, 12, 90])
def test_categorical_splits_of_numeric_codes(n_levels, tmp_path):
    X, y, later = cases.codes(n_levels)
    theirs = regressor(feature_types=["c", "q"], enable_categorical=True).fit(X, y)
    for model in gt.from_xgboost(theirs), gt.from_xgboost(theirs, X):
        assert_same_answers(model, theirs, later)
        cases.assert_travels(model, later, tmp_path)
        cases.assert_boosts_on(model, later, y)


def test_every_backend_predicts_and_boosts_on_alike(backends):
    X, y, later = cases.codes(90)
    theirs = regressor(feature_types=["c", "q"], enable_categorical=True, missing=-7, max_depth=2)
    theirs.fit(X, y)
    found = []
    for backend in backends:
        model = gt.from_xgboost(theirs).set_params(backend=backend)
        predicted = model.predict(later)
        assert_close(predicted, theirs.predict(later))
        assert_close(
            model.shap_values(later[:9]).sum(axis=1) + model.expected_value_, predicted[:9]
        )
        model.set_params(warm_start=True, max_iter=7).fit(later, y)
        found.append((predicted.tobytes(), model.fingerprint()))
    assert len(set(found)) == 1


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        (xgb.XGBRegressor(booster="gblinear", n_estimators=1), "linear model"),
        (xgb.XGBClassifier(objective="binary:hinge", **SMALL), "binary:hinge"),
        (xgb.XGBClassifier(objective="binary:logitraw", **SMALL), "binary:logitraw"),
        (regressor(objective="reg:logistic"), "Convert the Booster"),
        (regressor(n_estimators=0), "no trees"),
    ],
)
def test_what_cannot_be_matched_is_refused(theirs, message):
    with pytest.raises(ValueError, match=message):
        gt.from_xgboost(theirs.fit(X, Y > 1))


def test_wrong_input_is_refused(tmp_path):
    theirs, path = regressor().fit(X, Y), tmp_path / "model.json"
    with pytest.raises(TypeError, match="not dict"):
        gt.from_xgboost({})
    with pytest.raises(FileNotFoundError):
        gt.from_xgboost(path)
    with pytest.raises(ValueError, match="X has 2 columns"):
        gt.from_xgboost(theirs, X[:, :2])
    raw = theirs.get_booster().save_raw
    for content in b"", b"tree\n", raw("json")[:500], raw("ubj")[:500], pickle.dumps(theirs):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="XGBoost cannot read"):
            gt.from_xgboost(path)


def test_load_names_the_function(tmp_path):
    theirs = regressor().fit(X, Y)
    raw = theirs.get_booster().save_raw
    pretty = json.dumps(json.loads(raw("json")), indent=2).encode()
    for content in raw("json"), raw("ubj"), pretty, pickle.dumps(theirs):
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(ValueError, match=r"gputrees\.from_xgboost"):
            gt.load(tmp_path / "model")


PARAMETERS = {
    "n_estimators": 3,
    "eta": 0.05,
    "max_depth": 10,
    "min_child_weight": 2,
    "gamma": 0.1,
    "reg_alpha": 0.2,
    "subsample": 0.8,
    "colsample_bytree": 1,
    "colsample_bynode": 0.7,
    "max_bin": 64,
    "monotone_constraints": "(1,0,-1)",
    "interaction_constraints": "[[0, 1], [2]]",
    "scale_pos_weight": 3,
    "random_state": 5,
    "tree_method": "hist",
}
EQUIVALENT = gt.HistGradientBoostingClassifier(
    max_iter=3,
    learning_rate=0.05,
    max_depth=10,
    max_leaf_nodes=None,
    min_samples_leaf=1,
    min_hessian_leaf=2.0,
    min_split_gain=0.1,
    l1_regularization=0.2,
    l2_regularization=1.0,
    subsample=0.8,
    max_features=0.7,
    max_bins=64,
    monotonic_cst=[1, 0, -1],
    interaction_cst=[[0, 1], [2]],
    class_weight={0: 1.0, 1: 3.0},
    random_state=5,
    early_stopping=False,
)


def test_parameters_are_translated():
    warnings.simplefilter("error", UserWarning)
    theirs = xgb.XGBClassifier(**PARAMETERS)
    assert not gt.from_xgboost(theirs).__sklearn_is_fitted__()
    for given in clone(theirs), theirs.fit(X, Y > 1), theirs.get_booster():
        assert gt.from_xgboost(given).get_params() == EQUIVALENT.get_params()
    model = gt.from_xgboost(
        xgb.XGBClassifier(early_stopping_rounds=7, eval_metric=["error", "auc"])
    )
    assert (model.early_stopping, model.n_iter_no_change, model.scoring) == (True, 7, "roc_auc")


def test_translated_parameters_grow_the_same_trees():
    X = np.random.default_rng(0).integers(8, size=(300, 3))
    y = np.sin(X).sum(axis=1) + X[:, 0] * X[:, 1] / 10
    theirs = regressor(gamma=2.0, reg_alpha=1.5, reg_lambda=3.0, min_child_weight=9)
    assert_same_answers(on_numpy(gt.from_xgboost(theirs)).fit(X, y), theirs.fit(X, y), X)


def test_one_warning_lists_the_parameters_with_no_equivalent():
    with pytest.warns(UserWarning, match="no equivalent") as caught:
        gt.from_xgboost(regressor(colsample_bylevel=0.5, booster="dart", missing=0, odd=[1]))
    (warning,) = caught
    assert ": booster='dart', colsample_bylevel=0.5, missing=0, odd=[1]. " in str(warning.message)
    with pytest.raises(ValueError, match=r"gputrees\.RandomForestRegressor"):
        gt.from_xgboost(xgb.XGBRFRegressor())
