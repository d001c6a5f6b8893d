"""The raw predictions of a booster's eval sets, which have no session of their own."""

from collections.abc import Iterable, Iterator

from gputrees.arrays import Array
from gputrees.backends.scores import starting_predictions
from gputrees.builder.boosting.assembly import as_trees
from gputrees.builder.boosting.rounds import RoundGrower
from gputrees.builder.shards import Shard, Shards
from gputrees.data.table import Table
from gputrees.model.forest import Forest
from gputrees.model.layout import Layout
from gputrees.prediction.blocks import row_blocks
from gputrees.prediction.leaves import find_leaves

_LEAF_BYTES = 32  # a row's leaf in one tree, its index and its value
_BLOCK_DIVISOR = 16  # a block of an eval set takes one part in this many of a `memory_limit`


def start_cache(shard: Shard, n_scores: int) -> None:
    """Rows that fit in one block move to the backend, so that they cross only once."""
    backend, table = shard.backend, shard.table
    n_bytes = len(table) * len(table.schema) * table.dtype.itemsize
    if n_bytes <= backend.block_bytes and not table.stays_sparse:
        shard.table = Table(backend.asarray(table.block()), table.schema)
    shard.raw_predictions = starting_predictions(backend.xp, shard.examples, n_scores)


def add_rounds(
    shard: Shard, forest: Forest, n_rounds: int, limit: float | None
) -> Iterator[tuple[slice, Array]]:
    """Runs of a shard's rows, each with its (rounds, groups, rows) raw predictions in a batch.

    The rows walk the trees as in a prediction. Their bins would not do, since a threshold can lie
    between two bins, where rows that the fit has not seen have values too.
    """
    backend, n_features = shard.backend, len(shard.table.schema)
    layout = Layout(forest.placed(backend.asarray))
    values = backend.asarray(as_trees(forest, n_features).leaf_values())
    n_scores = len(shard.raw_predictions)
    n_groups = n_scores // values.shape[1]
    row_bytes = _LEAF_BYTES * (n_rounds * n_scores + 1) + 8 * n_features
    row_bytes *= backend.block_bytes // block_bytes(backend.block_bytes, limit)
    for rows, block in row_blocks(backend, shard.table, row_bytes):
        if n_rounds == 1:
            stages = backend.accumulate(layout, values, block, n_groups).T[None]
        else:
            leaves = find_leaves(backend, layout, block).T
            stages = values[:, 0][leaves].reshape(n_rounds, n_groups, -1)
        before = shard.raw_predictions[:, rows]
        for stage in stages:  # in the order of a prediction's additions
            stage += before
            before = stage
        shard.raw_predictions[:, rows] = before
        yield rows, stages


def block_bytes(usual: int, limit: float | None) -> int:
    """The memory for a step on an eval set, given the backend's own and the `memory_limit`."""
    return usual if limit is None else max(min(usual, int(limit // _BLOCK_DIVISOR)), 1)


class Checkpoint:
    """A copy of the session's and the eval sets' raw predictions, in this process."""

    def __init__(self, dataset: Shards, eval_sets: Iterable[Shards]) -> None:
        self._shards = [rows.each(lambda shard: shard)[0] for rows in eval_sets]
        self._raw = dataset.each(lambda shard: shard.session.raw_predictions)
        self._raw += [shard.raw_predictions for shard in self._shards]
        self._copies = [raw.copy() for raw in self._raw]

    def save(self) -> None:
        """Move it to the present."""
        for copy, raw in zip(self._copies, self._raw, strict=True):
            copy[...] = raw

    def replay(self, grower: RoundGrower, rounds: range) -> None:
        """Go back to it, and grow some rounds again from there."""
        for copy, raw in zip(self._copies, self._raw, strict=True):
            raw[...] = copy
        batch = grower.grow(rounds, with_losses=False)
        for shard in self._shards:
            for _ in add_rounds(shard, batch.forest, batch.n_rounds, limit=None):
                pass
