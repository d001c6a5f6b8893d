"""Growing trees on a cluster: every worker gets all the binned rows, and a share of the trees."""

from collections.abc import Callable
from itertools import cycle, repeat
from typing import NamedTuple

import numpy as np
from dask.sizeof import sizeof
from distributed import Client, Future, as_completed

from gputrees.arrays import spans, to_host
from gputrees.backends import select_backend
from gputrees.builder import binning
from gputrees.builder.memory import Budget
from gputrees.builder.predict import out_of_bag_masks, out_of_bag_sums
from gputrees.builder.sampling import RowSampler
from gputrees.builder.trainer import Recipe, Trainer
from gputrees.dask import tasks
from gputrees.dask.bins import find_bins
from gputrees.dask.table import SpreadTable
from gputrees.data.bins import BinnedRows, Bins
from gputrees.data.table import Table
from gputrees.estimators.averaging import AveragingEnsemble
from gputrees.model.forest import Forest, concatenate

# Several shares a thread let a fast worker take over from a slow one, and make a loss small.
_SHARES_PER_SLOT = 4


class Settings(NamedTuple):
    """How a task runs. Each worker resolves "auto" for itself, so a cluster can mix hardware."""

    backend: str
    n_jobs: int
    memory_limit: float | None


@sizeof.register(BinnedRows)
def _binned_bytes(data: BinnedRows) -> int:
    return int(data.cells.nbytes)


def grow(
    table: SpreadTable,
    recipe: Recipe,
    trees: range,
    settings: Settings,
    progress: Callable[[int], object],
) -> tuple[Forest, str]:
    """The numbered trees, and the names of the backends that grew them."""
    client, sent_recipe = table.client, tasks.send(table.client, recipe)
    bins = tasks.send(client, find_bins(table, recipe.max_bins, recipe.counted_rows))
    cells = table.map(bin_part, repeat(bins), repeat(settings))
    data = tasks.submit(client, None, join_cells, cells, bins)
    del cells  # so that the workers drop them once they are joined
    shares = _share_out(client, trees, grow_share, sent_recipe, data, settings)
    grown = {}
    try:
        for share in as_completed(shares):
            grown[share] = forest, _ = share.result()
            progress(forest.n_trees)
    finally:
        client.cancel(shares)  # after Ctrl-C, the traceback would keep them running
    forests, backends = zip(*(grown[share] for share in shares), strict=True)
    return concatenate(forests), "+".join(sorted(set(backends)))


def sum_out_of_bag(
    table: SpreadTable, model: Future, rows: RowSampler, seed: int, trees: range, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """`out_of_bag_sums` for an ensemble on the cluster. Samples are drawn once, not once a part."""
    client = table.client
    masks = _share_out(client, trees, pack_masks, tasks.send(client, rows), seed, settings)
    sums = client.gather(table.map(sum_part, table.rows, repeat(model), repeat(masks)))
    totals, counts = zip(*sums, strict=True)
    return np.concatenate(totals), np.concatenate(counts)


def _share_out(
    client: Client, trees: range, task: Callable[..., object], *arguments: object
) -> list[Future]:
    """`task(share, *arguments)` for consecutive shares of the trees, dealt out to the workers."""
    slots = tasks.slots(client)
    shares = spans(len(trees), -(-len(trees) // (_SHARES_PER_SLOT * len(slots))))
    return [
        tasks.submit(client, worker, task, trees[share], *arguments)
        for worker, share in zip(cycle(slots), shares)
    ]


def bin_part(part: Table, bins: Bins, settings: Settings) -> np.ndarray:
    """One part's binned cells, on the host."""
    backend = select_backend(settings.backend, settings.n_jobs)
    return to_host(binning.bin_rows(backend, part, bins, backend.block_bytes))


def join_cells(cells: list[np.ndarray], bins: Bins) -> BinnedRows:
    """The whole binned matrix, which each worker then fetches once."""
    return BinnedRows(np.concatenate(cells), bins)


def grow_share(
    trees: range, recipe: Recipe, data: BinnedRows, settings: Settings
) -> tuple[Forest, str]:
    """Some trees on the host, and the backend's name."""
    backend = select_backend(settings.backend, settings.n_jobs)
    budget = Budget.of(backend, settings.memory_limit)
    budget = binning.reserve_cells(budget, data.cells.shape, recipe.max_bins)
    trainer = Trainer(backend, recipe, BinnedRows(backend.asarray(data.cells), data.bins), budget)
    return trainer.grow(trees).placed(to_host), backend.name


def pack_masks(trees: range, rows: RowSampler, seed: int, settings: Settings) -> np.ndarray:
    """uint8 (trees, bytes): a bit for each row, set where the tree's sample left it out."""
    backend = select_backend(settings.backend, settings.n_jobs)
    masks = out_of_bag_masks(backend, rows, seed, trees)
    return np.array([np.packbits(to_host(mask)) for mask in masks])


def sum_part(
    part: Table, rows: slice, model: AveragingEnsemble, packed: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """`out_of_bag_sums` for one part's rows."""
    backend, (first_byte, skipped) = model._select_backend(), divmod(rows.start, 8)
    masks = (
        backend.asarray(np.unpackbits(bits[first_byte:], count=skipped + len(part))[skipped:] > 0)
        for share in packed
        for bits in share
    )
    return out_of_bag_sums(model._tree_predictions(backend, part), masks)
