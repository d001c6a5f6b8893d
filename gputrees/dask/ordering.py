"""Ordering many categories by the target, while the rows stay on their workers."""

from collections.abc import Callable
from dataclasses import replace
from itertools import repeat
from typing import Any, cast

from gputrees.dask import tasks
from gputrees.dask.table import SpreadTable
from gputrees.data.ordering import Ordering, Part, learn_ordering
from gputrees.data.table import Table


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
    return ordering.training_table(part)
