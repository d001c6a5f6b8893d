"""LambdaMART's derivatives in any array namespace. This defines the right answer.

Only pairs with a row in the top ranks count, so a query costs its rows times those ranks.
"""

import numpy as np

from gputrees.arithmetic.elementary import exp
from gputrees.arithmetic.ranking import pair_terms, query_factor, term_bound
from gputrees.arrays import Array, beside, spans
from gputrees.data.queries import Queries

_PAIRS_AT_ONCE = 2**18  # bounds the temporary arrays


def lambdas(queries: Queries, scores: Array) -> Array:
    """float64 (2, rows): the gradients and the hessians; zeros for a row that is in no query."""
    query, n_ranks = queries.query, len(queries.discounts)
    ranked = queries.ranked(scores[queries.rows])
    rows, gains = queries.rows[ranked], queries.gains[ranked]
    own, firsts = scores[rows], queries.starts[query]
    places, top = beside(np.arange(len(rows)), own), beside(np.arange(n_ranks)[:, None], own)
    ranks = places - firsts
    discounts = np.where(ranks < n_ranks, queries.discounts[np.minimum(ranks, n_ranks - 1)], 0.0)
    strengths = exp(own - own[firsts])
    n_rows = queries.starts[query + 1] - firsts
    bounds = term_bound(n_rows * np.minimum(n_rows, n_ranks))

    gradients, hessians = np.zeros_like(own), np.zeros_like(own)
    sizes = np.zeros_like(queries.weights)
    for lower in spans(len(rows), _PAIRS_AT_ONCE // n_ranks):
        # (ranks, rows). Where a rank is not above a row's own, the row is paired with itself.
        upper = np.minimum(firsts[lower] + top, places[lower])
        gain_gap, discount_gap, score_gap = (
            each[upper] - each[lower] for each in (gains, discounts, own)
        )
        gradient, hessian, size = pair_terms(
            gain_gap, discount_gap, score_gap, strengths[upper], strengths[lower], bounds[lower]
        )
        np.add.at(gradients, upper.ravel(), gradient.ravel())
        np.add.at(hessians, upper.ravel(), hessian.ravel())
        gradients[lower] -= gradient.sum(axis=0)
        hessians[lower] += hessian.sum(axis=0)
        np.add.at(sizes, query[lower], size.sum(axis=0))

    derivatives = np.zeros_like(scores, shape=(2, len(scores)))
    derivatives[:, rows] = np.stack([gradients, hessians]) * query_factor(sizes)[query]
    return derivatives
