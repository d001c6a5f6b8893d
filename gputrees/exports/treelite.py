"""Export to Treelite, through version 4 of its checkpoint format.

Its `ModelBuilder` takes several Python calls a node, and forests have millions of nodes. The
format, which is whole arrays, is in Treelite's manual under "Notes on Serialization".
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gputrees.exports.common import listed_codes, lists_right, refuse_large_integers
from gputrees.model import combining
from gputrees.model.forest import offsets_of
from gputrees.model.nodes import NO_NODE, Nodes
from gputrees.model.record import Model
from gputrees.model.tree import Tree
from gputrees.optional import require

treelite = require("treelite", extra="treelite")

_WRITER_VERSION = (4, 0, 0)
_FLOAT64 = 3
_BINARY_CLASSIFIER, _REGRESSOR, _CLASSIFIER = 0, 1, 2
_POSTPROCESSORS = {
    "exp": b"exponential",
    "logistic": b"sigmoid",
    "labels": b"sigmoid",
    "softmax": b"softmax",
}
_LEAF, _THRESHOLD_TEST, _CATEGORY_TEST = 0, 1, 2
_LESS_OR_EQUAL = 3
_ALL = -1  # as the target or the class that a tree adds to


def to_treelite(model: Model) -> Any:
    """A `treelite.Model` with float64 thresholds and leaves."""
    if model.combination == "median":
        raise ValueError(
            "Cannot export to Treelite: AdaBoostRegressor predicts the weighted median of its "
            "trees, and Treelite can only add them. Use to_onnx or to_sklearn."
        )
    if model.link == "sorted" or model.has_offset:
        step = "adds an offset" if model.has_offset else "sorts its quantiles"
        raise ValueError(
            f"Cannot export to Treelite: this model {step}, and Treelite cannot. Use to_onnx."
        )
    refuse_large_integers(model, "Treelite")
    forest, task = model.trees.forest, model.trees.task
    widths = np.array(task.n_classes or (1,) * task.n_outputs)  # of a leaf, for each output
    if model.link == "softmax" and model.shared_trees:
        widths = np.array([task.n_outputs])
    addends = combining.leaf_addends(model)
    values = np.zeros((len(addends), len(widths), widths.max()))
    values[:, np.arange(widths.max()) < widths[:, None]] = addends
    if not _is_plain_mean(model):
        values /= combining.divisor(model) * model.temperature

    fields = list(_header(model, widths))
    for number, of_leaves in enumerate(np.split(values, forest.leaf_offsets[1:-1])):
        nodes = Nodes(forest[number : number + 1], task)
        fields.extend(_tree(nodes, of_leaves.reshape(len(of_leaves), -1)))
    return treelite.Model.deserialize_bytes(b"".join(fields))


def _is_plain_mean(model: Model) -> bool:
    return model.combination in ("mean", "vote") and model.link == "identity"


def _header(model: Model, widths: np.ndarray) -> Iterator[bytes]:
    n_trees, n_targets = model.n_members, model.n_outputs
    groups = np.arange(n_trees) % model.n_groups
    if n_targets > len(widths):  # a group of trees for each output
        n_classes = np.ones(n_targets, int)
        tree_targets, tree_classes = groups, np.zeros_like(groups)
    else:
        n_classes = widths * model.n_groups
        tree_targets = np.full(n_trees, _ALL if n_targets > 1 else 0)
        tree_classes = np.full(n_trees, _ALL) if widths.max() > 1 else groups
    kind = _CLASSIFIER if n_classes.max() > 1 else _REGRESSOR
    unchanged = b"identity_multiclass" if kind == _CLASSIFIER else b"identity"
    yield _fixed(_WRITER_VERSION, np.int32)
    yield _fixed([_FLOAT64, _FLOAT64], np.uint8)
    yield _fixed(n_trees, np.uint64)
    yield _fixed(len(model.schema), np.int32)
    yield _fixed(_BINARY_CLASSIFIER if model.link in ("logistic", "labels") else kind, np.uint8)
    yield _fixed(_is_plain_mean(model), bool)
    yield _fixed(n_targets, np.int32)
    yield _array(n_classes, np.int32)
    yield _array([len(widths), widths.max()], np.int32)  # the shape of a leaf
    yield _array(tree_targets, np.int32)
    yield _array(tree_classes, np.int32)
    yield _array(list(_POSTPROCESSORS.get(model.link, unchanged)), np.uint8)
    yield _fixed([1.0, 1.0], np.float32)  # the sigmoid's slope, and another postprocessor's setting
    yield _array(np.resize(model.base, n_targets * n_classes.max()), np.float64)
    yield _array(list(b"{}"), np.uint8)  # attributes
    yield _fixed(0, np.int32)  # no optional fields


def _tree(nodes: Nodes, values: np.ndarray) -> Iterator[bytes]:
    """`values` is (leaves, width). A leaf holds a vector, unless that has just one number."""
    tree = Tree(nodes)
    is_leaf, n_nodes = tree.children_left == NO_NODE, tree.node_count
    is_threshold = ~is_leaf & ~tree.is_categorical
    scalars, vectors = np.zeros(n_nodes), values
    if values.shape[1] == 1:
        scalars[is_leaf], vectors = values[:, 0], values[:, :0]
    subsets = list(listed_codes(nodes.forest).values())
    n_codes, codes_go_right = np.zeros(n_nodes, np.int64), np.zeros(n_nodes, bool)
    n_codes[tree.is_categorical] = [len(codes) for codes in subsets]
    codes_go_right[~is_leaf] = lists_right(nodes.forest.splits)

    yield _fixed(n_nodes, np.int32)
    yield _fixed(tree.is_categorical.any(), bool)
    kinds = np.select([is_leaf, is_threshold], [_LEAF, _THRESHOLD_TEST], _CATEGORY_TEST)
    yield _array(kinds, np.int8)
    yield _array(tree.children_left, np.int32)
    yield _array(tree.children_right, np.int32)
    yield _array(np.where(is_leaf, -1, tree.feature), np.int32)
    yield _array(tree.missing_go_to_left, bool)
    yield _array(scalars, np.float64)
    yield _array(np.where(is_threshold, tree.threshold, 0.0), np.float64)
    yield _array(is_threshold * _LESS_OR_EQUAL, np.int8)
    yield _array(codes_go_right, bool)
    yield from _ragged(vectors, np.float64, is_leaf * vectors.shape[1])
    yield from _ragged(np.concatenate([[], *subsets]), np.uint32, n_codes)
    for statistic, dtype in (
        (tree.n_node_samples, np.uint64),
        (tree.weighted_n_node_samples, np.float64),
        ([], np.float64),  # gains
    ):
        yield _array(statistic, dtype)
        yield _array(np.ones(len(statistic)), bool)  # which nodes have it
    yield _fixed([0, 0], np.int32)  # no optional fields, for the tree or for its nodes


def _fixed(values: Any, dtype: type) -> bytes:
    return np.asarray(values, dtype).tobytes()


def _array(values: Any, dtype: type) -> bytes:
    return _fixed(np.size(values), np.uint64) + _fixed(values, dtype)


def _ragged(values: np.ndarray, dtype: type, sizes: np.ndarray) -> tuple[bytes, ...]:
    """Every node's values in one array, and then where each node's start and end."""
    offsets = offsets_of(sizes)
    return _array(values, dtype), _array(offsets[:-1], np.uint64), _array(offsets[1:], np.uint64)
