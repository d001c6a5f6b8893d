"""Growing trees on a cluster: every worker gets all the binned rows, and a share of the trees."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import cycle, repeat

import numpy as np
from dask.sizeof import sizeof
from distributed import Client, Future, as_completed

from gputrees.arrays import Array, spans, to_host
from gputrees.builder import binning
from gputrees.builder.memory import Budget
from gputrees.builder.predict import sum_out_of_bag
from gputrees.builder.scores import member_leaves
from gputrees.builder.trainer import Recipe, Trainer
from gputrees.builder.training import Training
from gputrees.dask import tasks
from gputrees.dask.bins import find_bins
from gputrees.dask.holding import Holding, Settings
from gputrees.dask.samples import SHARES_PER_WORKER, counting_crew
from gputrees.dask.table import SpreadTable
from gputrees.data.bins import BinnedRows, Bins
from gputrees.data.table import Table
from gputrees.explain.leaves import leaf_matrix
from gputrees.model.forest import Forest, concatenate
from gputrees.model.record import Model
from gputrees.model.trees import Trees

_WAYS_OUT = (
    "Without max_samples, every worker holds the whole binned table. For a table that is larger "
    "than a worker, set max_samples, or use gputrees.dask.HistGradientBoostingClassifier or "
    "HistGradientBoostingRegressor: then each worker keeps only its own rows."
)


@sizeof.register(BinnedRows)
def _binned_bytes(data: BinnedRows) -> int:
    return int(data.cells.nbytes)


def grow(
    table: SpreadTable,
    recipe: Recipe,
    trees: range,
    settings: Settings,
    progress: Callable[[int], object],
) -> tuple[Forest, list[str]]:
    """The numbered trees, and the names of the backends that grew them."""
    client = table.client
    with closing(counting_crew(table, recipe, settings)) as crew:
        crew.tell(_check_room, (len(table), len(table.schema)), recipe.max_bins)
        bins = tasks.send(client, find_bins(crew, recipe.max_bins))
    sent_recipe = tasks.send(client, recipe)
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
    return concatenate(forests), list(backends)


def out_of_bag_sums(
    table: SpreadTable, model: Future, training: Training, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """`sum_out_of_bag` on the cluster. Samples are drawn once, not once a part."""
    client, judges = table.client, range(training.first_judge, training.lots[-1].members.stop)
    sent = tasks.send(client, replace(training, kept=None))
    drawn = _share_out(client, judges, pack_draws, sent, settings)
    sums = client.gather(
        table.map(sum_part, table.rows, repeat(model), repeat(drawn), repeat(settings))
    )
    totals, counts = zip(*sums, strict=True)
    return np.concatenate(totals), np.concatenate(counts)


def _share_out(
    client: Client, trees: range, task: Callable[..., object], *arguments: object
) -> list[Future]:
    """`task(share, *arguments)` for consecutive shares of the trees, dealt out to the workers."""
    slots = tasks.slots(client)
    shares = spans(len(trees), -(-len(trees) // (SHARES_PER_WORKER * len(slots))))
    return [
        tasks.submit(client, worker, task, trees[share], *arguments)
        for worker, share in zip(cycle(slots), shares)
    ]


@contextmanager
def _naming_ways_out() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise MemoryError(f"{error} {_WAYS_OUT}") from None


def _check_room(holding: Holding, shape: tuple[int, int], max_bins: int) -> None:
    with _naming_ways_out():
        binning.reserve_cells(holding.budget, shape, max_bins)


def bin_part(part: Table, bins: Bins, settings: Settings) -> np.ndarray:
    """One part's binned cells, on the host."""
    backend = settings.select()
    return to_host(binning.bin_rows(backend, part, bins, backend.block_bytes))


def join_cells(cells: list[np.ndarray], bins: Bins) -> BinnedRows:
    """The whole binned matrix, which each worker then fetches once."""
    return BinnedRows(np.concatenate(cells), bins)


def grow_share(
    trees: range, recipe: Recipe, data: BinnedRows, settings: Settings
) -> tuple[Forest, str]:
    """Some trees on the host, and the backend's name."""
    backend = settings.select()
    with _naming_ways_out():
        budget = Budget.of(backend, settings.memory_limit)
        budget = binning.reserve_cells(budget, data.cells.shape, recipe.max_bins)
        trainer = Trainer(backend, recipe, data.placed(backend.asarray), budget)
    return trainer.grow(trees).placed(to_host), backend.name


def pack_draws(
    trees: range, training: Training, settings: Settings
) -> list[tuple[range, np.ndarray]]:
    """Runs of trees, each with uint8 (trees, bytes): a bit for each row that the tree drew."""
    draws = training.draws(settings.select(), trees)
    return [(run, np.packbits(to_host(counts > 0), axis=1)) for run, counts in draws]


def sum_part(
    part: Table,
    rows: slice,
    model: Model,
    drawn: list[list[tuple[range, np.ndarray]]],
    settings: Settings,
) -> tuple[np.ndarray, np.ndarray]:
    """`sum_out_of_bag` for one part's rows."""
    backend = settings.select()
    first_byte, skipped = divmod(rows.start, 8)

    def counts(bits: np.ndarray) -> Array:
        own = np.unpackbits(bits[:, first_byte:], axis=1, count=skipped + len(part))[:, skipped:]
        return backend.asarray(own.astype(np.int32))

    draws = ((run, counts(bits)) for share in drawn for run, bits in share)
    values = member_leaves(backend, model)
    total, n_judges = sum_out_of_bag(backend, model.trees, values, part, draws)
    return to_host(total), to_host(n_judges)


def leaves_of_part(part: Table, trees: Trees, settings: Settings) -> np.ndarray:
    """(rows, trees): the leaves that one part's rows reach."""
    return leaf_matrix(settings.select(), trees, part)
