"""What a session's kernels share, and its threads' barrier.

The rows are cut into *chunks*, which are runs that one thread derives, partitions and counts for
the whole fit. Thread t has chunks t, t + threads, and so on. It also has a run of the features,
whose counts it merges and scans. `histogram.py` has an exception for small leaves.
"""

from typing import Any, NamedTuple, TypeAlias

from gputrees.backends.numba.boosting.intrinsics import atomic_increment, atomic_load, yield_core
from gputrees.backends.numba.compiler import inlined
from gputrees.backends.numba.lanes import WIDTH
from gputrees.backends.numba.memory import Pointer, advance
from gputrees.backends.session import N_SUMS

#: A `NODE` record, in place.
Node: TypeAlias = Any

#: A `GradientScale`, as a plain tuple.
Scale: TypeAlias = tuple[float, float]

#: A chunk counts a bin in two words: the gradient, and the hessian above this many bits of rows.
ROW_BITS = 20
MOST_CHUNK_ROWS = 2**ROW_BITS - 1

AHEAD = 24  # rows between a prefetch and its use
TILE_FEATURES = 32  # their part of a table stays in the second-level cache
SPACING = 264  # room for a byte's bins, and a line more so that features start in other cache sets

#: Words of `Team.signals`, a cache line apart.
ARRIVALS, ABANDONED, N_SIGNALS = 0, 8, 16

_SPINS = 2**14  # some microseconds; a longer wait means that a thread may have no core


class Team(NamedTuple):
    """The threads that run a kernel together, which OpenMP calls a team."""

    size: int
    signals: Pointer  #: int64 (N_SIGNALS,)
    chunk_starts: Pointer  #: int64 (chunks + 1,)
    n_chunks: int
    feature_starts: Pointer  #: int64 (threads + 1,)


class Scores(NamedTuple):
    """What derivatives and losses come from. The fields follow `Examples` and `BoosterParams`."""

    n_rows: int
    n_groups: int
    targets: Pointer
    weights: Pointer
    is_weighted: bool
    roles: Pointer
    first_row: int
    seed: Any  #: uint64
    loss: int
    quantile: float
    smoothing: float
    delta: float
    power: float
    subsample: float
    base: Pointer
    raw_predictions: Pointer  #: float64 (groups, rows)
    handed: Pointer  #: `Session.gradients`
    normalisers: Pointer  #: float64 (rows,), for `SOFTMAX`: as at the round's start
    gpairs: Pointer  #: int32 (rows, 2): the gradient and hessian in units; zeros if not counted
    extra_bits: int
    #: With extra bits, these take the place of `gpairs`: int64 (2, rows, 2). Each row's gradient,
    #: and then its hessian, is beside a 1 if it is counted, so each is added as a pair is.
    wide_gpairs: Pointer
    has_sets: bool


class RowSets(NamedTuple):
    """The rows of each node of the growing tree, as in XGBoost's `RowSetCollection`."""

    #: int32 (rows + AHEAD,): each chunk's rows, leaf by leaf, ascending within a leaf.
    order: Pointer
    spare: Pointer  #: int32 (rows,)
    #: int32 (chunks, capacity, 2): where a node's rows start and end in `order`. A split has none.
    runs: Pointer
    capacity: int


class Cells(NamedTuple):
    """The binned rows, and the chunks' counts of them."""

    n_rows: int
    n_features: int
    by_row: Pointer  #: (rows, features), for counting
    #: For partitioning: a copy in column order or, if memory is short, the same cells as `by_row`.
    by_column: Pointer
    column_step: int
    row_step: int
    #: None; or else `SparseCells`, with `by_row` empty, and `by_column` room for one column.
    sparse: Any
    searched: Pointer  #: as in `Bins`
    n_searched: int
    bin_starts: Pointer  #: int64 (features + 1,)
    categorical: Pointer
    set_words: int
    is_wide: bool  #: whether the gradient pairs are
    #: int64 (chunks, table_size): two words for each bin. If wide, as many follow for the hessians.
    tables: Pointer
    table_size: int
    may_pack: bool  #: whether the cells are dense, and every feature's bins fit in `SPACING`
    extents: Pointer  #: int64 (chunks, N_EXTENTS): the bits that each chunk's gradient pairs use
    #: int64 (chunks, a tile's features, SPACING), of zeros: where packed pairs are added up.
    packed_sums: Pointer
    most_rows_by_feature: int  #: threads divide a leaf of up to so many rows by features


class Search(NamedTuple):
    """What finding splits takes. The first fields follow `Bins` and `BoosterParams`."""

    lower: Pointer
    upper: Pointer
    max_depth: int
    min_leaf_rows: int
    min_leaf_hessian: float
    min_gain: float
    l1: float
    l2: float
    largest_step: float
    feature_share: float
    monotonic: Pointer
    has_monotonic: bool
    interactions: Pointer
    n_words: int
    paired_columns: Pointer
    is_pairwise: bool
    #: int64 (slots, 3, stride): histograms, as running sums through each thread's features, which
    #: may wrap around. A gap of `WIDTH` items, whose last is zero, comes before each thread's.
    slots: Pointer
    n_slots: int
    stride: int


class Job(NamedTuple):
    """The trees to grow, and where the threads leave what others read."""

    first_tree: int
    n_trees: int
    is_best_first: bool
    #: The objective's `bounds`, or zeros.
    bounds: tuple[float, float]
    #: Whether to add each tree to the sums, and to sum the losses after each round.
    adds: bool
    with_losses: bool
    learning_rate: float
    #: uint8 (trees, features): `BoosterParams.drawn_features`. It is empty if all are drawn.
    drawn: Pointer
    n_drawable: int
    largest: Pointer  #: float64 (chunks, 2)
    root_sums: Pointer  #: int64 (trees, chunks, 4)
    proposals: Pointer  #: NODE (threads, 2), as bytes: each thread's best splits of two nodes
    proposed_sets: Pointer  #: uint32 (threads, 2, set_words)
    #: The results: NODE (trees, capacity) as bytes, how many of each are used, and their units.
    nodes: Pointer
    sizes: Pointer
    scale: Pointer
    sets: Pointer  #: uint32 (trees, capacity, set_words)
    exact_sums: Pointer  #: int64 (rounds, threads, 2, BUCKETS), of zeros


class Scratch(NamedTuple):
    """One thread's own. Each thread builds the same tree, so none has to wait for another's."""

    thread: int
    nodes: Pointer  #: NODE (capacity,), as bytes
    sets: Pointer  #: uint32 (capacity, set_words)
    slot_of: Pointer  #: int32 (capacity,): the slot of each leaf's histogram, if it is kept
    waiting: Pointer  #: int32 (capacity,): the leaves that have a split
    free_slots: Pointer  #: int32 (slots,)
    gains: Pointer  #: float64 (2, the widest feature's bins, padded)
    #: For sorting categories: float64 (bins,), int32 (2, bins), and int64 (3, bins) running sums.
    level_keys: Pointer
    level_bins: Pointer
    level_sums: Pointer
    level_stride: int  #: the bins of the widest categorical feature, padded
    is_drawn: Pointer  #: uint8 (features,): those that the tree allows
    priorities: Pointer  #: uint64 (features,)
    shared_sets: Pointer  #: uint64 (words,)
    pair: Pointer  #: int32 (2,): the columns that a node's path tests, or −1 for each that it lacks


@inlined
def own_chunks(team: Team, thread: int) -> range:
    """The chunks that a thread has."""
    return range(thread, team.n_chunks, team.size)


@inlined
def histogram_in(search: Search, slot: int, thread: int) -> Pointer:
    """Where a slot's bin 0 would be, as one thread sees it."""
    return advance(search.slots, slot * N_SUMS * search.stride + (thread + 1) * WIDTH)


@inlined
def barrier(team: Team) -> bool:
    """Wait until every thread has come this far. False if the fit is abandoned, as by Ctrl-C."""
    arrivals = advance(team.signals, ARRIVALS)
    everyone = (atomic_increment(arrivals) // team.size + 1) * team.size
    spins = 0
    while not atomic_load(advance(team.signals, ABANDONED)):
        if atomic_load(arrivals) >= everyone:
            return True
        spins += 1
        if spins > _SPINS:
            yield_core()
    return False
