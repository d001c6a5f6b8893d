"""Kernels for the objectives that couple rows: LambdaMART's pairs, and Cox's exponentials."""

from typing import Any

import numpy as np

from gputrees.arithmetic import ranking
from gputrees.arithmetic.elementary import exp
from gputrees.backends.numba import lanes
from gputrees.backends.numba.boosting import derive  # noqa: F401  (it lets `exp` be compiled)
from gputrees.backends.numba.compiler import inlined, kernel
from gputrees.backends.numba.forest.histogram import whole_vectors
from gputrees.backends.numba.lanes import WIDTH, load, store
from gputrees.backends.numba.memory import Pointer, advance, pointers
from gputrees.backends.numba.threads import Threads
from gputrees.data.queries import Queries

for _formula in (ranking.pair_terms, ranking.query_factor, ranking.term_bound):
    inlined(_formula)

_ROWS_PER_THREAD = 2**12
#: A thread's scratch has these arrays, each with the rows of one query in whole lanes.
_SCORE, _GAIN, _DISCOUNT, _STRENGTH, _GRADIENT, _HESSIAN = range(6)
_N_ARRAYS = 6
_ABOVE_ALL = 2.0  # the discount of the padding, which is thus the lower row of no pair


def lambdas(queries: Queries, scores: np.ndarray, threads: Threads) -> np.ndarray:
    """Exactly `backends.lambdas.lambdas`. Each thread takes a run of whole queries."""
    derivatives, scores = np.zeros((2, len(scores))), np.ascontiguousarray(scores)
    stride = whole_vectors(int(np.diff(queries.starts).max()))

    def derive_run(places: slice) -> None:
        first, last = queries.starts.searchsorted([places.start, places.stop])
        scratch, top = np.empty(_N_ARRAYS * stride), np.empty(len(queries.discounts), np.int64)
        _derive_queries(queries, first, last, scores, scratch, top, *derivatives)

    threads.map(derive_run, threads.chunks(len(queries.rows), _ROWS_PER_THREAD))
    return derivatives


@kernel
def _derive_queries(
    arrays: Queries,
    first: int,
    last: int,
    scores: np.ndarray,
    scratch: np.ndarray,
    top: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    queries, own = pointers(arrays), pointers(scratch)
    for query in range(first, last):
        start = queries.starts[query]
        size = queries.starts[query + 1] - start
        rows, stride = advance(queries.rows, start), whole_vectors(size)
        padding = stride - WIDTH
        store(own, _SCORE * stride + padding, scores[rows[0]])
        store(own, _GAIN * stride + padding, 0.0)
        store(own, _DISCOUNT * stride + padding, _ABOVE_ALL)
        for index in range(size):
            own[_SCORE * stride + index] = scores[rows[index]]
            own[_GAIN * stride + index] = queries.gains[start + index]
            own[_DISCOUNT * stride + index] = 0.0

        n_ranks = min(size, len(top))
        _find_top(advance(own, _SCORE * stride), size, pointers(top), n_ranks)
        for rank in range(n_ranks):
            own[_DISCOUNT * stride + top[rank]] = queries.discounts[rank]
        factor = _add_pairs(own, stride, pointers(top), n_ranks, ranking.term_bound(size * n_ranks))
        for index in range(size):
            gradients[rows[index]] = own[_GRADIENT * stride + index] * factor
            hessians[rows[index]] = own[_HESSIAN * stride + index] * factor


@inlined
def _find_top(scores: Pointer, size: int, top: Pointer, n_ranks: int) -> None:
    """List the rows of the highest scores, by insertion. Ties go to the earlier row."""
    for index in range(size):
        rank = min(index, n_ranks)
        while rank > 0 and scores[top[rank - 1]] < scores[index]:
            if rank < n_ranks:
                top[rank] = top[rank - 1]
            rank -= 1
        if rank < n_ranks:
            top[rank] = index


@inlined
def _add_pairs(own: Pointer, stride: int, top: Pointer, n_ranks: int, bound: float) -> Any:
    """Pair each top row with all the rows, a lane for each. Returns the query's factor."""
    scores, gains = advance(own, _SCORE * stride), advance(own, _GAIN * stride)
    discounts, strengths = advance(own, _DISCOUNT * stride), advance(own, _STRENGTH * stride)
    gradients, hessians = advance(own, _GRADIENT * stride), advance(own, _HESSIAN * stride)
    for lower in range(0, stride, WIDTH):
        store(strengths, lower, exp(load(scores, lower) - scores[top[0]]))
        store(gradients, lower, 0.0)
        store(hessians, lower, 0.0)

    zeros = sizes = lanes.repeated(0.0, own)
    for rank in range(n_ranks):
        upper = top[rank]
        upper_gradient = upper_hessian = zeros
        for lower in range(0, stride, WIDTH):
            gradient, hessian, size = ranking.pair_terms(
                gains[upper] - load(gains, lower),
                discounts[upper] - load(discounts, lower),
                scores[upper] - load(scores, lower),
                strengths[upper],
                load(strengths, lower),
                bound,
            )
            store(gradients, lower, load(gradients, lower) - gradient)
            store(hessians, lower, load(hessians, lower) + hessian)
            upper_gradient += gradient
            upper_hessian += hessian
            sizes += size
        gradients[upper] += lanes.total(upper_gradient)
        hessians[upper] += lanes.total(upper_hessian)
    return ranking.query_factor(lanes.total(sizes))
