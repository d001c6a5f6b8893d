"""The steps of a fit that forests and bagging share: warm starts, and out-of-bag scores."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from gputrees.arrays import Array, to_host
from gputrees.builder.sampling import RowSampler
from gputrees.builder.training import target_checksum
from gputrees.data.labels import Target
from gputrees.estimators.engine import Engine, TrainingSet
from gputrees.estimators.fitting import Start, fitted_record, store
from gputrees.estimators.out_of_bag import refills_tree, warn_of_unjudged
from gputrees.explain.truth import Truth
from gputrees.model import combining
from gputrees.model.record import Model, Record

_OUT_OF_BAG_ATTRIBUTES = ("oob_score_", "oob_decision_function_", "oob_prediction_")


def new_members(ensemble: Any, start: Start) -> range:
    """The numbers of the members that this fit adds."""
    if getattr(ensemble, "oob_score", False) and not ensemble.bootstrap:
        raise ValueError("Out of bag estimation only available if bootstrap=True")
    n_fitted = 0 if start.model is None else start.model.n_members
    if ensemble.n_estimators < n_fitted:
        raise ValueError(
            f"n_estimators={ensemble.n_estimators} must be larger or equal to "
            f"len(estimators_)={n_fitted} when warm_start==True"
        )
    if ensemble.n_estimators == n_fitted:
        message = "Warm-start fitting without increasing n_estimators does not fit new trees."
        warnings.warn(message, UserWarning, stacklevel=3)
    return range(n_fitted, ensemble.n_estimators)


def store_members(
    ensemble: Any, engine: Engine, model: Record, data: TrainingSet, rows: RowSampler
) -> None:
    """Store a model whose new members drew `rows`, and its out-of-bag score if that is wanted."""
    members = range(data.start.model.n_members if data.start.model else 0, model.n_members)
    rows = rows.kept(lambda weights: engine.backend.keep(weights))
    digest = engine.digest(data.table)
    is_same = _has_earlier_rows(engine, data, digest)
    training = data.start.training.extended(members, rows, digest, is_same=is_same)
    if hasattr(ensemble, "error_curve") and rows.n_draws is not None:
        training = replace(training, checksum=target_checksum(engine.backend, data.target.encoded))
    store(ensemble, model, training)
    for name in _OUT_OF_BAG_ATTRIBUTES:
        vars(ensemble).pop(name, None)
    if getattr(ensemble, "oob_score", False):
        model = fitted_record(ensemble)
        total, n_judges = engine.out_of_bag_sums(model, training, data.table)
        means = total / np.maximum(n_judges, 1)[:, None]
        _store_predictions(ensemble, model, to_host(means))
        warn_of_unjudged(training, int((n_judges == 0).sum()), "oob_score_")
        ensemble.oob_score_ = _score(ensemble.oob_score, model, means, data.target, n_judges > 0)


def _has_earlier_rows(engine: Engine, data: TrainingSet, digest: str) -> bool:
    """Whether a warm start has the rows of the fit before it, in the same order."""
    training, model, _ = data.start
    if not training.lots or training.rows.n_rows != len(data.table):
        return False
    if training.digest not in (digest, None):
        return False
    # A digest reads only a few rows, but a tree's leaves count every row that it drew.
    return not isinstance(model, Model) or refills_tree(
        engine, model, training, data.table, model.n_members - 1
    )


def _store_predictions(ensemble: Any, model: Record, means: np.ndarray) -> None:
    if not model.classes:
        ensemble.oob_prediction_ = means[:, 0] if model.n_outputs == 1 else means
    elif model.n_outputs == 1:
        ensemble.oob_decision_function_ = means
    else:
        sizes = np.array([len(classes) for classes in model.classes])
        padded = np.zeros((len(means), model.n_outputs, sizes.max()))
        padded[:, np.arange(sizes.max()) < sizes[:, None]] = means
        ensemble.oob_decision_function_ = padded.swapaxes(1, 2)


def _score(metric: Any, model: Record, means: Array, target: Target, is_judged: Array) -> float:
    """As in scikit-learn, a classifier's own `metric` is given class numbers."""
    truth, means = Truth(target.encoded[is_judged], model), means[is_judged]
    if not len(means):
        return np.nan
    if not callable(metric):
        return truth.score(means)
    pair = to_host(truth.encoded), to_host(combining.predicted(model, means))
    return metric(*(each[:, 0] if model.n_outputs == 1 else each for each in pair))
