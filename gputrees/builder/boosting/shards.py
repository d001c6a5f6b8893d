"""The rows of a boosted fit, as shards that answer questions whose answers combine exactly.

The builder never reads an array with an item for each row. It sends a *step*, which is a plain
function, to every shard. A fit in one process has one shard, and a cluster has many.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Protocol, TypeVar

import numpy as np

from gputrees.arrays import Array, to_host
from gputrees.backends.protocol import Backend
from gputrees.backends.session import BoostRules, Session
from gputrees.builder.memory import Budget
from gputrees.data.bins import BinnedRows, Bins
from gputrees.data.examples import TRAINING, Examples
from gputrees.data.ordering import Part
from gputrees.data.table import Table

Answer = TypeVar("Answer")

_EXAMPLE_BYTES = 17  # a row's target, weight and role
CANDIDATE_BYTES = 20  # its key, group and weight in a selection
STEP_BYTES = 28  # its share of a step's other temporary arrays


class Shards(Protocol):
    """All the rows of a fit."""

    def each(self, step: Callable[..., Answer], *arguments: Any) -> list[Answer]:
        """Every shard's `step(shard, *arguments)`. Arguments and answers are small, on the host."""


@dataclass
class Shard:
    """A run of rows in this process. It is also the `Shards` of a fit that has no others."""

    examples: Examples
    #: The namespace of the examples' arrays. From `open` on, it is the backend's.
    xp: ModuleType = np
    session: Session = field(init=False)
    #: What a selection keeps between its passes: keys, their groups and their weights.
    candidates: tuple[Array, ...] = ()

    def each(self, step: Callable[..., Answer], *arguments: Any) -> list[Answer]:
        return [step(self, *arguments)]

    def part(self, table: Table) -> Part:
        """These rows' table, beside their targets and their weights in training, on the host."""
        examples = self.examples
        weights = examples.weighted((examples.roles == TRAINING).astype(np.float64))
        return Part(table, to_host(examples.targets)[:, None], to_host(weights), examples.first_row)

    def open(self, backend: Backend, data: BinnedRows, rules: BoostRules, budget: Budget) -> None:
        """Start a session on these rows' bins. `budget` is what is left beside `data`."""
        budget = reserve_session(
            budget, backend, len(self.examples), data.bins, rules, data.n_stored
        )
        self.start(backend, data, rules, budget.spare)

    def start(self, backend: Backend, data: BinnedRows, rules: BoostRules, spare: int) -> None:
        """`open`, for a caller that has set aside the memory, and `spare` bytes more."""
        self.examples, self.xp = self.examples.placed(backend.asarray), backend.xp
        self.session = backend.open_session(data, self.examples, rules, spare)


def reserve_session(
    budget: Budget,
    backend: Backend,
    n_rows: int,
    bins: Bins,
    rules: BoostRules,
    n_stored: int | None,
) -> Budget:
    """What is left of a budget beside a shard's rows and the least that its session takes."""
    needed = backend.session_bytes(n_rows, bins, rules, n_stored)
    needed += n_rows * (_EXAMPLE_BYTES + CANDIDATE_BYTES + STEP_BYTES)
    classes = f" for each of {len(rules.base):,} classes" if len(rules.base) > 1 else ""
    return budget.after(needed, f"growing one tree{classes}")


def total(shards: Shards, step: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    """The sum of the shards' answers, which are arrays of integers."""
    return np.sum(shards.each(step, *arguments), axis=0)
