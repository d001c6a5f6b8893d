"""A fitted forest, with everything that is derived from it and kept for the next call."""

import hashlib
import os
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np

from gputrees.arrays import Array, spans, to_host, working_on
from gputrees.model.forest import Forest, with_own_sets
from gputrees.model.nodes import Nodes
from gputrees.model.task import Task

T = TypeVar("T")

_ITEMS_PER_PASS = 2**20  # how many leaves × channels are spelled out as `Nodes` at a time


class Trees:
    """The forest stays where it was grown until the host needs it. Safe to share among threads."""

    def __init__(self, forest: Forest, task: Task) -> None:
        self.task = task
        self._given, self._process = forest, os.getpid()
        self._cache: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Trees, (self.forest, self.task)

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, remembered under `key`. Racing threads all get the first result."""
        if key not in self._cache:
            self._cache.setdefault(key, compute())
        return self._cache[key]

    @property
    def n_trees(self) -> int:
        """How many trees there are."""
        return self._given.n_trees

    @property
    def grown(self) -> Forest:
        """The forest in whichever memory it was given; a forked process has only the host's."""
        return self._given if self._process == os.getpid() else self.forest

    @property
    def forest(self) -> Forest:
        """The forest on the host."""
        return self.cached("host", lambda: self._given.placed(to_host))

    def nodes_by_run(self) -> Iterator[tuple[slice, Nodes]]:
        """Runs of trees with their `Nodes`, which take too much memory to build all at once."""
        forest = self.forest
        n_items = forest.leaf_weights.size + forest.leaf_moments.size
        for trees in spans(self.n_trees, _ITEMS_PER_PASS * self.n_trees // n_items):
            yield trees, Nodes(forest[trees], self.task)

    def leaf_values(self) -> Array:
        """float64 (leaves, channels): what each leaf predicts. It may be on a device."""
        if self.task.monotonic.any():
            return np.concatenate([run.values[run.leaf_nodes] for _, run in self.nodes_by_run()])
        weights = self.grown.leaf_weights
        with working_on(weights):
            if not self.task.n_classes:
                return self.grown.leaf_moments[:, :-1].copy()
            return weights / np.einsum("ij->i", weights[:, self.task.class_spans[0]])[:, None]

    def leaf_votes(self) -> Array:
        """`leaf_values`, with all of each output's share given to its first heaviest class."""
        shares = self.leaf_values() if self.task.monotonic.any() else self.grown.leaf_weights
        with working_on(shares):
            votes = np.zeros_like(shares, dtype=np.float64)
            for output in self.task.class_spans:
                winner = output.start + shares[:, output].argmax(axis=1)
                for channel in range(output.start, output.stop):
                    votes[:, channel] = winner == channel
        return votes

    def leaf_node_numbers(self) -> np.ndarray:
        """(leaves,): each leaf's node number within its tree."""
        return np.concatenate(
            [
                run.leaf_nodes - run.offsets[run.tree[run.leaf_nodes]]
                for _, run in self.nodes_by_run()
            ]
        )

    def fingerprint(self, *extras: np.ndarray) -> str:
        """A SHA-256 digest of the structure, the tests, the leaf values and any `extras`."""
        digest = hashlib.sha256()
        forest = with_own_sets(self.forest)
        tests = [forest.splits] if forest.sets is None else [forest.splits, forest.sets]
        for array in (forest.split_offsets, *tests, to_host(self.leaf_values()), *extras):
            digest.update(repr(array.shape).encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()
