"""The two sides of a session in turn. The row side may be any backend's, or a cluster's."""

from gputrees.backends.numpy.boosting.grower import TreeGrower
from gputrees.backends.numpy.boosting.rows import NumpyRows
from gputrees.backends.numpy.boosting.scan import Scanner
from gputrees.backends.numpy.forest.histogram import CELLS_PER_PASS
from gputrees.backends.session import (
    UNLIMITED_LEAVES,
    BoosterParams,
    GradientScale,
    GrownTree,
    GrowthSchedule,
    RowSide,
    Scan,
    Updater,
    histogram_bytes,
    node_bytes_of,
)
from gputrees.data.bins import BinnedRows, BinnedShape
from gputrees.data.examples import Examples

_ROW_BYTES = 140  # a row's gradient pair and place, and the temporary arrays of making them
_GROUP_BYTES = 64  # its sum and derivatives in one group, and their temporary arrays
_CELL_BYTES = 24  # the temporary arrays of counting
_FEATURE_BYTES = 40  # those of ranking the features
_SCAN_HISTOGRAMS = 24  # the temporary arrays of a scan, as a multiple of the histogram


def grow_in_steps(
    rows: RowSide, tree: int, params: BoosterParams, schedule: GrowthSchedule, scan: Scan
) -> GrownTree:
    """`Session.grow`."""
    bounds = params.objective.derivative_bounds or rows.largest_derivatives(tree)
    scale = GradientScale.within(*bounds, params.extra_bits)
    grower = TreeGrower(tree, rows.init_root(tree, scale), scale, params, schedule, scan)
    while True:
        if len(grower.pending):
            grower.scan(rows.build_histograms(grower.pending))
        parents = grower.select()
        if not len(parents):
            return GrownTree(grower.nodes, scale, grower.sets)
        rows.partition(parents, grower.sets[parents["number"]])


def boost_in_steps(session: Updater, rounds: range, params: BoosterParams) -> list[GrownTree]:
    """The trees of `Updater.boost`."""
    trees = []
    for tree in range(rounds.start * len(params.base), rounds.stop * len(params.base)):
        trees.append(grown := session.grow(tree))
        values = grown.nodes["value"][grown.nearest_kept()]
        session.add(tree, grown.scale.outputs(values, params.learning_rate))
    return trees


def session_bytes(shape: BinnedShape, params: BoosterParams) -> int:
    """See `Backend.session_bytes`."""
    n_rows, bins, n_stored = shape
    row_bytes = n_rows * (_ROW_BYTES + _GROUP_BYTES * len(params.base))
    n_cells = n_rows * len(bins.counts) if n_stored is None else 2 * n_stored
    cell_bytes = min(n_cells, CELLS_PER_PASS) * _CELL_BYTES + len(bins.counts) * _FEATURE_BYTES
    node_bytes = 4 * params.most_leaves(n_rows) * node_bytes_of(bins)
    return row_bytes + cell_bytes + node_bytes + _SCAN_HISTOGRAMS * histogram_bytes(bins)


class NumpySession(NumpyRows):
    """See `gputrees.backends.session.Session`."""

    rounds_at_once, refits_leaves = 1, False

    def __init__(
        self, data: BinnedRows, examples: Examples, params: BoosterParams, spare_bytes: int
    ) -> None:
        super().__init__(data, examples, params)
        most_leaves = params.most_leaves(len(examples))
        width = most_leaves if params.max_leaves == UNLIMITED_LEAVES else 1
        self.schedule = GrowthSchedule.within(spare_bytes, data.bins, most_leaves, width)

    def grow(self, tree: int) -> GrownTree:
        return grow_in_steps(
            self, tree, self.params, self.schedule, Scanner(self.data.bins, self.params)
        )

    def set_learning_rate(self, learning_rate: float) -> None:
        self.params = self.params._replace(learning_rate=learning_rate)

    def boost(self, rounds: range, with_losses: bool) -> tuple[list[GrownTree], None]:
        return boost_in_steps(self, rounds, self.params), None
