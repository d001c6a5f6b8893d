"""The estimators inside scikit-learn's own tools."""

import inspect

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import ensemble, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gputrees as gt
from tests.support import CLASSIFIERS, REGRESSORS, name_of, noisy

X, Y = noisy(300)
FRAME = pd.DataFrame({"signal": X[:, 0], "noise": np.where(X[:, 2] > 0, "up", "down")})


@pytest.mark.parametrize(
    "name", [name_of(e) for e in CLASSIFIERS + REGRESSORS if "Hard" not in name_of(e)]
)
def test_parameters_and_defaults_are_scikit_learns(name):
    ours = inspect.signature(getattr(gt, name)).parameters
    theirs = inspect.signature(getattr(tree if "Decision" in name else ensemble, name)).parameters
    for parameter, expected in theirs.items():
        assert (ours[parameter].default, ours[parameter].kind) == (expected.default, expected.kind)


def test_a_grid_search_of_a_pipeline_on_several_processes():
    pipeline = make_pipeline(StandardScaler(), gt.RandomForestClassifier(10, random_state=0))
    grid = {"randomforestclassifier__min_samples_leaf": [2, 200]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(X, Y)
    assert search.best_params_ == {"randomforestclassifier__min_samples_leaf": 2}
    serial = GridSearchCV(pipeline, grid, cv=2).fit(X, Y)
    assert search.best_score_ == serial.best_score_ > 0.7


def test_calibration_of_a_frame():
    calibrated = CalibratedClassifierCV(gt.RandomForestClassifier(10, random_state=0), cv=3)
    assert calibrated.fit(FRAME, Y).score(FRAME, Y) > 0.75


def test_feature_selection():
    selector = SelectFromModel(gt.ExtraTreesRegressor(10, random_state=0)).fit(X, X[:, 3])
    assert selector.get_support().tolist() == [False, False, False, True, False]


def test_permutation_importance_of_a_frame():
    forest = gt.RandomForestClassifier(10, max_depth=3, random_state=0).fit(FRAME, Y)
    signal, noise = permutation_importance(forest, FRAME, Y, random_state=0).importances_mean
    assert signal > 0.2 > 0.03 > noise


@pytest.mark.parametrize(
    "estimator", [gt.DecisionTreeClassifier(), gt.BaggingClassifier()], ids=name_of
)
def test_metadata_routing(estimator):
    with sklearn.config_context(enable_metadata_routing=True):
        estimator.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        weights = {"sample_weight": Y.astype(float)}
        result = cross_validate(estimator, X, Y, params=weights, cv=2, return_estimator=True)
    assert all(model.predict(X).all() for model in result["estimator"])
