"""Cutting grown trees back. Each rule says which splits it wants; `Nodes` removes the rest."""

import heapq
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from gputrees.arrays import spans, to_host
from gputrees.backends.protocol import Backend
from gputrees.model.forest import Forest, concatenate
from gputrees.model.nodes import NO_NODE, Nodes
from gputrees.model.task import Task

ROUNDING_SLACK = 1e-12  # so that a limit copied from a computed gain counts as equal to it
_ITEMS_PER_RUN = 2**18  # leaves × channels: long enough arrays that threads seldom need the GIL


@dataclass(frozen=True)
class Pruning:
    """The limits that apply to whole trees, in the order that they are applied."""

    chi2_alpha: float | None = None
    ccp_alpha: float = 0.0


def prune(backend: Backend, forest: Forest, task: Task, pruning: Pruning) -> Forest:
    """Apply χ² pruning and then cost-complexity pruning, where they are asked for, on the host."""
    if pruning.chi2_alpha is None and not pruning.ccp_alpha:
        return forest
    forest = forest.placed(to_host)

    def cut_back(trees: slice) -> Forest:
        run = forest[trees]
        if pruning.chi2_alpha is not None:
            nodes = Nodes(run, task)
            run = nodes.keep_splits(nodes.add_up(0, _is_significant(nodes, pruning.chi2_alpha)) > 0)
        if pruning.ccp_alpha:
            nodes = Nodes(run, task)
            run = nodes.keep_splits(_pays_for_its_leaves(nodes, pruning.ccp_alpha))
        return run

    n_items = forest.leaf_weights.size + forest.leaf_moments.size
    runs = spans(forest.n_trees, _ITEMS_PER_RUN * forest.n_trees // n_items)
    return concatenate(backend.map(cut_back, runs))


def _is_significant(nodes: Nodes, alpha: float) -> np.ndarray:
    """For each split, Pearson's test of children against classes, with weights as counts."""
    node = nodes.split_nodes
    children = [(child, nodes.weight[child]) for child in (node + 1, nodes.right[node])]
    statistic, freedom = np.zeros(len(node)), np.full(len(node), -nodes.task.n_outputs)
    for shares in nodes.means.T:
        share = shares[node]
        freedom += share > 0
        expected = np.where(share > 0, share, 1.0)
        for child, weight in children:
            statistic += weight * (shares[child] - share) ** 2 / expected
    critical = chdtri(np.arange(freedom.max(initial=0) + 1), alpha)
    return statistic >= critical[freedom] * (1 - ROUNDING_SLACK)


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
