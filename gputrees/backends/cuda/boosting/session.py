"""Both sides of a boosting session on the device, so that the host waits once in many trees."""

from collections.abc import Callable

import numpy as np

from gputrees.arithmetic.exact_sums import BUCKETS
from gputrees.arrays import spans, to_host
from gputrees.backends.cuda.arguments import Struct
from gputrees.backends.cuda.boosting import records
from gputrees.backends.cuda.boosting.plan import SessionPlan, long_features
from gputrees.backends.cuda.boosting.refit import refitting
from gputrees.backends.cuda.boosting.rows import CudaRows
from gputrees.backends.cuda.device import Device, Launch
from gputrees.backends.cuda.tuning import WARP_SIZE
from gputrees.backends.session import NODE, BoosterParams, GradientScale, GrownTree
from gputrees.data.bins import BinnedRows, Bins
from gputrees.data.examples import Examples

_MAX_SELECTING_THREADS = 512  # as in kernels/boosting/tree.cuh


class CudaSession(CudaRows):
    """See `gputrees.backends.session.Session`."""

    refits_leaves = True

    def __init__(
        self,
        device: Device,
        data: BinnedRows,
        examples: Examples,
        params: BoosterParams,
        spare_bytes: int,
    ) -> None:
        plan = SessionPlan.within(spare_bytes, device.tuning, len(examples), data.bins, params)
        super().__init__(device, data, examples, params, plan)
        self.rounds_at_once = max(plan.trees_at_once // len(params.base), 1)
        self._grower = grower = _grower_struct(device, data.bins, params, plan)
        self._exact_sums = device.xp.empty((plan.trees_at_once, 2, BUCKETS), np.int64)

        measures = params.objective.derivative_bounds is None
        structs = self.rows_struct, self.params_struct, self.batch_struct, grower
        start = self.kernels.prepare("start_tree", 1, *structs, threads=WARP_SIZE)
        self._sequences: dict[tuple[int, int], Callable[[], None]] = {}
        self._starting = [self.measuring] * measures + [self.starting_root, start]
        self._batch = [*self.counting, *self._searching(data.bins), self.routing(grower["routes"])]
        self._refitting = refitting(self, grower) if params.objective.leaf_quantiles() else []
        self._adding = self.over_rows("add_outputs", grower["outputs"])
        self._summing_losses = self.over_rows("sum_session_losses", self._exact_sums)
        self._ending = self.kernels.prepare(
            "end_tree", 1, self.batch_struct, grower, measures, threads=WARP_SIZE
        )
        #: How many batches are queued for a tree. It starts at those of a balanced one.
        self._n_batches = max((params.most_leaves(len(examples)) - 1).bit_length(), 1)

    def _searching(self, bins: Bins) -> list[Launch]:
        device, prepare, n_new = self.device, self.kernels.prepare, 2 * self.plan.schedule.width
        structs = self.params_struct, self.batch_struct, self._grower
        scanners = min(n_new * self.plan.n_runs, device.resident_blocks())
        threads = min(device.tuning.large_threads, _MAX_SELECTING_THREADS)
        limiting = [prepare("limit_features", n_new, *structs)] * (self.params.feature_share < 1)
        return [
            *limiting,
            prepare("scan_nodes", scanners, *structs),
            *self._sorting(bins),
            prepare("select_batch", 1, *structs, threads=threads),
        ]

    def _sorting(self, bins: Bins) -> list[Launch]:
        """The launch that scans long features, if there are any."""
        if not len(features := long_features(bins)):
            return []
        blocks = min(2 * self.plan.schedule.width * len(features), self.plan.n_sorters)
        most_levels = int(bins.counts[features].max())
        sorting = Struct(
            features=self.device.contiguous(features, np.int32),
            levels=self.device.records(blocks * most_levels, records.LEVEL_BYTES),
            n_features=len(features),
            most_levels=most_levels,
        )
        structs = self.params_struct, self.batch_struct, self._grower, sorting
        return [self.kernels.prepare("scan_long_features", blocks, *structs)]

    def grow(self, tree: int) -> GrownTree:
        return self._grow(range(tree, tree + 1), [])[0]

    def set_learning_rate(self, learning_rate: float) -> None:
        self.params = self.params._replace(learning_rate=learning_rate)
        # Prepared launches read this record each time, but a captured graph has copied it.
        self.params_struct.record["learning_rate"] = learning_rate
        self.params_struct.record["largest_step"] = self.params.largest_step
        self._sequences.clear()

    def boost(self, rounds: range, with_losses: bool) -> tuple[list[GrownTree], np.ndarray]:
        n_groups = len(self.params.base)
        numbers = range(rounds.start * n_groups, rounds.stop * n_groups)
        finishing = [*self._refitting, self._adding] + [self._summing_losses] * with_losses
        trees, exact_sums = [], np.zeros((len(rounds), 2, BUCKETS), np.int64)
        for part in spans(len(numbers), self.plan.trees_at_once):
            if with_losses:
                self._exact_sums.fill(0)
            trees += self._grow(numbers[part], finishing)
            first, end = part.start // n_groups, part.stop // n_groups
            if with_losses and end > first:
                last_of_first = (first + 1) * n_groups - 1 - part.start
                exact_sums[first:end] = to_host(
                    self._exact_sums[last_of_first::n_groups][: end - first]
                )
        return trees, exact_sums

    def _grow(self, trees: range, finishing: list[Launch]) -> list[GrownTree]:
        """Queue a tree's launches once for each tree, and again for those that are left over."""
        self.set_progress(tree=trees.start, bounds=self.params.objective.derivative_bounds or 0.0)
        if (drawn := self._grower["drawn"]) is not None:
            drawn[: len(trees)] = self.device.asarray(self.params.drawn_features(trees))
        n_finished = 0
        while n_finished < len(trees):
            queue_tree = self._sequence(finishing)
            for _ in range(len(trees) - n_finished):
                queue_tree()
            progress = self.progress()
            n_finished, self._n_batches = int(progress["n_finished"]), int(progress["most_batches"])
        return self._fetch(len(trees))

    def _sequence(self, finishing: list[Launch]) -> Callable[[], None]:
        """What queues the launches of one tree."""
        key = self._n_batches, len(finishing)
        if key not in self._sequences:
            launches = [*self._starting, *self._batch * self._n_batches, *finishing, self._ending]
            self._sequences[key] = self.device.sequence(launches)
        return self._sequences[key]

    def _fetch(self, n_trees: int) -> list[GrownTree]:
        summaries = records.fetch(self._grower["summaries"][:n_trees], records.SUMMARY)
        sizes = summaries["n_nodes"].tolist()
        nodes = records.fetch(self._grower["trees"][:n_trees, : max(sizes)], NODE)
        sets = np.zeros((*nodes.shape, 0), np.uint32)
        if self.batch_struct["set_words"]:
            sets = to_host(self._grower["tree_sets"][:n_trees, : max(sizes)])
        found = zip(nodes, sets, sizes, summaries["scale"].tolist(), strict=True)
        return [
            GrownTree(own[:n], GradientScale(*scale), words[:n]) for own, words, n, scale in found
        ]


def _grower_struct(device: Device, bins: Bins, params: BoosterParams, plan: SessionPlan) -> Struct:
    xp, n_nodes, (width, subtracts) = device.xp, plan.most_nodes, plan.schedule
    n_choices = plan.n_runs + len(long_features(bins))
    draws = params.tree_feature_share < 1
    return Struct(
        trees=xp.empty((plan.trees_at_once, n_nodes, NODE.itemsize), np.uint8),
        tree_sets=xp.empty((plan.trees_at_once, n_nodes, bins.set_words), np.uint32),
        summaries=device.records(plan.trees_at_once, records.SUMMARY.itemsize),
        drawn=xp.empty((plan.trees_at_once, len(bins.counts)), bool) if draws else None,
        routes=device.records(n_nodes, records.ROUTE.itemsize),
        searches=device.records(n_nodes, records.SEARCH_BYTES),
        shared_sets=xp.empty((n_nodes, params.interactions.shape[1]), np.uint64),
        outputs=xp.empty(n_nodes),
        leaves=xp.empty(n_nodes, np.int32),
        parents=xp.empty(width, np.int32),
        choices=device.records(2 * width * n_choices, records.CHOICE_BYTES),
        n_runs=plan.n_runs,
        n_choices=n_choices,
        most_nodes=n_nodes,
        width=width,
        subtracts=subtracts,
        max_splits=plan.max_splits,
    )
