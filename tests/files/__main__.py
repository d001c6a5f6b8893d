"""Write the files of the current format version, which every later release must open.

Run `python -m tests.files` once for each new version. Never rewrite the files of an old one.
"""

from pathlib import Path

import numpy as np
from sklearn.base import is_classifier

import gputrees as gt
from gputrees.storage.checks import VERSION
from tests.files.models import TRANSFORMERS, answers_of, fitted, mixed_frame

ESTIMATORS = [
    gt.DecisionTreeClassifier(max_depth=4, class_weight={"low": 2.0}),
    gt.RandomForestRegressor(3, max_depth=3, keep_targets=True, monotonic_cst={"number": 1}),
    gt.BaggingClassifier(gt.DecisionTreeClassifier(max_depth=3), 3, max_features=5),
    gt.AdaBoostClassifier(n_estimators=4),
    *TRANSFORMERS,
]

folder = Path(__file__).with_name(f"version_{VERSION}")
folder.mkdir()
X, labels, values, weights = mixed_frame(60)
for estimator in ESTIMATORS:
    y = labels if is_classifier(estimator) else values
    model, path = fitted(estimator, X, y, weights), folder / type(estimator).__name__
    model.save(path.with_suffix(".gputrees"))
    np.savez_compressed(path.with_suffix(".npz"), **answers_of(model, X, y))
