"""The row side of a boosting session."""

import numpy as np

from gputrees.arithmetic import newton
from gputrees.arrays import runs_within, spans
from gputrees.backends.numpy.forest.histogram import CELLS_PER_PASS
from gputrees.backends.scores import in_sample, write_gradients
from gputrees.backends.session import (
    GRADIENT,
    HESSIAN,
    N_SUMS,
    ROWS,
    BoosterParams,
    GradientScale,
    unpack_set,
)
from gputrees.data.bins import MISSING_BIN, BinnedRows
from gputrees.data.examples import TRAINING, Examples


class NumpyRows:
    """See `gputrees.backends.session.RowSide`."""

    def __init__(self, data: BinnedRows, examples: Examples, params: BoosterParams) -> None:
        self.data, self.examples, self.params = data, examples, params
        self.raw_predictions = np.zeros((len(params.base), len(examples)))
        self.gradients = np.zeros((2, *self.raw_predictions.shape))
        self._gpairs = np.zeros((N_SUMS, len(examples)), np.int64)  # what a row adds to each sum
        self._rows_in: dict[int, np.ndarray] = {}  # each leaf's rows

    def largest_derivatives(self, tree: int) -> tuple[float, float]:
        is_training = self.examples.roles == TRAINING
        gradient, hessian = (np.abs(each[is_training]) for each in self._derivatives(tree))
        return float(gradient.max(initial=0.0)), float(hessian.max(initial=0.0))

    def init_root(self, tree: int, scale: GradientScale) -> np.ndarray:
        is_counted = in_sample(np, self.examples, self.params, tree)
        for index, derivative in enumerate(self._derivatives(tree)):
            self._gpairs[index] = np.rint(np.where(is_counted, derivative, 0.0) / scale[index])
        self._gpairs[HESSIAN] = np.maximum(self._gpairs[HESSIAN], is_counted)
        self._gpairs[ROWS] = is_counted
        self._rows_in = {0: np.arange(len(self.examples))}
        squares = 0
        if self.data.bins.set_words:
            scaled = self._gpairs[GRADIENT] * newton.squared_scale(self.params.extra_bits)
            squares = np.rint(scaled * scaled).astype(np.int64).sum()
        return np.append(self._gpairs.sum(axis=1), squares)

    def build_histograms(self, nodes: np.ndarray, onto: np.ndarray | None = None) -> np.ndarray:
        shape = len(nodes), len(self.data.bins.upper), N_SUMS
        histograms = np.zeros(shape, np.int64) if onto is None else onto
        count = self._count_sparse if self.data.is_sparse else self._count_dense
        for histogram, node in zip(histograms, nodes, strict=True):
            count(self._rows_in[node], histogram)
        return histograms

    def _count_dense(self, rows: np.ndarray, histogram: np.ndarray) -> None:
        bins = self.data.bins
        for part in spans(len(rows), CELLS_PER_PASS // len(bins.counts)):
            places = (self.data.cells[rows[part]] + bins.starts).ravel()
            self._add_cells(rows[part], len(bins.counts), places, histogram)

    def _count_sparse(self, rows: np.ndarray, histogram: np.ndarray) -> None:
        """Count the stored cells. Each default bin is then the node's total less the rest."""
        cells, bins = self.data.cells, self.data.bins
        starts, total = bins.starts[bins.searched], self._gpairs[:, rows].sum(axis=1)
        totals = total + np.add.reduceat(histogram, starts)
        sizes = cells.starts[rows + 1] - cells.starts[rows]
        for part in runs_within(sizes, CELLS_PER_PASS // 2):
            _, stored = cells.cells_of(rows[part])
            places = bins.starts[cells.features[stored]] + cells.stored[stored]
            self._add_cells(rows[part], sizes[part], places, histogram)
        defaults = starts + cells.defaults[bins.searched]
        histogram[defaults] += totals - np.add.reduceat(histogram, starts)

    def _add_cells(
        self, rows: np.ndarray, n_cells: int | np.ndarray, places: np.ndarray, histogram: np.ndarray
    ) -> None:
        """Add each row's gradient pairs at its `n_cells` of the `places`."""
        for index, gpairs in enumerate(self._gpairs[:, rows]):
            np.add.at(histogram[:, index], places, gpairs.repeat(n_cells))

    def partition(self, parents: np.ndarray, sets: np.ndarray) -> None:
        for parent, words in zip(parents, sets, strict=True):
            rows = self._rows_in.pop(parent["number"])
            cells = self.data.cells[rows, parent["feature"]]
            if self.data.bins.categorical[parent["feature"]]:
                is_left = unpack_set(words)[cells] != parent["missing_left"]
            else:
                is_left = cells <= parent["cut"]
            is_left[cells == MISSING_BIN] = parent["missing_left"]
            self._rows_in[parent["child"]] = rows[is_left]
            self._rows_in[parent["child"] + 1] = rows[~is_left]

    def node_of_rows(self) -> np.ndarray:
        nodes = np.empty(len(self.examples), np.int32)
        for node, rows in self._rows_in.items():
            nodes[rows] = node
        return nodes

    def add(self, tree: int, outputs: np.ndarray) -> None:
        self.raw_predictions[tree % len(self.raw_predictions)] += outputs[self.node_of_rows()]

    def _derivatives(self, tree: int) -> np.ndarray:
        """float64 (2, rows): every row's weighted gradient and hessian."""
        group = tree % len(self.raw_predictions)
        if group == 0 and self.params.objective.has_kernel:
            write_gradients(self.examples, self.params, self.raw_predictions, self.gradients)
        return self.examples.weighted(self.gradients[:, group])
