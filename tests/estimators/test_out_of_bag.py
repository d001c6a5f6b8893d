"""Out-of-bag results leave out what they cannot score, and say so."""

import pickle

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsClassifier

import gputrees as gt
from tests.support import noisy

NEVER_OUT = "balanced_subsample.*never out of bag"


def rare_class(n_rows=600):
    X = np.random.default_rng(0).normal(size=(n_rows, 3))
    return X, X[:, 0] > 1.65


def pure_noise(n_rows):
    generator = np.random.default_rng(0)
    return generator.normal(size=(1100, 5))[:n_rows], generator.integers(2, size=1100)[:n_rows]


def test_heavy_rows_count_in_no_score(backend):
    X, y = noisy(150, classes=0)
    weights = np.random.default_rng(0).lognormal(0, 1.5, len(y))
    model = gt.RandomForestRegressor(
        8, max_depth=4, oob_score=True, random_state=0, backend=backend
    )
    with pytest.warns(UserWarning, match=NEVER_OUT):
        model.fit(X, y + 1000, weights)
    is_scored = sum(~np.isin(np.arange(len(y)), rows) for rows in model.estimators_samples_) > 0
    assert not is_scored.all()
    expected = r2_score(y[is_scored] + 1000, model.oob_prediction_[is_scored])
    assert model.oob_score_ == pytest.approx(expected, abs=1e-9)


def test_each_tool_warns_of_a_balanced_class_that_is_never_out_of_bag():
    X, y = rare_class()
    model = gt.RandomForestClassifier(30, class_weight="balanced", random_state=0, backend="numpy")
    model.fit(X, y)
    for tool in (model.oob_permutation_importance, model.error_curve):
        with pytest.warns(UserWarning, match=f"never out of bag, and {tool.__name__} leaves"):
            tool(X, y)
    with pytest.warns(UserWarning, match=NEVER_OUT):
        gt.BaggingClassifier(RidgeClassifier(), 20, oob_score=True).fit(X, y, np.where(y, 20, 1))


@pytest.mark.filterwarnings("error")
def test_a_scorer_sees_the_rare_class_that_the_error_rate_misses():
    X, y = rare_class()
    model = gt.RandomForestClassifier(
        30, class_weight="balanced_subsample", random_state=0, backend="numpy"
    ).fit(X, np.where(y, "yes", "no"))
    by_error, by_auc, by_accuracy = (
        model.oob_permutation_importance(X, np.where(y, "yes", "no"), scoring=name).importances_mean
        for name in (None, "roc_auc", "accuracy")
    )
    assert by_error[0] < 0.12 < 0.3 < by_auc[0]
    assert abs(by_auc[1:]).max() < 0.05
    np.testing.assert_allclose(by_accuracy, by_error, atol=1e-12)
    with pytest.raises(ValueError, match="scoring"):
        model.oob_permutation_importance(X, np.where(y, "yes", "no"), scoring="luck")


@pytest.mark.parametrize(
    "estimator",
    [gt.RandomForestClassifier(backend="numpy"), gt.BaggingClassifier(KNeighborsClassifier(1))],
    ids=["forest", "foreign"],
)
@pytest.mark.parametrize("change", ["more rows", "shuffled", "partly shuffled"])
def test_a_warm_start_never_scores_a_member_on_rows_that_it_saw(estimator, change):
    X, y = pure_noise(300)
    model = estimator.set_params(n_estimators=20, oob_score=True, warm_start=False, random_state=0)
    samples = model.fit(X, y).estimators_samples_
    order, is_moved = np.arange(300), np.ones(300, bool)
    if change == "partly shuffled":
        is_moved[np.linspace(0, 299, 64).astype(int)] = False  # the rows that a digest reads
    order[is_moved] = order[is_moved][::-1]
    X, y = pure_noise(330) if change == "more rows" else (X[order], y[order])
    with pytest.warns(UserWarning, match="first 20 members were fitted to other rows"):
        model.set_params(n_estimators=45, warm_start=True).fit(X, y)
    assert abs(model.oob_score_ - 0.5) < 0.1
    np.testing.assert_equal(model.estimators_samples_[:20], samples)
    with pytest.warns(UserWarning, match="other rows"):
        assert abs(model.error_curve(X, y, out_of_bag=True).errors[-1] - 0.5) < 0.1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("change", ["rows", "share", "nothing held out"])
def test_a_warm_booster_warns_if_it_holds_out_rows_that_it_may_have_seen(change, tmp_path):
    X, y = pure_noise(300)
    stops = change != "nothing held out"
    booster = gt.HistGradientBoostingClassifier(max_iter=1, early_stopping=stops, backend="numpy")
    booster.set_params(warm_start=True).fit(X, y).save(tmp_path / "model")
    booster = gt.load(tmp_path / "model").set_params(max_iter=2).fit(X, y)
    booster.set_params(early_stopping=True, validation_fraction=0.2 if change == "share" else 0.1)
    order = slice(None, None, -1 if change == "rows" else 1)
    for max_iter in (3, 4):
        with pytest.warns(UserWarning, match="did not hold out these rows.*X_val"):
            booster.set_params(max_iter=max_iter).fit(X[order], y[order])
    booster.set_params(max_iter=5).fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])


def test_earlier_trees_keep_their_samples_when_the_sampling_changes(tmp_path):
    X, y = pure_noise(300)
    model = gt.RandomForestClassifier(20, warm_start=True, random_state=0, backend="numpy")
    samples = model.fit(X, y).estimators_samples_
    model.set_params(n_estimators=25, max_samples=30, oob_score=True).fit(X, y, 1.0 + y)
    assert abs(model.oob_score_ - 0.5) < 0.1
    model.save(tmp_path / "model")
    np.testing.assert_equal(gt.load(tmp_path / "model").estimators_samples_[:20], samples)


def test_the_first_scored_member_is_read_by_its_stored_name():
    model = gt.RandomForestClassifier(2, warm_start=True, backend="numpy").fit(*pure_noise(30))
    model.set_params(n_estimators=3).fit(*pure_noise(40))
    assert model.__getstate__()["_records"]["training"]["first_judge"] == 2
    assert pickle.loads(pickle.dumps(model))._training.first_scored == 2
    # As in the pickle of a subclass whose state was its plain attributes.
    attributes = vars(model._training)
    attributes["first_judge"] = attributes.pop("first_scored")
    assert pickle.loads(pickle.dumps(model._training)).first_scored == 2


@pytest.mark.parametrize("settings", [{"max_depth": 1}, {"min_impurity_decrease": 0.02}])
def test_small_trees_do_not_take_other_rows_for_their_own(settings):
    X, y = noisy(400)
    for seed in range(20):
        model = gt.RandomForestClassifier(10, backend="numpy", random_state=seed, **settings)
        model.fit(X[:200], y[:200])
        assert not model.error_curve(X[200:], y[200:]).out_of_bag


def test_training_rows_are_known_after_a_cast():
    X, y = noisy(200)
    X = X.astype(np.float64).round(2)
    model = gt.RandomForestClassifier(30, backend="numpy", random_state=0).fit(X, y)
    assert model.error_curve(X.astype(np.float32), y).out_of_bag


@pytest.mark.parametrize("name", ["RandomForest", "Bagging"])
@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_the_target_must_be_in_its_order_at_fit(name, kind, backend, tmp_path):
    X, y = rare_class(200)
    y = y if kind == "Classifier" else X[:, 0]
    model = getattr(gt, name + kind)(n_estimators=20, max_samples=0.3, random_state=0)
    model.set_params(backend=backend).fit(X, y).save(tmp_path / "model")
    model = gt.load(tmp_path / "model")
    swapped, pair = y.copy(), [y.argmin(), y.argmax()]
    swapped[pair] = y[pair[::-1]]
    for tool in (model.oob_permutation_importance, model.error_curve):
        for other in (y[::-1], swapped):
            with pytest.raises(ValueError, match="y must be the training target, in its order"):
                tool(X, other)
    assert model.error_curve(X, y.astype(np.float32).tolist()).out_of_bag
    assert not model.error_curve(X, swapped, out_of_bag=False).out_of_bag
