"""Opening a model file, and checking that an estimator's attributes agree with one another."""

import os
from typing import Any

import numpy as np
from sklearn.base import is_classifier

import gputrees
from gputrees.estimators.adaboost import AdaBoost
from gputrees.estimators.averaging import AveragingEnsemble
from gputrees.estimators.bagging import Bagging
from gputrees.estimators.ensemble import Ensemble
from gputrees.estimators.outputs import Predictor
from gputrees.estimators.saving import Saveable
from gputrees.estimators.tree import DecisionTree
from gputrees.model.forest import features_of
from gputrees.storage import archive
from gputrees.storage.checks import check_array, check_finite, check_integers, expect
from gputrees.storage.document import PLAIN_KINDS, Reader

#: What reading a document raises where an entry is absent, of a wrong type or nested too deeply.
_MALFORMED = (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote to `path`. Nothing in the file is run as code.

    A file that is truncated, altered, of another kind or of a newer format raises a ValueError
    that says which.
    """
    with open(path, "rb") as file:
        try:
            document, arrays = archive.read(file)
            estimator = Reader(arrays, _restore).decode(document)
            expect(isinstance(estimator, Saveable), "it holds no estimator")
            estimator._check_parameters()
        except ValueError as error:
            raise ValueError(f"Cannot load {path}: {error}") from error
        except _MALFORMED as error:
            raise ValueError(f"Cannot load {path}: its content is malformed ({error!r})") from error
    return estimator


def _restore(name: str, state: dict[str, Any]) -> Saveable:
    kind: Any = getattr(gputrees, name) if name in gputrees.__all__ else None
    expect(isinstance(kind, type) and issubclass(kind, Saveable), f"{name!r} is not an estimator")
    estimator = kind()
    expect(state.keys() >= vars(estimator).keys(), f"{name} lacks some of its parameters")
    estimator.__setstate__(state)
    if isinstance(estimator, Predictor) and ("_model" in state or "n_outputs_" in state):
        _check_predictor(estimator)
    return estimator


def _check_predictor(estimator: Predictor) -> None:
    model, classes = estimator._model, estimator._classes_by_output()
    expect(estimator.n_features_in_ == len(estimator._schema), "n_features_in_ is wrong")
    expect(estimator.n_outputs_ == model.task.n_outputs, "n_outputs_ is wrong")
    expect(type(estimator._seed) is int and 0 <= estimator._seed < 2**64, "the seed is wrong")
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
