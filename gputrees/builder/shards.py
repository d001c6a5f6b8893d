"""A dataset's rows as shards, which answer questions whose answers combine exactly.

Training never reads an array with an item for each row of a booster's table. It sends a *step*,
which is a plain function, to every shard. A fit in one process has one shard, and a cluster many.
"""

from collections.abc import Callable
from functools import cached_property
from types import ModuleType
from typing import Any, Protocol, TypeVar

import numpy as np

from gputrees.arrays import Array, on_device, to_host
from gputrees.backends.protocol import Backend
from gputrees.backends.session import Session
from gputrees.data.examples import TRAINING, Examples
from gputrees.data.labels import Target
from gputrees.data.ordering import Ordering, Part
from gputrees.data.table import Table

Answer = TypeVar("Answer")


class Shards(Protocol):
    """All the rows of a fit."""

    def each(self, step: Callable[..., Answer], *arguments: Any) -> list[Answer]:
        """Every shard's `step(shard, *arguments)`, in the order of the rows, on the host."""


class Shard:
    """A run of rows in this process, and what a fit has made of them so far."""

    target: Target
    session: Session
    #: What a selection keeps between its passes: keys, their strata and their weights.
    candidates: tuple[Array, ...] = ()
    #: float64 (outputs, rows): what a booster's trees add up to, for rows that have no session.
    raw_predictions: Array
    #: What `boosting.coupling` keeps between the rounds.
    prepared: Any = None

    def __init__(self, backend: Backend, table: Table, first_row: int = 0) -> None:
        self.backend, self.table, self.first_row = backend, table, first_row

    @cached_property
    def examples(self) -> Examples:
        """The targets and the weights. A booster's fit then gives the rows their roles."""
        target = self.target
        return Examples.of(target.encoded, target.sample_weight, self.first_row, **target.extras)

    @property
    def xp(self) -> ModuleType:
        """The namespace of the examples' arrays."""
        return self.backend.xp if on_device(self.examples.targets) else np

    @property
    def part(self) -> Part:
        """The table, beside the targets and the weights in training, on the host."""
        weights = self.examples.weighted((self.examples.roles == TRAINING).astype(np.float64))
        return Part(self.table, to_host(self.target.encoded), to_host(weights), self.first_row)

    def recoded(self, ordering: Ordering) -> Table:
        """The table with other codes for its categories, or with more columns of them."""
        if not ordering.new_codes:
            return self.table
        return ordering.training_table(self.part, self.backend.asarray)

    def own(self, rows: np.ndarray) -> np.ndarray:
        """Those of the table's ascending `rows` that are here, counted from this shard's first."""
        ends = np.array([self.first_row, self.first_row + len(self.table)], rows.dtype)
        return rows[slice(*rows.searchsorted(ends))] - self.first_row


def total(shards: Shards, step: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    """The sum of the shards' answers, which are arrays of integers."""
    return np.sum(shards.each(step, *arguments), axis=0)
