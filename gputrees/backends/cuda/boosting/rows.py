"""The row side of a boosting session: its memory, its launches, and its steps one at a time."""

from typing import Any

import numpy as np

from gputrees.arithmetic.exact_sums import BUCKETS
from gputrees.arithmetic.newton import GRADIENT_BITS, HESSIAN_BITS
from gputrees.arrays import Array, spans, to_host
from gputrees.backends.cuda.arguments import Int64, Struct
from gputrees.backends.cuda.boosting import records
from gputrees.backends.cuda.boosting.plan import SessionPlan, counting_struct, dense_counting
from gputrees.backends.cuda.boosting.records import GROWING, GROWN, LIST, NO_LIST, PROGRESS, ROUTE
from gputrees.backends.cuda.device import Device, Launch, groups_of
from gputrees.backends.cuda.problem import bins_struct, sparse_struct
from gputrees.backends.session import N_SUMS, BoosterParams, GradientScale
from gputrees.data.bins import BinnedRows
from gputrees.data.examples import Examples
from gputrees.objectives.base import SOFTMAX

_ROUTED_ROWS = 4  # as in kernels/boosting/route.cuh


class CudaRows:
    """See `gputrees.backends.session.Rows`. Each step sets the `Progress` that its kernels read."""

    def __init__(
        self,
        device: Device,
        data: BinnedRows,
        examples: Examples,
        params: BoosterParams,
        plan: SessionPlan,
    ) -> None:
        self.device, self.examples, self.params, self.plan = device, examples, params, plan
        self.kernels = device.kernels("boost")
        self.raw_predictions = device.xp.zeros((len(params.base), len(examples)))
        #: The structs that kernels take.
        self.rows_struct = _rows_struct(device, data, examples, params, self.raw_predictions)
        self.gradients = self.rows_struct["handed"]
        self.params_struct = records.params_struct(device, params)
        self.batch_struct = _batch_struct(device, data, plan)

        self.measuring = self.over_rows("measure_derivatives")
        self.starting_root = self.over_rows("init_root")
        self.counting = self._counting(data)
        self._categorical = data.bins.categorical
        self._n_nodes = 1

    def over_rows(self, name: str, *arguments: Any) -> Launch:
        """A launch of kernels/boosting/scores.cuh."""
        blocks = self.device.resident_blocks(len(self.examples))
        structs = self.rows_struct, self.params_struct, self.batch_struct
        return self.kernels.prepare(name, blocks, *structs, *arguments)

    def routing(self, routes: Array) -> Launch:
        """The launch that follows some `ROUTE` records."""
        n_tiles = groups_of(len(self.examples), _ROUTED_ROWS * self.device.tuning.threads)
        blocks = max(n_tiles, self.device.properties.multiprocessors)  # to clear histograms
        return self.kernels.prepare(
            "route_rows", blocks, self.rows_struct, self.batch_struct, routes
        )

    def _counting(self, data: BinnedRows) -> list[Launch]:
        device, prepare = self.device, self.kernels.prepare
        structs = self.rows_struct, self.batch_struct
        if data.is_sparse:
            blocks = device.resident_blocks()
            chunks = counting_struct(device.tuning, blocks)
            return [
                prepare("build_sparse_histograms", blocks, *structs, chunks),
                prepare("fill_default_bins", blocks, *structs),
            ]
        chunks, blocks, shared_bytes = dense_counting(device, len(self.examples), data.bins)
        shape = {"threads": device.tuning.large_threads, "shared_bytes": shared_bytes}
        return [prepare("build_histograms", blocks, *structs, chunks, **shape)]

    def set_progress(self, **fields: Any) -> None:
        """Replace the `PROGRESS` on the device. Other fields become zero, so a tree is waiting."""
        progress = np.zeros(1, PROGRESS)
        progress["extra_bits"] = self.params.extra_bits
        for name, value in fields.items():
            progress[name] = value
        self.batch_struct["progress"][...] = records.send(self.device, progress)

    def progress(self) -> np.void:
        """The `PROGRESS`, once all that was queued has run."""
        return records.fetch(self.batch_struct["progress"], PROGRESS)[0]

    def largest_derivatives(self, tree: int) -> tuple[float, float]:
        self.set_progress(tree=tree)
        self.measuring()
        gradient, hessian = self.progress()["bounds"].tolist()
        return gradient, hessian

    def init_root(self, tree: int, scale: GradientScale) -> np.ndarray:
        bounds = np.ldexp(scale, np.add([GRADIENT_BITS, HESSIAN_BITS], self.params.extra_bits))
        self.set_progress(tree=tree, bounds=bounds)
        self.starting_root()
        self._n_nodes = 1
        return self.progress()["root"].copy()

    def build_histograms(self, nodes: np.ndarray, onto: np.ndarray | None = None) -> np.ndarray:
        on_device = self.batch_struct["histograms"]
        shape = len(nodes), *on_device.shape[1:]
        histograms = np.zeros(shape, np.int64) if onto is None else onto
        for part in spans(len(nodes), self.plan.n_lists):
            self._list_rows(nodes[part])
            for launch in self.counting:
                launch()
            histograms[part] += to_host(on_device[: part.stop - part.start])
        return histograms

    def _list_rows(self, nodes: np.ndarray) -> None:
        """Only the tree side knows the nodes' sizes, and not on a shard, so this takes two passes.

        In the first, the lists all start at zero and overwrite each other, and only sizes count.
        """
        routes, lists = self._routes_that_stay(), np.zeros(len(nodes), LIST)
        routes["left_list"][nodes] = lists["histogram"] = np.arange(len(nodes))
        route = self.routing(records.send(self.device, routes))
        on_device = self.batch_struct["lists"][: len(nodes)]
        self.set_progress(phase=GROWING, n_lists=len(nodes), has_routes=True)
        if len(nodes) > 1:
            on_device[...] = records.send(self.device, lists)
            route()
            sizes = records.fetch(on_device, LIST)["size"]
            lists["start"] = np.cumsum(sizes) - sizes
        on_device[...] = records.send(self.device, lists)
        route()

    def partition(self, parents: np.ndarray, sets: np.ndarray) -> None:
        self._n_nodes = max(self._n_nodes, int(parents["child"].max(initial=-1)) + 2)
        routes = self._routes_that_stay()
        for name in ("feature", "cut", "missing_left", "child"):
            routes[name][parents["number"]] = parents[name]
        has_set = self._categorical[parents["feature"]]
        if has_set.any():
            self._sets = self.device.contiguous(sets, np.uint32)  # kept while routes point into it
            places = self._sets.data.ptr + sets[0].nbytes * np.flatnonzero(has_set)
            routes["set"][parents["number"][has_set]] = places
        self.set_progress(phase=GROWING, has_routes=True)
        self.routing(records.send(self.device, routes))()

    def _routes_that_stay(self) -> np.ndarray:
        routes = np.zeros(self._n_nodes, ROUTE)
        routes["left_list"] = routes["right_list"] = NO_LIST
        return routes

    def node_of_rows(self) -> Array:
        return self.rows_struct["nodes"]

    def add(self, tree: int, outputs: np.ndarray) -> None:
        self.set_progress(phase=GROWN, tree=tree)
        self.over_rows("add_outputs", self.device.contiguous(outputs, np.float64))()


def sum_losses(device: Device, examples: Examples, params: BoosterParams, raw: Array) -> Array:
    """See `Backend.sum_losses`."""
    exact_sums = device.xp.zeros((len(raw), 2, BUCKETS), np.int64)
    rows = _rows_struct(device, None, examples, params, raw)
    structs = rows, records.params_struct(device, params)
    blocks = device.resident_blocks(len(examples))
    device.kernels("boost").prepare("sum_stage_losses", blocks, *structs, len(raw), exact_sums)()
    return exact_sums


def _rows_struct(
    device: Device, data: BinnedRows | None, examples: Examples, params: BoosterParams, raw: Array
) -> Struct:
    """`Rows`. Rows that are only scored have no `data`, and no room for what a tree needs."""
    xp, weights, n_grown = device.xp, examples.weights, 0 if data is None else len(examples)
    return Struct(
        cells=None if data is None or data.is_sparse else device.contiguous(data.cells),
        sparse=sparse_struct(device, data and data.cells),
        targets=device.contiguous(examples.targets, np.float64),
        weights=None if weights is None else device.contiguous(weights, np.float64),
        roles=device.contiguous(examples.roles, np.uint8),
        raw_predictions=device.contiguous(raw),
        handed=xp.empty((2, *raw.shape)) if params.gradient_bytes else None,
        normalisers=xp.empty(n_grown) if params.objective.kernel == SOFTMAX else None,
        gpairs=None if params.is_wide else xp.empty((n_grown, 2), np.int32),
        wide_gpairs=xp.empty((n_grown, 2), np.int64) if params.is_wide else None,
        nodes=xp.empty(n_grown, np.int32),
        first_row=Int64(examples.first_row),
        count=Int64(len(examples)),
        n_features=len(data.bins.counts) if data else 0,
        cell_bytes=data.cells.dtype.itemsize if data else 0,
    )


def _batch_struct(device: Device, data: BinnedRows, plan: SessionPlan) -> Struct:
    bins = data.bins
    return Struct(
        progress=device.records(1, PROGRESS.itemsize),
        lists=device.records(plan.n_lists, LIST.itemsize),
        listed=device.xp.empty(len(data.cells), np.int32),
        histograms=device.xp.empty((plan.n_histograms, len(bins.upper), N_SUMS), np.int64),
        bins=bins_struct(device, bins),
        searched=device.contiguous(bins.searched, np.int32),
        n_bins=Int64(len(bins.upper)),
        n_searched=len(bins.searched),
        set_words=bins.set_words,
    )
