"""Searching nodes whose cells are sparse.

A feature that has no stored cell in a node is constant there, and is never looked at. For the
others, the default bin holds the node's total less the stored cells.
"""

from dataclasses import dataclass

import numpy as np

from gputrees.arithmetic.criteria import NO_SPLIT
from gputrees.arrays import runs_within
from gputrees.backends.numpy.forest import features, histogram
from gputrees.backends.numpy.forest.histogram import CELLS_PER_PASS, Histograms
from gputrees.backends.numpy.forest.level import ROWS, Level, add_up
from gputrees.backends.numpy.forest.scan import Cuts, scan
from gputrees.backends.protocol import TreeParams
from gputrees.data.bins import BinnedRows
from gputrees.data.sparse import SparseRows, first_not_below
from gputrees.data.targets import Targets
from gputrees.model.forest import SPLIT_WORDS

LISTED_CELLS = 2**19  # stored cells and drawn features, of the nodes that are searched together
LISTED_CELL_BYTES = 100


@dataclass(frozen=True)
class _Searches:
    """Some features of some nodes, in the order of both, and their stored cells in that order."""

    node: np.ndarray  # (searches,), like the next two
    feature: np.ndarray
    n_cells: np.ndarray
    entry: np.ndarray  # (cells,), like the next
    bin: np.ndarray

    def __getitem__(self, kept: np.ndarray) -> "_Searches":
        cells = np.repeat(kept, self.n_cells)
        own = self.node[kept], self.feature[kept], self.n_cells[kept]
        return _Searches(*own, self.entry[cells], self.bin[cells])


def search(
    level: Level, data: BinnedRows, targets: Targets, allowed: np.ndarray, params: TreeParams
) -> Cuts:
    """Each node's best split."""
    draws = params.max_features < allowed.shape[1]
    row_sizes = data.cells.starts[level.entries.row + 1] - data.cells.starts[level.entries.row]
    sizes = np.bincount(level.entries.node, row_sizes, len(level)) + draws * params.max_features
    best = _no_cuts(len(level))
    for run in runs_within(sizes, LISTED_CELLS):
        is_taken = np.zeros(len(level), bool)
        is_taken[run] = True
        nodes = level[is_taken]
        if draws:
            searches = _drawn_or_stand_in(nodes, data.cells, allowed, params.max_features)
        else:
            searches = _varying(nodes, data.cells, allowed)
        cuts = _best_of(nodes, searches, data, targets, params)
        best.gain[run], best.splits[run], best.varies[run] = cuts.gain, cuts.splits, cuts.varies
    return best


def _drawn_or_stand_in(
    level: Level, cells: SparseRows, allowed: np.ndarray, n_drawn: int
) -> _Searches:
    """Each node's varying drawn features or, with none, its varying one of lowest priority."""
    found, n_features = _varying(level, cells, allowed), cells.shape[1]
    first_keys = np.arange(len(level))[:, None] * n_features
    drawn = first_keys + features.draw_subsets(level, allowed, n_drawn)
    is_kept = np.isin(found.node * n_features + found.feature, drawn, kind="sort")
    is_stuck = np.bincount(found.node[is_kept], minlength=len(level)) == 0
    rivals = np.flatnonzero(is_stuck[found.node])
    node, feature = found.node[rivals], found.feature[rivals]
    is_kept[rivals[_winners(level, node, feature, np.zeros(len(rivals)))]] = True
    return found[is_kept]


def _varying(level: Level, cells: SparseRows, allowed: np.ndarray) -> _Searches:
    """Every allowed feature that takes more than one bin in a node."""
    entry, place = cells.cells_of(level.entries.row)
    keys = level.entries.node[entry] * cells.shape[1] + cells.features[place]
    order = np.argsort(keys)
    keys, entry, bins = keys[order], entry[order], cells.stored[place[order]]
    first = np.flatnonzero(np.diff(keys, prepend=-1))
    node, feature = np.divmod(keys[first], cells.shape[1])
    found = _Searches(node, feature, np.diff(first, append=len(keys)), entry, bins)

    varies = found.n_cells < level.sums[ROWS, node]
    varies |= np.minimum.reduceat(bins, first) < np.maximum.reduceat(bins, first)
    return found[varies & _is_allowed(allowed, level.tree[node], feature)]


def _is_allowed(allowed: np.ndarray, tree: np.ndarray, feature: np.ndarray) -> np.ndarray:
    n_allowed = allowed.shape[1]
    if allowed.strides[0] == 0:
        return np.isin(feature, allowed[0])
    table, first = allowed.ravel(), tree * n_allowed
    return table[first_not_below(table, first, first + n_allowed - 1, feature)] == feature


def _best_of(
    level: Level, searches: _Searches, data: BinnedRows, targets: Targets, params: TreeParams
) -> Cuts:
    """Each node's best split among its searches."""
    each, ends = _no_cuts(len(searches.node)), np.cumsum(searches.n_cells)
    for run in runs_within(searches.n_cells + 1, CELLS_PER_PASS // len(level.sums)):
        cells = slice(ends[run.start] - searches.n_cells[run.start], ends[run.stop - 1])
        own = searches.node[run], searches.feature[run], searches.n_cells[run]
        part = _Searches(*own, searches.entry[cells], searches.bin[cells])
        cuts = scan(_histograms(level, part, data, targets), level, data.bins, params)
        each.gain[run], each.splits[run] = cuts.gain, cuts.splits
    best, won = _no_cuts(len(level)), _winners(level, searches.node, searches.feature, each.gain)
    node = searches.node[won]
    best.gain[node], best.splits[node], best.varies[node] = each.gain[won], each.splits[won], True
    return best


def _histograms(
    level: Level, searches: _Searches, data: BinnedRows, targets: Targets
) -> Histograms:
    first_places = np.arange(len(searches.node)) * data.bins.width
    places = np.repeat(first_places, searches.n_cells) + searches.bin
    default_places = first_places + data.cells.defaults[searches.feature]
    occupied, at = np.unique(np.concatenate([places, default_places]), return_inverse=True)
    sums = add_up(level.entries[searches.entry], targets, at[: len(places), None], len(occupied))
    stored_sums = np.add.reduceat(sums, np.searchsorted(occupied, first_places), axis=1)
    sums[:, at[len(places) :]] = level.sums[:, searches.node] - stored_sums
    has_rows = sums[ROWS] > 0
    kept = occupied[has_rows], sums[:, has_rows]
    return histogram.arrange(level, searches.node, searches.feature, *kept, data.bins, targets)


def _winners(level: Level, node: np.ndarray, feature: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """The index of each node's search of highest gain, and then of lowest priority."""
    priority = features.priorities(level.key[node], feature[:, None])[:, 0]
    order = np.lexsort((priority, -gain, node))
    return order[np.diff(node[order], prepend=-1) > 0]


def _no_cuts(count: int) -> Cuts:
    splits = np.zeros((count, SPLIT_WORDS), np.int32)
    return Cuts(np.full(count, NO_SPLIT), splits, np.zeros(count, bool))
