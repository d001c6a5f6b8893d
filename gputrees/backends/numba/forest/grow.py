"""Sharing a batch of trees among threads.

With enough trees, each thread grows whole ones. With fewer, the threads share the rows of each
tree's first nodes, and then grow a subtree each.
"""

import math
import threading
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from gputrees.backends.numba.forest import best_first, subtree
from gputrees.backends.numba.forest.state import (
    ENTRY_SIZE,
    FIRST_CHANNEL,
    PENDING,
    PREFETCH_ROWS,
    Problem,
    Scratch,
    Tree,
    cached_slots,
    constant,
)
from gputrees.backends.numba.forest.subtree import Output, Progress
from gputrees.backends.numba.threads import Threads
from gputrees.backends.protocol import TreeBatch
from gputrees.model.forest import LEFT_SIZE_WORD, SPLIT_WORDS, Forest, offsets_of

SHARED_ROWS = 2**14  # a node with fewer rows than this is not worth sharing among threads
SHARED_TABLE_BYTES = 2**22  # each thread's copy of a shared node's histograms
_SUBTREES_PER_THREAD = 4  # evens out their sizes
_SHARED_LEVELS = 16  # a tree that is still lopsided by then is left to one thread
_SLACK = 32  # a buffer has one part in this many to spare, since samples differ in size
_CELLS_PER_CALL = 2**26  # about a tenth of a second, between looks for Ctrl-C


@dataclass
class _Part:
    """A subtree: its whole output, or else that of its first split, and its two children."""

    root: np.ndarray  # one PENDING record
    output: Output | None = None
    children: tuple["_Part", ...] = ()

    @property
    def n_rows(self) -> int:
        return int(self.root["end"] - self.root["begin"])

    def in_pre_order(self) -> list[Output]:
        assert self.output is not None
        if not self.children:
            return [self.output]
        left, right = (child.in_pre_order() for child in self.children)
        self.output.splits[0, LEFT_SIZE_WORD] = sum(len(output.splits) for output in left)
        return [self.output, *left, *right]


class Grower:
    """Grows the trees of one batch."""

    def __init__(self, problem: Problem, batch: TreeBatch, threads: Threads) -> None:
        self.problem, self.batch, self.threads = problem, batch, threads
        self.sum_dtype = np.dtype(np.int64 if problem.regression else batch.weights.dtype)
        self._buffers = threading.local()

    def grow(self) -> Forest:
        """The batch's forest."""
        numbers = range(len(self.batch.keys))
        if self.problem.params.is_best_first(self.batch.weights.shape[1]):
            trees = self.threads.map(self._grow_best_first, numbers)
        elif len(numbers) >= self.threads.count or self.batch.weights.shape[1] < SHARED_ROWS:
            trees = self.threads.map(self._grow_alone, numbers)
        else:
            trees = [self._grow_together(number) for number in numbers]
        sizes = np.array([sum(len(output.splits) for output in tree) for tree in trees])
        outputs = [output for tree in trees for output in tree]
        arrays = map(np.concatenate, zip(*outputs, strict=True))
        forest = Forest(offsets_of(sizes), self.batch.weight_units, *arrays)
        return replace(
            forest, leaf_weights=forest.leaf_weights.astype(self.batch.weights.dtype, copy=False)
        )

    def init_root(self, number: int) -> tuple[Tree, np.ndarray]:
        """A tree's entries and limits, and its root."""
        weights = constant(self.batch.weights[number % len(self.batch.weights)])
        n_entries, params = int(np.count_nonzero(weights)), self.problem.params
        entries = self._reused(
            "entries", ((2 * n_entries + PREFETCH_ROWS) * ENTRY_SIZE,), self.sum_dtype
        )
        subtree.list_entries(self.problem, weights, entries)
        weight = float(weights.sum(dtype=weights.dtype))
        allowed = constant(self.batch.features[number])
        limits = params.min_leaf_weight * weight, params.min_gain * weight
        root = np.array((0, n_entries, 0, self.batch.keys[number], -np.inf, np.inf, -1, 0), PENDING)
        is_allowed = None
        if self.problem.sparse:
            is_allowed = np.zeros(self.problem.n_features, np.uint8)
            is_allowed[allowed] = 1
        return Tree(entries, n_entries, allowed, len(allowed), is_allowed, *limits), root

    def scratch(self, n_slots: int = 0) -> Scratch:
        """Working memory for one thread; by default, with as many slots as the cache holds."""
        n_slots = n_slots or cached_slots(self.problem, self.sum_dtype)
        return Scratch.of(self.problem, self.batch.features.shape[1], self.sum_dtype, n_slots)

    def _grow_alone(self, number: int) -> list[Output]:
        tree, root = self.init_root(number)
        return self._finish(tree, _Part(root)).in_pre_order()

    def _grow_best_first(self, number: int) -> list[Output]:
        tree, root = self.init_root(number)
        output = self._output(self.problem.params.most_leaves(tree.n_entries))
        arrays = self.problem, tree, self._own_scratch(), output
        progress = best_first.grow(arrays, root, _visits_per_call(self.problem), self.threads)
        return [_trimmed(output, progress)]

    def _grow_together(self, number: int) -> list[Output]:
        tree, root = self.init_root(number)
        whole = _Part(root)
        small_enough = max(
            tree.n_entries // (_SUBTREES_PER_THREAD * self.threads.count), SHARED_ROWS
        )
        frontier = [whole]
        for _ in range(min(_SHARED_LEVELS, self.problem.params.max_depth)):
            large = [part for part in frontier if part.n_rows > small_enough]
            if len(large) >= self.threads.count:
                self.threads.map(lambda part: self._split_once(tree, part, None), large)
            else:
                for part in large:
                    self._split_once(tree, part, self._shared_histograms(tree, part))
            frontier = [part for part in frontier if part.n_rows <= small_enough]
            frontier += [child for part in large for child in part.children]
        frontier.sort(key=lambda part: -part.n_rows)
        self.threads.map(lambda part: self._finish(tree, part), frontier)
        return whole.in_pre_order()

    def _shared_histograms(self, tree: Tree, part: _Part) -> Scratch | None:
        """Scratch space with the histograms of a part's root, unless they are too large."""
        problem, root = self.problem, part.root
        if problem.sparse or not fits_shared_table(problem):
            return None
        first = int(root["depth"]) % 2 * tree.n_entries + int(root["begin"])

        def add_chunk(rows: slice) -> Scratch:
            scratch = self.scratch(problem.params.max_features)
            scratch.table[:] = 0
            key = np.uint64(root["key"])
            subtree.add_chunk(
                problem, tree, scratch, key, first + rows.start, rows.stop - rows.start
            )
            return scratch

        total, *others = self.threads.map(
            add_chunk, self.threads.chunks(part.n_rows, SHARED_ROWS // 2)
        )
        for other in others:
            total.table[:] += other.table
        return total

    def _split_once(self, tree: Tree, part: _Part, filled: Scratch | None) -> None:
        stack, output = np.repeat(part.root, 2), self._output(1)
        arrays = self.problem, tree, filled or self._own_scratch(), output
        sums, is_filled = self._sums(2), filled is not None
        progress = Progress(*subtree.grow_pending(arrays, stack, sums, Progress(), 1, is_filled))
        part.output = _trimmed(output, progress)
        stack["parent"] = -1
        part.children = tuple(_Part(root) for root in stack[: progress.n_pending][::-1])

    def _finish(self, tree: Tree, part: _Part) -> _Part:
        params = self.problem.params
        depth = min(params.max_depth - int(part.root["depth"]), part.n_rows)
        output = self._output(min(part.n_rows, 2 ** min(depth, 32)))
        stack = np.empty(depth + 2, PENDING)  # mostly untouched, like the output, and so unmapped
        stack[0], sums = part.root, self._sums(len(stack))
        arrays, progress = (self.problem, tree, self._own_scratch(), output), Progress()
        most_visits = _visits_per_call(self.problem)
        while progress.n_pending and not self.threads.is_stopping:
            counts = subtree.grow_pending(arrays, stack, sums, progress, most_visits, False)
            progress = Progress(*counts)
        part.output = _trimmed(output, progress)
        return part

    def _own_scratch(self) -> Scratch:
        if not hasattr(self._buffers, "scratch"):
            self._buffers.scratch = self.scratch()
        return self._buffers.scratch

    def _sums(self, n_nodes: int) -> np.ndarray:
        return np.empty((n_nodes, self.problem.n_sums), self.sum_dtype)

    def _output(self, n_leaves: int) -> Output:
        problem = self.problem
        n_weights = 1 if problem.regression else problem.n_sums - FIRST_CHANNEL
        n_moments = problem.n_outputs + 1 if problem.regression else 0
        return Output(
            self._reused("splits", (n_leaves, SPLIT_WORDS), np.int32),
            self._reused("rows", (n_leaves,), np.int32),
            self._reused("weights", (n_leaves, n_weights), self.sum_dtype),
            self._reused("moments", (n_leaves, n_moments), np.float64),
        )

    def _reused(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """This thread's array for one purpose. It spares each tree the page faults."""
        size, buffer = math.prod(shape), getattr(self._buffers, name, None)
        if buffer is None or len(buffer) < size:
            buffer = np.empty(size + size // _SLACK, dtype)
            setattr(self._buffers, name, buffer)
        return buffer[:size].reshape(shape)


def fits_shared_table(problem: Problem) -> bool:
    """Whether each thread can hold the histograms of all of a node's features."""
    return (
        problem.params.max_features * problem.n_sums * problem.bin_width * 8 <= SHARED_TABLE_BYTES
    )


def _visits_per_call(problem: Problem) -> int:
    row_cells = min(problem.params.max_features, _mean_row_cells(problem))
    return 1 + _CELLS_PER_CALL // (row_cells * problem.n_sums)


def _mean_row_cells(problem: Problem) -> int:
    return 1 + int(problem.sparse.mean_row_cells) if problem.sparse else problem.n_features


def _trimmed(output: Output, progress: Progress) -> Output:
    leaves = (array[: progress.n_leaves].copy() for array in output[1:])
    return Output(output.splits[: progress.n_splits].copy(), *leaves)
