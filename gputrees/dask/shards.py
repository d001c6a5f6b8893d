"""A booster's rows on a cluster. Workers do the row side of a session, and the client the rest.

Each partition is a shard with a session of its own. A worker adds up its shards' answers before it
sends them. A step that has no answer travels with the next one that has, so a tree takes one round
trip for its root and one for each wave of splits.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gputrees.arithmetic.losses import PINBALL
from gputrees.arrays import spans
from gputrees.backends import select_scan
from gputrees.backends.numpy.boosting.session import boost_in_steps, grow_in_steps
from gputrees.backends.session import (
    N_ROOT_SUMS,
    N_SUMS,
    BoostRules,
    GrownTree,
    Units,
    Waves,
    histogram_bytes,
)
from gputrees.builder.boosting import features
from gputrees.builder.boosting.rounds import assemble, sums_of
from gputrees.builder.boosting.shards import CANDIDATE_BYTES, STEP_BYTES, Answer
from gputrees.dask.bins import find_bins
from gputrees.dask.crew import FAN_IN, Crew
from gputrees.dask.holding import Holding, Piece, reserve_cells
from gputrees.dask.ordering import recode
from gputrees.data.bins import BinnedRows, Bins
from gputrees.data.examples import IGNORED
from gputrees.data.table import Table
from gputrees.data.views import Views
from gputrees.machine import free_host_bytes
from gputrees.model.forest import Forest, concatenate

_WIDEST_WAVE = 256
_HISTOGRAM_COPIES = 3  # a shard's answer, the worker's sum, and that on its way out
_MOST_ANSWER_BYTES = 2**26
_CLIENT_SHARE = 4  # the client's histograms take one part in this many of its free memory
_SUMMED_COPIES = 4  # of a run of rows and their sums, as earlier trees are added up


class SpreadShards:
    """`Shards` on a cluster."""

    def __init__(self, crew: Crew) -> None:
        self.crew = crew

    def each(self, step: Callable[..., Answer], *arguments: Any) -> list[Answer]:
        return self.crew.each_piece(_on_shard, step, arguments)


class SpreadSession:
    """A `Grower`, and the `Rows` that it grows on."""

    rounds_at_once = 1

    def __init__(
        self, crew: Crew, views: Views, rules: BoostRules, max_bins: int, earlier: Forest | None
    ) -> None:
        """Bin the workers' rows, and take up after any `earlier` trees."""
        self.crew, self.rules = crew, rules
        crew.table = replace(crew.table, schema=views.for_training.schema)
        crew.tell(_take_views, views)
        crew.tell(reserve_cells, max_bins)
        crew.tell(_count_weighted_rows)
        self.bins = bins = find_bins(crew, max_bins)
        self._most_nodes = min(crew.ask(_open, bins, rules, changes_state=True))
        if len(suspects := features.suspect_features(bins, rules)):
            sizes = crew.ask(_bin_sizes, suspects, combine=_summed)
            rules = features.without_idle_features(rules, bins, sizes)
        self._n_opening_calls, self._resumed = len(crew.history), (views, earlier)
        self._finished: list[GrownTree] = []  # with outputs for values
        crew.tell(_catch_up, views, earlier, [])

        most_leaves, n_bytes = (
            rules.most_leaves(len(crew.table)),
            free_host_bytes() // _CLIENT_SHARE,
        )
        waves = Waves.within(n_bytes, bins, most_leaves, _WIDEST_WAVE)
        self._pace = rules, waves, select_scan(crew.settings.backend, bins, rules)
        self._root = np.empty(0)

    def grow(self, tree: int) -> GrownTree:
        n_groups = len(self.rules.base)
        if tree % n_groups == 0:  # between rounds, the trees so far stand for all the calls
            self.crew.history[self._n_opening_calls :] = [
                (_catch_up, (*self._resumed, list(self._finished)))
            ]
        self._latest = grow_in_steps(self, tree, *self._pace)
        return self._latest

    def boost(self, rounds: range, with_losses: bool) -> tuple[list[GrownTree], np.ndarray]:
        return boost_in_steps(self, self.grow, rounds, with_losses, self.rules)

    def largest_derivatives(self) -> tuple[float, float]:
        gradient, hessian = self.crew.ask(_largest_derivatives, combine=_largest)
        return float(gradient), float(hessian)

    def plant(self, tree: int, units: Units) -> np.ndarray:
        """The root's histogram comes along, in the same array as its sums."""
        answer = self.crew.ask(_plant, tree, units, combine=_summed, changes_state=True)
        self._root = answer[:-N_ROOT_SUMS].reshape(1, -1, N_SUMS)
        return answer[-N_ROOT_SUMS:]

    def count(self, nodes: np.ndarray) -> np.ndarray:
        if nodes[0] == 0:
            return self._root
        runs = spans(len(nodes), self._most_nodes)
        found = [self.crew.ask(_count, nodes[run].tolist(), combine=_summed) for run in runs]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def partition(self, parents: np.ndarray, sets: np.ndarray) -> None:
        self.crew.tell(_partition, parents, sets)

    def add(self, tree: int, outputs: np.ndarray) -> None:
        self.crew.tell(_add, tree, outputs)
        nodes = self._latest.nodes.copy()
        nodes["value"] = outputs
        self._finished.append(GrownTree(nodes, Units(1.0, 1.0), self._latest.sets))

    def loss_tallies(self) -> np.ndarray:
        return self.crew.ask(_loss_tallies, combine=_summed)


def _summed(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """The sum, in the first array if that can be written."""
    arrays = iter(arrays)
    total = np.require(next(arrays), requirements=["WRITEABLE", "ALIGNED"])
    for array in arrays:
        total += array
    return total


def _largest(pairs: Iterable[Any]) -> np.ndarray:
    return np.max(list(pairs), axis=0)


def _on_shard(piece: Piece, step: Callable[..., Answer], arguments: tuple) -> Answer:
    return step(piece.shard, *arguments)


def _take_views(holding: Holding, views: Views) -> None:
    for piece in holding.pieces:
        piece.plain = piece.table
        if views.for_training.new_codes:
            piece.table = recode(piece.part, views.for_training)


def _count_weighted_rows(holding: Holding) -> None:
    for piece in holding.pieces:
        has_weight = piece.shard.examples.roles != IGNORED
        piece.counted = None if has_weight.all() else has_weight


def _open(holding: Holding, bins: Bins, rules: BoostRules) -> int:
    """Start every shard's session. Returns how many nodes the worker can count at a time."""
    backend, holding.bins = holding.backend, bins
    sizes = [len(piece.table) for piece in holding.pieces]
    n_bytes = sum(backend.session_bytes(size, bins, rules) for size in sizes)
    n_bytes += sum(piece.shard.examples.nbytes for piece in holding.pieces)
    n_bytes += max(sizes) * STEP_BYTES  # shards take turns
    if rules.loss == PINBALL:  # the others' selections are over before a session takes their room
        n_bytes += sum(sizes) * CANDIDATE_BYTES
    n_followers = min(-(-len(holding.peers) // FAN_IN) - 1, FAN_IN)
    node_bytes = (_HISTOGRAM_COPIES + n_followers) * histogram_bytes(bins)
    holding.budget = holding.budget.after(n_bytes + node_bytes, "growing one tree")

    # A session is faster with room for a second copy of its cells.
    cell_bytes = len(bins.counts) * bins.cell_dtype.itemsize
    extra_bytes = cell_bytes if sum(sizes) * cell_bytes <= holding.budget.spare // 2 else 0
    for piece, size in zip(holding.pieces, sizes, strict=True):
        piece.cells = holding.binned(piece)
        piece.table, piece.counted = piece.plain, None
        holding.budget = holding.budget.after(size * extra_bytes, "growing one tree")
        piece.shard.start(backend, BinnedRows(piece.cells, bins), rules, size * extra_bytes)
    return 1 + min(holding.budget.spare, _MOST_ANSWER_BYTES) // node_bytes


def _bin_sizes(holding: Holding, suspects: np.ndarray) -> np.ndarray:
    return _summed(
        features.bin_sizes(BinnedRows(piece.cells, holding.bins), piece.shard.examples, suspects)
        for piece in holding.pieces
    )


def _catch_up(
    holding: Holding, views: Views, earlier: Forest | None, finished: list[GrownTree]
) -> None:
    """Give new sessions the sums of the trees so far."""
    forests = [] if earlier is None else [earlier]
    if finished:
        forests.append(assemble(finished, views, learning_rate=1.0)[0])
    if not forests:
        return
    forest = features.for_replay(concatenate(forests), views)
    for piece in holding.pieces:
        sums, table = piece.shard.session.sums, recode(piece.part, views.for_replay)
        row_bytes = _SUMMED_COPIES * 8 * (len(table.schema) + len(sums))
        for rows in spans(
            len(table), (holding.budget.spare + len(table) * STEP_BYTES) // row_bytes
        ):
            run = Table(table.block(rows), table.schema)
            sums[:, rows] = sums_of(holding.backend, forest, run, len(sums))


def _sessions(holding: Holding) -> list[Any]:
    return [piece.shard.session for piece in holding.pieces]


def _largest_derivatives(holding: Holding) -> np.ndarray:
    return _largest(session.largest_derivatives() for session in _sessions(holding))


def _plant(holding: Holding, tree: int, units: Units) -> np.ndarray:
    sums = _summed(session.plant(tree, units) for session in _sessions(holding))
    return np.append(_count(holding, [0]), sums)


def _count(holding: Holding, nodes: list[int]) -> np.ndarray:
    first, *others = _sessions(holding)
    total = first.count(np.array(nodes))
    for session in others:
        session.count(np.array(nodes), onto=total)
    return total


def _partition(holding: Holding, parents: np.ndarray, sets: np.ndarray) -> None:
    for session in _sessions(holding):
        session.partition(parents, sets)


def _add(holding: Holding, tree: int, outputs: np.ndarray) -> None:
    for session in _sessions(holding):
        session.add(tree, outputs)


def _loss_tallies(holding: Holding) -> np.ndarray:
    return _summed(session.loss_tallies() for session in _sessions(holding))
