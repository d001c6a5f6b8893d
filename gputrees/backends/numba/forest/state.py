"""What the growing kernels read and write. Arrays are flat there; their shapes are stated here."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.arithmetic.criteria import QUADRATIC
from gputrees.backends.numba.compiler import inlined
from gputrees.backends.numba.lanes import WIDTH
from gputrees.backends.numba.memory import Pointer
from gputrees.backends.numba.sparse import Lists, SparseCells
from gputrees.backends.protocol import TreeParams
from gputrees.data.bins import MAX_SUBSET_LEVELS, BinnedRows, Bins
from gputrees.data.targets import Targets

# An entry is one distinct row of one tree, as three integers of the type that sums have.
ENTRY_ROW = 0
ENTRY_WEIGHT = 1
ENTRY_TARGET = 2  # the first output's sum number (for a class) or its weighted target
ENTRY_SIZE = 3
PREFETCH_ROWS = 48  # how far ahead loops over entries look; the buffers end with as many spare

FEW_ROWS = 48  # up to this many rows, comparing every pair beats scanning every bin
PAIRWISE_ROWS = 128  # with many classes and bins, it does so up to this many
_TABLE_BYTES = 2**19  # the histograms of one pass over a node's rows stay in the L2 cache
CACHE_LINE = 64

ROWS, WEIGHT, FIRST_CHANNEL = 0, 1, 2  # the order of a node's sums

#: A node that waits to be split. Its entries are [begin, end) of buffer `depth % 2`.
PENDING = np.dtype(
    [
        ("begin", np.int64),
        ("end", np.int64),
        ("depth", np.int64),
        ("key", np.uint64),
        ("low", np.float64),  # the bounds that monotonicity puts on its means
        ("high", np.float64),
        ("parent", np.int64),  # for a right child, the split whose `left_size` it settles; or −1
        ("parent_gain", np.float64),  # for a right child
    ]
)


class Problem(NamedTuple):
    """What all the trees of a batch share."""

    cells: Pointer  # (rows, n_features); empty if there are `sparse` ones
    sparse: Any  # `SparseCells` or None, and the kernels are compiled apart for each
    n_features: int
    lower: Pointer  # as in `Bins`, like the next five
    upper: Pointer
    bin_starts: Pointer
    bin_width: int
    bin_counts: Pointer
    categorical: Pointer
    labels: Pointer  # (rows, n_outputs), like the next two
    values: Pointer
    quantised: Pointer
    centres: Pointer
    unit: float
    is_premultiplied: bool
    # These two are None or True, so that the kernels are compiled apart for each.
    regression: bool | None
    extras: bool | None
    n_outputs: int
    n_sums: int
    first_output_end: int  # the first output's channels are the sums from FIRST_CHANNEL to this
    params: TreeParams

    @classmethod
    def of(cls, data: BinnedRows, targets: Targets, params: TreeParams) -> "Problem":
        """Flatten the arguments of `Backend.grow`."""
        bins, is_regression = data.bins, not targets.n_classes
        has_limits = (
            params.min_leaf_rows > 1 or params.min_leaf_weight > 0 or params.monotonic.any()
        )
        is_usual = params.criterion.formula == QUADRATIC and not params.criterion.needs_positive
        has_options = not is_usual or params.random_cuts or bins.categorical.any()
        # With sparse cells, the time goes elsewhere, and a leaner kernel is not worth compiling.
        extras = bool(has_limits or has_options or targets.n_outputs > 1 or data.is_sparse)
        return cls(
            cells=constant(np.empty(0, data.cells.dtype) if data.is_sparse else data.cells),
            sparse=SparseCells.of(data.cells) if data.is_sparse else None,
            n_features=data.cells.shape[1],
            lower=constant(bins.lower),
            upper=constant(bins.upper),
            bin_starts=constant(bins.starts),
            bin_width=bins.width,
            bin_counts=constant(bins.counts),
            categorical=constant(bins.categorical.view(np.uint8)),
            labels=constant(targets.labels),
            values=constant(targets.values),
            quantised=constant(targets.quantised),
            centres=constant(targets.centres),
            unit=float(targets.unit),
            is_premultiplied=bool(targets.is_premultiplied),
            regression=is_regression or None,
            extras=extras or None,
            n_outputs=targets.n_outputs,
            n_sums=FIRST_CHANNEL + targets.n_channels,
            first_output_end=FIRST_CHANNEL + (1 if is_regression else targets.n_classes[0]),
            params=params._replace(monotonic=constant(params.monotonic)),
        )


class Tree(NamedTuple):
    """One tree's rows and limits."""

    entries: Pointer  # (2, n_entries, ENTRY_SIZE): a node's children go to the other buffer
    n_entries: int
    allowed: Pointer  # (n_allowed,) features
    n_allowed: int
    is_allowed: Any  # (n_features,) flags where the cells are sparse, or None
    min_leaf_weight: float
    min_gain: float


class Scratch(NamedTuple):
    """One thread's working memory. A *slot* holds one feature of the node being searched."""

    table: Pointer  # (n_slots, n_sums, stride): histograms, and then each candidate's left sums
    n_slots: int
    stride: int
    gains: Pointer  # (n_slots, 2, stride): with any missing values on the left, and on the right
    row_bins: Pointer  # (n_slots, stride): the bins of a small node's rows
    members: Pointer  # (n_sums, PAIRWISE_ROWS): which of those rows add to each sum
    member_addends: Pointer  # (n_sums, PAIRWISE_ROWS): and how much
    member_counts: Pointer  # (n_sums,)
    squares: Pointer  # (stride,): Σ left², over the classes, for the slot being scanned
    products: Pointer  # (stride,): Σ left × total
    total_squares: Pointer  # (1,): Σ total²
    counting: Pointer  # (stride,): 0, 1, 2, …
    category_order: Pointer  # (n_slots, 1 + MAX_SUBSET_LEVELS): the bin at each rank
    category_means: Pointer
    spare: Pointer  # (1 + MAX_SUBSET_LEVELS,) sums
    totals: Pointer  # (n_sums,): the node's sums
    left_sums: Pointer  # (n_sums,): the left child's, for the best cut so far
    present: Pointer  # (n_sums,): the node's non-zero channels, then WEIGHT and ROWS if added up
    deck: Pointer  # (n_features,): 0, 1, 2, …, between shuffles
    swaps: Pointer  # (max_features,), like the next two
    drawn: Pointer
    group: Pointer
    lists: Any  # `Lists` where the cells are sparse, or None

    @classmethod
    def of(cls, problem: Problem, n_allowed: int, sum_dtype: np.dtype, n_slots: int) -> "Scratch":
        """Allocate it."""
        stride = table_stride(problem.bin_width)
        n_sums, k = problem.n_sums, problem.params.max_features
        n_ranks = 1 + MAX_SUBSET_LEVELS
        return cls(
            table=aligned(n_slots * n_sums * stride, sum_dtype),
            n_slots=n_slots,
            stride=stride,
            gains=aligned(n_slots * 2 * stride, np.dtype(np.float64)),
            row_bins=aligned(n_slots * stride, sum_dtype),
            members=np.empty(n_sums * PAIRWISE_ROWS, np.uint8),
            member_addends=np.empty(n_sums * PAIRWISE_ROWS, sum_dtype),
            member_counts=np.empty(n_sums, np.int64),
            squares=aligned(stride, sum_dtype),
            products=aligned(stride, sum_dtype),
            total_squares=np.empty(1),
            counting=np.arange(stride, dtype=sum_dtype),
            category_order=np.empty(n_slots * n_ranks, np.int64),
            category_means=np.empty(n_ranks),
            spare=np.empty(n_ranks, sum_dtype),
            totals=np.zeros(n_sums, sum_dtype),
            left_sums=np.zeros(n_sums, sum_dtype),
            present=np.empty(n_sums, np.int64),
            deck=np.arange(n_allowed),
            swaps=np.empty(k, np.int64),
            drawn=np.empty(k, np.int64),
            group=np.empty(k, np.int64),
            lists=problem.sparse and Lists.of(problem.sparse),
        )


class Node(NamedTuple):
    """The node being searched. Its sums are in the scratch space."""

    entries: Pointer  # (n_rows, ENTRY_SIZE)
    n_rows: int
    key: np.uint64
    low: float
    high: float
    n_channels: int  # how many channels `Scratch.present` lists
    n_added: int  # and how many sums


class Cut(NamedTuple):
    """A split, and how binned rows follow it."""

    gain: float
    feature: int
    last_left_bin: int
    missing_left: bool
    threshold: float
    categories: np.uint64


@inlined
def is_regression(problem: Problem) -> bool:
    """Whether the targets are values. It is known when the kernel is compiled."""
    return problem.regression is not None


@inlined
def has_extras(problem: Problem) -> bool:
    """False for one output, numeric features and default parameters, whose kernels are leaner."""
    return problem.extras is not None


@inlined
def formula_of(problem: Problem) -> int:
    """The criterion's formula."""
    return problem.params.criterion.formula if has_extras(problem) else QUADRATIC


@inlined
def output_count(problem: Problem) -> int:
    """The number of outputs."""
    return problem.n_outputs if has_extras(problem) else 1


@inlined
def term_count(problem: Problem) -> int:
    """How many sums each entry adds to: one for each output, then its weight, then its row."""
    counts_rows = has_extras(problem) and problem.params.min_leaf_rows > 1
    return output_count(problem) + is_regression(problem) + counts_rows


@inlined
def is_categorical(problem: Problem, feature: int) -> bool:
    """Whether a feature is split into subsets."""
    return has_extras(problem) and problem.categorical[feature] != 0


@inlined
def direction_of(problem: Problem, feature: int) -> int:
    """A feature's monotonic constraint."""
    return problem.params.monotonic[feature] if has_extras(problem) else 0


def table_stride(bin_width: int) -> int:
    """Room for any feature's candidates, in an odd number of vectors to spread cache sets."""
    return (-(-max(bin_width, FEW_ROWS) // WIDTH) | 1) * WIDTH


def slot_bytes(bins: Bins, targets: Targets) -> int:
    """The most that one slot takes."""
    return (FIRST_CHANNEL + targets.n_channels + 3) * table_stride(bins.width) * 8


def cached_slots(problem: Problem, sum_dtype: np.dtype) -> int:
    """How many features to search in one pass over a node's rows."""
    used_bytes = (problem.n_sums - 1) * table_stride(problem.bin_width) * sum_dtype.itemsize
    return min(max(_TABLE_BYTES // used_bytes, 1), problem.params.max_features)


def constant(array: np.ndarray) -> np.ndarray:
    """A flat, read-only view, so that one compiled kernel serves writable input and any other."""
    view = np.asarray(array).ravel()
    view.setflags(write=False)
    return view


def aligned(size: int, dtype: np.dtype) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    padded = np.empty(size + CACHE_LINE, dtype)
    start = -padded.ctypes.data % CACHE_LINE // dtype.itemsize
    return padded[start : start + size]
