"""Bad input gets an error that names the cause, and costs the user nothing."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError

import gputrees as gt
from tests.support import CLASSIFIERS, REGRESSORS, name_of, noisy, seeded

X, Y = noisy(30, 3)


def with_value(array, place, value):
    changed = array.astype(object if value is None else float)
    changed[place] = value
    return changed


BAD_DATA = {
    "no rows": (X[:0], Y[:0], "0 sample"),
    "no columns": (X[:, :0], Y, "0 feature"),
    "empty frame": (pd.DataFrame({"a": []}), [], "empty"),
    "a vector": (X[:, 0], Y, "2D array"),
    "lengths": (X, Y[1:], "X has 30 rows, and y has 29"),
    "NaN in y": (X, with_value(Y, 3, np.nan), "y contains NaN"),
    "None in y": (X, with_value(Y, 3, None), "y contains NaN"),
    "NA in y": (X, pd.Series(with_value(Y, 3, None), dtype="Int64"), "y contains NaN"),
    "null in y": (X, pl.Series(["a"] * 29 + [None]), "y contains NaN"),
    "NaN in a list of text": (X, ["a"] * 29 + [np.nan], "y contains NaN"),
    "masked y": (X, np.ma.array(Y, mask=np.arange(30) == 3), "y contains NaN"),
    "infinity in y": (X, with_value(Y, 3, np.inf), "y contains infinity"),
    "no y": (X, None, "requires y"),
}


@pytest.mark.parametrize("case", BAD_DATA)
@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS, ids=name_of)
def test_bad_data_is_named_and_the_last_fit_is_kept(estimator, case):
    model = seeded(estimator).fit(X[:, :2], Y)
    expected = model.predict(X[:, :2])
    *data, message = BAD_DATA[case]
    with pytest.raises(ValueError, match=message):
        model.fit(*data)
    np.testing.assert_array_equal(model.predict(X[:, :2]), expected)


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS, ids=name_of)
def test_nothing_works_before_fit(estimator):
    for call in (lambda: estimator.predict(X), estimator.fingerprint):
        with pytest.raises(NotFittedError, match="is not fitted yet"):
            call()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("backend", "gpu"),
        ("bootstrap", "yes"),
        ("ccp_alpha", -1),
        ("max_bins", 2),
        ("max_depth", 0),
        ("max_features", 1.5),
        ("max_samples", 0),
        ("memory_limit", "4GB"),
        ("min_impurity_decrease", np.nan),
        ("min_samples_leaf", 1.0),
        ("monotonic_cst", [2, 0, 0]),
        ("monotonic_cst", [1]),
        ("n_estimators", 10.0),
        ("n_jobs", 0),
        ("random_state", -1),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        gt.RandomForestRegressor(**{name: value}).fit(X, Y)


def test_absolute_error_is_refused_with_the_criteria_on_offer():
    with pytest.raises(ValueError, match=r"'squared_error'.*'poisson'.*Got 'absolute_error'"):
        gt.DecisionTreeRegressor(criterion="absolute_error").fit(X, Y)


@pytest.mark.parametrize(
    ("estimator", "y", "weights", "message"),
    [
        (gt.DecisionTreeRegressor(criterion="poisson"), -Y, None, "negative"),
        (gt.DecisionTreeRegressor(criterion="poisson"), 0 * Y, None, "not strictly positive"),
        (gt.DecisionTreeRegressor(), ["a"] * 30, None, "numbers in y"),
        (gt.DecisionTreeClassifier(), X[:, 0], None, "continuous"),
        (gt.DecisionTreeClassifier(), X[:, 0].astype(object), None, "continuous"),
        (gt.DecisionTreeClassifier(class_weight={"1": 2}), Y, None, "not in class_weight"),
        (gt.DecisionTreeClassifier(class_weight=[2]), Y, None, "dict of weights by label"),
        (gt.DecisionTreeClassifier(), np.array([1, "a"] * 15, object), None, "cannot be sorted"),
        (gt.DecisionTreeClassifier(), Y, -np.ones(30), "Negative"),
        (gt.DecisionTreeClassifier(), Y, np.zeros(30), "non-zero"),
        (gt.DecisionTreeClassifier(class_weight={0: 0, 1: 0}), Y, None, "non-zero"),
        (gt.DecisionTreeClassifier(monotonic_cst=[1, 0, 0]), np.arange(30) % 3, None, "multiclass"),
        (gt.ExtraTreesClassifier(oob_score=True), Y, None, "bootstrap=True"),
        (gt.ExtraTreesClassifier(max_samples=5), Y, None, "max_samples"),
        (gt.BaggingClassifier(gt.DecisionTreeRegressor()), Y, None, "must be a classifier"),
        (gt.BaggingClassifier(max_features=4), Y, None, "max_features"),
        (gt.AdaBoostClassifier(gt.DecisionTreeClassifier(max_depth=0)), Y, None, "max_depth"),
    ],
)
def test_settings_that_cannot_work(estimator, y, weights, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y, weights)


def test_scoring_text_labels_against_numbers():
    tree = gt.DecisionTreeClassifier().fit(X, pd.Series(Y).astype(str))
    with pytest.raises(ValueError, match="Mix of label input types"):
        tree.score(X, Y)


def test_a_mask_of_integers_is_warned_of():
    X, y = np.arange(40).reshape(10, 4) % 3, np.arange(10) % 2
    with pytest.warns(UserWarning, match="read as column indices"):
        gt.DecisionTreeClassifier(categorical_features=np.array([1, 0, 0, 0])).fit(X, y)


def test_voting_is_checked_when_it_is_set_after_fit():
    model = gt.RandomForestClassifier(2).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="voting must be 'soft' or 'hard', not 'Hard'"):
        model.set_params(voting="Hard").predict([[0]])
