"""Ordering many categories by the target, while the rows stay on their workers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, cast

import numpy as np

from gputrees.dask import tasks
from gputrees.dask.table import SpreadTable
from gputrees.data.ordering import Ordering, Part, learn_ordering
from gputrees.data.table import Table


@dataclass(frozen=True)
class FoldedTable(Table):
    """A part that gets its fold codes a block at a time, since a copy would dwarf its bins.

    Read it through `block` or `take`: its `matrix` is that of the `plain` part.
    """

    plain: Part
    ordering: Ordering

    @property
    def stays_sparse(self) -> bool:
        return False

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


def order_on_cluster(
    whole: Part, n_classes: tuple[int, ...], seed: int, *, keep_order: bool
) -> tuple[SpreadTable, Ordering]:
    """The table that trees are grown on, and its ordering. `whole` holds a `SpreadTable`."""
    table = cast(SpreadTable, whole.table)
    client, runs = table.client, table.rows
    targets = (whole.targets[rows] for rows in runs)
    weights = (None if whole.weights is None else whole.weights[rows] for rows in runs)
    parts = table.map(Part, targets, weights, (rows.start for rows in runs))

    def each(step: Callable[..., Any], *arguments: Any) -> list[Any]:
        return client.gather(tasks.map_in_place(client, step, parts, *map(repeat, arguments)))

    found = learn_ordering(each, table.schema, n_classes, seed, keep_order=keep_order)
    if found.fold_codes:
        recoded = tasks.map_in_place(client, recode, parts, repeat(tasks.send(client, found)))
        table = replace(table, parts=recoded, schema=found.schema)
    return table, found


def recode(part: Part, ordering: Ordering) -> Table:
    """One part's table, with fold codes."""
    table = part.table
    if not ordering.new_codes:
        return table
    return FoldedTable(table.matrix, ordering.schema, part, ordering)
