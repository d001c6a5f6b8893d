"""Export to scikit-learn. It has no public way to build a tree, so this does as pickle does."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.tree._tree import NODE_DTYPE
from sklearn.tree._tree import Tree as SklearnTree

from gputrees.builder.sampling import feature_count
from gputrees.exports.common import refuse_large_integers, refuse_splits
from gputrees.model.forest import CATEGORICAL, MISSING_LEFT, has_flag, has_set, thresholds_of
from gputrees.model.nodes import NO_NODE, Nodes
from gputrees.model.record import Model
from gputrees.model.tree import Tree
from gputrees.storage.state import derived_attributes

_TARGET = "scikit-learn"
_SINGLE_TREES = ("DecisionTree", "ExtraTree")
#: What is handed on beside the model, where an estimator has it.
_REPORTS = (
    "estimator_errors_",
    "estimator_weights_",
    "max_features_",
    "oob_decision_function_",
    "oob_prediction_",
    "oob_score_",
)


def to_sklearn(
    model: Model, family: str | None, attributes: dict[str, Any], of_trees: dict[str, Any]
) -> Any:
    """The model as scikit-learn's class of a `family`, such as "RandomForest".

    It takes its parameters and reports from `attributes`, and its trees' from `of_trees`.
    """
    if family is None:
        raise ValueError(
            f"Cannot export to {_TARGET}: its class for this kind of model cannot be built from "
            "outside. Use to_onnx or to_treelite."
        )
    refuse_large_integers(model, _TARGET)
    refuse_splits(
        model,
        has_flag(model.trees.forest.splits, CATEGORICAL) | has_set(model.trees.forest.splits),
        _TARGET,
        "is split into subsets of categories, and its trees have only thresholds. Use to_onnx or "
        "to_treelite, or fit with the column as an ordered categorical.",
    )
    if family in _SINGLE_TREES:
        return _with_tree(_fitted_like(model, tree, family, attributes), model, model.combination)

    exported = _fitted_like(model, ensemble, family, attributes)
    exported.estimator_ = _unfitted_like(model, tree, "DecisionTree", of_trees)
    exported.estimators_ = [_member(model, number, of_trees) for number in range(model.n_members)]
    if "estimator" in exported.get_params():
        exported.estimator = deepcopy(exported.estimator_)
    if family == "AdaBoost":
        reason = "had missing values, which its AdaBoost refuses as input. Use to_onnx."
        refuse_splits(model, _learnt_missing_values(model), _TARGET, reason)
        exported.estimator_weights_[: model.n_members] = model.member_weights
        return exported
    exported.n_estimators = model.n_members
    if family == "Bagging":
        everything = [np.arange(len(model.schema))] * model.n_members
        exported.estimators_features_ = deepcopy(model.member_features) or everything
    for member in exported.estimators_ if model.classes else ():  # they know only class numbers
        numbers = [np.arange(len(classes)) for classes in model.classes]
        member.classes_ = numbers if model.n_outputs > 1 else numbers[0]
    return exported


def _unfitted_like(model: Model, module: Any, family: str, attributes: dict[str, Any]) -> Any:
    """scikit-learn's estimator, with those of the parameters that it shares."""
    exported = getattr(module, family + ("Classifier" if model.classes else "Regressor"))()
    shared = exported.get_params().keys() & attributes.keys() - {"estimator"}
    exported.set_params(**{name: deepcopy(attributes[name]) for name in shared})
    if isinstance(getattr(exported, "monotonic_cst", None), dict):  # its trees take only arrays
        exported.monotonic_cst = model.trees.task.monotonic.tolist()
    return exported


def _fitted_like(model: Model, module: Any, family: str, attributes: dict[str, Any]) -> Any:
    exported = _unfitted_like(model, module, family, attributes)
    reports = {name: attributes[name] for name in _REPORTS if name in attributes}
    vars(exported).update(deepcopy(derived_attributes(model) | reports))
    del exported.backend_
    return exported


def _member(model: Model, number: int, attributes: dict[str, Any]) -> Any:
    own = model.member(number)
    exported = _fitted_like(own, tree, "DecisionTree", attributes)
    exported.max_features_ = feature_count(exported.max_features, len(own.schema))
    vars(exported).pop("feature_names_in_", None)  # ensembles hand their members plain arrays
    return _with_tree(exported, own, model.combination)


def _with_tree(exported: Any, model: Model, combination: str) -> Any:
    """Give a tree the nodes of a one-tree model, for an ensemble with this `combination`."""
    arrays = Tree(Nodes(model.trees.forest, model.trees.task))
    nodes = np.zeros(arrays.node_count, NODE_DTYPE)
    renamed = {"left_child": "children_left", "right_child": "children_right"}
    for field in NODE_DTYPE.names:
        nodes[field] = getattr(arrays, renamed.get(field, field))
    values, leaves = arrays.value, np.flatnonzero(arrays.children_left == NO_NODE)
    if combination in ("vote", "weighted_vote"):
        # Votes come from exact weights, whose shares can round to a tie.
        votes = np.zeros_like(values[leaves])
        votes[:, np.arange(votes.shape[2]) < arrays.n_classes[:, None]] = model.trees.leaf_votes()
        differs = (votes.argmax(axis=2) != values[leaves].argmax(axis=2)).any(axis=1)
        changed = differs | (combination == "vote")  # a mean of such leaves counts the votes
        values[leaves[changed]] = votes[changed]

    exported.tree_ = SklearnTree(arrays.n_features, arrays.n_classes, arrays.n_outputs)
    exported.tree_.__setstate__(
        {"max_depth": arrays.max_depth, "node_count": len(nodes), "nodes": nodes, "values": values}
    )
    return exported


def _learnt_missing_values(model: Model) -> np.ndarray:
    """The splits that show that they saw missing values; others send them to the heavier side."""
    splits = model.trees.forest.splits
    nodes = Nodes(model.trees.forest, model.trees.task)
    left, right = nodes.weight[nodes.split_nodes + 1], nodes.weight[nodes.right[nodes.split_nodes]]
    go_to_lighter_side = np.where(has_flag(splits, MISSING_LEFT), left < right, right < left)
    return go_to_lighter_side | (thresholds_of(splits) == np.inf)
