"""The `Backend` protocol, in NumPy."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import ModuleType

import numpy as np

from gputrees.arithmetic.sampling import draw_rows
from gputrees.arrays import Array, to_host
from gputrees.backends import scores
from gputrees.backends.numpy import binning
from gputrees.backends.numpy.boosting import session
from gputrees.backends.numpy.forest import grow, sparse
from gputrees.backends.numpy.forest.histogram import CELLS_PER_PASS
from gputrees.backends.numpy.predict import shap, traverse
from gputrees.backends.protocol import Item, Result, TreeParams, Workspace
from gputrees.data.bins import Bins
from gputrees.data.targets import Targets
from gputrees.machine import free_host_bytes
from gputrees.model.combining import Finish, divisor, scores_of_sums
from gputrees.model.record import Model


class HostMemory:
    """What the backends that run on the CPU have in common."""

    xp: ModuleType = np
    place = ("host", 0)
    block_bytes = transit_bytes = 16 * 2**20

    def asarray(self, array: Array) -> np.ndarray:
        return np.asarray(to_host(array))

    def persist(self, array: Array) -> Array:
        return self.asarray(array)

    def stream(self, blocks: Iterable[Array]) -> Generator[np.ndarray, None, None]:
        yield from map(self.asarray, blocks)

    def fetch(self, results: Iterable[Array]) -> Iterator[np.ndarray]:
        return iter(results)

    def device_lock(self) -> AbstractContextManager[object]:
        return nullcontext()

    def free_bytes(self) -> int:
        return free_host_bytes()

    def finish(self, model: Model, sums: np.ndarray, step: Finish) -> np.ndarray:
        return step(model, scores_of_sums(model, sums, divisor(model)))


class NumpyBackend(HostMemory):
    """See `gputrees.backends.protocol.Backend`."""

    name = "numpy"
    sort = staticmethod(binning.sort)
    bin = staticmethod(binning.bin_block)
    grow = staticmethod(grow.grow)
    session_bytes = staticmethod(session.session_bytes)
    open_session = staticmethod(session.NumpySession)
    sum_losses = staticmethod(partial(scores.sum_losses, np))
    apply = staticmethod(traverse.apply)
    accumulate = staticmethod(traverse.accumulate)
    leaf_spans = staticmethod(traverse.leaf_spans)
    shap = staticmethod(shap.shap)

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return [job(item) for item in items]

    def workspace(
        self,
        n_rows: int,
        bins: Bins,
        targets: Targets,
        params: TreeParams,
        n_stored: int | None = None,
    ) -> Workspace:
        entry_bytes, bin_bytes = 200, 48 * targets.n_channels
        cells_per_pass = CELLS_PER_PASS // (2 + targets.n_channels)
        cells_per_tree = max(n_rows, min(n_rows * params.max_features, cells_per_pass))
        # Classes take room only in occupied bins, and best first searches two nodes at a time.
        n_leaves = params.most_leaves(n_rows)
        n_searched = 2 if params.is_best_first(n_rows) else n_leaves
        n_occupied = (
            min(n_rows, n_searched * bins.width + n_leaves) if targets.n_classes else n_rows
        )
        most_occupied = max(n_occupied, min(n_occupied * params.max_features, cells_per_pass))
        n_listed = 0 if n_stored is None else max(n_stored + len(bins.counts), sparse.LISTED_CELLS)
        return Workspace(
            fixed_bytes=(cells_per_tree - n_rows) * entry_bytes
            + (most_occupied - n_occupied) * bin_bytes
            + n_listed * sparse.LISTED_CELL_BYTES,
            bytes_per_tree=n_rows * entry_bytes + n_occupied * bin_bytes,
            useful_trees=max(1, cells_per_pass // n_rows),
        )

    def draw_counts(
        self, keys: np.ndarray, n_rows: int, n_draws: int, cumulative: Array | None
    ) -> np.ndarray:
        samples = draw_rows(np, keys, n_rows, n_draws, cumulative)
        return np.array([np.bincount(rows, minlength=n_rows) for rows in samples], dtype=np.int32)
