"""Boosting by resampling: each member sees the rows that the one before it found hardest."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gputrees.arithmetic.hashing import TIE_BREAK, tree_keys
from gputrees.arithmetic.sampling import draw_distinct_rows
from gputrees.arrays import Array
from gputrees.builder.adaboost.learners import Learner


def boost_hard_examples(
    learner: Learner, n_rounds: int, sample_size: int, hard_fraction: float
) -> Iterator[Any]:
    """Each member in turn. The random part of a sample is drawn with replacement."""
    n_rows = len(learner.truth)
    n_hard = min(round(hard_fraction * sample_size), n_rows)
    member = None
    for key in tree_keys(learner.seed, range(n_rounds))[:, None]:
        n_random = sample_size if member is None else sample_size - n_hard
        counts = learner.backend.xp.zeros(n_rows, np.int32)
        if n_random:
            counts += learner.backend.draw_counts(key, n_rows, n_random, None)[0]
        if n_random < sample_size:
            counts[_hardest_first(learner, member, key)[:n_hard]] += 1
        member = learner.fit_sample(key, counts)
        yield member


def _hardest_first(learner: Learner, member: Any, key: np.ndarray) -> Array:
    """The rows by one member's error, largest first, with ties in random order.

    The whole ensemble's error would keep picking the same mislabelled rows.
    """
    xp, n_rows = learner.backend.xp, len(learner.truth)
    predictions = learner.predict(member)
    ease = predictions if learner.n_classes else 0.0 - abs(predictions - learner.truth)
    shuffled = draw_distinct_rows(xp, key, n_rows, n_rows, None, TIE_BREAK)[0]
    return shuffled[xp.argsort(ease[shuffled], kind="stable")]
