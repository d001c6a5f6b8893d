"""How wrong predictions are: with a column shuffled, and as members are added."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from gputrees.arithmetic.hashing import SHUFFLE
from gputrees.arithmetic.sampling import draw_distinct_rows
from gputrees.arrays import Array, on_device, spans, to_host
from gputrees.backends.protocol import Backend
from gputrees.builder.predict import map_rows, placed_forest
from gputrees.data.table import Table
from gputrees.model.forest import Forest, features_of
from gputrees.model.trees import Trees

# The same on every backend, because values are shuffled within a block.
_CELLS_PER_BLOCK = 2**24


@dataclass(frozen=True)
class Truth:
    """A target, and how to judge scores against it."""

    #: (rows, outputs): class numbers, or values.
    encoded: Array
    #: Each output's columns among the scores; empty for regression.
    class_spans: list[slice]

    def __getitem__(self, rows: Array) -> "Truth":
        return Truth(self.encoded[rows], self.class_spans)

    def answers(self, scores: Array) -> Array:
        """(rows, outputs): the best class of each output, or the values as they are."""
        if not self.class_spans:
            return scores
        return np.column_stack([scores[:, span].argmax(axis=1) for span in self.class_spans])

    def mean_error(self, answers: Array) -> float:
        """The share of wrong classes, or the mean squared error, the same on every backend."""
        if self.class_spans:
            return int((answers != self.encoded).sum()) / answers.size
        residuals = answers - self.encoded
        squares = residuals * residuals
        unit = float(squares.max()) * 2.0 ** (squares.size.bit_length() - 62) or 1.0
        return int((squares / unit).astype(np.int64).sum()) * unit / squares.size


def permutation_rises(
    backend: Backend,
    model: Trees,
    leaf_values: Array,
    table: Table,
    truth: Truth,
    masks: Iterable[np.ndarray],
    keys: np.ndarray,
) -> np.ndarray:
    """float64 (features, trees): how far each tree's error rises when a column is shuffled.

    A tree is judged on the rows in its mask, and shuffles by its key. One with no rows is left out.
    """
    forest, first_leaves = placed_forest(backend, model), model.grown.leaf_offsets.tolist()
    n_features, rises = len(table.schema), []
    for number, (mask, key) in enumerate(zip(masks, keys[:, None], strict=True)):
        rows, one = np.flatnonzero(mask), slice(number, number + 1)
        if not len(rows):
            continue
        rows = rows[draw_distinct_rows(np, key, len(rows), len(rows), None, SHUFFLE)[0]]
        answers = truth.answers(leaf_values[first_leaves[number] : first_leaves[number + 1]])
        tested = np.unique(features_of(model.forest[one].splits)).tolist()
        rise = np.zeros(n_features)
        for part in spans(len(rows), _CELLS_PER_BLOCK // n_features):
            block = _copy_of_rows(backend, table, rows[part])
            known = Truth(backend.asarray(truth.encoded[rows[part]]), truth.class_spans)
            errors = _errors_by_shuffle(backend, forest[one], answers, block, known, tested)
            rise[tested] += (errors[1:] - errors[0]) * (len(block) / len(rows))
        rises.append(rise)
    if not rises:
        raise ValueError("No tree left any row out of its sample, so there is nothing to test on.")
    return np.column_stack(rises)


def _copy_of_rows(backend: Backend, table: Table, rows: np.ndarray) -> Array:
    part = table.matrix[backend.asarray(rows) if on_device(table.matrix) else rows]
    block = map_rows(backend, Table(part, table.schema), lambda block: block)
    return backend.asarray(block)


def _errors_by_shuffle(
    backend: Backend, tree: Forest, answers: Array, block: Array, truth: Truth, features: list[int]
) -> np.ndarray:
    """The error on a block of rows in random order, and then with each feature shuffled."""

    def error() -> float:
        return truth.mean_error(answers.take(backend.apply(tree, block)[:, 0], axis=0))

    errors = [error()]
    for feature in features:
        column = block[:, feature].copy()
        block[:, feature] = backend.xp.roll(column, 1)
        errors.append(error())
        block[:, feature] = column
    return np.array(errors)


def running_means(
    member_scores: Iterable[Array], masks: Iterable[np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """After each member: the rows that some mask has held so far, and their mean scores."""
    total, count = np.zeros(()), np.zeros((), np.int64)
    for scores, mask in zip(member_scores, masks, strict=True):
        total, count = total + to_host(scores) * mask[:, None], count + mask
        rows = np.flatnonzero(count)
        yield rows, total[rows] / count[rows, None]
