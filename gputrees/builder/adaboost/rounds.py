"""SAMME and AdaBoost.R2, over any learner. Each yields rounds until one ends the boosting."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gputrees.arithmetic import reweighting
from gputrees.arithmetic.elementary import exp, log
from gputrees.arithmetic.hashing import tree_keys
from gputrees.arithmetic.reweighting import TOTAL_WEIGHT
from gputrees.arrays import Array, spans
from gputrees.backends.protocol import BoostsStumps, WeighsErrors
from gputrees.builder.adaboost.learners import Learner, TreeLearner
from gputrees.builder.forest.pruning import Pruning
from gputrees.builder.sampling import cumulative_weights
from gputrees.data.pairwise import pairwise_sum

_CELLS_PER_CALL = 2**31  # rows × features × fused rounds: short enough to notice Ctrl-C
_MOST_FUSED_SUMS = 2**22  # features × bins × classes: fused rounds hold them all at once


class WeightedMember(NamedTuple):
    """A member, its weight in the ensemble, and its weighted error."""

    member: Any
    vote: float
    error: float


def samme(
    learner: Learner, sample_weight: np.ndarray | None, n_rounds: int, learning_rate: float
) -> Iterator[WeightedMember]:
    """Boost classifiers. A perfect one is the last; one no better than chance is left out."""
    weights = _first_weights(learner, sample_weight)
    rounds = _fused_rounds if _can_fuse(learner) else samme_rounds
    for member, missed, hit in rounds(learner, weights, n_rounds, learning_rate):
        if missed == 0:
            yield WeightedMember(member, 1.0, 0.0)
            return
        if not reweighting.beats_chance(missed, hit, learner.n_classes):
            return
        vote = reweighting.samme_vote(missed, hit, learner.n_classes, learning_rate)
        yield WeightedMember(member, float(vote), missed / (missed + hit))


def samme_rounds(
    learner: Learner, weights: Array, n_rounds: int, learning_rate: float
) -> Iterator[tuple[Any, float, float]]:
    """Each member, with the weight that it missed and the weight that it hit."""
    xp = learner.backend.xp
    for key in tree_keys(learner.seed, range(n_rounds))[:, None]:
        member = learner.fit_weighted(key, weights)
        is_hit = learner.predict(member, hard=True) > 0
        missed, hit = float((weights * ~is_hit).sum()), float((weights * is_hit).sum())
        yield member, missed, hit
        vote = reweighting.samme_vote(missed, hit, learner.n_classes, learning_rate)
        missed_factor, hit_factor = map(float, reweighting.samme_factors(missed, hit, vote))
        weights = _rescaled(weights, xp.where(is_hit, hit_factor, missed_factor))


def adaboost_r2(
    learner: Learner,
    sample_weight: np.ndarray | None,
    n_rounds: int,
    learning_rate: float,
    loss: str,
) -> Iterator[WeightedMember]:
    """Boost regressors, each on a weighted bootstrap sample, until one's loss reaches a half."""
    backend, n_rows = learner.backend, len(learner.truth)
    weigh = backend.weigh_errors if isinstance(backend, WeighsErrors) else weigh_errors
    weights = _first_weights(learner, sample_weight)
    for number, key in enumerate(tree_keys(learner.seed, range(n_rounds))[:, None]):
        counts = backend.draw_counts(key, n_rows, n_rows, cumulative_weights(weights))
        member = learner.fit_sample(key, counts[0])
        error, next_weights = weigh(learner.predict(member), learner.truth, weights, loss)
        if error == 0:
            yield WeightedMember(member, 1.0, 0.0)
            return
        if error >= 0.5:
            if number == 0:  # as in scikit-learn, a lone member is kept but has no vote
                yield WeightedMember(member, 0.0, 1.0)
            return
        vote = learning_rate * float(log((1.0 - error) / error))
        yield WeightedMember(member, vote, error)
        weights = next_weights(vote)


def weigh_errors(
    predicted: Array, truth: Array, weights: Array, loss: str
) -> tuple[float, Callable[[float], Array]]:
    """A regressor's weighted mean loss, and what gives the next round's weights from its vote."""
    losses = _losses(abs(predicted - truth) * (weights > 0), loss)

    def next_weights(vote: float) -> Array:
        factors = exp((losses - losses.max()) * vote)
        total = float(np.ceil(weights * factors).astype(np.int64).sum())
        return _rescaled(weights, factors * (TOTAL_WEIGHT / total))

    missed = float(np.ceil(weights * losses).astype(np.int64).sum())
    return missed / float(weights.sum()), next_weights


def _first_weights(learner: Learner, sample_weight: Array | None) -> Array:
    if sample_weight is None:
        n_rows = len(learner.truth)
        return learner.backend.xp.full(n_rows, int(TOTAL_WEIGHT / n_rows), np.int64)
    weights = learner.backend.asarray(sample_weight) / float(sample_weight.max())
    return _rescaled(weights, TOTAL_WEIGHT / pairwise_sum(weights))


def _rescaled(weights: Array, factors: Array) -> Array:
    return reweighting.rescaled(weights, factors).astype(np.int64)


def _losses(residuals: Array, loss: str) -> Array:
    """Each row's loss in [0, 1], from its residual as a share of the largest."""
    relative = residuals / (float(residuals.max()) or 1.0)
    if loss == "square":
        return relative * relative
    return 1.0 - exp(-relative) if loss == "exponential" else relative


def _can_fuse(learner: Learner) -> bool:
    """Whether the members are plain stumps, on a backend that has a kernel for boosting them."""
    if not isinstance(learner, TreeLearner) or not isinstance(learner.backend, BoostsStumps):
        return False
    config, params = learner.trainer.config, learner.trainer.config.params
    is_whole = config.pruning == Pruning() and config.row_factors is None
    is_plain = is_whole and not params.random_cuts and not params.monotonic.any()
    is_stump = params.max_depth == 1 and params.max_features == config.columns.n_columns
    n_sums = config.columns.n_columns * learner.trainer.data.bins.width * learner.n_classes
    is_dense = not learner.trainer.data.is_sparse
    return is_plain and is_stump and is_dense and n_sums <= _MOST_FUSED_SUMS


def _fused_rounds(
    learner: Any, weights: Array, n_rounds: int, learning_rate: float
) -> Iterator[tuple[Any, float, float]]:
    """`samme_rounds`, run by the backend many rounds at a time."""
    trainer = learner.trainer
    for numbers in spans(n_rounds, _CELLS_PER_CALL // max(trainer.data.cells.size, 2**22)):
        keys = tree_keys(learner.seed, range(numbers.start, numbers.stop))
        batch = trainer.batch(keys, weights[None], learner.weight_unit)
        stumps, sums = learner.backend.boost_stumps(
            trainer.data, trainer.targets, batch, trainer.config.params, learning_rate
        )
        for index, (missed, hit) in enumerate(sums.tolist()):
            yield stumps[index : index + 1], float(missed), float(hit)
