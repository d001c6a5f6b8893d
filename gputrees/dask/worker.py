"""What one worker keeps of a fit between the client's calls."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gputrees.arrays import Array
from gputrees.backends import Resources
from gputrees.builder import binning
from gputrees.builder.forest.trainer import ForestConfig, Trainer
from gputrees.builder.memory import Budget
from gputrees.builder.shards import Shard
from gputrees.data.bins import Bins
from gputrees.data.ordering import Ordering, Part
from gputrees.data.schema import Schema
from gputrees.data.table import Table

_BLOCK_DIVISOR = 8  # a block of raw rows, as it is binned, takes one part in this many of the spare


@dataclass(frozen=True)
class RecodedTable(Table):
    """A table that gets its new codes a block at a time, since a copy would dwarf its bins.

    Read it through `block` or `take`: its `matrix` is that of the `plain` part.
    """

    plain: Part
    ordering: Ordering

    def block(self, rows: Any = slice(None), columns: slice = slice(None)) -> np.ndarray:
        features, table = range(len(self.schema))[columns], self.plain.table
        kept = table.block(rows, slice(features.start, min(features.stop, len(table.schema))))
        block = np.pad(kept, ((0, 0), (0, len(features) - kept.shape[1])))
        for place, feature in enumerate(features):
            if feature in self.ordering.new_codes:
                block[:, place] = self.ordering.training_codes(self.plain, feature, rows)
        return block

    def take(self, rows: np.ndarray) -> Table:
        return Table(self.block(rows), self.schema)


class Partition(Shard):
    """A shard on a worker."""

    #: Its rows of `y` and of the weights, as they came.
    given: Any
    #: The table that is binned, and the rows that edges are taken from, or None for all of them.
    features: Table
    counted: np.ndarray | None
    cells: Array

    def recoded(self, ordering: Ordering) -> Table:
        if not ordering.new_codes or sparse.issparse(self.table.matrix):
            return super().recoded(ordering)
        return RecodedTable(self.table.matrix, ordering.schema, self.part, ordering)


class WorkerState:
    """A worker's partitions, in the order of their rows. The client's calls are functions of it."""

    #: Every worker's `WorkerHandle`, so that one can ask another.
    peers: list[Any]
    #: (columns, rows + 1): a run of columns, while their edges are being found.
    sorted_columns: np.ndarray
    bins: Bins
    #: How many cells the whole table stores, if its partitions are binned sparsely.
    n_stored: int | None = None
    #: For a forest whose trees see all the rows.
    config: ForestConfig
    trainer: Trainer | None = None

    def __init__(self, resources: Resources, address: str, n_threads: int) -> None:
        """Each worker resolves "auto" for itself, so a cluster can mix hardware."""
        self.resources, self.address, self.peers = resources, address, []
        self.partitions: list[Partition] = []
        self.backend = resources.select(n_threads)
        #: The backend's memory, less what has been set aside for as long as the fit lasts.
        self.budget = Budget.of(self.backend, resources.memory_limit)

    @property
    def n_rows(self) -> int:
        return sum(len(partition.table) for partition in self.partitions)

    def binned(self, partition: Partition) -> Array:
        """A partition's cells under `bins`, in the backend's memory."""
        if self.n_stored is not None:
            return partition.cells.placed(self.backend.asarray)
        block_bytes = self.budget.spare // _BLOCK_DIVISOR
        return binning.bin_rows(self.backend, partition.features, self.bins, block_bytes)


def reserve_cells(worker: WorkerState, schema: Schema, max_bins: int) -> None:
    """Set aside room for the worker's own binned rows."""
    worker.n_stored = None
    shape, n_bins = (worker.n_rows, len(schema)), binning.most_bins(schema, max_bins)
    worker.budget = binning.reserve_cells(worker.budget, shape, n_bins)


def backend_name(worker: WorkerState) -> str:
    return worker.backend.name
