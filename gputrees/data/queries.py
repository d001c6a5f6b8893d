"""Rows that are ranked against one another, laid out query by query."""

from typing import NamedTuple

import numpy as np

from gputrees.arithmetic.elementary import LN2, exp, log
from gputrees.arrays import Array, beside, to_host
from gputrees.data.examples import TRAINING, Examples


class Queries(NamedTuple):
    """Some of a table's rows. A *place* counts them by query, and then by their order."""

    #: int64 (places,): each place's row.
    rows: Array
    #: int64 (places,): each place's query.
    query: Array
    #: int64 (queries + 1,): each query's first place, and the end.
    starts: Array
    #: float64 (places,): 2^grade − 1, as a share of the query's best possible DCG.
    gains: Array
    #: float64 (ranks,): what a gain counts for in each of the top ranks.
    discounts: Array
    #: float64 (queries,): the mean weight of each query's rows.
    weights: Array
    #: bool (queries,): whether every grade is zero, so that no order is better than another.
    are_void: Array

    @classmethod
    def of(cls, examples: Examples, n_ranks: int) -> "Queries":
        """The training rows, in the examples' memory. Only the top `n_ranks` ranks count."""
        examples, like = examples.placed(to_host), examples.targets
        qid, rows = examples.extras["qid"], np.flatnonzero(examples.roles == TRAINING)
        rows = rows[np.argsort(qid[rows], kind="stable")]
        _, query, sizes = np.unique(qid[rows], return_inverse=True, return_counts=True)
        starts = np.append(0, np.cumsum(sizes))
        discounts = LN2 / log(np.arange(min(n_ranks, sizes.max(initial=1))) + 2.0)

        gains = exp(examples.targets[rows] * LN2) - 1.0
        ranks = np.minimum(np.arange(len(rows)) - starts[query], len(discounts))
        best_first = gains[np.lexsort((-gains, query))]
        best = np.bincount(query, best_first * np.append(discounts, 0.0)[ranks])
        gains /= np.where(best > 0.0, best, 1.0)[query]
        weights = np.bincount(query, examples.weighted(np.ones(len(examples)))[rows]) / sizes
        arrays = rows, query, starts, gains, discounts, weights, best == 0.0
        return cls(*(beside(array, like) for array in arrays))

    def ranked(self, scores: Array) -> Array:
        """The places by query, then by falling (places,) `scores`, and then by their order."""
        by_score = np.argsort(0.0 - scores, kind="stable")
        return by_score[np.argsort(self.query[by_score], kind="stable")]
