"""Opening a model file, and checking that an estimator's attributes agree with one another."""

import os
from tokenize import TokenError
from typing import Any

import numpy as np
from sklearn.base import is_classifier

import gputrees
from gputrees.data.schema import Schema
from gputrees.estimators.adaboost import AdaBoost
from gputrees.estimators.averaging import AveragingEnsemble
from gputrees.estimators.bagging import Bagging
from gputrees.estimators.base import Estimator
from gputrees.estimators.embedding import ForestEmbedding
from gputrees.estimators.ensemble import Ensemble
from gputrees.estimators.forest import BaseForest
from gputrees.estimators.imputer import ForestImputer
from gputrees.estimators.outputs import Predictor
from gputrees.estimators.tree import DecisionTree
from gputrees.explain.quantiles import KeptTargets
from gputrees.model.forest import features_of
from gputrees.model.trees import Trees
from gputrees.storage import archive
from gputrees.storage.checks import check_array, check_finite, check_integers, expect
from gputrees.storage.document import PLAIN_KINDS, Reader

#: What reading raises for an entry that is absent, of a wrong type or too deep, or a bad dtype.
_MALFORMED = (
    LookupError,
    AttributeError,
    TypeError,
    ArithmeticError,
    RecursionError,
    SyntaxError,
    TokenError,
)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote to `path`. Nothing in the file is run as code.

    A file that is truncated, altered, of another kind or of a newer format raises a ValueError
    that says which.
    """
    with open(path, "rb") as file:
        try:
            document, arrays = archive.read(file)
            estimator = Reader(arrays, _restore).decode(document)
            expect(isinstance(estimator, Estimator), "it holds no estimator")
            expect(estimator.__sklearn_is_fitted__(), "its estimator is not fitted")
            estimator._check_parameters()
        except ValueError as error:
            raise ValueError(f"Cannot load {path}: {error}") from error
        except _MALFORMED as error:
            raise ValueError(f"Cannot load {path}: its content is malformed ({error!r})") from error
    return estimator


def _restore(name: str, state: dict[str, Any]) -> Estimator:
    kind: Any = getattr(gputrees, name) if name in gputrees.__all__ else None
    expect(isinstance(kind, type) and issubclass(kind, Estimator), f"{name!r} is not an estimator")
    expect("_version" in state, f"{name} has no format version")
    estimator = kind()  # so a parameter that is newer than the file has its default
    estimator.__setstate__(state)
    if estimator.__sklearn_is_fitted__():
        _check_fitted(estimator)
    return estimator


def _check_fitted(estimator: Estimator) -> None:
    expect(estimator.n_features_in_ == len(estimator._schema), "n_features_in_ is wrong")
    expect(type(estimator._seed) is int and 0 <= estimator._seed < 2**64, "the seed is wrong")
    if isinstance(estimator, Predictor):
        _check_predictor(estimator)
    elif isinstance(estimator, ForestImputer):
        _check_imputer(estimator)
    elif isinstance(estimator, ForestEmbedding):
        _check_embedding(estimator)


def _check_predictor(estimator: Predictor) -> None:
    model, classes = estimator._model, estimator._classes_by_output()
    expect(estimator.n_outputs_ == model.task.n_outputs, "n_outputs_ is wrong")
    expect(isinstance(estimator.backend_, str), "backend_ is wrong")
    expect(is_classifier(estimator) == bool(classes), "classes_ does not suit the estimator")
    sizes = [len(check_array(each, "classes_", f"{PLAIN_KINDS}O", (None,))) for each in classes]
    expect(tuple(sizes) == model.task.n_classes, "classes_ does not match the leaves")
    expect(not sizes or np.ravel(estimator.n_classes_).tolist() == sizes, "n_classes_ is wrong")
    if isinstance(estimator, Ensemble):
        _check_ensemble(estimator)
    else:
        expect(model.n_trees == 1, "a single tree holds several")


def _check_ensemble(ensemble: Ensemble) -> None:
    expect(isinstance(ensemble.estimator_, DecisionTree), "estimator_ is not a tree")
    ensemble.estimator_._check_parameters()
    if isinstance(ensemble, AveragingEnsemble):
        expect(hasattr(ensemble, "_rows"), "the row sampler is missing")
    if hasattr(ensemble, "_kept_targets"):
        _check_kept_targets(ensemble._kept_targets, ensemble._model)
    if isinstance(ensemble, AdaBoost):
        votes = check_finite(ensemble.estimator_weights_, "estimator_weights_", (None,), least=0.0)
        expect(len(votes) >= len(ensemble), "estimator_weights_ lacks a member's vote")
    if isinstance(ensemble, Bagging):
        forest, last = ensemble._model.forest, ensemble.n_features_in_ - 1
        expect(len(ensemble.estimators_features_) == len(ensemble), "estimators_features_ is wrong")
        for number, allowed in enumerate(ensemble.estimators_features_):
            check_integers(allowed, "estimators_features_", (None,), last)
            tested = features_of(forest[number : number + 1].splits)
            expect(
                (allowed[:-1] <= allowed[1:]).all() and np.isin(tested, allowed).all(),
                "estimators_features_ does not match the trees",
            )


def _check_kept_targets(kept: KeptTargets, model: Trees) -> None:
    n_rows = len(check_finite(kept["targets"], "targets", (None, model.task.n_outputs)))
    check_integers(kept["weights"], "weights", (n_rows,), np.iinfo(np.int64).max, least=1)
    members = check_integers(kept["members"], "members", (None,), n_rows - 1)
    n_leaves = len(model.forest.leaf_rows)
    sizes = check_integers(kept["leaf_sizes"], "leaf_sizes", (n_leaves,), len(members), least=1)
    expect(sizes.sum() == len(members), "leaf_sizes does not add up to the members")


def _check_imputer(imputer: ForestImputer) -> None:
    schema, features = imputer._schema, range(len(imputer._schema))
    expect(type(imputer.n_iter_) is int and imputer.n_iter_ > 0, "n_iter_ is wrong")
    starts = check_array(imputer.initial_values_, "initial_values_", "f", (len(schema),))
    for column, start in zip(schema.columns, starts, strict=True):
        is_free = column.categories is None or np.isnan(start)
        expect(is_free or 0 <= start < len(column.categories or ()), "initial_values_ is wrong")
    for feature, forest in imputer.estimators_.items():
        expect(type(feature) is int and feature in features, "estimators_ has a wrong column")
        _check_inner_forest(forest, schema.select([each for each in features if each != feature]))
        if (categories := schema.columns[feature].categories) is not None:
            check_integers(forest.classes_, "classes_", (None,), len(categories) - 1)


def _check_embedding(embedding: ForestEmbedding) -> None:
    _check_inner_forest(embedding.forest_, embedding._schema)
    width = 1 + len(check_array(embedding.eigenvalues_, "eigenvalues_", "f", (None,)))
    shape = len(embedding.forest_._model.forest.leaf_rows), width
    sums = check_finite(embedding.leaf_sums_, "leaf_sums_", shape)
    expect(sums.dtype == np.float64, "leaf_sums_ has a wrong type")


def _check_inner_forest(forest: Any, schema: Schema) -> None:
    """A transformer hands its forests tables that are already encoded, which they do not check."""
    is_forest = isinstance(forest, BaseForest) and forest.__sklearn_is_fitted__()
    expect(is_forest and forest._schema == schema, "a forest does not match the columns")
