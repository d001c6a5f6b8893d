"""Export to ONNX.

A leaf of the `TreeEnsemble` operator holds one number, and runtimes add trees up in any order. So
the operator only finds each row's leaves. Standard operators then look up their values and add
them in tree order, in float64, which gives this library's sums to the last bit.
"""

from typing import Any

import numpy as np

from gputrees.exports.common import listed_codes, lists_right, refuse_large_integers
from gputrees.exports.onnx_columns import column_inputs
from gputrees.exports.onnx_graph import DOUBLE, INT64, ML_DOMAIN, Graph, declared, onnx
from gputrees.model import combining
from gputrees.model.forest import (
    MISSING_LEFT,
    features_of,
    has_flag,
    thresholds_of,
)
from gputrees.model.nodes import NO_NODE, Nodes
from gputrees.model.record import Model

# onnx's defaults are newer than onnxruntime accepts, and older tree operators lack float64 output.
_IR_VERSION = 10
_OPSETS = {"": 21, ML_DOMAIN: 5}
_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6


def to_onnx(model: Model, name: str, *, by_columns: bool) -> Any:
    """An `onnx.ModelProto` whose graph is called `name`. It takes a matrix, or each column."""
    refuse_large_integers(model, "ONNX")
    graph = Graph(model.schema.given.labels if by_columns else ())
    if by_columns:
        rows = column_inputs(graph, model)
    else:
        dtype = np.float32 if model.schema.is_float32 else np.float64
        rows = graph.add("Cast", graph.input("X", dtype, len(model.schema)), to=DOUBLE)
    combine = _weighted_median if model.combination == "median" else _scaled_sum
    scores = combine(graph, _find_leaves(graph, rows, model), model)
    if model.has_offset:
        widths = [len(model.base)] if len(model.base) > 1 else []
        offset = graph.input(graph.free("offset"), np.float64, *widths)
        scores = graph.add("Add", scores, offset if widths else graph.add("Unsqueeze", offset, [1]))
    if model.base.any():
        scores = graph.add("Add", scores, model.base)
    if model.link == "labels":
        _label(graph, scores, model)
    elif model.classes:
        _classify(graph, scores, model)
    elif model.n_outputs == 1:
        values = graph.add("Squeeze", _linked(graph, scores, model), [1])
        graph.output("predictions", values, np.float64)
    else:
        graph.output("predictions", _linked(graph, scores, model), np.float64, model.n_outputs)

    return onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, name, graph.inputs, graph.outputs, graph.constants),
        ir_version=_IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        producer_name="gputrees",
    )


def _find_leaves(graph: Graph, rows: str, model: Model) -> str:
    """int64 (rows, trees): each row's leaves, counted through the whole forest."""
    forest = model.trees.forest
    nodes = Nodes(forest, model.trees.task)
    is_leaf = nodes.right == NO_NODE
    # Splits and leaves are numbered apart. A tree of one leaf is a split with a copy of it on the
    # right: onnxruntime 1.24 finds the wrong leaf if both sides are the same one.
    number = np.where(is_leaf, is_leaf.cumsum(), (~is_leaf).cumsum()) - 1
    roots = nodes.offsets[:-1]
    lone_leaves = roots[is_leaf[roots]]
    root_splits = number[roots]
    root_splits[is_leaf[roots]] = len(forest.splits) + np.arange(len(lone_leaves))
    children = np.array([nodes.split_nodes + 1, nodes.right[nodes.split_nodes]])
    if_true, if_false = np.where(lists_right(forest.splits), children[::-1], children)
    if_true = np.concatenate([if_true, lone_leaves])
    leaves = np.concatenate([nodes.leaf_nodes, lone_leaves])
    copies = range(len(nodes.leaf_nodes), len(leaves))

    found = graph.add(
        "TreeEnsemble",
        rows,
        domain=ML_DOMAIN,
        n_targets=forest.n_trees,
        tree_roots=root_splits.tolist(),
        nodes_truenodeids=number[if_true].tolist(),
        nodes_trueleafs=is_leaf[if_true].astype(int).tolist(),
        nodes_falsenodeids=[*number[if_false].tolist(), *copies],
        nodes_falseleafs=is_leaf[if_false].astype(int).tolist() + [1] * len(copies),
        leaf_targetids=nodes.tree[leaves].tolist(),
        leaf_weights=onnx.numpy_helper.from_array(number[leaves].astype(float)),
        **_tests(np.pad(forest.splits, ((0, len(lone_leaves)), (0, 0))), listed_codes(forest)),
    )
    return graph.add("Cast", found, to=INT64)


def _tests(splits: np.ndarray, subsets: dict[int, np.ndarray]) -> dict[str, Any]:
    """The attributes that say which rows take each split's true branch."""
    modes, thresholds = np.full(len(splits), _BRANCH_LEQ, np.uint8), thresholds_of(splits).copy()
    thresholds[list(subsets)] = -np.inf  # an empty set is written as x ≤ −inf
    listed = {split: codes for split, codes in subsets.items() if len(codes)}
    modes[list(listed)] = _BRANCH_MEMBER
    tensors = {"nodes_modes": modes, "nodes_splits": thresholds}
    if listed:
        ended = [np.append(codes, np.nan) for codes in listed.values()]  # NaN ends each set
        tensors["membership_values"] = np.concatenate(ended)
    missing_is_true = has_flag(splits, MISSING_LEFT) & ~lists_right(splits)
    return {
        "nodes_featureids": features_of(splits).tolist(),
        "nodes_missing_value_tracks_true": missing_is_true.astype(int).tolist(),
        **{name: onnx.numpy_helper.from_array(values) for name, values in tensors.items()},
    }


def _scaled_sum(graph: Graph, leaves: str, model: Model) -> str:
    """float64 (rows, columns). A scan over the rounds holds only one round's values at a time."""
    addends, n_groups = combining.leaf_addends(model), model.n_groups
    sizes = n_groups, addends.shape[1]
    leaf, value, total, new_total = map(graph.free, ("leaf", "value", "total", "new_total"))
    step = onnx.helper.make_graph(
        [
            onnx.helper.make_node("Gather", [graph.add("Identity", addends), leaf], [value]),
            onnx.helper.make_node("Add", [total, value], [new_total]),
        ],
        "add_round",
        [declared(total, np.float64, *sizes), declared(leaf, np.int64, n_groups)],
        [declared(new_total, np.float64, *sizes)],
    )
    shape = graph.add("Concat", graph.add("Shape", leaves, end=1), list(sizes), axis=0)
    by_round = graph.add("Reshape", leaves, [0, model.n_members // n_groups, n_groups])
    by_round = graph.add("Transpose", by_round, perm=[1, 0, 2])
    sums = graph.add(
        "Scan", graph.add("Expand", 0.0, shape), by_round, body=step, num_scan_inputs=1
    )
    return graph.add("Div", graph.add("Flatten", sums, axis=1), combining.divisor(model))


def _linked(graph: Graph, scores: str, model: Model) -> str:
    """One output's probabilities, from a score for each class; or its values."""
    if model.link == "identity":
        return scores
    if model.link == "sorted":
        return graph.add("TopK", scores, [model.n_outputs], largest=0, n_results=2)[0]
    scaled = graph.add("Div", scores, model.temperature)
    return graph.add("Exp", scaled) if model.link == "exp" else graph.add("Softmax", scaled, axis=1)


def _weighted_median(graph: Graph, leaves: str, model: Model) -> str:
    """float64 (rows, 1): the least of a row's values with half the votes up to it."""
    votes = combining.integer_votes(model).astype(np.int64)
    values = graph.add("Gather", combining.leaf_addends(model)[:, 0], leaves)
    ascending, order = graph.add("TopK", values, [len(votes)], largest=0, n_results=2)
    cumulative = graph.add("CumSum", graph.add("Gather", votes, order), 1)
    has_half = graph.add("GreaterOrEqual", cumulative, (votes.sum() + 1) // 2)
    middle = graph.add("ArgMax", graph.add("Cast", has_half, to=DOUBLE), axis=1)
    return graph.add("GatherElements", ascending, middle, axis=1)


def _classify(graph: Graph, scores: str, model: Model) -> None:
    """Put out the labels, and then each output's probabilities."""
    spans, labels = model.class_spans, _labels(np.concatenate(model.classes))
    if model.link == "logistic":  # the first class scores zero
        scores = graph.add("Pad", scores, [0, 1, 0, 0])
    parts = [graph.add("Slice", scores, [span.start], [span.stop], [1]) for span in spans]
    best = [
        graph.add("Add", graph.add("ArgMax", part, axis=1), span.start)
        for part, span in zip(parts, spans, strict=True)
    ]
    predicted = graph.add("Gather", labels, graph.add("Concat", *best, axis=1))
    if len(spans) == 1:
        graph.output("labels", graph.add("Squeeze", predicted, [1]), labels.dtype)
    else:
        graph.output("labels", predicted, labels.dtype, len(spans))
    for output, (part, classes) in enumerate(zip(parts, model.classes, strict=True)):
        name = "probabilities" if len(spans) == 1 else f"probabilities_{output}"
        graph.output(name, _linked(graph, part, model), np.float64, len(classes))


def _label(graph: Graph, scores: str, model: Model) -> None:
    """Put out a booster's (rows, outputs) labels, and the probabilities of their second class."""
    labels = _labels(np.concatenate(model.classes))
    is_second = graph.add("Cast", graph.add("Greater", scores, 0.0), to=INT64)
    best = graph.add("Add", is_second, np.arange(0, len(labels), 2, dtype=np.int64))
    graph.output("labels", graph.add("Gather", labels, best), labels.dtype, model.n_outputs)
    # onnxruntime's Sigmoid rounds small probabilities to zero.
    odds_against = graph.add("Exp", graph.add("Neg", scores))
    probabilities = graph.add("Div", 1.0, graph.add("Add", odds_against, 1.0))
    graph.output("probabilities", probabilities, np.float64, model.n_outputs)


def _labels(classes: np.ndarray) -> np.ndarray:
    """The classes in a type that ONNX has."""
    if all(isinstance(label, str) for label in classes):
        return classes.astype(object)
    labels = np.array(classes.tolist()) if classes.dtype.kind == "O" else classes
    if labels.dtype.kind not in "biuf" or labels.tolist() != classes.tolist():
        raise ValueError(
            f"Cannot export to ONNX: it has no type for class labels such as {classes[0]!r}. "
            "Fit with labels that are numbers or text."
        )
    return labels
