"""The `Backend` protocol, on a GPU."""

import functools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np

from gputrees.arrays import Array
from gputrees.backends.cuda import allocation, binning
from gputrees.backends.cuda.arguments import Int64
from gputrees.backends.cuda.boosting.plan import session_bytes
from gputrees.backends.cuda.boosting.rows import sum_losses
from gputrees.backends.cuda.boosting.session import CudaSession
from gputrees.backends.cuda.device import Device
from gputrees.backends.cuda.forest import grow, plan, reweighting, stumps
from gputrees.backends.cuda.predict import shap, traverse
from gputrees.backends.cuda.predict.finish import finish
from gputrees.backends.cuda.transfer import download_each
from gputrees.backends.protocol import Item, Result, TreeBatch, TreeParams, Workspace
from gputrees.backends.session import BoosterParams, Session
from gputrees.data.bins import BinnedRows, Bins, SortedColumns
from gputrees.data.examples import Examples
from gputrees.data.targets import Targets
from gputrees.model.branches import Branches
from gputrees.model.combining import Finish
from gputrees.model.forest import Forest
from gputrees.model.layout import Layout
from gputrees.model.record import Model

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@contextmanager
def _explaining_memory(backend: "CudaBackend") -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        allocation.explain_if_out_of_memory(backend.device.driver, error)
        raise


def _explains_memory(
    method: Callable[Concatenate["CudaBackend", _Arguments], _Result],
) -> Callable[Concatenate["CudaBackend", _Arguments], _Result]:
    @functools.wraps(method)
    def guarded(
        self: "CudaBackend", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> _Result:
        with _explaining_memory(self):
            return method(self, *args, **kwargs)

    return guarded


class CudaBackend:
    """See `gputrees.backends.protocol.Backend`."""

    name = "cuda"
    block_bytes = 128 * 2**20

    def __init__(self, device: Device, n_threads: int = 1) -> None:
        self.device, self.xp, self._n_threads = device, device.xp, n_threads
        self.place = (self.name, device.driver.number)
        self.transit_bytes = device.tuning.transit_bytes

    @_explains_memory
    def asarray(self, array: Array) -> Array:
        return self.device.asarray(array, self._n_threads)

    @_explains_memory
    def persist(self, array: Array) -> Array:
        return self.device.persist(array, self._n_threads)

    def stream(self, blocks: Iterable[Array]) -> Generator[Array, None, None]:
        with _explaining_memory(self):
            yield from self.device.stream(blocks, self._n_threads)

    def fetch(self, results: Iterable[Array]) -> Iterator[np.ndarray]:
        return download_each(results, self.device.driver, 2 * self.transit_bytes)

    @contextmanager
    def device_lock(self) -> Iterator[None]:
        with self.device.turn, _explaining_memory(self):
            yield

    def free_bytes(self) -> int:
        with self.device.turn:  # what another fit takes during its turn is soon free again
            return allocation.free_bytes(self.device.driver)

    def workspace(
        self,
        n_rows: int,
        bins: Bins,
        targets: Targets,
        params: TreeParams,
        n_stored: int | None = None,
    ) -> Workspace:
        return plan.workspace(self.device, n_rows, bins, targets, params, n_stored is not None)

    @_explains_memory
    def sort(self, block: Array) -> SortedColumns:
        return binning.sort(self.device, [self.asarray(block)], block.shape)

    @_explains_memory
    def sort_pieces(self, pieces: Iterable[Array], shape: tuple[int, int]) -> SortedColumns:
        return binning.sort(self.device, pieces, shape)

    @_explains_memory
    def bin(self, block: Array, bins: Bins, out: Array) -> None:
        binning.bin_block(self.device, self.asarray(block), bins, out)

    @_explains_memory
    def draw_counts(
        self, keys: np.ndarray, n_rows: int, n_draws: int, cumulative: Array | None
    ) -> Array:
        device = self.device
        counts = self.xp.zeros((len(keys), n_rows), np.int32)
        running_sum = None if cumulative is None else device.contiguous(cumulative, np.int64)
        device.kernels("sampling").spread(
            "draw_counts",
            len(keys) * n_draws,
            *(device.contiguous(keys), len(keys), n_rows, Int64(n_draws), running_sum, counts),
        )
        return counts

    @_explains_memory
    def grow(
        self, data: BinnedRows, targets: Targets, batch: TreeBatch, params: TreeParams
    ) -> Forest:
        with self.device.turn:
            return grow.grow(self.device, data, targets, batch, params)

    @_explains_memory
    def boost_stumps(
        self,
        data: BinnedRows,
        targets: Targets,
        batch: TreeBatch,
        params: TreeParams,
        learning_rate: float,
    ) -> tuple[Forest, np.ndarray]:
        with self.device.turn:
            return stumps.boost_stumps(self.device, data, targets, batch, params, learning_rate)

    @_explains_memory
    def weigh_errors(
        self, predicted: Array, truth: Array, weights: Array, loss: str
    ) -> tuple[float, Callable[[float], Array]]:
        return reweighting.weigh_errors(self.device, predicted, truth, weights, loss)

    def session_bytes(
        self, n_rows: int, bins: Bins, params: BoosterParams, n_stored: int | None = None
    ) -> int:
        return session_bytes(self.device.tuning, n_rows, bins, params)

    @_explains_memory
    def open_session(
        self, data: BinnedRows, examples: Examples, params: BoosterParams, spare_bytes: int
    ) -> Session:
        return CudaSession(self.device, data, examples, params, spare_bytes)

    @_explains_memory
    def sum_losses(self, examples: Examples, params: BoosterParams, sums: Array) -> Array:
        return sum_losses(self.device, examples, params, sums)

    @_explains_memory
    def apply(self, layout: Layout, rows: Array | BinnedRows) -> Array:
        return traverse.apply(self.device, layout, rows)

    @_explains_memory
    def accumulate(
        self,
        layout: Layout,
        leaf_values: Array,
        rows: Array,
        n_groups: int = 1,
        chosen: Array | None = None,
    ) -> Array:
        return traverse.accumulate(self.device, layout, leaf_values, rows, n_groups, chosen)

    @_explains_memory
    def finish(self, model: Model, sums: Array, step: Finish) -> Array:
        return finish(self.device, model, sums, step)

    @_explains_memory
    def leaf_spans(self, forest: Forest) -> Array:
        return traverse.leaf_spans(self.device, forest)

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return [job(item) for item in items]  # the device and the stream are this thread's

    @_explains_memory
    def shap(self, branches: Branches, rows: Array) -> Array:
        return shap.shap(self.device, branches, rows)
