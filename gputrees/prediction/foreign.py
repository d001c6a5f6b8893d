"""The predictions of members that are another library's estimators."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gputrees.data.given import GivenTable, take


def member_predictions(model: Any, table: GivenTable) -> Iterator[np.ndarray]:
    """The (rows, classes or outputs) predictions of each member of a `ForeignModel` in turn."""
    classes = model.classes[0] if model.classes else None
    for number, member in enumerate(model.estimators):
        X = take(table.X, columns=model.features_of(number))
        yield predictions_of(member, X, classes, hard=model.counts_votes)


def predictions_of(member: Any, X: Any, classes: np.ndarray | None, *, hard: bool) -> np.ndarray:
    """(rows, classes or outputs). A classifier without probabilities gives its vote."""
    if classes is None:
        values = np.asarray(member.predict(X), dtype=np.float64)
        return values.reshape(len(values), -1)
    if hard or not hasattr(member, "predict_proba"):
        return (np.asarray(member.predict(X))[:, None] == classes).astype(np.float64)
    known = member.predict_proba(X)
    shares = np.zeros((len(known), len(classes)))  # the member's sample may have lacked a class
    shares[:, np.searchsorted(classes, member.classes_)] = known
    return shares
