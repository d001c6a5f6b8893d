"""The scores of an automatic fit, on the rows that its folds held out."""

from dataclasses import replace
from typing import Any

import numpy as np

from gputrees.builder.auto.blend import blended
from gputrees.builder.auto.train import Outcome
from gputrees.data.labels import Target
from gputrees.prediction.scorers import score_by_name


def out_of_fold_scores(
    outcome: Outcome, target: Target, scoring: Any, *, by_label: bool
) -> tuple[float, list[float]]:
    """The blend's score, and each member's. Unless `by_label`, the scorer gets class numbers."""
    model, scored = outcome.model, target.take(outcome.rows)
    labels, weights = scored.encoded, scored.sample_weight
    if not by_label:  # scikit-learn's metrics refuse some labels that `score` takes
        model = replace(model, classes=tuple(np.arange(len(each)) for each in model.classes))
    # Scorers want every class, so one that is never held out gets a row of no weight.
    absent = np.setdiff1d(np.arange(sum(map(len, scored.classes))), labels)
    if len(absent):
        weights = np.pad(np.ones(len(labels)) if weights is None else weights, (0, len(absent)))
        labels = np.vstack([labels, absent[:, None]])

    def score(scores: np.ndarray) -> float:
        given = np.pad(scores.T, ((0, len(absent)), (0, 0))), labels, weights
        return float(score_by_name(scoring, model, *given))

    members = [member.scores for member in outcome.members]
    of_blend = score(blended(outcome.start, members, outcome.weights))
    return of_blend, [score(outcome.start + each) for each in members]
