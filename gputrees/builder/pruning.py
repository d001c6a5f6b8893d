"""Cutting grown trees back. Each rule says which splits it wants; `Nodes` removes the rest."""

import heapq
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from gputrees.arrays import to_host
from gputrees.model.forest import Forest
from gputrees.model.nodes import NO_NODE, Nodes
from gputrees.model.task import Task

ROUNDING_SLACK = 1e-12  # so that a limit copied from a computed gain counts as equal to it


@dataclass(frozen=True)
class Pruning:
    """The limits that apply to whole trees, in the order that they are applied."""

    max_leaf_nodes: int | None = None
    chi2_alpha: float | None = None
    ccp_alpha: float = 0.0


def prune(forest: Forest, task: Task, pruning: Pruning) -> Forest:
    """Apply χ² pruning and then cost-complexity pruning, where they are asked for."""
    if pruning.chi2_alpha is not None:
        nodes = Nodes(forest.placed(to_host), task)
        is_significant = chi2_p_values(nodes) <= pruning.chi2_alpha
        forest = nodes.keep_splits(nodes.add_up(0, is_significant) > 0)
    if pruning.ccp_alpha:
        nodes = Nodes(forest.placed(to_host), task)
        forest = nodes.keep_splits(_pays_for_its_leaves(nodes, pruning.ccp_alpha))
    return forest


def chi2_p_values(nodes: Nodes) -> np.ndarray:
    """For each split, Pearson's test of children against classes, with weights as counts."""
    node = nodes.split_nodes
    statistic = np.zeros(len(node))
    for child in (node + 1, nodes.right[node]):
        for share in nodes.means.T:
            expected = np.where(share[node] > 0, share[node], 1.0)
            statistic += nodes.weight[child] * (share[child] - share[node]) ** 2 / expected
    freedom = np.count_nonzero(nodes.integer_weights[node], axis=1) - nodes.task.n_outputs
    return chdtrc(freedom, statistic)


def _pays_for_its_leaves(nodes: Nodes, alpha: float) -> np.ndarray:
    """Whether the best pruning of each node's subtree gains more than `alpha` a split."""
    profit = np.zeros(len(nodes))
    for node in reversed(nodes.levels):
        own = nodes.gain[node] / nodes.root_weight[node] - alpha * (1 + ROUNDING_SLACK)
        profit[node] = np.maximum(own + profit[node + 1] + profit[nodes.right[node]], 0.0)
    return profit > 0


def weakest_links(nodes: Nodes) -> tuple[np.ndarray, np.ndarray]:
    """One tree's cost-complexity path: each step's effective alpha, and the impurity after it."""
    gains = nodes.add_up(0.0, nodes.gain[nodes.split_nodes] / nodes.weight[0]).tolist()
    extents = 2 * nodes.add_up(0, 1) + 1
    sizes, parents = (extents // 2).tolist(), nodes.parent.tolist()
    is_gone = np.zeros(len(nodes), bool)
    leaves = nodes.leaf_nodes
    alphas, impurities = [0.0], [nodes.impurity[leaves] @ nodes.weight[leaves] / nodes.weight[0]]

    # Removing a weaker link only strengthens those above it, so a stale entry comes up early.
    queue = [(gains[node] / sizes[node], node, sizes[node]) for node in nodes.split_nodes.tolist()]
    heapq.heapify(queue)
    while queue:
        alpha, node, size = heapq.heappop(queue)
        if is_gone[node]:
            continue
        if size != sizes[node]:
            heapq.heappush(queue, (gains[node] / sizes[node], node, sizes[node]))
            continue
        gain = gains[node]
        is_gone[node : node + extents[node]] = True
        while (node := parents[node]) != NO_NODE:
            gains[node] -= gain
            sizes[node] -= size
        alphas.append(max(alpha, alphas[-1]))
        impurities.append(impurities[-1] + gain)
    return np.array(alphas), np.array(impurities)


def best_first(nodes: Nodes, max_leaves: int) -> tuple[np.ndarray, int]:
    """The splits that best-first growth makes, and the depth of the deepest node it weighs."""
    wanted, deepest = np.zeros(len(nodes), bool), 0
    for root in nodes.offsets[:-1].tolist():
        frontier: list[tuple[float, int]] = []
        arrivals: tuple[int, ...] = (root,)
        for _ in range(max_leaves - 1):
            deepest = max(deepest, int(nodes.depth[arrivals[0]]))
            for node in arrivals:
                if nodes.right[node] != NO_NODE:
                    heapq.heappush(frontier, (-float(nodes.gain[node]), node))
            if not frontier:
                break
            _, node = heapq.heappop(frontier)
            wanted[node] = True
            arrivals = (node + 1, int(nodes.right[node]))
    return wanted, deepest
