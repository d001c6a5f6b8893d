"""Passes over every output of every row. A thread takes a run of rows, a tile at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputrees.backends.numba.boosting.derive import TILE, derive_tile, normalise
from gputrees.backends.numba.boosting.session import make_scores
from gputrees.backends.numba.boosting.state import Scores
from gputrees.backends.numba.compiler import kernel
from gputrees.backends.numba.memory import advance, on_stack, pointers
from gputrees.backends.numba.threads import Threads
from gputrees.backends.scores import in_sample
from gputrees.backends.session import GRADIENT, HESSIAN, BoosterParams, Session
from gputrees.backends.shared import SharedSession
from gputrees.data.examples import Examples
from gputrees.objectives.base import SOFTMAX

_CELLS_PER_THREAD = 2**16  # rows × outputs; less than this is not worth a thread


def write_gradients(
    n_threads: int, examples: Examples, params: BoosterParams, sums: np.ndarray, out: np.ndarray
) -> None:
    """See `Backend.write_gradients`."""
    scores = make_scores(examples, params, sums, False)._replace(is_weighted=False)
    with Threads(n_threads) as threads:
        _over_rows(threads, scores, _derive, out[GRADIENT, 0], out[HESSIAN, 0])


class NumbaSharedSession(SharedSession):
    """See `SharedSession`."""

    def __init__(self, n_threads: int, grower: Session, params: BoosterParams) -> None:
        super().__init__(np, grower, params)
        self._threads = Threads(n_threads)  # they end when the session is dropped
        self._scores = make_scores(self.examples, params, self.raw_predictions, False)
        self.gradients = self._scores.handed

    def project(self, factors: np.ndarray, units: np.ndarray) -> None:
        scores = self._scores._replace(is_weighted=False)
        _over_rows(self._threads, scores, _project, factors, units, self.grower.gradients[:, 0])

    def sum_by_node(self, tree: int, factors: np.ndarray, n_nodes: int) -> np.ndarray:
        is_counted = in_sample(np, self.examples, self.params, tree)
        nodes = np.where(is_counted, self.grower.node_of_rows(), np.int32(n_nodes))

        def add_up(scores: Scores, start: int, end: int) -> np.ndarray:
            sums = np.zeros((scores.n_groups, n_nodes + 1, 2), np.int64)
            _sum_by_node(scores, start, end, factors, nodes, sums)
            return sums[:, :n_nodes]  # the last node took the rows that are not counted

        return np.sum(_over_rows(self._threads, self._scores, add_up), axis=0).transpose(2, 0, 1)

    def add(self, tree: int, outputs: np.ndarray) -> None:
        _over_rows(self._threads, self._scores, _add, outputs.T.copy(), self.grower.node_of_rows())


def _over_rows(
    threads: Threads, scores: Scores, step: Callable[..., Any], *arguments: np.ndarray
) -> list[Any]:
    """`step(scores, start, end, *arguments)` for each thread's run of the rows."""
    runs = threads.chunks(scores.n_rows, _CELLS_PER_THREAD // scores.n_groups)
    return threads.map(lambda rows: step(scores, rows.start, rows.stop, *arguments), runs)


@kernel
def _derive(
    scores: Scores, start: int, end: int, out_gradients: np.ndarray, out_hessians: np.ndarray
) -> None:
    """The arrays are float64 (rows,)."""
    gradients, hessians = on_stack(TILE, np.float64), on_stack(TILE, np.float64)
    for first in range(start, end, TILE):
        size = min(TILE, end - first)
        derive_tile(pointers(scores), 0, first, first + size, gradients, hessians)
        for index in range(size):
            pointers(out_gradients)[first + index] = gradients[index]
            pointers(out_hessians)[first + index] = hessians[index]


@kernel
def _project(
    scores: Scores, start: int, end: int, factors: np.ndarray, units: np.ndarray, out: np.ndarray
) -> None:
    """`out` is float64 (2, rows). It leaves the normalisers for `_sum_by_node`."""
    own = pointers(scores)
    gradients, hessians = on_stack(TILE, np.float64), on_stack(TILE, np.float64)
    for first in range(start, end, TILE):
        size = min(TILE, end - first)
        if own.loss == SOFTMAX:
            normalise(own, first, first + size, advance(own.normalisers, first))
        gradient_sums = advance(pointers(out), first)
        hessian_sums = advance(gradient_sums, own.n_rows)
        for index in range(size):
            gradient_sums[index] = hessian_sums[index] = 0.0
        for output in range(own.n_groups):
            derive_tile(own, output, first, first + size, gradients, hessians)
            per_gradient, per_hessian = factors[GRADIENT, output], factors[HESSIAN, output]
            for index in range(size):
                gradient_sums[index] += np.rint(gradients[index] * per_gradient)
                hessian_sums[index] += np.rint(hessians[index] * per_hessian)
        for index in range(size):
            gradient_sums[index] *= units[GRADIENT]
            hessian_sums[index] *= units[HESSIAN]


@kernel
def _sum_by_node(
    scores: Scores, start: int, end: int, factors: np.ndarray, nodes: np.ndarray, out: np.ndarray
) -> None:
    """`nodes` is int32 (rows,), and `out` is int64 (outputs, nodes, 2)."""
    own = pointers(scores)
    gradients, hessians = on_stack(TILE, np.float64), on_stack(TILE, np.float64)
    for first in range(start, end, TILE):
        size, node_of = min(TILE, end - first), advance(pointers(nodes), first)
        for output in range(own.n_groups):
            derive_tile(own, output, first, first + size, gradients, hessians)
            per_gradient, per_hessian = factors[GRADIENT, output], factors[HESSIAN, output]
            sums = advance(pointers(out), output * out.shape[1] * 2)
            for index in range(size):
                pair = advance(sums, node_of[index] * 2)
                pair[GRADIENT] += int(np.rint(gradients[index] * per_gradient))
                pair[HESSIAN] += int(np.rint(hessians[index] * per_hessian))


@kernel
def _add(scores: Scores, start: int, end: int, outputs: np.ndarray, nodes: np.ndarray) -> None:
    """`outputs` is float64 (outputs, nodes)."""
    own, node_of = pointers(scores), pointers(nodes)
    for output in range(own.n_groups):
        sums = advance(own.raw_predictions, output * own.n_rows)
        values = advance(pointers(outputs), output * outputs.shape[1])
        for row in range(start, end):
            sums[row] += values[node_of[row]]
