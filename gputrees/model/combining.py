"""From members' predictions to scores, and from scores to the model's own, for any model.

Arrays stay where they are, on the host or on a device, and every backend gets the same bits.
"""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import reduce

import numpy as np

from gputrees.arithmetic.elementary import exp
from gputrees.arrays import Array, to_host
from gputrees.data.fixed_point import fixed_weights
from gputrees.model.record import Model, Record


def member_leaves(model: Model) -> Array:
    """float64 (leaves, width): what each leaf predicts. It may be on a device."""
    return model.trees.leaf_votes() if model.counts_votes else model.trees.leaf_values()


def leaf_addends(model: Model, place: Callable[[Array], Array] = to_host) -> Array:
    """float64 (leaves, width): what each leaf adds to the sum that `scores_of_sums` takes."""
    predictions = place(member_leaves(model))
    if model.combination != "weighted_vote":
        return predictions
    of_leaves = np.repeat(model.member_weights, np.diff(model.trees.grown.leaf_offsets))
    return _ballots(predictions, place(of_leaves)[:, None])


def divisor(model: Record) -> float:
    """What the sum over the members is divided by."""
    if model.votes is not None:
        return float(model.votes.cumsum()[-1])
    return 1.0 if model.combination == "sum" else float(model.n_members)


def scores_of_sums(model: Record, sums: Array, total_weight: float) -> Array:
    """float64 (rows, columns): the scores, from sums over members that have `total_weight`."""
    scores = sums / total_weight
    for group in model.base.nonzero()[0].tolist():
        scores[:, group] += float(model.base[group])
    return scores


def integer_votes(model: Record) -> np.ndarray:
    """The votes in fixed point, so that "half of them" means the same everywhere."""
    return np.asarray(fixed_weights(model.member_weights, model.n_members).multiples)


def weighted_median(predictions: Array, votes: Array) -> Array:
    """(rows, 1): the least of each row's (rows, members) values with half the votes up to it."""
    order = np.argsort(predictions, axis=1, kind="stable")
    cumulative = votes[order].cumsum(axis=1)
    middle = (cumulative >= cumulative[:, -1:] - cumulative).argmax(axis=1)[:, None]
    return np.take_along_axis(predictions, np.take_along_axis(order, middle, axis=1), axis=1)


def staged_scores(
    model: Record,
    predictions: Iterable[Array],
    place: Callable[[Array], Array],
    first: int = 1,
    offset: Array | None = None,
) -> Iterator[Array]:
    """The scores after each round, from each member's values. A median starts at round `first`."""
    if model.combination == "median":
        columns, votes = np.hstack(list(predictions)), place(integer_votes(model))
        for count in range(first, model.n_members + 1):
            yield weighted_median(columns[:, :count], votes[:count])
        return
    total, total_weight = 0.0, 0.0
    rounds = zip(*[iter(predictions)] * model.n_groups, strict=True)
    for of_round, weight in zip(rounds, model.member_weights.tolist(), strict=False):
        added = np.hstack(of_round)
        total = total + (_ballots(added, weight) if model.combination == "weighted_vote" else added)
        total_weight = 1.0 if model.combination == "sum" else total_weight + weight
        yield scores_of_sums(model, total if offset is None else total + offset, total_weight)


def final_scores(model: Record, predictions: Iterable[np.ndarray]) -> np.ndarray:
    """The last of `staged_scores`."""
    return deque(staged_scores(model, predictions, to_host, model.n_members), maxlen=1)[0]


def linked(model: Record, scores: Array) -> Array:
    """(rows, classes or outputs): the probabilities, or the values."""
    if model.link == "identity":
        return scores
    if model.link == "exp":
        return exp(scores / model.temperature)
    if model.link == "sorted":
        return np.sort(scores, axis=1)
    if model.link in ("logistic", "labels"):  # the softmax of zero and the score, with one `exp`
        odds = exp(-np.abs(scores) / model.temperature)
        likelier, other = 1.0 / (1.0 + odds), odds / (1.0 + odds)
        is_second = scores > 0
        return _in_pairs(np.where(is_second, other, likelier), np.where(is_second, likelier, other))
    powers = exp((scores - scores.max(axis=1, keepdims=True)) / model.temperature)
    return powers / reduce(operator.add, powers.T)[:, None]  # in class order, on every backend


def decision(model: Record, scores: Array) -> Array:
    """A score for each class or, for two classes, how far the second leads in each output."""
    if model.link == "labels":
        return scores
    scores = _by_class(model, scores)
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def predicted(model: Record, scores: Array) -> Array:
    """(rows, outputs): the number of each output's best class, or else the values."""
    if not model.classes:
        return linked(model, scores)
    scores = _by_class(model, scores)
    best = [scores[:, span].argmax(axis=1)[:, None] for span in model.class_spans]
    return np.hstack(best) if len(best) > 1 else best[0]


def _by_class(model: Record, scores: Array) -> Array:
    is_odds = model.link in ("logistic", "labels")
    return _in_pairs(np.zeros_like(scores), scores) if is_odds else scores


def _in_pairs(firsts: Array, seconds: Array) -> Array:
    """(rows, 2 × outputs), from the (rows, outputs) numbers of each output's two classes."""
    return np.stack([firsts, seconds], axis=2).reshape(len(firsts), 2 * firsts.shape[1])


def _ballots(chosen: Array, votes: Array) -> Array:
    """A member's weight for the class that it chose, and an equal share against the others."""
    n_rivals = chosen.shape[1] - 1
    return np.where(
        chosen > 0, votes * (n_rivals > 0), votes * (-1 / n_rivals if n_rivals else 0.0)
    )
