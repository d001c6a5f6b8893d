"""The row side of *shared trees*, which are one a round, with a step for every output in each leaf.

An ordinary session of one output grows the tree, on a projection of the outputs' gradients. A
second pass over the rows then adds up each output's derivatives in each leaf. Both passes round
the derivatives to whole units first, so no sum depends on the order of its additions.
"""

from collections.abc import Iterator
from types import ModuleType

import numpy as np

from gputrees.arrays import Array, spans, to_host
from gputrees.backends.scores import in_sample, write_gradients
from gputrees.backends.session import (
    GRADIENT,
    HESSIAN,
    BoosterParams,
    GradientScale,
    GrownTree,
    Session,
)
from gputrees.data.examples import TRAINING

_CELLS_AT_ONCE = 2**20  # rows × outputs
_CELL_BYTES = 96  # the temporary arrays of one of them


def shared_bytes(n_rows: int, params: BoosterParams) -> int:
    """What a `SharedSession` takes beside its grower."""
    n_cells = n_rows * len(params.base)
    return 8 * n_cells + n_rows * params.gradient_bytes + min(n_cells, _CELLS_AT_ONCE) * _CELL_BYTES


class SharedSession:
    """A `Session` with a score for each output. The steps of growth are its `grower`'s.

    `factors` are float64 (2, outputs) on the host: what each output's gradients, and its hessians,
    are multiplied by before they are rounded.
    """

    rounds_at_once, refits_leaves = 1, False

    def __init__(self, xp: ModuleType, grower: Session, params: BoosterParams) -> None:
        self.xp, self.grower, self.params, self.examples = xp, grower, params, grower.examples
        n_outputs, n_rows = len(params.base), len(self.examples)
        self.raw_predictions = xp.zeros((n_outputs, n_rows))
        self.gradients = xp.empty((2, n_outputs, n_rows if params.gradient_bytes else 0))

    def grow(self, tree: int) -> GrownTree:
        return self.grower.grow(tree)

    def boost(self, rounds: range, with_losses: bool) -> tuple[list[GrownTree], None]:
        raise TypeError("A shared tree's nodes hold no outputs, so call `grow` and then `add`.")

    def set_learning_rate(self, learning_rate: float) -> None:
        self.grower.set_learning_rate(learning_rate)

    def largest_derivatives(self, tree: int) -> tuple[float, float]:
        return self.grower.largest_derivatives(tree)

    def init_root(self, tree: int, scale: GradientScale) -> np.ndarray:
        return self.grower.init_root(tree, scale)

    def build_histograms(self, nodes: np.ndarray, onto: np.ndarray | None = None) -> np.ndarray:
        return self.grower.build_histograms(nodes, onto)

    def partition(self, parents: np.ndarray, sets: np.ndarray) -> None:
        self.grower.partition(parents, sets)

    def node_of_rows(self) -> Array:
        return self.grower.node_of_rows()

    def largest_by_output(self) -> np.ndarray:
        """float64 (2, outputs): the training rows' largest |gradients| and hessians, unweighted."""
        is_training, largest = self.examples.roles == TRAINING, self.xp.zeros((2, 1))
        for rows, derivatives in self._derivatives():
            largest = np.maximum(largest, (np.abs(derivatives) * is_training[rows]).max(axis=2))
        return to_host(largest)

    def project(self, factors: np.ndarray, units: np.ndarray) -> None:
        """Hand the grower each row's rounded derivatives, summed and then times two `units`."""
        factors, units = self.xp.asarray(factors[:, :, None]), self.xp.asarray(units[:, None])
        for rows, derivatives in self._derivatives():
            self.grower.gradients[:, 0, rows] = np.rint(derivatives * factors).sum(axis=1) * units

    def sum_by_node(self, tree: int, factors: np.ndarray, n_nodes: int) -> np.ndarray:
        """int64 (2, outputs, nodes): the counted rows' weighted and rounded derivatives."""
        xp, nodes, n_outputs = self.xp, self.grower.node_of_rows(), len(self.params.base)
        is_counted = in_sample(xp, self.examples, self.params, tree)
        factors, first_places = xp.asarray(factors[:, :, None]), xp.arange(n_outputs) * n_nodes
        sums = xp.zeros((2, n_outputs * n_nodes), np.int64)
        for rows, derivatives in self._derivatives():
            counted = np.where(is_counted[rows], self.examples[rows].weighted(derivatives), 0.0)
            rounded = np.rint(counted * factors).astype(np.int64)
            places = (first_places[:, None] + nodes[rows]).ravel()
            for kind in (GRADIENT, HESSIAN):
                xp.add.at(sums[kind], places, rounded[kind].ravel())
        return to_host(sums).reshape(2, n_outputs, n_nodes)

    def add(self, tree: int, outputs: np.ndarray) -> None:
        """Add to each row's raw predictions the float64 (nodes, outputs) outputs of its node."""
        by_output, nodes = self.xp.asarray(outputs.T.copy()), self.grower.node_of_rows()
        for rows in self._runs():
            self.raw_predictions[:, rows] += by_output[:, nodes[rows]]

    def _runs(self) -> Iterator[slice]:
        return spans(len(self.examples), _CELLS_AT_ONCE // len(self.params.base))

    def _derivatives(self) -> Iterator[tuple[slice, Array]]:
        """Runs of rows, with their float64 (2, outputs, rows) derivatives at a weight of one.

        Those of many classes are worked out anew, since keeping them would triple a fit's memory.
        """
        for rows in self._runs():
            if not self.params.objective.has_kernel:
                yield rows, self.gradients[:, :, rows]
                continue
            raw = self.raw_predictions[:, rows]
            derivatives = self.xp.empty((2, *raw.shape))
            write_gradients(self.examples[rows], self.params, raw, derivatives)
            yield rows, derivatives
