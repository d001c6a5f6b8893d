"""The `Backend` protocol, in NumPy."""

import numpy as np

from gputrees.arithmetic.sampling import draw_rows
from gputrees.arrays import Array
from gputrees.backends.numpy import binning
from gputrees.backends.numpy.boosting import session
from gputrees.backends.numpy.forest import grow, sparse
from gputrees.backends.numpy.forest.histogram import CELLS_PER_PASS
from gputrees.backends.numpy.predict import shap, traverse
from gputrees.backends.protocol import Backend, TreeBatch, TreeParams, Workspace
from gputrees.backends.session import BoosterParams, Session
from gputrees.data.bins import BinnedRows, BinnedShape, Bins, SortedColumns
from gputrees.data.examples import Examples
from gputrees.data.targets import Targets
from gputrees.model.branches import Branches
from gputrees.model.forest import Forest
from gputrees.model.layout import Layout


class NumpyBackend(Backend):
    """See `gputrees.backends.protocol.Backend`."""

    name = "numpy"

    def sort(self, block: np.ndarray) -> SortedColumns:
        return binning.sort(block)

    def bin(self, block: np.ndarray, bins: Bins, out: np.ndarray) -> None:
        binning.bin_block(block, bins, out)

    def grow(
        self, data: BinnedRows, targets: Targets, batch: TreeBatch, params: TreeParams
    ) -> Forest:
        return grow.grow(data, targets, batch, params)

    def session_bytes(self, shape: BinnedShape, params: BoosterParams) -> int:
        return session.session_bytes(shape, params)

    def open_session(
        self, data: BinnedRows, examples: Examples, params: BoosterParams, spare_bytes: int
    ) -> Session:
        return session.NumpySession(data, examples, params, spare_bytes)

    def apply(self, layout: Layout, rows: np.ndarray | BinnedRows) -> np.ndarray:
        return traverse.apply(layout, rows)

    def accumulate(
        self,
        layout: Layout,
        leaf_values: np.ndarray,
        rows: np.ndarray,
        n_groups: int = 1,
        chosen: np.ndarray | None = None,
    ) -> np.ndarray:
        return traverse.accumulate(layout, leaf_values, rows, n_groups, chosen)

    def leaf_spans(self, forest: Forest) -> np.ndarray:
        return traverse.leaf_spans(forest)

    def shap(self, branches: Branches, rows: np.ndarray) -> np.ndarray:
        return shap.shap(branches, rows)

    def workspace(self, shape: BinnedShape, targets: Targets, params: TreeParams) -> Workspace:
        n_rows, bins, n_stored = shape
        entry_bytes, bin_bytes = 200, 48 * targets.n_channels
        cells_per_pass = CELLS_PER_PASS // (2 + targets.n_channels)
        cells_per_tree = max(n_rows, min(n_rows * params.max_features, cells_per_pass))
        # Classes take room only in occupied bins, and best first searches two nodes at a time.
        n_leaves = params.most_leaves(n_rows)
        n_searched = 2 if params.is_best_first(n_rows) else n_leaves
        n_occupied = (
            min(n_rows, n_searched * bins.width + n_leaves) if targets.n_classes else n_rows
        )
        most_occupied = max(n_occupied, min(n_occupied * params.max_features, cells_per_pass))
        n_listed = 0 if n_stored is None else max(n_stored + len(bins.counts), sparse.LISTED_CELLS)
        return Workspace(
            fixed_bytes=(cells_per_tree - n_rows) * entry_bytes
            + (most_occupied - n_occupied) * bin_bytes
            + n_listed * sparse.LISTED_CELL_BYTES,
            bytes_per_tree=n_rows * entry_bytes + n_occupied * bin_bytes,
            useful_trees=max(1, cells_per_pass // n_rows),
        )

    def draw_counts(
        self, keys: np.ndarray, n_rows: int, n_draws: int, cumulative: Array | None
    ) -> np.ndarray:
        samples = draw_rows(np, keys, n_rows, n_draws, cumulative)
        return np.array([np.bincount(rows, minlength=n_rows) for rows in samples], dtype=np.int32)
