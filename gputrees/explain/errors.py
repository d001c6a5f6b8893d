"""How wrong predictions are: with a column shuffled, and as members are added."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gputrees.arithmetic.hashing import SHUFFLE
from gputrees.arithmetic.sampling import draw_distinct_rows
from gputrees.arrays import Array, spans, to_host
from gputrees.backends.protocol import Backend
from gputrees.data.table import Table
from gputrees.explain.truth import GroundTruth
from gputrees.model.forest import features_of
from gputrees.model.record import Model
from gputrees.prediction.leaves import member_leaves, placed_forest

# The same on every backend, because values are shuffled within a block.
_CELLS_PER_BLOCK = 2**24


def permutation_rises(
    backend: Backend,
    model: Model,
    table: Table,
    truth: GroundTruth,
    masks: Iterable[np.ndarray],
    keys: np.ndarray,
) -> np.ndarray:
    """float64 (features, trees): how far each tree's error rises when a column is shuffled.

    A tree is scored on the rows in its mask, and shuffles by its key. One with no rows is left out.
    """
    forest, values = placed_forest(backend, model.trees), member_leaves(backend, model)
    first_leaves = model.trees.grown.leaf_offsets.tolist()
    n_features, rises = len(table.schema), []
    for number, (mask, key) in enumerate(zip(masks, keys[:, None], strict=True)):
        rows, one = np.flatnonzero(mask), slice(number, number + 1)
        if not len(rows):
            continue
        rows = rows[draw_distinct_rows(np, key, len(rows), len(rows), None, SHUFFLE)[0]]
        tree, predictions = forest[one], values[first_leaves[number] : first_leaves[number + 1]]
        tested = np.unique(features_of(model.trees.forest[one].splits))
        rise = np.zeros(n_features)
        for part in spans(len(rows), _CELLS_PER_BLOCK // n_features):
            block = backend.xp.ascontiguousarray(backend.asarray(table.take(rows[part]).block()))
            # Shuffling a constant changes nothing, and in a sparse block most columns are.
            varying = tested[to_host((block != block[:1]).any(axis=0))[tested]].tolist()
            known = replace(truth, encoded=backend.asarray(truth.encoded[rows[part]]))
            first, *others = (
                known.error(predictions.take(backend.apply(tree, shuffled)[:, 0], axis=0))
                for shuffled in _shuffles(backend, block, varying)
            )
            rise[varying] += (np.array(others) - first) * (len(block) / len(rows))
        rises.append(rise)
    if not rises:
        raise ValueError("No tree left any row out of its sample, so there is nothing to test on.")
    return np.column_stack(rises)


def _shuffles(backend: Backend, block: Array, features: list[int]) -> Iterator[Array]:
    """A block of rows in random order as it is, and then with each feature shuffled in place."""
    yield block
    for feature in features:
        column = block[:, feature].copy()
        block[:, feature] = backend.xp.roll(column, 1)
        yield block
        block[:, feature] = column


def running_errors(
    truth: GroundTruth, member_predictions: Iterable[Array], masks: Iterable[np.ndarray]
) -> Iterator[float]:
    """After each member: the error of the rows that some mask has held, by those members' mean."""
    total, count = np.zeros(()), np.zeros((), np.int64)
    for predictions, mask in zip(member_predictions, masks, strict=True):
        total, count = total + to_host(predictions) * mask[:, None], count + mask
        rows = np.flatnonzero(count)
        yield truth[rows].error(total[rows] / count[rows, None]) if len(rows) else np.nan
