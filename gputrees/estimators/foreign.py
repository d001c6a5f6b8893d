"""Any other scikit-learn estimator as an ensemble's member, fitted on the host."""

from typing import Any

import narwhals as nw
import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from gputrees.arithmetic.reweighting import TOTAL_WEIGHT
from gputrees.backends import select_backend
from gputrees.builder.learners import member_key
from gputrees.data.frames import as_frame
from gputrees.estimators.base import Target


def take(X: Any, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> Any:
    """Some rows and columns of a frame or a matrix; None means all. Columns may repeat."""
    frame = as_frame(X)
    if frame is None:
        X = X if rows is None else X[rows]
        return X if columns is None else X[:, columns]
    frame = frame if rows is None else frame[rows]
    if columns is None:
        return frame.to_native()
    if len(set(columns)) < len(columns):  # a frame cannot hold a column twice
        return frame.to_numpy()[:, columns]
    return nw.to_native(frame[:, columns.tolist()])


def fit_member(
    estimator: Any, key: np.ndarray, X: Any, y: np.ndarray, **fit_parameters: Any
) -> Any:
    """A fitted clone, whose every `random_state` comes from the member's key."""
    member = clone(estimator)
    names = sorted(name for name in member.get_params() if name.split("__")[-1] == "random_state")
    seeds = np.random.SeedSequence(key.item()).generate_state(len(names)) >> 1
    member.set_params(**dict(zip(names, seeds.tolist(), strict=True)))
    member.fit(X, y, **fit_parameters)
    return member


def fit_member_to_sample(
    estimator: Any, key: np.ndarray, X: Any, y: np.ndarray, counts: np.ndarray
) -> Any:
    """A fitted clone that has seen `counts` copies of each row."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return fit_member(estimator, key, take(X, rows), y[rows])


def takes_weights(estimator: Any) -> bool:
    """Whether `fit` has a `sample_weight` parameter."""
    return has_fit_parameter(estimator, "sample_weight")


def member_target(target: Target) -> np.ndarray:
    """What members are fitted to: the user's labels, so that their `class_weight` applies."""
    if target.classes:
        return target.y
    return target.encoded if target.encoded.shape[1] > 1 else target.encoded[:, 0]


def member_scores(member: Any, X: Any, classes: np.ndarray | None, *, hard: bool) -> np.ndarray:
    """(rows, classes or outputs). A classifier without probabilities gives its vote."""
    if classes is None:
        values = np.asarray(member.predict(X), dtype=np.float64)
        return values.reshape(len(values), -1)
    if hard or not hasattr(member, "predict_proba"):
        return (np.asarray(member.predict(X))[:, None] == classes).astype(np.float64)
    known = member.predict_proba(X)
    scores = np.zeros((len(known), len(classes)))  # the member's sample may have lacked a class
    scores[:, np.searchsorted(classes, member.classes_)] = known
    return scores


class ForeignLearner:
    """`builder.learners.Learner`, for any estimator."""

    def __init__(self, estimator: Any, seed: int, X: Any, target: Target) -> None:
        self.backend, self.seed, self.truth = select_backend("numpy"), seed, target.encoded[:, 0]
        self._classes = target.classes[0] if target.classes else None
        self.n_classes = 0 if self._classes is None else len(self._classes)
        self._estimator, self._X, self._y = estimator, X, member_target(target)

    def fit_weighted(self, number: int, weights: np.ndarray) -> Any:
        key, shares = member_key(self, number), weights / TOTAL_WEIGHT
        return fit_member(self._estimator, key, self._X, self._y, sample_weight=shares)

    def fit_sample(self, number: int, counts: np.ndarray) -> Any:
        key = member_key(self, number)
        return fit_member_to_sample(self._estimator, key, self._X, self._y, counts)

    def predict(self, member: Any, *, hard: bool = False) -> np.ndarray:
        return member_scores(member, self._X, self._classes, hard=hard)
