"""The CPU backends reach cells past 2³², shown on a matrix whose pages are mostly never touched."""

import numpy as np
import pytest

from gputrees.arithmetic.criteria import CRITERIA
from gputrees.arithmetic.hashing import tree_keys
from gputrees.backends import select_backend
from gputrees.backends.protocol import TreeBatch, TreeParams
from gputrees.backends.session import UNLIMITED_DEPTH
from gputrees.data.bins import BinnedRows, make_bins
from gputrees.data.targets import class_targets
from gputrees.model.forest import features_of, thresholds_of

ROWS, FEATURES, USED_ROWS = 90_000, 50_000, 200


@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_the_last_rows_of_a_vast_matrix(tmp_path, name):
    assert (ROWS - USED_ROWS) * FEATURES > 2**32
    cells = np.memmap(tmp_path / "cells", np.uint8, "w+", shape=(ROWS, FEATURES))  # a sparse file
    labels = np.arange(ROWS) % 2
    cells[-USED_ROWS:, -1] = 1 + labels[-USED_ROWS:]
    bounds = np.tile([0.0, 1.0], (FEATURES, 1))
    data = BinnedRows(cells, make_bins(bounds, bounds, [0] * FEATURES))
    weights = (np.arange(ROWS) >= ROWS - USED_ROWS).astype(np.int32)[None]
    batch = TreeBatch(tree_keys(0, range(1)), weights, np.ones(1), np.int32([[FEATURES - 1]]))
    free = np.zeros(FEATURES, np.int8)
    params = TreeParams(CRITERIA["gini"], 1, UNLIMITED_DEPTH, 2, 1, 0.0, 0.0, False, free)

    forest = select_backend(name).grow(data, class_targets(labels[:, None], (2,)), batch, params)
    assert features_of(forest.splits).tolist() == [FEATURES - 1]
    assert np.float32(thresholds_of(forest.splits)).tolist() == [0.5]
    assert forest.leaf_weights.tolist() == [[100, 0], [0, 100]]
