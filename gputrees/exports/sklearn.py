"""Export to scikit-learn. It has no public way to build a tree, so this does as pickle does."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.base import is_classifier
from sklearn.tree._tree import NODE_DTYPE
from sklearn.tree._tree import Tree as SklearnTree

from gputrees.exports.portable import Portable
from gputrees.model.forest import CATEGORICAL, MISSING_LEFT, has_flag, thresholds_of
from gputrees.model.nodes import NO_NODE, Nodes

_TARGET = "scikit-learn"
_FITTED_ATTRIBUTES = (
    "classes_",
    "estimator_errors_",
    "estimator_weights_",
    "estimators_features_",
    "feature_names_in_",
    "max_features_",
    "n_classes_",
    "n_features_in_",
    "n_outputs_",
    "oob_decision_function_",
    "oob_prediction_",
    "oob_score_",
)


def to_sklearn(source: Any, portable: Portable, family: str) -> Any:
    """The fitted `source` as scikit-learn's class of a `family`, such as "RandomForest"."""
    portable.refuse_large_integers(_TARGET)
    portable.refuse_splits(
        has_flag(portable.model.forest.splits, CATEGORICAL),
        _TARGET,
        "is split into subsets of categories, and its trees have only thresholds. Use to_onnx or "
        "to_treelite, or fit with the column as an ordered categorical.",
    )
    if family == "DecisionTree":
        return _export_tree(source, hard=False)

    exported = _fitted_like(source, ensemble, family)
    exported.estimator_ = _unfitted_like(source.estimator_, tree, "DecisionTree")
    is_hard = getattr(source, "voting", "soft") == "hard"
    exported.estimators_ = [_export_tree(member, hard=is_hard) for member in source.estimators_]
    if "estimator" in exported.get_params():
        exported.estimator = deepcopy(exported.estimator_)
    if family == "AdaBoost":
        portable.refuse_splits(
            _learnt_missing_values(portable),
            _TARGET,
            "had missing values, which its AdaBoost refuses as input. Use to_onnx.",
        )
        if not exported.estimator_weights_.any():  # a lone member has the say here, and none there
            exported.estimator_weights_[0] = 1.0
    else:
        _number_classes(exported.estimators_)
    if family == "Bagging" and not hasattr(exported, "estimators_features_"):
        exported.estimators_features_ = [np.arange(source.n_features_in_)] * len(source)
    if family != "AdaBoost":
        exported.n_estimators = len(source)
    for member in exported.estimators_:  # ensembles hand their members plain arrays
        vars(member).pop("feature_names_in_", None)
    return exported


def _unfitted_like(source: Any, module: Any, family: str) -> Any:
    """scikit-learn's estimator, with those of the parameters that it shares."""
    exported = getattr(module, family + ("Classifier" if is_classifier(source) else "Regressor"))()
    shared = exported.get_params().keys() & source.get_params().keys() - {"estimator"}
    return exported.set_params(**{name: deepcopy(getattr(source, name)) for name in shared})


def _fitted_like(source: Any, module: Any, family: str) -> Any:
    exported = _unfitted_like(source, module, family)
    for name in _FITTED_ATTRIBUTES:
        if hasattr(source, name):
            setattr(exported, name, deepcopy(getattr(source, name)))
    return exported


def _export_tree(source: Any, *, hard: bool) -> Any:
    """With `hard`, each leaf gives all its probability to one class, so a mean counts votes."""
    arrays = source.tree_
    nodes = np.zeros(arrays.node_count, NODE_DTYPE)
    renamed = {"left_child": "children_left", "right_child": "children_right"}
    for field in NODE_DTYPE.names:
        nodes[field] = getattr(arrays, renamed.get(field, field))
    values = arrays.value.copy()
    if hard:
        is_leaf = arrays.children_left == NO_NODE
        values[is_leaf] = np.eye(arrays.max_n_classes)[values[is_leaf].argmax(axis=2)]

    exported = _fitted_like(source, tree, "DecisionTree")
    exported.tree_ = SklearnTree(arrays.n_features, arrays.n_classes, arrays.n_outputs)
    exported.tree_.__setstate__(
        {"max_depth": arrays.max_depth, "node_count": len(nodes), "nodes": nodes, "values": values}
    )
    return exported


def _number_classes(members: list[Any]) -> None:
    """Members of scikit-learn's forests and bagging know classes only by their numbers."""
    for member in filter(is_classifier, members):
        numbers = [np.arange(size) for size in member.tree_.n_classes]
        member.classes_ = numbers if member.n_outputs_ > 1 else numbers[0]


def _learnt_missing_values(portable: Portable) -> np.ndarray:
    """The splits that show that they saw missing values; others send them to the heavier side."""
    splits = portable.model.forest.splits
    nodes = Nodes(portable.model.forest, portable.model.task)
    left, right = nodes.weight[nodes.split_nodes + 1], nodes.weight[nodes.right[nodes.split_nodes]]
    go_to_lighter_side = np.where(has_flag(splits, MISSING_LEFT), left < right, right < left)
    return go_to_lighter_side | np.isinf(thresholds_of(splits))
