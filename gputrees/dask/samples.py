"""Trees that each see a sample of the rows, on a table that no worker holds whole.

The client draws the samples. A worker fetches the binned rows that a few trees drew from the
workers that hold them, and grows those trees on them alone. A row that a tree did not draw has no
effect on it, so the trees are those of a fit on one machine.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gputrees.arithmetic.hashing import tree_keys
from gputrees.arrays import spans, to_host
from gputrees.backends import select_backend
from gputrees.builder.memory import check_model_fits
from gputrees.builder.predict import leaves_by_tree
from gputrees.builder.sampling import RowSampler
from gputrees.builder.scores import member_leaves
from gputrees.builder.trainer import Recipe, Trainer, room_to_grow
from gputrees.builder.training import Training
from gputrees.dask.bins import find_bins
from gputrees.dask.crew import Call, Crew, Reply
from gputrees.dask.holding import Holding, Piece, Settings, backend_name, reserve_cells
from gputrees.dask.table import SpreadTable
from gputrees.data.bins import BinnedRows, Bins
from gputrees.data.fixed_point import Weights
from gputrees.data.table import Table
from gputrees.model.forest import Forest, concatenate
from gputrees.model.record import Model
from gputrees.model.trees import Trees

SHARES_PER_WORKER = 4  # so that a fast worker takes over from a slow one, and a loss is small

_MOST_TREES = 16  # in a share: each of them has a count for every row that any of them drew
_FETCH_SHARE = 32  # rows in transit take one part in this many of the spare memory
_MOST_FETCH_BYTES = 2**22
_MODEL_COPIES = 6  # a forest's bytes, in the forms that it takes on its way to a prediction
_MOST_JUDGED_BYTES = 2**28  # of the trees, or of the rows, in one step of out-of-bag scoring
_MOST_DRAWS = 2**25  # that the client holds at a time


class Share(NamedTuple):
    """A few trees, with all that they need but the cells."""

    keys: np.ndarray
    #: int32, ascending: the rows that any of them drew.
    rows: np.ndarray
    #: int32 (trees, rows).
    counts: np.ndarray
    #: With the targets of just those rows.
    recipe: Recipe


def draws_fewer(rows: RowSampler) -> bool:
    """Whether a sample is smaller than the table, so that a worker can do without the rest."""
    return rows.n_draws is not None and rows.n_draws < rows.n_rows


def counting_crew(table: SpreadTable, recipe: Recipe, settings: Settings) -> Crew:
    """A crew of every worker, which knows the rows that bin edges are taken from."""
    counted = recipe.counted_rows
    masks = (None if counted is None else counted[rows] for rows in table.rows)
    crew = Crew(table, settings, masks, with_idle_workers=True)
    crew.tell(_take_counted)
    return crew


def grow(
    table: SpreadTable,
    recipe: Recipe,
    trees: range,
    settings: Settings,
    progress: Callable[[int], object],
) -> tuple[Forest, list[str]]:
    """The numbered trees, and the names of the workers' backends."""
    with closing(counting_crew(table, recipe, settings)) as crew:
        crew.tell(reserve_cells, recipe.max_bins)
        crew.tell(_bin, find_bins(crew, recipe.max_bins))
        outline = _for_rows(recipe, np.zeros(1, np.int32))
        size = min(crew.ask(_most_trees, outline))
        size = min(size, -(-len(trees) // (SHARES_PER_WORKER * len(crew.hands))))
        shares, grown = [trees[share] for share in spans(len(trees), size)], {}
        n_trees = n_bytes = 0
        for share, forest in crew.share_out(shares, lambda own: (_grow, (_draw(recipe, own),))):
            grown[share] = forest
            n_trees, n_bytes = n_trees + len(share), n_bytes + forest.nbytes
            check_model_fits(n_bytes, n_trees, len(trees))
            progress(len(share))
        return concatenate([grown[share] for share in shares]), crew.ask(backend_name)


def out_of_bag_sums(
    table: SpreadTable, model: Model, training: Training, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """`sum_out_of_bag`, for a run of trees and a run of rows at a time. The client has the sums."""
    width = sum(map(len, model.classes)) or model.n_outputs
    total, n_judges = np.zeros((len(table), width)), np.zeros(len(table), np.int32)
    with closing(Crew(table, settings)) as crew:
        room = min(min(crew.ask(_spare_bytes)) // 3, _MOST_JUDGED_BYTES)
        for trees, sampler in _judges(model, training, room):
            forest = Trees(model.trees.grown[trees.start : trees.stop], model.trees.task)
            judges = replace(model, trees=forest, member_features=None)
            drawn = [np.sort(rows) for rows in _samples(training.seed, sampler, trees)]

            def call_for(rows: range, judges: Model = judges, drawn: list = drawn) -> Call:
                is_out = np.ones((len(drawn), len(rows)), bool)
                for own, sample in zip(is_out, drawn, strict=True):
                    first, end = sample.searchsorted(np.array([rows.start, rows.stop], np.int32))
                    own[sample[first:end] - rows.start] = False
                sums = total[rows.start : rows.stop]
                return _judge, (judges, rows, np.packbits(is_out, axis=1), sums)

            row_bytes = 8 * (2 * len(table.schema) + 4 * width + len(trees) + 4)
            runs = [
                range(part.start, part.stop)[run]
                for part in table.rows
                for run in spans(part.stop - part.start, room // row_bytes)
            ]
            for rows, (sums, counts) in crew.share_out(runs, call_for, lambda rows: rows.start):
                total[rows.start : rows.stop] = sums
                n_judges[rows.start : rows.stop] += counts
    return total, n_judges


def _samples(seed: int, sampler: RowSampler, trees: range) -> Iterator[np.ndarray]:
    """int32: the rows that each tree drew, repeats included."""
    host = select_backend("numpy")
    for key in tree_keys(seed, trees)[:, None]:
        yield sampler.indices(host, key)[0].astype(np.int32)


def _draw(recipe: Recipe, trees: range) -> Share:
    drawn = np.concatenate(list(_samples(recipe.seed, recipe.rows, trees)))
    rows, places = np.unique(drawn, return_inverse=True)
    counts = np.empty((len(trees), len(rows)), np.int32)
    for own, sample in zip(counts, places.reshape(len(trees), -1), strict=True):
        own[:] = np.bincount(sample, minlength=len(rows))
    return Share(tree_keys(recipe.seed, trees), rows, counts, _for_rows(recipe, rows))


def _for_rows(recipe: Recipe, rows: np.ndarray) -> Recipe:
    """The recipe with some rows' targets. Its sampler only tells the whole table's size."""
    return replace(
        recipe,
        targets=recipe.targets.placed(lambda values: values[rows]),
        rows=replace(recipe.rows, weights=Weights(recipe.rows.n_rows), replace=True),
        row_factors=None if recipe.row_factors is None else recipe.row_factors[rows],
    )


def _judges(model: Model, training: Training, room: int) -> Iterator[tuple[range, RowSampler]]:
    """Runs of the trees that can judge rows, each small enough for a worker, with their sampler."""
    forest = model.trees.grown
    largest = max(forest[tree : tree + 1].nbytes for tree in range(forest.n_trees))
    for members, sampler in training.lots:
        judges = range(max(members.start, training.first_judge), members.stop)
        by_draws = _MOST_DRAWS // (sampler.n_draws or sampler.n_rows)
        for run in spans(len(judges), min(room // (_MODEL_COPIES * largest), by_draws)):
            yield judges[run], sampler


def _take_counted(holding: Holding) -> None:
    for piece in holding.pieces:
        piece.counted = piece.given


def _bin(holding: Holding, bins: Bins) -> None:
    """Keep the worker's own cells on the host, where peers can fetch them."""
    holding.bins = bins
    for piece in holding.pieces:
        piece.cells = to_host(holding.binned(piece))


def _share_bytes(holding: Holding, recipe: Recipe, n_trees: int, n_rows: int) -> int:
    """What a share takes beside the trainer's own memory: its cells, row numbers and counts."""
    row_bytes = len(holding.bins.counts) * holding.bins.cell_dtype.itemsize + 4 * (1 + n_trees)
    return n_rows * (row_bytes + 8 * (recipe.row_factors is not None))


def _most_trees(holding: Holding, recipe: Recipe) -> int:
    """The largest share that this worker has room for."""
    for n_trees in range(_MOST_TREES, 1, -1):
        n_rows = min(n_trees * (recipe.rows.n_draws or 0), recipe.rows.n_rows)
        n_bytes = _share_bytes(holding, recipe, n_trees, n_rows) + holding.budget.spare // 2
        try:
            budget = holding.budget.after(n_bytes, "a share of the trees")
            room_to_grow(holding.backend, recipe, n_rows, holding.bins, budget)
        except MemoryError:
            continue
        return n_trees
    return 1


def _grow(holding: Holding, share: Share) -> Forest:
    backend, (keys, rows, counts, recipe) = holding.backend, share
    n_bytes = _share_bytes(holding, recipe, len(keys), len(rows))
    budget = holding.budget.after(n_bytes, f"a sample of {len(rows):,} rows")
    cells = _fetch(holding, rows, min(budget.spare // _FETCH_SHARE, _MOST_FETCH_BYTES))
    trainer = Trainer(backend, recipe, BinnedRows(backend.asarray(cells), holding.bins), budget)
    forests = (
        trainer.grow_weighted(keys[batch], backend.asarray(counts[batch]), recipe.rows.weight_unit)
        for batch in spans(len(keys), trainer.batch_size)
    )
    return concatenate([forest.placed(to_host) for forest in forests])


def _fetch(holding: Holding, rows: np.ndarray, most_bytes: int) -> np.ndarray:
    """The cells of some ascending rows, fetched from their holders `most_bytes` at a time."""
    cells = np.empty((len(rows), len(holding.bins.counts)), holding.bins.cell_dtype)
    for hand in holding.peers:
        ends = rows.searchsorted(np.array([(own.start, own.stop) for own in hand.rows], np.int32))
        places = np.concatenate([np.arange(0), *(np.arange(*pair) for pair in ends)])
        for run in spans(len(places), most_bytes // cells[0].nbytes):
            wanted = rows[places[run]]
            if hand.address == holding.address:
                cells[places[run]] = _cells_of(holding, wanted)
            else:
                cells[places[run]] = Reply(hand, "serve", _cells_of, wanted).result()
    return cells


def _cells_of(holding: Holding, rows: np.ndarray) -> np.ndarray:
    """The cells of some ascending rows, all of which this worker holds."""
    return np.concatenate([piece.cells[piece.own(rows)] for piece in holding.pieces])


def _spare_bytes(holding: Holding) -> int:
    return holding.budget.spare


def _judge(
    holding: Holding, model: Model, rows: range, left_out: np.ndarray, sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`sums` plus the answers of the trees that left each row out, and how many those are."""
    backend = holding.backend
    piece: Piece = [each for each in holding.pieces if each.first_row <= rows.start][-1]
    own = slice(rows.start - piece.first_row, rows.stop - piece.first_row)
    table, values = Table(piece.table.block(own), model.schema), member_leaves(backend, model)
    is_out, sums = np.unpackbits(left_out, axis=1, count=len(rows)), backend.asarray(sums).copy()
    for leaves, is_judged in zip(leaves_by_tree(backend, model.trees, table), is_out, strict=True):
        sums += values.take(leaves, axis=0) * backend.asarray(is_judged)[:, None]
    return to_host(sums), is_out.sum(axis=0, dtype=np.int32)
