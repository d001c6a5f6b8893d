"""AutoTrees: one model, the same everywhere, whose out-of-fold score can be believed."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import GroupKFold, RepeatedKFold, TimeSeriesSplit

import gputrees as gt
from gputrees.builder import binning
from gputrees.builder.auto.plan import EFFORTS, plan_for
from gputrees.data.added import CALENDAR_PARTS, AddedColumn

CLASSIFIER, REGRESSOR = gt.AutoTreesClassifier, gt.AutoTreesRegressor


def shops(n_rows, seed=0):
    """A target that needs a ratio, a pair of categories, a weekday, and one of many levels."""
    rng = np.random.default_rng(seed)
    city, kind, seller = (rng.integers(size, size=n_rows) for size in (8, 8, 80))
    days = pd.to_timedelta(rng.integers(900, size=n_rows), "D")
    X = pd.DataFrame(
        {
            "price": rng.lognormal(0, 1, n_rows),
            "area": rng.lognormal(0, 1, n_rows),
            "city": [f"c{each}" for each in city],
            "kind": [f"k{each}" for each in kind],
            "seller": [f"s{each}" for each in seller],
            "sold": pd.Timestamp("2022-01-01") + days,
        }
    )
    y = 2.0 * (X.price > X.area) + (city + kind) % 2 + (X.sold.dt.day_of_week > 4) + seller % 2
    return X, y.to_numpy() + rng.normal(0, 0.1, n_rows)


def target_of(kind, values):
    return {"values": values, "two": values > 2.5, "many": np.digitize(values, [1.5, 3.5])}[kind]


@pytest.fixture(scope="module", params=["values", "two", "many"])
def fitted(request):
    X, y = shops(700)
    X.loc[::17, ["area", "city", "sold"]] = None
    kind = REGRESSOR if request.param == "values" else CLASSIFIER
    return kind(cv=2, random_state=0).fit(X, target_of(request.param, y)), X.head(60)


def answers(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def test_it_finds_what_one_booster_misses():
    (X, y), (X_new, y_new) = shops(1500), shops(1000, seed=1)
    model = REGRESSOR(random_state=0).fit(X, y)
    booster = gt.HistGradientBoostingRegressor(random_state=0).fit(X, y)
    errors = [mean_squared_error(y_new, each.predict(X_new)) for each in (model, booster)]
    assert errors[0] < errors[1] / 2
    assert model.cv_score_ == pytest.approx(model.score(X_new, y_new), abs=0.04)
    leading = set(list(model.report().added_features)[:6])
    assert {"target by city and kind", "weekday of sold"} <= leading
    assert leading & {"price / area", "price - area"}
    assert "extra trees" in str(model.report())
    assert model.feature_importances_.shape == (6,)
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("kind", ["values", "two", "many"])
def test_backends_agree(kind, backend, monkeypatch):
    monkeypatch.setattr("gputrees.builder.auto.members._MOST_TRAVEL", 0.2)
    monkeypatch.setitem(EFFORTS, "normal", EFFORTS["normal"]._replace(n_trees=4))
    X, y = shops(150)
    weights = np.arange(150) % 3 * 0.7
    estimator = REGRESSOR if kind == "values" else CLASSIFIER
    first, second = (
        estimator(cv=2, random_state=0, **more).fit(X, target_of(kind, y), weights)
        for more in ({"backend": "numpy"}, {"backend": backend, "n_jobs": 2})
    )
    assert first.added_features_
    assert (first.fingerprint(), first.cv_score_) == (second.fingerprint(), second.cv_score_)
    np.testing.assert_array_equal(answers(first, X), answers(second, X))


def test_files_pickles_dicts_and_encoded_rows_agree(fitted, tmp_path):
    model, X = fitted
    model.save(tmp_path / "model")
    for copy in (gt.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.fingerprint() == model.fingerprint()
        assert str(copy.report()) == str(model.report())
        assert list(copy.feature_names_in_) == list(X)
        np.testing.assert_array_equal(answers(copy, X), answers(model, X))
        np.testing.assert_array_equal(answers(copy, model.encode(X)), answers(model, X))
    np.testing.assert_array_equal(answers(model, X.iloc[1].to_dict()), answers(model, X)[1:2])


def test_shap_values_add_up(fitted):
    model, X = fitted
    scores = getattr(model, "decision_function", model.predict)(X)
    totals = model.shap_values(X).sum(axis=1) + model.expected_value_
    np.testing.assert_allclose(totals, scores, atol=1e-9)
    assert model.explain(X).feature_names == [*X, *model.added_features_]


@pytest.mark.filterwarnings("ignore:Column .* has categories")
def test_onnx_takes_raw_columns(fitted):
    model, X = fitted
    X = X.assign(kind=["new", *X.kind[1:]], area=[1.0, 0.0, *X.area[2:]])
    given = {name: X[name].fillna("").to_numpy(object) for name in ("city", "kind", "seller")}
    given |= {"price": X.price.to_numpy(), "area": X.area.to_numpy()}
    given["sold"] = (X.sold - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    session = onnxruntime.InferenceSession(model.to_onnx("columns").SerializeToString())
    np.testing.assert_allclose(session.run(None, given)[-1], answers(model, X), atol=1e-12)


def test_partial_dependence_moves_the_added_columns(fitted):
    model, X = fitted
    found = gt.partial_dependence(model, X, ["price"], grid_resolution=3)
    means = [answers(model, X.assign(price=each)).mean(axis=0) for each in found.grid_values[0]]
    np.testing.assert_allclose(found.average[-1], np.reshape(means, (3, -1))[:, -1])


def test_calendar_parts():
    seconds = np.random.default_rng(0).integers(-9 * 10**9, 9 * 10**9, 20_000)
    dates = pd.to_datetime(seconds, unit="s")
    for part in CALENDAR_PARTS:
        found = AddedColumn(part, (0,)).compute({0: seconds.astype(float)})
        np.testing.assert_array_equal(
            np.floor(found), getattr(dates, part.replace("weekday", "day_of_week"))
        )


@pytest.mark.parametrize("has_ids", [False, True])
def test_noise_shows_no_skill(has_ids):
    rng, n_rows = np.random.default_rng(0), 1000
    X = pd.DataFrame(rng.normal(size=(3 * n_rows, 8))).add_prefix("x")
    for size in (5, 20, 100, 500, 10**9) if has_ids else ():
        X[f"id of {size}"] = rng.integers(size, size=len(X)).astype(str)
    y, old, new = rng.normal(size=len(X)), slice(n_rows), slice(n_rows, None)
    model = REGRESSOR(random_state=0).fit(X[old], y[old])
    assert model.cv_score_ < 0.01
    assert model.score(X[new], y[new]) > -0.02
    model = CLASSIFIER(scoring="roc_auc", random_state=0).fit(X[old], y[old] > 0)
    assert model.cv_score_ < 0.54
    assert log_loss(y[new] > 0, model.predict_proba(X[new])) < 1.02 * np.log(2)


@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
def test_groups_do_not_leak(cv):
    rng = np.random.default_rng(0)
    groups = np.arange(800) % 200
    X = pd.DataFrame({"patient": groups.astype(str), "height": rng.normal(size=200)[groups]})
    y = rng.normal(size=200)[groups]
    assert REGRESSOR("fast", random_state=0).fit(X, y).cv_score_ > 0.6
    assert REGRESSOR("fast", cv=cv, random_state=0).fit(X, y, groups=groups).cv_score_ < 0.05


def test_a_group_is_not_counted_for_its_own_rows():
    """The size of a group tells its target, but a new group's size is never known."""
    groups = np.repeat(np.arange(120), np.arange(120) % 8 + 1)
    X = pd.DataFrame({"patient": groups.astype(str)})
    assert REGRESSOR("fast", random_state=0).fit(X, groups % 8, groups=groups).cv_score_ < 0.05


def test_rows_in_time_order_are_scored_ahead_and_all_learnt():
    time = np.arange(400.0)[:, None]
    model = REGRESSOR("fast", cv=TimeSeriesSplit(3), random_state=0).fit(time, time[:, 0])
    assert model.cv_score_ < 0.9  # shuffled folds would give nearly one
    assert model.predict([[399.0]]) > model.predict([[310.0]])


@pytest.mark.parametrize("cv", [TimeSeriesSplit(2, gap=1), RepeatedKFold(n_splits=2, n_repeats=2)])
def test_a_file_holds_its_splitter(cv, tmp_path):
    REGRESSOR("fast", cv=cv).fit(np.arange(30.0)[:, None], np.arange(30)).save(tmp_path / "model")
    assert repr(gt.load(tmp_path / "model").cv) == repr(cv)


def test_splits_that_leak_are_refused():
    with pytest.raises(ValueError, match="trains on some of the rows that it holds out"):
        REGRESSOR(cv=[(np.arange(8), np.arange(6, 10))]).fit(np.eye(10), np.arange(10))


@pytest.mark.parametrize("kind", ["values", "two"])
def test_constraints_hold_for_the_whole_model(kind):
    X, y = shops(400)
    estimator = REGRESSOR if kind == "values" else CLASSIFIER
    model = estimator(cv=2, monotonic_cst={"price": 1}, random_state=0).fit(X, target_of(kind, y))
    assert not any("price" in name for name in model.added_features_)
    scores = getattr(model, "decision_function", model.predict)
    steps = np.diff([scores(X.assign(price=each)) for each in np.geomspace(0.05, 20, 25)], axis=0)
    assert steps.min() >= 0 < steps.max()


@pytest.mark.parametrize("loss", ["absolute_error", "poisson", "gamma"])
def test_other_losses(loss):
    X, y = shops(400)
    model = REGRESSOR(cv=2, loss=loss, random_state=0).fit(X, y + 1)
    assert model.score(X, y + 1) > model.cv_score_ > 0.5


def test_class_weights_move_the_probabilities():
    X, y = np.zeros((100, 1)), np.arange(100) < 20
    model = CLASSIFIER("fast", class_weight="balanced", random_state=0).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X[:1]), 0.5, atol=0.03)


def test_thirty_rows_of_one_column_with_a_lone_class():
    X, y = np.arange(30.0)[:, None], np.array(["a"] * 15 + ["b"] * 14 + ["c"])
    model = CLASSIFIER(scoring="neg_log_loss", random_state=0).fit(X, y)
    assert model.cv_score_ > -np.log(2)
    assert model.predict([[3.0], [22.0]]).tolist() == ["a", "b"]
    assert model.predict_proba(X).shape == (30, 3)


@pytest.mark.parametrize("n_columns", [4, 4000])
def test_sparse_input(n_columns):
    dense = np.random.default_rng(0).normal(size=(300, 2))
    X = sparse.hstack([sparse.csr_array(dense), sparse.eye_array(300, n_columns - 2)], "csr")
    model = CLASSIFIER(cv=2, random_state=0).fit(X, dense[:, 0] > dense[:, 1])
    assert model.cv_score_ > 0.85
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(X.toarray()))


def test_the_given_columns_are_binned_once(monkeypatch):
    widths, bin_table = [], binning.bin_table

    def counting(backend, table, *more):
        widths.append(len(table.schema))
        return bin_table(backend, table, *more)

    monkeypatch.setattr(binning, "bin_table", counting)
    X = np.random.default_rng(0).normal(size=(200, 3))
    model = REGRESSOR(random_state=0).fit(X, X[:, 0] * X[:, 1])
    assert widths.count(3) == 1
    assert "x0 * x1" in model.added_features_


def test_large_tables_get_fewer_folds_and_larger_steps():
    plans = [plan_for("normal", n_rows) for n_rows in (10**4, 10**5, 10**6)]
    assert [plan.n_folds for plan in plans] == [5, 3, 2]
    assert plans[0].learning_rate < plans[1].learning_rate < plans[2].learning_rate
