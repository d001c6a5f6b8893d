"""Growing the trees of a fit, in batches that suit the backend and fit its memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType

import numpy as np

from gputrees.arithmetic.hashing import tree_keys
from gputrees.arrays import Array, to_host
from gputrees.backends.protocol import Backend, TreeBatch, TreeParams
from gputrees.builder import binning
from gputrees.builder.forest.pruning import Pruning, prune
from gputrees.builder.memory import Budget, check_model_fits, shrinking
from gputrees.builder.sampling import ColumnSampler, RowSampler
from gputrees.data.bins import BinnedRows, BinnedShape, coarsest_bins
from gputrees.data.fixed_point import TOTAL_BITS, round_weights
from gputrees.data.table import Table
from gputrees.data.targets import Targets
from gputrees.model.forest import Forest, concatenate
from gputrees.model.task import Task

_SAMPLE_BYTES = 4  # a row's count in one tree, or a column that it drew
_REWEIGHING_BYTES = 25  # its weight there under class weights, and the temporary arrays of that
_SAMPLING_BYTES = 40  # a row's share of the temporary arrays of one weighted sample
_SHUFFLING_BYTES = 88  # the same without replacement, where the rows are sorted by random clocks
_FINISHED_DIVISOR = 8  # finished trees may take one part in this many of the spare memory


@dataclass(frozen=True)
class ForestConfig:
    """All that decides the trees of a fit, beside the table."""

    seed: int
    task: Task
    targets: Targets
    params: TreeParams
    pruning: Pruning
    rows: RowSampler
    columns: ColumnSampler
    max_bins: int
    #: float64 (rows,): class weights that multiply the counts of every sample.
    row_factors: Array | None = None
    #: Give each class the same total weight within each sample.
    balance_samples: bool = False

    @property
    def counted_rows(self) -> Array | None:
        """The rows that bin edges are taken from, or None for all of them."""
        return self.rows.weights.counted


class Trainer:
    """The binned rows and the targets in a backend's memory, ready to grow any numbered tree."""

    def __init__(
        self, backend: Backend, config: ForestConfig, data: BinnedRows, budget: Budget
    ) -> None:
        """`budget` is what is left beside `data`."""
        self.backend, self.config, self.data = backend, config, data
        spare, tree_bytes, useful_trees = room_to_grow(backend, config, data.binned_shape, budget)
        self._finished_bytes = spare // _FINISHED_DIVISOR
        self.batch_size = min(useful_trees, 1 + (spare - 2 * self._finished_bytes) // tree_bytes)
        self.targets = config.targets.placed(backend.asarray)

    @classmethod
    def from_table(
        cls, backend: Backend, config: ForestConfig, table: Table, memory_limit: float | None
    ) -> "Trainer":
        """Bin a table."""
        with backend.device_lock():
            budget = Budget.of(backend, memory_limit)
            budget = binning.reserve_table(budget, table, config.max_bins)
            coarsest = coarsest_bins(len(table.schema))
            n_stored = 0 if table.stays_sparse else None
            # This refuses a hopeless fit before the sort.
            room_to_grow(backend, config, BinnedShape(len(table), coarsest, n_stored), budget)
            data = binning.bin_table(backend, table, config.max_bins, config.counted_rows, budget)
            return cls(backend, config, data, budget)

    def grow(self, trees: range, progress: Callable[[int], object] = int) -> Forest:
        """The numbered trees, each on its own sample. `progress` hears each batch's size."""
        keys, n_grown = tree_keys(self.config.seed, trees), 0
        parts: list[Forest] = []
        while n_grown < len(keys):
            attempt = partial(self._grow_first, keys[n_grown:])
            parts.append(shrinking(attempt, min(self.batch_size, len(keys) - n_grown)))
            n_grown += parts[-1].n_trees
            grown_bytes = sum(part.nbytes for part in parts)
            check_model_fits(grown_bytes, n_grown, len(keys))
            if grown_bytes > self._finished_bytes:
                parts = [part.placed(to_host) for part in parts]
            progress(parts[-1].n_trees)
        try:
            return concatenate(parts)
        except MemoryError:
            return concatenate([part.placed(to_host) for part in parts])

    def _grow_first(self, keys: np.ndarray, n_trees: int) -> Forest:
        """The trees of the first few keys. Later batches are no larger than the last one tried."""
        if n_trees < len(keys):
            self.batch_size = n_trees
        with self.backend.device_lock():
            counts = self.config.rows.counts(self.backend, keys[:n_trees])
            return self.grow_weighted(keys[:n_trees], counts, self.config.rows.weight_unit)

    def grow_weighted(self, keys: np.ndarray, weights: Array, unit: float) -> Forest:
        """A pruned tree for each key, on integer (keys or 1, rows) `weights`."""
        batch = self.batch(keys, weights, unit)
        if self.config.balance_samples or self.config.row_factors is not None:
            batch = self._with_class_weights(batch)
        forest = self.backend.grow(self.data, self.targets, batch, self.config.params)
        return prune(self.backend, forest, self.config.task, self.config.pruning)

    def batch(self, keys: np.ndarray, weights: Array, unit: float) -> TreeBatch:
        """The trees with these keys, on these weights."""
        return TreeBatch(keys, weights, np.full(len(keys), unit), self.config.columns.indices(keys))

    def _with_class_weights(self, batch: TreeBatch) -> TreeBatch:
        """Multiply each tree's weights by the class weights, and return them to fixed point."""
        backend, factors = self.backend, self.config.row_factors
        real = batch.weights * (1.0 if factors is None else backend.asarray(factors))
        for labels in self.targets.labels.T if self.config.balance_samples else ():
            real *= _balancing_factors(backend.xp, batch.weights, labels, self.targets.n_channels)
        largest = to_host(real.max(axis=1))
        if not largest.all():
            raise ValueError("class_weight is zero for every row that one of the trees drew.")
        row_bits = self.config.rows.n_rows.bit_length()  # the table's, though `data` be a sample
        exponents = TOTAL_BITS - row_bits - np.frexp(largest)[1]
        weights = round_weights(real, backend.asarray(exponents[:, None]))
        return replace(
            batch, weights=weights, weight_units=np.ldexp(batch.weight_units, -exponents)
        )


def _balancing_factors(xp: ModuleType, counts: Array, labels: Array, n_classes: int) -> Array:
    """float64 (trees, rows): what gives every class that a tree drew the same total weight."""
    # Running sums over the rows in class order, as a GPU's atomic additions would all collide.
    order = xp.argsort(labels)
    ends = xp.searchsorted(labels[order], xp.arange(n_classes + 1))
    before = xp.where(ends > 0, counts.take(order, axis=1).cumsum(axis=1)[:, ends - 1], 0)
    totals = before[:, 1:] - before[:, :-1]
    even_shares = before[:, -1:] / (totals > 0).sum(axis=1, keepdims=True)
    return (even_shares / xp.maximum(totals, 1)).take(labels, axis=1)


def room_to_grow(
    backend: Backend, config: ForestConfig, shape: BinnedShape, budget: Budget
) -> tuple[int, int, int]:
    """The bytes left beside one growing tree, those that another takes, and the useful batch."""
    targets, n_rows = config.targets, shape.n_rows
    workspace = backend.workspace(shape, targets, config.params)
    per_row = targets.labels, targets.values, targets.quantised
    row_bytes = sum(array[:1].nbytes for array in per_row)
    row_bytes += _SAMPLING_BYTES if config.rows.replace else _SHUFFLING_BYTES
    fixed_bytes = workspace.fixed_bytes + n_rows * row_bytes
    reweighs = config.balance_samples or config.row_factors is not None
    tree_bytes = workspace.bytes_per_tree + n_rows * (_SAMPLE_BYTES + _REWEIGHING_BYTES * reweighs)
    tree_bytes += (config.columns.n_draws or 0) * _SAMPLE_BYTES
    spare = budget.after(fixed_bytes + tree_bytes, "growing one tree").spare
    return spare, tree_bytes, workspace.useful_trees
