"""Data and estimators for the tests of files, exports and Dask."""

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

import gputrees as gt

PREDICTORS = [
    gt.DecisionTreeClassifier(),
    gt.DecisionTreeRegressor(),
    gt.RandomForestClassifier(4),
    gt.RandomForestRegressor(4),
    gt.ExtraTreesClassifier(4, voting="hard", max_depth=4),
    gt.ExtraTreesRegressor(4),
    gt.BaggingClassifier(n_estimators=4, max_features=0.7, bootstrap_features=True),
    gt.BaggingRegressor(n_estimators=4, max_features=0.7),
    gt.AdaBoostClassifier(n_estimators=8),
    gt.AdaBoostRegressor(n_estimators=8),
    gt.HardExampleBoostingClassifier(n_estimators=4),
    gt.HardExampleBoostingRegressor(n_estimators=4),
]
TRANSFORMERS = [
    gt.ForestImputer(2, max_iter=2, max_depth=3),
    gt.ForestEmbedding(n_estimators=5, max_depth=4),
]


def fitted(estimator, X, y, weights=None):
    """A seeded clone, fitted with the weights if it takes any."""
    arguments = {"sample_weight": weights} if has_fit_parameter(estimator, "sample_weight") else {}
    arguments |= queries_or_events(estimator, np.shape(X)[0])
    return clone(estimator).set_params(random_state=0).fit(X, y, **arguments)


def queries_or_events(estimator, n_rows):
    """The argument of `fit` that a ranker or a survival model needs, and nothing for any other."""
    made_up = {"qid": np.arange(n_rows) % 7, "event": np.arange(n_rows) % 3 > 0}
    return {name: made_up[name] for name in made_up if has_fit_parameter(estimator, name)}


def numeric_data(n_rows=200):
    """Five float64 columns, and two noisy classes."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 5))
    return X, (X[:, 0] + X[:, 1] * X[:, 2] + rng.standard_normal(n_rows) > 0).astype(int)


def mixed_frame(n_rows=300):
    """A frame with a column of every kind, three text classes, values, and weights with zeros."""
    rng = np.random.RandomState(0)  # its stream never changes, and saved files depend on it
    number, town, size = rng.normal(size=n_rows), rng.randint(40, size=n_rows), rng.rand(n_rows)
    days, is_missing = rng.randint(1000, size=n_rows), rng.rand(4, n_rows) < 0.1
    sizes = np.array(["small", "medium", "large"])
    X = pd.DataFrame(
        {
            "number": np.where(is_missing[0], np.nan, number),
            "town": pd.Series([f"town {each}" for each in town]).mask(is_missing[1]),
            "street": [f"street {each}" for each in rng.randint(100, size=n_rows)],
            "size": pd.Categorical(sizes[(3 * size).astype(int)], sizes, ordered=True),
            "floor": pd.Series(pd.Categorical(town % 5 * 10)).mask(is_missing[2]),
            "day": pd.Series(np.datetime64("2020-01-01") + days).mask(is_missing[3]),
            "serial": 2**60 + days,
            "is_new": days > 700,
        }
    )
    values = number + town % 3 + 2 * size + days / 500 + 2 * is_missing[0]
    labels = np.array(["low", "middle", "high"])[np.digitize(values, [2.5, 4.0])]
    return X, labels, values, rng.rand(n_rows) * (rng.rand(n_rows) > 0.1)


def shop_frame(n_rows=4000):
    """A column of 200 shops, each with its own slope, which only sets of them can follow."""
    rng = np.random.RandomState(0)
    shop, number = rng.randint(200, size=n_rows), rng.choice([-1.0, 1.0], n_rows)
    names = pd.Series([f"shop {each}" for each in shop]).mask(rng.rand(n_rows) < 0.02)
    return pd.DataFrame({"number": number, "shop": names}), (1 + number) * rng.randn(200)[shop]


def has_shops(estimator):
    """Whether a stored model is the one that is fitted to `shop_frame`."""
    return getattr(estimator, "categorical_features", None) == ["shop"]


def is_of_xgboost(estimator):
    """Whether a model is XGBoost's own, or was converted from one."""
    is_converted = getattr(estimator, "backend_", None) == "xgboost"
    return is_converted or type(estimator).__module__.startswith("xgboost")


def released_data(estimator):
    """The table, target and weights of a stored model. Other libraries' members get numbers."""
    if has_shops(estimator):
        return *shop_frame(), None
    X, labels, values, weights = mixed_frame(60)
    if is_of_xgboost(estimator):  # zeros, numeric codes and gaps
        return X[["number", "floor"]].astype(float).round().to_numpy(), values, weights
    if type(getattr(estimator, "estimator", None)).__module__.startswith("sklearn"):
        X = X[["number", "is_new"]].fillna(0.0).assign(day=X["serial"] % 1000 / 500)
    if getattr(estimator, "criterion", None) == "poisson" or queries_or_events(estimator, 0):
        values = abs(values)
    return X, labels if is_classifier(estimator) else values, weights


def answers_of(model, X, y):
    """What a model says about its training rows, as arrays of numbers or text."""
    if hasattr(model, "transform"):
        return {"transform": np.asarray(model.transform(X)).astype(str)}
    methods = ("predict", "predict_proba", "predict_quantiles", "score_samples")
    answers = {name: getattr(model, name)(X) for name in methods if hasattr(model, name)}
    if hasattr(model, "predict_survival"):
        answers["survival"] = model.predict_survival(X, [1, 3, 5])
    if hasattr(model, "oob_permutation_importance"):
        answers["importances"] = model.oob_permutation_importance(X, y).importances
    return answers
