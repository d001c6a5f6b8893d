"""Write the files and pickles of the current format version, which every later release must open.

Run `python -m tests.files` once for each new version. Never rewrite the files of an old one.
"""

import pickle
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from xgboost import XGBRegressor

import gputrees as gt
from gputrees.storage.state import VERSION
from tests.files.models import (
    TRANSFORMERS,
    answers_of,
    fitted,
    has_shops,
    is_of_xgboost,
    released_data,
)

WITH_SETS = gt.HistGradientBoostingRegressor(
    max_iter=3, max_depth=3, categorical_features=["shop"], early_stopping=False
)
SAVED = [
    WITH_SETS,
    gt.DecisionTreeClassifier(max_depth=4, class_weight={"low": 2.0}),
    gt.RandomForestRegressor(3, max_depth=3, keep_targets=True, monotonic_cst={"number": 1}),
    gt.BaggingClassifier(gt.DecisionTreeClassifier(max_depth=3), 3, max_features=5),
    gt.AdaBoostClassifier(n_estimators=4),
    gt.HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=4, early_stopping=True),
    gt.HistGradientBoostingRegressor("quantile", quantile=0.8, max_iter=3, min_samples_leaf=4),
    gt.HistGradientBoostingRegressor(
        "quantile", quantile=[0.1, 0.9], shared_trees=True, max_iter=3, min_samples_leaf=4
    ),
    gt.HistGradientBoostingRanker(max_iter=3, min_samples_leaf=4),
    gt.HistGradientBoostingSurvival(max_iter=3, min_samples_leaf=4),
    XGBRegressor(n_estimators=3, missing=0, feature_types=["q", "c"], enable_categorical=True),
    gt.AutoTreesRegressor("fast", cv=2),
    gt.IsolationForest(n_estimators=4, contamination=0.2),
    gt.RandomTreesEmbedding(2, max_depth=2, sparse_output=False),
    *TRANSFORMERS,
]
PICKLED = [
    WITH_SETS,
    gt.DecisionTreeRegressor(criterion="poisson", max_depth=4),
    gt.RandomForestClassifier(8, max_depth=3, criterion="entropy", oob_score=True, voting="hard"),
    gt.ExtraTreesRegressor(3, max_depth=3, bootstrap=True, keep_targets=True),
    gt.BaggingClassifier(n_estimators=3, max_features=5, bootstrap_features=True),
    gt.BaggingRegressor(KNeighborsRegressor(), 3, max_features=2),
    gt.AdaBoostClassifier(RidgeClassifier(), n_estimators=3),
    gt.AdaBoostRegressor(n_estimators=4),
    gt.HardExampleBoostingClassifier(n_estimators=3),
    gt.HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=4),
    gt.HistGradientBoostingSurvival("aft", max_iter=3, min_samples_leaf=4),
    gt.ExtraTreeClassifier(max_depth=4),
    gt.IsolationForest(n_estimators=4),
    gt.ForestImputer(1, max_iter=1, max_depth=2, skip_complete=True),
    gt.ForestEmbedding(n_estimators=5, max_depth=4),
]


def write(name, estimators, suffix, store):
    """Fill a new folder with each estimator's model, and the answers that it gives."""
    folder = Path(__file__).with_name(name)
    if folder.exists():
        print(f"{name} is there already, and stays as it is.")
        return
    folder.mkdir()
    for estimator in estimators:
        X, y, weights = released_data(estimator)
        model = fitted(estimator, X, y, weights)
        model = gt.from_xgboost(model) if is_of_xgboost(model) else model
        assert not has_shops(model) or model._model.trees.forest.sets is not None
        is_shared = getattr(model, "shared_trees", None) is True
        marks = "-sets" * has_shops(model) + "-shared" * is_shared
        path = folder / (type(model).__name__ + marks + "-converted" * is_of_xgboost(model))
        store(model, path.with_suffix(suffix))
        np.savez_compressed(path.with_suffix(".npz"), **answers_of(model, X, y))


write(f"version_{VERSION}", SAVED, ".gputrees", lambda model, path: model.save(path))
write(
    f"pickles_{VERSION}",
    PICKLED,
    ".pickle",
    lambda model, path: path.write_bytes(pickle.dumps(model)),
)
