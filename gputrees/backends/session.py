"""What a backend does for gradient boosting. `backends/numpy/boosting` defines the right answers.

A *session* keeps the rows' scores, derivatives and order in the backend's memory for a whole fit.
Growing a tree has a row side (`RowSide`) and a tree side, which take turns on a *node batch*:

    row side                                  tree side
    largest_derivatives  -- two maxima -->    choose the scale
    init_root            -- four sums --->    make the root
    build_histograms     -- histograms -->    scan: each new node's best split
    partition            <-- nodes ------     select: which nodes to split next, and so on
    add                  <-- values -----     no node is left to split

All that leaves the row side is a sum of integers or a maximum, so the rows can be cut into shards
anywhere, and the answers of the shards combine into exactly those of the whole table.

Trees are numbered through the fit. Tree t adds to the scores of group t % groups, and its root's
key is that of `hashing.tree_keys`.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from gputrees.arithmetic.hashing import COLUMN_SAMPLE, draw, tree_keys
from gputrees.arithmetic.newton import GRADIENT_BITS, HESSIAN_BITS, unit_for
from gputrees.arrays import Array
from gputrees.data.bins import SET_WORD_BITS, Bins
from gputrees.data.examples import Examples
from gputrees.objectives.base import Objective

UNLIMITED_LEAVES = UNLIMITED_DEPTH = 2**31 - 1

#: The sums that a node has, and each bin of a histogram.
GRADIENT, HESSIAN, ROWS = range(3)
N_SUMS = 3
#: The root also has the sum of its rows' squared gradients.
SQUARES, N_ROOT_SUMS = 3, 4

#: A node of a growing tree, numbered in order of creation from the root's 0. It is laid out as a
#: C structure. Sums, values and gains are in the tree's `GradientScale`.
NODE = np.dtype(
    [
        ("key", np.uint64),
        ("gradient", np.int64),
        ("hessian", np.int64),
        ("rows", np.int64),  # those that are counted: in training, and in this tree's sample
        ("value", np.float64),
        ("low", np.float64),  # its value's bounds: the root's, and those of monotonic splits
        ("high", np.float64),
        # Its best split. The gain is zero, and the rest void, if it has none or is not scanned.
        ("gain", np.float64),
        ("left_gradient", np.int64),
        ("left_hessian", np.int64),
        ("left_rows", np.int64),
        ("threshold", np.float64),  # for a numeric feature
        ("charge", np.float64),  # the tree's `newton.level_charge`
        ("feature", np.int32),
        ("cut", np.int32),  # a numeric feature's last bin on the left of the threshold
        ("missing_left", np.int32),
        # Its place in the tree.
        ("number", np.int32),
        ("parent", np.int32),  # the root is its own
        ("depth", np.int32),
        ("child", np.int32),  # the left one, and the right is next; 0 until it is partitioned
        ("is_split", np.int32),  # a node that was partitioned ahead of its turn may stay a leaf
    ],
    align=True,
)


class BoosterParams(NamedTuple):
    """All that decides a booster's trees, beside the rows. It is on the host, and pickles."""

    seed: int
    #: int8 (features,): +1 or −1 where the score must rise or fall.
    monotonic: np.ndarray
    #: uint64 (features, words): a bit for each set of features that may interact. A feature is
    #: allowed if it has a bit in common with all the splits above. No words, for no constraint.
    interactions: np.ndarray
    #: int32 (features,): each one's column, if no path may test more than two columns; or empty.
    paired_columns: np.ndarray = np.zeros(0, np.int32)
    n_rounds: int = 100
    #: The share of the rows to hold out or, if it is an int, their number.
    held_out: float = 0
    max_bins: int = 256
    many_categories: str = "by_target"
    learning_rate: float = 0.1
    #: A tree counts a training row if `uniform(draw(root key, ROW_SAMPLE + row))` is under this.
    subsample: float = 1.0
    #: With a limit the tree grows best first: by gain, and then by the lower key.
    max_leaves: int = 31
    max_depth: int = UNLIMITED_DEPTH
    min_leaf_rows: int = 20
    #: The next four are in units of the weights. `train` may raise the least hessian of a leaf.
    min_leaf_hessian: float = 0.0
    #: A node is split only if that gains more than this.
    min_gain: float = 0.0
    #: The penalties on a leaf's absolute value, and on its square.
    l1: float = 0.0
    l2: float = 0.0
    #: A tree allows only this share of the features. See `drawn_features`.
    tree_feature_share: float = 1.0
    #: A node searches this share of its allowed features, rounded up: those of lowest priority.
    feature_share: float = 1.0

    #: A round is one tree, whose leaves hold a value for each output. See `backends.shared`.
    shared_trees: bool = False

    # `train` sets the rest from the objective and the rows.
    objective: Objective = Objective()
    #: float64 (groups,): a row's score is this plus the sum of its leaves' outputs, in tree order.
    base: np.ndarray = np.zeros(1)
    #: How many more bits than usual the derivatives have: more for the sake of light rows, or
    #: fewer where that does no harm.
    extra_bits: int = 0

    @property
    def is_wide(self) -> bool:
        """Whether a derivative needs more than 32 bits."""
        return self.extra_bits > 0

    @property
    def n_groups(self) -> int:
        """How many trees a round has."""
        return 1 if self.shared_trees else len(self.base)

    @property
    def for_growth(self) -> "BoosterParams":
        """Those of the session that grows the trees. A shared tree's is handed one output."""
        if not self.shared_trees:
            return self
        return self._replace(shared_trees=False, objective=Objective(), base=np.zeros(1), l1=0.0)

    @property
    def largest_step(self) -> float:
        """The bound on a node's value. Gains heed bounds only with `monotonic` or `l1`."""
        return self.objective.largest_step(self.learning_rate)

    @property
    def gradient_bytes(self) -> int:
        """What a session keeps for each row, of the gradients that it is handed."""
        return 16 * len(self.base) * (not self.objective.has_kernel)

    def drawn_features(self, trees: range) -> np.ndarray:
        """bool (trees, features): those that each tree allows, of all that `interactions` does."""
        return np.stack([self.features_of_root(key) for key in tree_keys(self.seed, trees)])

    def features_of_root(self, key: np.uint64) -> np.ndarray:
        """bool (features,): `drawn_features` of the tree whose root has this key."""
        is_drawn = self.interactions.any(axis=1) | (self.interactions.shape[1] == 0)
        if len(features := np.flatnonzero(is_drawn)):
            priorities = draw(key, COLUMN_SAMPLE + features.astype(np.uint64))
            last = math.ceil(self.tree_feature_share * len(features)) - 1
            is_drawn[features] = priorities <= np.partition(priorities, last)[last]
        return is_drawn

    def most_leaves(self, n_rows: int) -> int:
        """The most leaves that a tree on `n_rows` rows can have."""
        by_rows = max(n_rows // self.min_leaf_rows, 1)
        return min(self.max_leaves, 2 ** min(self.max_depth, 31), by_rows)


class GradientScale(NamedTuple):
    """What one integer of a tree's gradients, and of its hessians, stands for."""

    gradient: float
    hessian: float

    @classmethod
    def within(
        cls, gradient_bound: float, hessian_bound: float, extra_bits: int
    ) -> "GradientScale":
        """The finest units that suit derivatives of at most these sizes."""
        gradient = unit_for(gradient_bound, GRADIENT_BITS + extra_bits)
        return cls(gradient, unit_for(hessian_bound, HESSIAN_BITS + extra_bits))

    def outputs(self, values: np.ndarray, learning_rate: float) -> np.ndarray:
        """What nodes of these values add to a score."""
        return values * (self.gradient / self.hessian) * learning_rate


class GrownTree(NamedTuple):
    """A finished tree, on the host."""

    nodes: np.ndarray  #: NODE (nodes,)
    scale: GradientScale
    #: uint32 (nodes, `Bins.set_words`). For a split of a categorical feature, a bit for each bin
    #: that goes to the other side from the missing values. Void for other nodes.
    sets: np.ndarray

    def nearest_kept(self) -> np.ndarray:
        """For each node, itself; or the leaf above it, if it was made ahead and then not needed."""
        kept, parent = np.arange(len(self.nodes)), self.nodes["parent"]
        for node in np.flatnonzero(self.nodes["is_split"][parent] == 0):
            kept[node] = kept[parent[node]]
        return kept


class GrowthSchedule(NamedTuple):
    """The order and the batches in which a tree grows. It never changes the tree."""

    #: The most nodes that a batch splits. Best-first growth works ahead if it is more than one.
    width: int
    #: Keep each leaf's histogram, count only the smaller child, and subtract for the larger.
    #: Otherwise count both, and keep none.
    subtracts: bool

    @classmethod
    def within(cls, n_bytes: int, bins: Bins, most_leaves: int, width: int) -> "GrowthSchedule":
        """The fastest, up to `width`, whose histograms fit in `n_bytes`; at least two do."""
        n_histograms = n_bytes // histogram_bytes(bins)
        if n_histograms >= most_leaves:
            return cls(min(width, most_leaves), subtracts=True)
        return cls(max(min(width, n_histograms // 2), 1), subtracts=False)


def histogram_bytes(bins: Bins) -> int:
    """The size of one node's histogram."""
    return len(bins.upper) * N_SUMS * 8


def node_bytes_of(bins: Bins) -> int:
    """The size of one node's record and its set."""
    return NODE.itemsize + bins.set_words * SET_WORD_BITS // 8


def pack_set(members: np.ndarray, n_words: int) -> np.ndarray:
    """One of `GrownTree.sets`, from the numbers of its bins."""
    bits = np.zeros(n_words * SET_WORD_BITS, bool)
    bits[members] = True
    return np.packbits(bits, bitorder="little").view(np.uint32)


def unpack_set(words: np.ndarray) -> np.ndarray:
    """bool (..., bins): whether each bin is in a set, for any number of `GrownTree.sets`."""
    return np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little").view(bool)


class Scan(Protocol):
    """The costly step of the tree side."""

    set_words: int  #: as in `Bins`

    def __call__(
        self,
        nodes: np.ndarray,
        sets: np.ndarray,
        number: int,
        histogram: np.ndarray,
        scale: GradientScale,
    ) -> None:
        """Write one node's best split, if any has a gain, to a tree's `NODE` records and sets."""


class RowSide(Protocol):
    """The row side. Arguments and answers are on the host, unless they have an item a row."""

    def largest_derivatives(self, tree: int) -> tuple[float, float]:
        """The training rows' largest weighted |gradient| and hessian, or zeros if there are none.

        It is asked only if the objective has no `bounds`.
        """

    def init_root(self, tree: int, scale: GradientScale) -> np.ndarray:
        """Put every row in the root, with its derivatives. Returns the root's int64 (4,) sums.

        A weighted derivative is rounded to the nearest number of units, with ties to even, and a
        counted row's hessian is at least one. Other rows ride along, and add to no sum. All the
        trees of a round take their derivatives from the scores at the round's start.
        `SQUARES` follows `newton.squared_scale`, and is zero if no feature is categorical.
        """

    def build_histograms(self, nodes: np.ndarray) -> np.ndarray:
        """int64 (nodes, bins of all features, 3): the histograms of some numbered leaves."""

    def partition(self, parents: np.ndarray, sets: np.ndarray) -> None:
        """Send the rows of some leaves, given as `NODE` records and sets, to their children."""

    def add(self, tree: int, outputs: np.ndarray) -> None:
        """Add to each row's raw prediction the float64 (nodes,) output of its node."""


class Updater(Protocol):
    """What a fit needs of a `Session`, or of a cluster that stands in for one."""

    #: How many rounds it can be asked for at a time. A fit may ask for fewer.
    rounds_at_once: int
    #: Whether `boost` gives each leaf the objective's `quantile` of its residuals, if it has one.
    #: `builder.boosting.rounds` does that for other sessions, and defines the right answer.
    refits_leaves: bool

    def grow(self, tree: int) -> GrownTree:
        """Every step of a tree but `add`. Nodes may be numbered in any order, parents first."""

    def add(self, tree: int, outputs: np.ndarray) -> None:
        """See `RowSide`."""

    def set_learning_rate(self, learning_rate: float) -> None:
        """Change that parameter, between two rounds."""

    def boost(self, rounds: range, with_losses: bool) -> tuple[list[GrownTree], np.ndarray | None]:
        """`grow` and `add` for each tree of some rounds, with the outputs of the nodes' values.

        If asked, it also gives `scores.sum_losses` after each round, as (rounds, 2, BUCKETS).
        A session that takes one round at a time may give None, and leave them to its caller.
        """


class Session(RowSide, Updater, Protocol):
    """Both sides, for rows that one backend holds."""

    #: The rows, in the backend's memory.
    examples: Examples
    #: float64 (groups, rows), in the backend's memory: the sums of the trees so far. They start at
    #: zero, and may be written before the first step, to carry on from earlier trees.
    raw_predictions: Array
    #: float64 (2, groups, rows), in the backend's memory, if the objective has no kernel.
    #: Before each round, the caller writes the gradients and the hessians here, without weights.
    gradients: Array

    def build_histograms(self, nodes: np.ndarray, onto: np.ndarray | None = None) -> np.ndarray:
        """See `RowSide`. Shards add `onto` one array: fresh memory costs more than a small node."""

    def node_of_rows(self) -> Array:
        """int32 (rows,), in the backend's memory: the number of the node that each row is in."""
