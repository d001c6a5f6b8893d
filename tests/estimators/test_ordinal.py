"""What the ranker and the survival model do as every other estimator does."""

import pickle

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import gputrees as gt
from tests.estimators.test_sklearn_checks import expected_failures
from tests.exports.test_exports import assert_agrees
from tests.files.models import mixed_frame

SMALL = {"max_iter": 5, "min_samples_leaf": 5, "early_stopping": False, "random_state": 0}
X, _, VALUES, WEIGHTS = mixed_frame()
X = X.drop(columns="serial")  # no export takes integers so large


@pytest.fixture(params=["lambdarank", "cox", "aft"])
def model(request):
    rows = np.arange(len(X))
    if request.param == "lambdarank":
        ranker = gt.HistGradientBoostingRanker(**SMALL)
        return ranker.fit(X, np.digitize(VALUES, [2, 3, 4]), WEIGHTS, qid=rows % 20)
    survival = gt.HistGradientBoostingSurvival(request.param, **SMALL)
    return survival.fit(X, np.exp(VALUES), WEIGHTS, event=rows % 3 > 0)


def test_files_and_pickles_keep_the_answers(model, tmp_path):
    model.save(tmp_path / "model")
    for loaded in (gt.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert loaded.get_params() == model.get_params()
        np.testing.assert_equal(loaded.predict(X), model.predict(X))
        if hasattr(model, "predict_survival"):
            np.testing.assert_equal(
                *(each.predict_survival(X, [9, 30]) for each in (loaded, model))
            )


def test_shap_values_add_up_to_the_score(model):
    total = model.shap_values(X).sum(axis=1) + model.expected_value_
    np.testing.assert_allclose(total, model.predict(X), atol=1e-12)


@pytest.mark.parametrize("target", ["onnx", "treelite"])
def test_exports_give_the_score(model, target):
    assert_agrees(model, target, X, model.encode(X))


def test_there_is_no_curve_of_squared_errors(model):
    with pytest.raises(ValueError, match="Use staged_score"):
        model.error_curve(X, np.ones(300))


def as_grades(y):
    """The checks' targets, where they are plain numbers, in their order from 1 to 4."""
    values = np.asarray(y)
    if values.dtype.kind not in "iuf" or not values.size or not np.isfinite(values).all():
        return y
    return 1 + (values - values.min()) * (3 / (np.ptp(values) or 1))


class RankerOfOneQuery(gt.HistGradientBoostingRanker):
    """scikit-learn's checks know of no `qid`, and their targets are no grades."""

    def _split_target(self, y, qid, name):
        return as_grades(y), np.zeros(np.asarray(y).shape[:1], int)


class SurvivalOfAllEvents(gt.HistGradientBoostingSurvival):
    """Nor do they know of `event`."""

    def _split_target(self, y, event, name):
        return as_grades(y), np.ones(np.asarray(y).shape[:1])


@parametrize_with_checks(
    [RankerOfOneQuery(**SMALL), SurvivalOfAllEvents(**SMALL), SurvivalOfAllEvents("aft", **SMALL)],
    expected_failed_checks=expected_failures,
)
def test_estimator_check(estimator, check):
    check(estimator)
