"""LambdaMART's terms for one pair of a query's rows, and for the query as a whole.

A row's *gain* is 2^grade − 1, as a share of the query's best possible DCG. Its *discount* is
1 / log₂(1 + rank) in the top ranks, and zero below them. Its *strength* is the exponential of its
score less the query's highest.
"""

from gputrees.arithmetic.elementary import LN2, log, select
from gputrees.arrays import Array

_LEAST_GAP = 0.01
_LARGEST_TERM = 128.0  # over 1 / _LEAST_GAP


def term_bound(n_pairs: Array) -> Array:
    """A number that no sum of so many pairs' terms reaches."""
    return n_pairs * _LARGEST_TERM


def pair_terms(
    gain_gap: Array, discount_gap: Array, score_gap: Array, upper: Array, lower: Array, bound: Array
) -> tuple[Array, Array, Array]:
    """The upper row's gradient, the hessian of both rows, and the gradient's size.

    Gaps are the upper row's less the lower's, and `upper` and `lower` are their strengths. Where
    the upper row does not rank higher, all three terms are zero. They are whole multiples of the
    last bit of the query's `term_bound`, so their sums are exact in any order.
    """
    is_in_order = gain_gap > 0.0
    change = select(is_in_order, gain_gap, 0.0 - gain_gap) * discount_gap  # of NDCG, by a swap
    # Dividing by the gap spends the trees on close pairs, whose order a round can change.
    weight = select(discount_gap > 0.0, change / (score_gap + _LEAST_GAP), 0.0)
    upset = lower / (upper + lower)
    expected = 1.0 - upset
    size = (weight * select(is_in_order, upset, expected) + bound) - bound
    hessian = (weight * upset * expected + bound) - bound
    return select(is_in_order, 0.0 - size, size), hessian, size


def query_factor(total_size: Array) -> Array:
    """What a query's derivatives are multiplied by, given the sum of its pairs' sizes.

    Its pull then grows only with the logarithm of that sum, so large queries drown no others.
    """
    pull = select(total_size > 0.0, total_size + total_size, 1.0)
    return log(1.0 + pull) / (LN2 * pull)
