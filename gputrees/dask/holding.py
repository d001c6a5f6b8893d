"""What one worker keeps of a fit between the client's calls."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gputrees.arrays import Array
from gputrees.backends import select_backend
from gputrees.backends.protocol import Backend
from gputrees.builder import binning
from gputrees.builder.boosting.shards import Shard
from gputrees.builder.boosting.stopping import Watched
from gputrees.builder.memory import Budget
from gputrees.data.bins import Bins
from gputrees.data.ordering import Part
from gputrees.data.table import Table

_BLOCK_SHARE = 8  # a block of raw rows, as it is binned, takes one part in this many of the spare


class Settings(NamedTuple):
    """How workers run. Each resolves "auto" for itself, so a cluster can mix hardware."""

    backend: str
    n_jobs: int | None
    memory_limit: float | None

    def select(self, default_jobs: int = 1) -> Backend:
        """This worker's backend. Dask runs a task on each thread, so a task takes just one."""
        return select_backend(self.backend, self.n_jobs or default_jobs)


@dataclass
class Piece:
    """One partition, and what the fit has made of it so far."""

    table: Table
    first_row: int
    #: What came with the partition: a booster's targets and weights, or else `counted`.
    given: Any
    #: bool (rows,): the rows that bin edges are taken from, or None for all of them.
    counted: np.ndarray | None = None
    cells: Array = field(init=False)
    shard: Shard = field(init=False)
    #: A booster's table with the fitted schema's codes, while `table` holds the views of it.
    plain: Table = field(init=False)

    @property
    def part(self) -> Part:
        """A booster's rows, with their weights in training."""
        return self.shard.part(self.table)

    def own(self, rows: np.ndarray) -> np.ndarray:
        """Those of the table's ascending `rows` that are here, counted from this piece's first."""
        ends = np.array([self.first_row, self.first_row + len(self.table)], rows.dtype)
        return rows[slice(*rows.searchsorted(ends))] - self.first_row


@dataclass
class Holding:
    """A worker's partitions, in the order of their rows. A *step* is a function of one of these."""

    pieces: list[Piece]
    settings: Settings
    address: str
    n_threads: int
    #: Every worker's `crew.Hand`, so that one can ask another.
    peers: list[Any] = field(default_factory=list)
    #: (columns, rows + 1): a group of columns, while their edges are being found.
    sorted_columns: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    bins: Bins = field(init=False)
    #: Runs of a booster's validation rows.
    watched: list[Watched] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        return sum(len(piece.table) for piece in self.pieces)

    @cached_property
    def backend(self) -> Backend:
        return self.settings.select(self.n_threads)

    @cached_property
    def budget(self) -> Budget:
        """The backend's memory, less what has been set aside for as long as the fit lasts."""
        return Budget.of(self.backend, self.settings.memory_limit)

    def binned(self, piece: Piece) -> Array:
        """A piece's cells under `bins`, in the backend's memory."""
        block_bytes = self.budget.spare // _BLOCK_SHARE
        return binning.bin_rows(self.backend, piece.table, self.bins, block_bytes)


def reserve_cells(holding: Holding, max_bins: int) -> None:
    """Set aside room for the worker's own binned rows."""
    if holding.pieces:
        schema = holding.pieces[0].table.schema
        shape, n_bins = (holding.n_rows, len(schema)), binning.most_bins(schema, max_bins)
        holding.budget = binning.reserve_cells(holding.budget, shape, n_bins)


def backend_name(holding: Holding) -> str:
    return holding.backend.name
