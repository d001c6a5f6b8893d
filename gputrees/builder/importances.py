"""Impurity-based feature importances, worked out where the forest is."""

import numpy as np

from gputrees.backends.protocol import Backend
from gputrees.model.trees import Trees


def feature_importances(
    backend: Backend, trees: Trees, tree_weights: np.ndarray | None = None
) -> np.ndarray:
    """Each feature's share of the gain, averaged over trees; all zero if there is no gain."""
    return trees.importances(tree_weights)
