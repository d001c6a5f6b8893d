"""The nodes of one depth, across all the trees of a batch, and the rows in them."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from gputrees.data.targets import Targets

# The rows of a table of sums: two that every task has, then one for each channel.
ROWS = 0
WEIGHT = 1
FIRST_CHANNEL = 2


@dataclass(frozen=True)
class Entries:
    """One entry for each distinct row of each tree, in no particular order."""

    node: np.ndarray
    row: np.ndarray
    weight: np.ndarray

    def __getitem__(self, which: np.ndarray) -> "Entries":
        return Entries(self.node[which], self.row[which], self.weight[which])


@dataclass(frozen=True)
class Level:
    """Per-node arrays, and the entries, whose `node` indexes them."""

    tree: np.ndarray
    key: np.ndarray
    root_weight: np.ndarray  # float64
    bounds: np.ndarray  # (2, nodes): the least and the greatest mean that monotonicity allows
    sums: np.ndarray  # int64 (FIRST_CHANNEL + channels, nodes)
    entries: Entries

    def __len__(self) -> int:
        return len(self.tree)

    def __getitem__(self, kept: np.ndarray) -> "Level":
        """The nodes where the boolean `kept` is set, renumbered."""
        if kept.all():
            return self
        entries = self.entries[kept[self.entries.node]]
        renumbered = (np.cumsum(kept) - 1)[entries.node]
        return Level(
            self.tree[kept],
            self.key[kept],
            self.root_weight[kept],
            self.bounds[:, kept],
            self.sums[:, kept],
            Entries(renumbered, entries.row, entries.weight),
        )


def single_nodes(level: Level) -> list[Level]:
    """Each node as a level of its own."""
    entries = level.entries[np.argsort(level.entries.node, kind="stable")]
    ends, nodes = np.cumsum(level.sums[ROWS]), []
    for node, end in enumerate(ends):
        one, own = slice(node, node + 1), np.arange(end - level.sums[ROWS, node], end)
        facts = level.tree[one], level.key[one], level.root_weight[one], level.bounds[:, one]
        rows = Entries(np.zeros_like(own), entries.row[own], entries.weight[own])
        nodes.append(Level(*facts, level.sums[:, one], rows))
    return nodes


def joined(nodes: list[Level]) -> Level:
    """One level from some single nodes."""

    def join(name: str) -> np.ndarray:
        return np.concatenate(list(map(attrgetter(name), nodes)), axis=-1)

    sums = join("sums")
    node = np.repeat(np.arange(len(nodes)), sums[ROWS])
    entries = Entries(node, join("entries.row"), join("entries.weight"))
    return Level(join("tree"), join("key"), join("root_weight"), join("bounds"), sums, entries)


def add_up(entries: Entries, targets: Targets, group: np.ndarray, n_groups: int) -> np.ndarray:
    """The int64 sums of each group. `group` is (entries, k): an entry joins k groups."""
    sums = np.zeros((FIRST_CHANNEL + targets.n_channels, n_groups), np.int64)
    repeats, flat = group.shape[1], group.ravel()
    weight = np.repeat(entries.weight, repeats)
    sums[ROWS] = np.bincount(flat, minlength=n_groups)
    np.add.at(sums[WEIGHT], flat, weight)
    for labels in targets.labels[entries.row].T:
        first_sum = (FIRST_CHANNEL + labels.astype(np.int64)) * n_groups
        np.add.at(sums.reshape(-1), (first_sum[:, None] + group).ravel(), weight)
    for output, quantised in enumerate(targets.quantised[entries.row].T):
        weighted = quantised if targets.is_premultiplied else quantised * entries.weight
        np.add.at(sums[FIRST_CHANNEL + output], flat, np.repeat(weighted, repeats))
    return sums


def value_ranges(level: Level, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    """(outputs, nodes): the smallest and the largest target value in each node."""
    smallest = np.full((targets.n_outputs, len(level)), np.inf)
    largest = -smallest
    for output, values in enumerate(targets.values[level.entries.row].T):
        np.minimum.at(smallest[output], level.entries.node, values)
        np.maximum.at(largest[output], level.entries.node, values)
    return smallest, largest


def is_pure(level: Level, targets: Targets) -> np.ndarray:
    """Whether each node has only one class, or only one value, in every output."""
    if targets.n_classes:
        return np.count_nonzero(level.sums[FIRST_CHANNEL:], axis=0) == targets.n_outputs
    smallest, largest = value_ranges(level, targets)
    return (smallest == largest).all(axis=0)
