"""The tree side of a boosting session: a tree that grows from histograms, and sees no rows."""

import numpy as np

from gputrees.arithmetic.hashing import CHILD, draw, tree_keys
from gputrees.arithmetic.newton import (
    gain_in_units,
    level_charge,
    node_value,
    shrunk,
    squared_scale,
)
from gputrees.backends.session import (
    NODE,
    UNLIMITED_LEAVES,
    BoosterParams,
    GradientScale,
    GrowthSchedule,
    Scan,
)

_SUMS = ("gradient", "hessian", "rows")


class TreeGrower:
    """Give `scan` the histograms of `pending`, and `select`; until that returns no nodes."""

    def __init__(
        self,
        tree: int,
        sums: np.ndarray,
        scale: GradientScale,
        params: BoosterParams,
        schedule: GrowthSchedule,
        scan: Scan,
    ) -> None:
        self.scale, self.params, self.schedule, self._scan = scale, params, schedule, scan
        self.nodes = root = np.zeros(1, NODE)
        root["key"] = tree_keys(params.seed, range(tree, tree + 1))
        root["gradient"], root["hessian"], root["rows"], squares = sums
        root["high"] = params.largest_step * (scale.hessian / scale.gradient)
        root["low"] = -root["high"]
        if root["rows"][0]:  # a sample can be empty
            root["value"] = self._values(root)
            factor = squared_scale(params.extra_bits)
            root["charge"] = level_charge(float(squares), float(root["hessian"][0]), factor)
        #: `GrownTree.sets`.
        self.sets = np.zeros((1, scan.set_words), np.uint32)
        #: The numbers of the nodes whose histograms the next `scan` needs.
        self.pending = np.flatnonzero(self._may_split(root))
        self._histograms: dict[int, np.ndarray] = {}  # those that will be subtracted from
        self._splits_left = params.max_leaves - 1
        self._min_gain = gain_in_units(params.min_gain, *scale)

    def scan(self, histograms: np.ndarray) -> None:
        """Find the best splits of the newest nodes."""
        for number, histogram in zip(self.pending.tolist(), histograms, strict=True):
            found = {number: histogram}
            if self.schedule.subtracts and number:
                parent = self.nodes[self.nodes["parent"][number]]
                sibling = int(2 * parent["child"] + 1 - number)
                found[sibling] = self._histograms.pop(parent["number"])
                found[sibling] -= histogram
            for node, sums in found.items():
                if self._may_split(self.nodes[node]):
                    self._scan(self.nodes, self.sets, node, sums, self.scale)
                if self.nodes["gain"][node] <= self._min_gain:
                    self.nodes["gain"][node] = 0.0
                if self.schedule.subtracts and self.nodes["gain"][node] > 0:
                    self._histograms[node] = sums

    def select(self) -> np.ndarray:
        """Give children to the next batch of nodes, and return those nodes' records."""
        if self.params.max_leaves == UNLIMITED_LEAVES:
            is_waiting = (self.nodes["gain"] > 0) & (self.nodes["child"] == 0)
            batch = np.flatnonzero(is_waiting)[: self.schedule.width]
            self.nodes["is_split"][batch] = True
        else:
            batch = self._best_first()
        self.nodes["child"][batch] = len(self.nodes) + 2 * np.arange(len(batch))
        children = self._children(self.nodes[batch])
        self.nodes = np.concatenate([self.nodes, children.ravel()], dtype=NODE)
        self.sets = np.pad(self.sets, ((0, children.size), (0, 0)))

        is_wanted = self._may_split(children) & (self._splits_left > 1)
        if self.schedule.subtracts:
            is_smaller = np.arange(2) == children["rows"].argmin(axis=1)[:, None]
            is_wanted = is_smaller & is_wanted.any(axis=1, keepdims=True)
        self.pending = children["number"][is_wanted]
        return self.nodes[batch]

    def _best_first(self) -> np.ndarray:
        """Split leaves in order of gain while their children are known. Returns the next batch.

        That is the leaf whose turn it is, and then the nodes whose turn is likeliest to come.
        """
        nodes = self.nodes
        ranked = np.lexsort((nodes["key"], -nodes["gain"]))[: np.count_nonzero(nodes["gain"])]
        while self._splits_left and len(ranked := ranked[nodes["is_split"][ranked] == 0]):
            is_leaf = (nodes["is_split"][nodes["parent"][ranked]] == 1) | (ranked == 0)
            best = ranked[is_leaf][0]
            if not nodes["child"][best]:
                likely = ranked[ranked != best][: self._splits_left - 1]
                return np.append(best, likely[nodes["child"][likely] == 0])[: self.schedule.width]
            nodes["is_split"][best] = True
            self._splits_left -= 1
        return ranked[:0]

    def _children(self, parents: np.ndarray) -> np.ndarray:
        """NODE (parents, 2)."""
        children = np.zeros((len(parents), 2), NODE)
        left, right, parent = children[:, 0], children[:, 1], parents[:, None]
        children["key"] = draw(parent["key"], CHILD + np.arange(2, dtype=np.uint64))
        children["number"], children["parent"] = parent["child"] + np.arange(2), parent["number"]
        children["depth"], children["charge"] = parent["depth"] + 1, parent["charge"]
        for name in _SUMS:
            left[name] = parents[f"left_{name}"]
            right[name] = parents[name] - left[name]
        children["low"], children["high"] = parent["low"], parent["high"]
        children["value"] = self._values(children)

        # A monotonic split puts a wall between its children, midway between their values.
        direction = self.params.monotonic[parents["feature"]]
        wall = (left["value"] + right["value"]) * 0.5
        for child, side in ((left, -1), (right, 1)):
            child["low"] = np.where(direction == side, wall, child["low"])
            child["high"] = np.where(direction == -side, wall, child["high"])
        return children

    def _values(self, nodes: np.ndarray) -> np.ndarray:
        gradient, hessian = nodes["gradient"].astype(float), nodes["hessian"].astype(float)
        l1, l2 = self.params.l1 / self.scale.gradient, self.params.l2 / self.scale.hessian
        return node_value(shrunk(gradient, l1), hessian, l2, nodes["low"], nodes["high"])

    def _may_split(self, nodes: np.ndarray) -> np.ndarray:
        has_rows = nodes["rows"] >= 2 * self.params.min_leaf_rows
        return has_rows & (nodes["depth"] < self.params.max_depth)
