"""Learning to rank: the LambdaMART objective, and the NDCG that it raises."""

from dataclasses import dataclass

import numpy as np

from gputrees.arrays import Array, to_host
from gputrees.backends.protocol import Backend
from gputrees.builder.boosting.booster import Booster
from gputrees.builder.boosting.coupling import PreparedObjective
from gputrees.builder.boosting.metrics import METRICS, Metric, ScoredRows
from gputrees.builder.boosting.start import TrainingTargets, query_hashes
from gputrees.data.examples import Examples
from gputrees.data.queries import Queries
from gputrees.objectives.base import TargetSummary

_HIGHEST_GRADE = 31
_TRAINED_RANKS = 32  # more than are scored, so that rows learn their way up to those
_LARGEST_STEP = 10.0  # pairs that are far out of order have almost no curvature
_AMPLE_QUERIES, _AMPLE_HESSIAN = 200, 500.0


@dataclass(frozen=True)
class LambdaRank(PreparedObjective):
    """LambdaMART (Burges, 2010). It has gradients, but they are those of no loss."""

    ndcg_at: int

    def groups(self, examples: Examples) -> np.ndarray:
        return to_host(examples.extras["qid"])

    def prepare(self, examples: Examples) -> Queries:
        return Queries.of(examples, max(self.ndcg_at, _TRAINED_RANKS))

    def derive(self, backend: Backend, prepared: Queries, raw: Array) -> tuple[Array, Array]:
        gradients, hessians = backend.lambdas(prepared, raw)
        return gradients, hessians

    def check_targets(self, low: float, high: float, name: str) -> None:
        check_grades(low, high, name)
        if low == high and name == "y":
            raise ValueError(f"Every grade in y is {low:g}, so no order is better than another.")

    def typical_hessian(self, targets: TargetSummary) -> float:
        """Far more than a row has, so that a leaf needs about half of one query's curvature.

        The rows of a query are not independent, and a leaf with less learns the chance order of a
        few. A table of few queries has little curvature to share out, so its leaves need less.
        """
        assert isinstance(targets, TrainingTargets)
        n_queries = len(query_hashes(targets.shards, seed=0))
        return _AMPLE_HESSIAN * min(n_queries / _AMPLE_QUERIES, 1.0)

    def largest_step(self, learning_rate: float) -> float:
        return _LARGEST_STEP


def check_grades(low: float, high: float, name: str) -> None:
    """Refuse grades whose gains would be negative, or would drown all the others."""
    if low < 0 or high > _HIGHEST_GRADE:
        raise ValueError(
            f"A ranker needs grades of relevance from 0 to {_HIGHEST_GRADE}, since each is worth "
            f"2**grade - 1, but {name} runs from {low:g} to {high:g}. Cut it into a few grades."
        )


def ndcg(queries: Queries, raw: np.ndarray) -> float:
    """The queries' weighted mean NDCG, on the host. Rows of equal score share their discounts.

    A query with no relevant row counts as one, as in LightGBM and XGBoost.
    """
    query, scores = queries.query, raw[queries.rows]
    ranked = queries.ranked(scores)
    scores = scores[ranked]
    starts_tie = np.append(True, (scores[1:] != scores[:-1]) | (query[1:] != query[:-1]))
    firsts = np.flatnonzero(starts_tie)
    sizes, ranks = np.diff(firsts, append=len(scores)), firsts - queries.starts[query[firsts]]
    above = np.append(0.0, np.cumsum(queries.discounts))
    discounts = above.take(ranks + sizes, mode="clip") - above.take(ranks, mode="clip")
    gains = np.add.reduceat(queries.gains[ranked], firsts) / sizes
    each = np.bincount(query[firsts], gains * discounts) + queries.are_void
    return float(np.average(each, weights=queries.weights))


class Ndcg(Metric):
    """`ndcg` of a ranker's top `ndcg_at` rows."""

    def __init__(self, rows: ScoredRows, booster: Booster) -> None:
        super().__init__(rows, booster)
        objective = self.params.objective
        if not isinstance(objective, LambdaRank):
            raise ValueError("The metric 'ndcg' is only for HistGradientBoostingRanker.")
        self._queries = Queries.of(self.examples, objective.ndcg_at)

    def score(self, measured: np.ndarray) -> float:
        return ndcg(self._queries, measured)


METRICS["ndcg"] = Ndcg
