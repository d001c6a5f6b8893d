"""The two sides of a session in turn. The row side may be any backend's, or a cluster's."""

from gputrees.backends.numpy.boosting.rows import NumpyRows
from gputrees.backends.numpy.boosting.sapling import Sapling
from gputrees.backends.numpy.boosting.scan import Scanner
from gputrees.backends.numpy.histogram import CELLS_PER_PASS
from gputrees.backends.session import (
    UNLIMITED_LEAVES,
    BoostRules,
    Boosts,
    GrownTree,
    Rows,
    Scan,
    Units,
    Waves,
    histogram_bytes,
    node_bytes_of,
)
from gputrees.data.bins import BinnedRows, Bins
from gputrees.data.examples import Examples

_ROW_BYTES = 172  # a row's amounts and place, and the temporary arrays of its derivatives
_GROUP_BYTES = 64  # its sum and derivatives in one group, and their temporary arrays
_CELL_BYTES = 24  # the temporary arrays of counting
_FEATURE_BYTES = 40  # those of ranking the features
_SCAN_HISTOGRAMS = 24  # the temporary arrays of a scan, as a multiple of the histogram


def grow_in_steps(rows: Rows, tree: int, rules: BoostRules, waves: Waves, scan: Scan) -> GrownTree:
    """`Session.grow`."""
    bounds = rules.objective.bounds or rows.largest_derivatives(tree)
    units = Units.within(*bounds, rules.extra_bits)
    sapling = Sapling(tree, rows.plant(tree, units), units, rules, waves, scan)
    while True:
        if len(sapling.uncounted):
            sapling.scan(rows.count(sapling.uncounted))
        parents = sapling.select()
        if not len(parents):
            return GrownTree(sapling.nodes, units, sapling.sets)
        rows.partition(parents, sapling.sets[parents["number"]])


def boost_in_steps(session: Boosts, rounds: range, rules: BoostRules) -> list[GrownTree]:
    """The trees of `Boosts.boost`."""
    trees = []
    for tree in range(rounds.start * len(rules.base), rounds.stop * len(rules.base)):
        trees.append(grown := session.grow(tree))
        values = grown.nodes["value"][grown.holders()]
        session.add(tree, grown.units.outputs(values, rules.learning_rate))
    return trees


def session_bytes(n_rows: int, bins: Bins, rules: BoostRules, n_stored: int | None = None) -> int:
    """See `Backend.session_bytes`."""
    row_bytes = n_rows * (_ROW_BYTES + _GROUP_BYTES * len(rules.base))
    n_cells = n_rows * len(bins.counts) if n_stored is None else 2 * n_stored
    cell_bytes = min(n_cells, CELLS_PER_PASS) * _CELL_BYTES + len(bins.counts) * _FEATURE_BYTES
    node_bytes = 4 * rules.most_leaves(n_rows) * node_bytes_of(bins)
    return row_bytes + cell_bytes + node_bytes + _SCAN_HISTOGRAMS * histogram_bytes(bins)


class NumpySession(NumpyRows):
    """See `gputrees.backends.session.Session`."""

    rounds_at_once, refits_leaves = 1, False

    def __init__(
        self, data: BinnedRows, examples: Examples, rules: BoostRules, spare_bytes: int
    ) -> None:
        super().__init__(data, examples, rules)
        most_leaves = rules.most_leaves(len(examples))
        width = most_leaves if rules.max_leaves == UNLIMITED_LEAVES else 1
        self.waves = Waves.within(spare_bytes, data.bins, most_leaves, width)

    def grow(self, tree: int) -> GrownTree:
        return grow_in_steps(
            self, tree, self.rules, self.waves, Scanner(self.data.bins, self.rules)
        )

    def boost(self, rounds: range, with_losses: bool) -> tuple[list[GrownTree], None]:
        return boost_in_steps(self, rounds, self.rules), None
