"""The `Backend` protocol, on a GPU."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager

import numpy as np

from gputrees.arrays import Array
from gputrees.backends.cuda import allocation, binning
from gputrees.backends.cuda.arguments import Int64
from gputrees.backends.cuda.boosting.plan import session_bytes
from gputrees.backends.cuda.boosting.rows import sum_losses
from gputrees.backends.cuda.boosting.session import CudaSession
from gputrees.backends.cuda.device import Device
from gputrees.backends.cuda.forest import grow, plan, reweighting, stumps
from gputrees.backends.cuda.predict import finish, shap, traverse
from gputrees.backends.cuda.transfer import download_each
from gputrees.backends.protocol import Backend, TreeBatch, TreeParams, Workspace
from gputrees.backends.session import BoosterParams, Session
from gputrees.data.bins import BinnedRows, BinnedShape, Bins, SortedColumns
from gputrees.data.examples import Examples
from gputrees.data.targets import Targets
from gputrees.model.branches import Branches
from gputrees.model.forest import Forest
from gputrees.model.layout import Layout
from gputrees.model.record import Model, Record


class CudaBackend(Backend):
    """See `gputrees.backends.protocol.Backend`."""

    name = "cuda"
    block_bytes = 128 * 2**20

    def __init__(self, device: Device, n_threads: int = 1) -> None:
        self.device, self.xp, self._n_threads = device, device.xp, n_threads
        self.place = (self.name, device.driver.number)
        self.transit_bytes = device.tuning.transit_bytes

    def asarray(self, array: Array) -> Array:
        return self.device.asarray(array, self._n_threads)

    def persist(self, array: Array) -> Array:
        return self.device.persist(array, self._n_threads)

    def stream(self, blocks: Iterable[Array]) -> Generator[Array, None, None]:
        return self.device.stream(blocks, self._n_threads)

    def fetch(self, results: Iterable[Array]) -> Iterator[np.ndarray]:
        return download_each(results, self.device.driver, 2 * self.transit_bytes)

    def device_lock(self) -> AbstractContextManager[object]:
        return self.device.lock

    def free_bytes(self) -> int:
        with self.device.lock:  # what another fit takes under the lock is soon free again
            return allocation.free_bytes(self.device.driver)

    def workspace(self, shape: BinnedShape, targets: Targets, params: TreeParams) -> Workspace:
        n_rows, bins, n_stored = shape
        return plan.workspace(self.device, n_rows, bins, targets, params, n_stored is not None)

    def sort(self, block: Array) -> SortedColumns:
        return binning.sort(self.device, [self.asarray(block)], block.shape)

    def sort_pieces(self, pieces: Iterable[Array], shape: tuple[int, int]) -> SortedColumns:
        return binning.sort(self.device, pieces, shape)

    def bin(self, block: Array, bins: Bins, out: Array) -> None:
        binning.bin_block(self.device, self.asarray(block), bins, out)

    def draw_counts(
        self, keys: np.ndarray, n_rows: int, n_draws: int, cumulative: Array | None
    ) -> Array:
        device = self.device
        counts = self.xp.zeros((len(keys), n_rows), np.int32)
        searched = None if cumulative is None else device.contiguous(cumulative, np.int64)
        device.kernels("sampling").spread(
            "draw_counts",
            len(keys) * n_draws,
            *(device.contiguous(keys), len(keys), n_rows, Int64(n_draws), searched, counts),
        )
        return counts

    def grow(
        self, data: BinnedRows, targets: Targets, batch: TreeBatch, params: TreeParams
    ) -> Forest:
        with self.device.lock:
            return grow.grow(self.device, data, targets, batch, params)

    def boost_stumps(
        self,
        data: BinnedRows,
        targets: Targets,
        batch: TreeBatch,
        params: TreeParams,
        learning_rate: float,
    ) -> tuple[Forest, np.ndarray]:
        with self.device.lock:
            return stumps.boost_stumps(self.device, data, targets, batch, params, learning_rate)

    def weigh_errors(
        self, predicted: Array, truth: Array, weights: Array, loss: str
    ) -> tuple[float, Callable[[float], Array]]:
        return reweighting.weigh_errors(self.device, predicted, truth, weights, loss)

    def session_bytes(self, shape: BinnedShape, params: BoosterParams) -> int:
        return session_bytes(self.device.tuning, shape.n_rows, shape.bins, params)

    def open_session(
        self, data: BinnedRows, examples: Examples, params: BoosterParams, spare_bytes: int
    ) -> Session:
        return CudaSession(self.device, data, examples, params, spare_bytes)

    def sum_losses(self, examples: Examples, params: BoosterParams, raw: Array) -> Array:
        return sum_losses(self.device, examples, params, raw)

    def apply(self, layout: Layout, rows: Array | BinnedRows) -> Array:
        return traverse.apply(self.device, layout, rows)

    def accumulate(
        self,
        layout: Layout,
        leaf_values: Array,
        rows: Array,
        n_groups: int = 1,
        chosen: Array | None = None,
    ) -> Array:
        return traverse.accumulate(self.device, layout, leaf_values, rows, n_groups, chosen)

    def scores(self, model: Model, sums: Array) -> Array:
        return finish.scores_of_sums(self.device, model, sums)

    def link(self, model: Record, scores: Array) -> Array:
        return finish.link(self.device, model, scores)

    def best_classes(self, model: Record, scores: Array) -> Array:
        return finish.best_classes(self.device, model, scores)

    def leaf_spans(self, forest: Forest) -> Array:
        return traverse.leaf_spans(self.device, forest)

    def shap(self, branches: Branches, rows: Array) -> Array:
        return shap.shap(self.device, branches, rows)
