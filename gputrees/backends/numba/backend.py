"""The `Backend` protocol, over Numba kernels and a pool of threads."""

from collections.abc import Callable, Iterable

import numpy as np

from gputrees.arrays import Array
from gputrees.backends.numba import binning
from gputrees.backends.numba.boosting import coupled, outputs, session
from gputrees.backends.numba.forest import best_first, sampling, spans, stumps
from gputrees.backends.numba.forest.grow import SHARED_TABLE_BYTES, Grower
from gputrees.backends.numba.forest.state import ENTRY_SIZE, Problem, slot_bytes
from gputrees.backends.numba.predict import by_row, finish, shap, traverse
from gputrees.backends.numba.sparse import lists_bytes
from gputrees.backends.numba.threads import Threads
from gputrees.backends.protocol import Backend, Item, Result, TreeBatch, TreeParams, Workspace
from gputrees.backends.session import BoosterParams, Session
from gputrees.data.bins import BinnedRows, BinnedShape, Bins, SortedColumns
from gputrees.data.examples import Examples
from gputrees.data.queries import Queries
from gputrees.data.sparse import SparseRows
from gputrees.data.targets import Targets
from gputrees.model.branches import Branches
from gputrees.model.forest import SPLIT_WORDS, Forest
from gputrees.model.layout import Layout
from gputrees.model.record import Record

_ROWS_PER_THREAD = 2**21  # rows × trees in a batch: enough that threads seldom wait for the last


class NumbaBackend(Backend):
    """See `Backend` and `BoostsStumps`."""

    name = "numba"

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self.block_bytes = self.transit_bytes = max(Backend.block_bytes, n_threads * 2**22)

    def link(self, model: Record, scores: np.ndarray) -> np.ndarray:
        return finish.link(model, scores)

    def workspace(self, shape: BinnedShape, targets: Targets, params: TreeParams) -> Workspace:
        n_rows, bins, n_stored = shape
        n_leaves = params.most_leaves(n_rows)
        leaf_bytes = 4 * (SPLIT_WORDS + 1) + 8 * (targets.n_channels + 2)
        scratch_bytes = min(params.max_features * slot_bytes(bins, targets), 2 * SHARED_TABLE_BYTES)
        scratch_bytes = max(scratch_bytes, slot_bytes(bins, targets))
        scratch_bytes += 9 * len(bins.counts) + 3 * 8 * params.max_features  # for drawing features
        if params.is_best_first(n_rows):
            scratch_bytes += best_first.trial_bytes(n_leaves, targets.n_channels)
        if n_stored is not None:
            scratch_bytes += lists_bytes(n_rows, len(bins.counts), n_stored)
        return Workspace(
            fixed_bytes=self.n_threads * scratch_bytes,
            bytes_per_tree=n_rows * 2 * ENTRY_SIZE * 8 + 2 * n_leaves * leaf_bytes,
            useful_trees=self.n_threads * max(_ROWS_PER_THREAD // n_rows, 1),
        )

    def sort(self, block: np.ndarray) -> SortedColumns:
        with Threads(self.n_threads) as threads:
            return binning.sort(block, threads)

    def bin(self, block: np.ndarray, bins: Bins, out: np.ndarray) -> None:
        with Threads(self.n_threads) as threads:
            binning.bin_block(block, bins, out, threads)

    def draw_counts(
        self, keys: np.ndarray, n_rows: int, n_draws: int, cumulative: np.ndarray | None
    ) -> np.ndarray:
        with Threads(self.n_threads) as threads:
            return sampling.draw_counts(keys, n_rows, n_draws, cumulative, threads)

    def grow(
        self, data: BinnedRows, targets: Targets, batch: TreeBatch, params: TreeParams
    ) -> Forest:
        with Threads(self.n_threads) as threads:
            return Grower(Problem.of(data, targets, params), batch, threads).grow()

    def session_bytes(self, shape: BinnedShape, params: BoosterParams) -> int:
        return session.session_bytes(
            self.n_threads, shape.n_rows, shape.bins, params, shape.n_stored
        )

    def open_session(
        self, data: BinnedRows, examples: Examples, params: BoosterParams, spare_bytes: int
    ) -> Session:
        return session.NumbaSession(self.n_threads, data, examples, params, spare_bytes)

    def sum_losses(self, examples: Examples, params: BoosterParams, raw: np.ndarray) -> np.ndarray:
        return session.sum_losses(self.n_threads, examples, params, raw)

    def write_gradients(
        self, examples: Examples, params: BoosterParams, raw: np.ndarray, out: np.ndarray
    ) -> None:
        outputs.write_gradients(self.n_threads, examples, params, raw, out)

    def shared_session(self, grower: Session, params: BoosterParams) -> outputs.NumbaSharedSession:
        return outputs.NumbaSharedSession(self.n_threads, grower, params)

    def lambdas(self, queries: Queries, scores: np.ndarray) -> np.ndarray:
        with Threads(self.n_threads) as threads:
            return coupled.lambdas(queries, scores, threads)

    def exp(self, values: np.ndarray) -> np.ndarray:
        values = np.array(values, np.float64)
        finish.exponentiate(values)
        return values

    def boost_stumps(
        self,
        data: BinnedRows,
        targets: Targets,
        batch: TreeBatch,
        params: TreeParams,
        learning_rate: float,
    ) -> tuple[Forest, np.ndarray]:
        with Threads(self.n_threads) as threads:
            grower = Grower(Problem.of(data, targets, params), batch, threads)
            return stumps.boost(grower, learning_rate)

    def apply(self, layout: Layout, rows: Array | BinnedRows) -> np.ndarray:
        with Threads(self.n_threads) as threads:
            if isinstance(rows.cells if isinstance(rows, BinnedRows) else rows, SparseRows):
                return by_row.apply(layout, rows, threads)
            return traverse.apply(layout, rows, threads)

    def accumulate(
        self,
        layout: Layout,
        leaf_values: np.ndarray,
        rows: Array,
        n_groups: int = 1,
        chosen: np.ndarray | None = None,
    ) -> np.ndarray:
        if chosen is None and isinstance(rows, np.ndarray) and len(rows) <= by_row.FEW_ROWS:
            return by_row.accumulate_few(layout, leaf_values, rows, n_groups)
        with Threads(self.n_threads) as threads:
            if isinstance(rows, SparseRows):
                return by_row.accumulate(layout, leaf_values, rows, n_groups, chosen, threads)
            return traverse.accumulate(layout, leaf_values, rows, n_groups, chosen, threads)

    def leaf_spans(self, forest: Forest) -> np.ndarray:
        return spans.leaf_spans(forest)

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        with Threads(self.n_threads) as threads:
            return threads.map(job, items)

    def shap(self, branches: Branches, rows: np.ndarray) -> np.ndarray:
        with Threads(self.n_threads) as threads:
            return shap.shap(branches, rows, threads)
