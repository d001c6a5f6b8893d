"""The search for a node's best split alone, for a tree whose rows are elsewhere."""

import numpy as np

from gputrees.backends.numba.boosting.grow import adopt
from gputrees.backends.numba.boosting.intrinsics import node_at
from gputrees.backends.numba.boosting.scan import scan
from gputrees.backends.numba.boosting.session import (
    make_cells,
    make_scratch,
    make_search,
    make_team,
)
from gputrees.backends.numba.boosting.state import Cells, Scale, Scratch, Search, histogram_in
from gputrees.backends.numba.compiler import kernel
from gputrees.backends.numba.memory import advance, pointers
from gputrees.backends.numba.threads import Threads
from gputrees.backends.session import GRADIENT, HESSIAN, N_SUMS, ROWS, BoosterParams, GradientScale
from gputrees.data.bins import BinnedRows, Bins


class Scanner:
    """See `gputrees.backends.session.Scan`."""

    def __init__(self, bins: Bins, params: BoosterParams) -> None:
        one_row = BinnedRows(np.zeros((1, len(bins.counts)), np.uint8), bins)
        self._cells = make_cells(one_row, make_team(1, 1, bins), Threads(1), params, copies=False)
        self._search = make_search(1, bins, params, n_rows=1, spare_bytes=0)
        self._scratch = make_scratch(0, bins, self._search, capacity=1)
        self.params, self.set_words = params, bins.set_words

    def __call__(
        self,
        nodes: np.ndarray,
        sets: np.ndarray,
        number: int,
        histogram: np.ndarray,
        scale: GradientScale,
    ) -> None:
        if self.params.tree_feature_share < 1:
            self._scratch.is_drawn[:] = self.params.features_of_root(nodes["key"][0])
        scratch = self._scratch._replace(nodes=nodes.view(np.uint8), sets=sets)
        proposal = self._scratch.nodes, self._scratch.sets
        _scan(self._cells, self._search, scratch, number, histogram, tuple(scale), *proposal)


@kernel
def _scan(
    cells: Cells,
    search: Search,
    scratch: Scratch,
    number: int,
    histogram: np.ndarray,
    scale: Scale,
    proposal: np.ndarray,
    words: np.ndarray,
) -> None:
    """`histogram` is int64 (bins, 3), and the last two have room for one record and its set."""
    slot = np.int64(0)
    running = histogram_in(pointers(search), slot, scratch.thread)
    gradient = hessian = n_rows = 0
    for index in range(len(histogram)):
        sums = advance(pointers(histogram), index * N_SUMS)
        gradient += sums[GRADIENT]
        hessian += sums[HESSIAN]
        n_rows += sums[ROWS]
        running[GRADIENT * search.stride + index] = gradient
        running[HESSIAN * search.stride + index] = hessian
        running[ROWS * search.stride + index] = n_rows
    node, best = node_at(pointers(scratch.nodes), number), node_at(pointers(proposal), 0)
    features = slot, np.int64(cells.n_features)
    scan(
        pointers(cells),
        pointers(search),
        pointers(scratch),
        features,
        slot,
        scale,
        node,
        best,
        pointers(words),
    )
    adopt(pointers(cells), pointers(scratch), node, best, pointers(words))
