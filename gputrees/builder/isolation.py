"""Random trees as an isolation forest (Liu, Ting and Zhou, 2008)."""

from dataclasses import replace

import numpy as np

from gputrees.arithmetic.elementary import LN2, log
from gputrees.model.record import Model
from gputrees.model.trees import Trees


def as_isolation_forest(model: Model, sample_size: int) -> Model:
    """The model whose leaves hold path lengths, and whose output is 2^(−mean length / the usual).

    A path's length is the leaf's depth, plus what parting its rows would have added.
    """
    forest, usual = model.trees.forest, float(_usual_depth(np.array(sample_size)))
    depths = [run.depth[run.leaf_nodes] for _, run in model.trees.nodes_by_run()]
    lengths = np.concatenate(depths) + _usual_depth(forest.leaf_rows)
    if usual == 0:  # a sample of one row says nothing, which is a score of a half
        lengths, usual = np.ones_like(lengths), 1.0
    moments = np.column_stack([lengths, np.zeros_like(lengths)])
    trees = Trees(replace(forest, leaf_moments=moments), model.trees.task)
    return replace(model, trees=trees, link="exp", temperature=-usual / LN2)


def _usual_depth(n_rows: np.ndarray) -> np.ndarray:
    """The mean depth at which a random tree parts one row from `n_rows`."""
    others = np.maximum(n_rows - 1.0, 1.0)
    depth = 2.0 * (log(others) + np.euler_gamma) - 2.0 * others / (others + 1.0)
    return np.where(n_rows > 2, depth, n_rows - 1.0)
