"""What a backend does, and what it is told. `backends/numpy` defines the right answers."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from gputrees.arithmetic.criteria import Criterion
from gputrees.arithmetic.elementary import exp
from gputrees.arrays import Array, to_host
from gputrees.backends import scores
from gputrees.backends.lambdas import lambdas
from gputrees.backends.session import UNLIMITED_LEAVES, BoosterParams, Session
from gputrees.backends.shared import SharedSession
from gputrees.data.bins import BinnedRows, BinnedShape, Bins, SortedColumns
from gputrees.data.examples import Examples
from gputrees.data.queries import Queries
from gputrees.data.targets import Targets
from gputrees.machine import free_host_bytes
from gputrees.model import combining
from gputrees.model.branches import Branches
from gputrees.model.forest import Forest
from gputrees.model.layout import Layout
from gputrees.model.record import Model, Record

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_SORTED_PIECES = 32


class BackendUnavailableError(RuntimeError):
    """A backend cannot run on this machine; the message says why, and what to install."""

    def __init__(self, message: str, *, hardware_present: bool = False) -> None:
        super().__init__(message)
        self.hardware_present = hardware_present


class TreeParams(NamedTuple):
    """How nodes are split: the same for every tree in a fit."""

    criterion: Criterion
    #: Features drawn at each node, at most as many as a tree may use.
    max_features: int
    max_depth: int
    #: Distinct rows that a node needs to be split; at least twice `min_leaf_rows`.
    min_split_rows: int
    min_leaf_rows: int
    #: The least weight of a leaf, and the least gain of a split, per unit of the root's weight.
    min_leaf_weight: float
    min_gain: float
    #: Try one random cut a feature, as extra trees do, rather than every cut.
    random_cuts: bool
    #: int8 (features,), on the host: +1 or −1 where the last channel's mean must rise or fall.
    monotonic: np.ndarray
    #: Trees grow best first to this many leaves: the highest gain is next, and then the leftmost.
    max_leaves: int = UNLIMITED_LEAVES

    def most_leaves(self, n_rows: int) -> int:
        """How many leaves a tree on `n_rows` rows can have."""
        room = max(n_rows // self.min_leaf_rows, 1)
        return min(room, 2 ** min(self.max_depth, 31), self.max_leaves)

    def is_best_first(self, n_rows: int) -> bool:
        """Whether `max_leaves` can stop a tree. If not, the order of the splits does not matter."""
        return self.max_leaves < self._replace(max_leaves=UNLIMITED_LEAVES).most_leaves(n_rows)


@dataclass(frozen=True)
class TreeBatch:
    """What sets each tree of a batch apart."""

    #: uint64 (trees,), on the host: the roots' keys.
    keys: np.ndarray
    #: (trees, rows), or (1, rows) for all of them, in the backend's memory. A row of weight zero
    #: is left out, and every tree has a row. int32 only where each tree's total fits int32.
    weights: Array
    #: float64 (trees,), on the host: passed on to the forest.
    weight_units: np.ndarray
    #: int32 (trees, allowed), on the host: the features that each tree may use, repeats allowed.
    #: Ascending where the cells are sparse. Trees that share their features share one row's memory.
    features: np.ndarray


class Workspace(NamedTuple):
    """The memory that `grow` needs beside its arguments, for planning batches."""

    fixed_bytes: int
    bytes_per_tree: int
    #: A batch larger than this is no faster.
    useful_trees: int


class Backend(Protocol):
    """The stages that touch every row. Per-row arrays are in the backend's own memory.

    A backend derives from this. The methods that have a body suit the host's memory, or are array
    code for any namespace, and a backend overrides those that it has a better way to do.
    """

    #: The value of `backend=` that selects it.
    name: str
    #: The backend and its device. What is cached in a backend's memory is keyed by this.
    place: tuple[str, int] = ("host", 0)
    #: The array namespace, for steps that are written once for all backends.
    xp: ModuleType = np
    #: How many bytes of raw input it likes to sort, bin or predict at a time.
    block_bytes: int = 16 * 2**20
    #: The same for input that `stream` brings from the host.
    transit_bytes: int = block_bytes

    def asarray(self, array: Array) -> Array:
        """A host array, or any library's device array, in this backend's memory."""
        return np.asarray(to_host(array))

    def persist(self, array: Array) -> Array:
        """`asarray` for what a model holds on to. Any thread or stream may use the result at once.

        It does not tie up working memory.
        """
        return self.asarray(array)

    def stream(self, blocks: Iterable[Array]) -> Generator[Array, None, None]:
        """`asarray` of each block in turn. A device fetches the next while one is in use."""
        yield from map(self.asarray, blocks)

    def fetch(self, results: Iterable[Array]) -> Iterator[np.ndarray]:
        """Each result on the host, to be copied from. A device computes the next meanwhile."""
        return iter(results)

    def device_lock(self) -> AbstractContextManager[object]:
        """Inside, a fit may use the free memory: other threads' fits on that device wait."""
        return nullcontext()

    def free_bytes(self) -> int:
        """How much of this backend's memory is free."""
        return free_host_bytes()

    def workspace(self, shape: BinnedShape, targets: Targets, params: TreeParams) -> Workspace:
        """An upper estimate of what growing trees takes."""

    def sort(self, block: Array) -> SortedColumns:
        """Sort each column of a float32 or float64 (rows, columns) block of any strides."""

    def bin(self, block: Array, bins: Bins, out: Array) -> None:
        """Write the bin of each cell of a float32 or float64 block, of any strides, to `out`.

        A value's bin is the first whose largest value is not below it, or else the last.
        """

    def draw_counts(
        self, keys: np.ndarray, n_rows: int, n_draws: int, cumulative: Array | None
    ) -> Array:
        """int32 (keys, rows): how often `arithmetic.sampling.draw_rows` picks each row."""

    def grow(
        self, data: BinnedRows, targets: Targets, batch: TreeBatch, params: TreeParams
    ) -> Forest:
        """Grow whole trees, with `leaf_weights` of the same type as the batch's weights."""

    def session_bytes(self, shape: BinnedShape, params: BoosterParams) -> int:
        """An upper estimate of the least that a session takes beside its arguments."""

    def open_session(
        self, data: BinnedRows, examples: Examples, params: BoosterParams, spare_bytes: int
    ) -> Session:
        """Start gradient boosting, with `spare_bytes` beyond `session_bytes` for histograms."""

    def sum_losses(self, examples: Examples, params: BoosterParams, raw: Array) -> Array:
        """`scores.sum_losses` of rows in the backend's memory, by the objective's kernel."""
        return scores.sum_losses(self.xp, examples, params, raw)

    def write_gradients(
        self, examples: Examples, params: BoosterParams, raw: Array, out: Array
    ) -> None:
        """`scores.write_gradients`, for an objective of one output that has a kernel."""
        scores.write_gradients(examples, params, raw, out)

    def shared_session(self, grower: Session, params: BoosterParams) -> SharedSession:
        """A session of shared trees, which `grower` grows."""
        return SharedSession(self.xp, grower, params)

    def lambdas(self, queries: Queries, scores: Array) -> Array:
        """float64 (2, rows): LambdaMART's gradients and hessians."""
        return lambdas(queries, scores)

    def exp(self, values: Array) -> Array:
        """The project's own exponential of a vector, which is most of the cost of Cox's loss."""
        return exp(values)

    def apply(self, layout: Layout, rows: Array | BinnedRows) -> Array:
        """int32 (rows, trees): the leaf that each row reaches, counted within its tree.

        Raw rows are float32 or float64 in C order, or else `SparseRows` of float64. A binned cell
        stands for its bin's largest value.
        """

    def accumulate(
        self,
        layout: Layout,
        leaf_values: Array,
        rows: Array,
        n_groups: int = 1,
        chosen: Array | None = None,
    ) -> Array:
        """float64 (rows, n_groups × width): zero plus the (leaves, width) values reached.

        Tree t adds to the columns of group t % n_groups, in tree order. Given uint8 (trees / 8,
        rows) `chosen`, it walks only the rows that have bit t % 8 of `chosen[t // 8]` set.
        """

    def scores(self, model: Model, sums: Array) -> Array:
        """The scores that follow from `accumulate`'s sums, which it may overwrite."""
        return combining.scores_of_sums(model, sums, combining.divisor(model))

    def link(self, model: Record, scores: Array) -> Array:
        """(rows, classes or outputs): the probabilities, or the values."""
        return combining.linked(model, scores)

    def best_classes(self, model: Record, scores: Array) -> Array:
        """int64 (rows, outputs): the number of each output's best class."""
        return combining.predicted(model, scores)

    def leaf_spans(self, forest: Forest) -> Array:
        """int64 (3, splits): where each split's left leaves start, its right ones start, and end.

        They index the leaf arrays of a forest that is in the backend's memory.
        """

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Each item's result, in order. Jobs of array operations run side by side if that pays."""
        return [job(item) for item in items]

    def shap(self, branches: Branches, rows: Array) -> Array:
        """float64 (rows, features, width): the Shapley values of raw rows, summed over the trees.

        Backends add in different orders, so they agree only to rounding.
        """


@runtime_checkable
class SortsPieces(Protocol):
    """A backend that sorts one piece of a table's rows while the next is on its way."""

    def sort_pieces(self, pieces: Iterable[Array], shape: tuple[int, int]) -> SortedColumns:
        """`sort` of the table whose rows are those of the pieces, in the backend's memory.

        There are at most `MOST_SORTED_PIECES`, and all but the last have the same size.
        """


@runtime_checkable
class BoostsStumps(Protocol):
    """A backend that runs many rounds of SAMME on stumps without returning to the builder."""

    def boost_stumps(
        self,
        data: BinnedRows,
        targets: Targets,
        batch: TreeBatch,
        params: TreeParams,
        learning_rate: float,
    ) -> tuple[Forest, np.ndarray]:
        """A round for each key, exactly as `builder.adaboost.rounds.samme_rounds` would do it.

        There is one output, `params.max_depth` is 1, and every round searches all the features,
        with no random cuts or constraints, in dense cells. `batch.weights` is int64 (1, rows), and
        is left as the round after the last would need it. Returns the trees, and their int64
        (rounds, 2) missed and hit weights on the host. Rounds after one that ends the boosting are
        void, or left out.
        """


@runtime_checkable
class WeighsErrors(Protocol):
    """A backend that has kernels for AdaBoost.R2's work on rows."""

    def weigh_errors(
        self, predicted: Array, truth: Array, weights: Array, loss: str
    ) -> tuple[float, Callable[[float], Array]]:
        """Exactly `builder.adaboost.rounds.weigh_errors`."""
