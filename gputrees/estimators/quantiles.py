"""The methods of a regression forest that has kept its training targets."""

from dataclasses import replace
from typing import Any

import numpy as np

from gputrees.arrays import to_host
from gputrees.backends import device_of
from gputrees.backends.protocol import Backend
from gputrees.builder.training import KeptTargets
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.table import Table
from gputrees.estimators.engine import TrainingSet
from gputrees.estimators.fitting import check_fitted, fitted_model
from gputrees.estimators.out_of_bag import warn_of_unjudged
from gputrees.estimators.parameters import check_parameters, real
from gputrees.estimators.predictor import ask_trees
from gputrees.explain.intervals import held_out_errors, intervals, out_of_bag_errors
from gputrees.explain.quantiles import keep_targets, leaf_quantiles
from gputrees.explain.truth import Truth
from gputrees.model.record import Model
from gputrees.model.trees import Trees


def predict_quantiles(self: Any, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> Any:
    """Quantiles of the training targets that share leaves with each row.

    The forest must have been fitted with `keep_targets=True`. Each answer is one of those
    targets. With small leaves, two quantiles cover less than they should: use `predict_interval`.

    Returns
    -------
    Array of shape (rows, quantiles), or (rows, outputs, quantiles) for several outputs. If
    `quantiles` is one number, the last axis is left out.
    """
    kept, levels = _kept_targets(self, "predict_quantiles"), np.asarray(quantiles)
    is_numeric = levels.dtype.kind in "iuf" and levels.ndim <= 1 and levels.size > 0
    if not (is_numeric and ((levels >= 0) & (levels <= 1)).all()):
        raise ValueError(f"quantiles must be one or more numbers in [0, 1], not {quantiles!r}.")
    return ask_trees(self, leaf_quantiles, X, kept, levels.astype(np.float64))


def predict_interval(self: Any, X: Any, coverage: float = 0.9) -> Any:
    """For each row, an interval that holds its target with a chance of `coverage`.

    The forest must have been fitted with `keep_targets=True`. The intervals are calibrated on its
    out-of-bag rows or, after `calibrate`, on the rows that were given to that.

    Returns
    -------
    Array of shape (rows, 2), or (rows, outputs, 2) for several outputs: the lower and upper ends.
    """
    kept, model, training = (
        _kept_targets(self, "predict_interval"),
        fitted_model(self),
        self._training,
    )
    check_parameters({"coverage": coverage}, {"coverage": (real("(0, 1)"),)}, "predict_interval")
    errors = training.calibration
    if errors is None:
        with device_of(None):
            errors = model.trees.cached("errors", lambda: out_of_bag_errors(model, training, kept))
        if not len(errors):
            raise ValueError(
                "predict_interval has no out-of-bag rows to calibrate on. Call calibrate(X, y) "
                "with rows that fit did not see, or fit with bootstrap=True."
            )
        counted = training.rows.weights.counted
        n_rows = training.rows.n_rows if counted is None else int(counted.sum())
        warn_of_unjudged(training, n_rows - len(errors), "predict_interval")
    return ask_trees(self, intervals, X, kept, errors, float(coverage))


def calibrate(self: Any, X: Any, y: Any) -> Any:
    """Calibrate `predict_interval` on rows that `fit` did not see, and return the forest.

    It changes no tree, and lasts until the next `fit`. A few hundred rows are enough.
    """
    kept = _kept_targets(self, "calibrate")

    def errors(backend: Backend, model: Model, table: Table) -> np.ndarray:
        values = Truth.of(model, y, len(table), "calibrate").encoded
        return held_out_errors(backend, model, table, kept, values)

    self._training = replace(self._training, calibration=to_host(ask_trees(self, errors, X)))
    return self


def store_targets(forest: Any, engine: Any, data: TrainingSet, members: range) -> None:
    """Record the targets in each leaf, if `keep_targets` is set.

    Earlier trees hold on to their own rows or, if they kept none, take these.
    """
    kept = data.start.training.kept if getattr(forest, "keep_targets", False) else None
    if getattr(forest, "keep_targets", False) and (members or kept is None):
        whole = fitted_model(forest).trees
        trees = Trees(whole.grown[members.start if kept else 0 :], whole.task)
        leaves, target = engine.training_leaves(trees, data.table), data.target
        weights = to_host(fixed_weights(target.sample_weight, len(target)).multiples)
        kept = keep_targets(
            kept, leaves, trees.grown.leaf_offsets, to_host(target.encoded), weights
        )
        if not kept["leaf_sizes"].all():
            raise ValueError(
                "keep_targets was off when the earlier trees were fitted, to other rows. "
                "Fit again without warm_start."
            )
    forest._training = replace(forest._training, kept=kept)


def _kept_targets(forest: Any, method: str) -> KeptTargets:
    check_fitted(forest)
    if forest._training.kept is None:
        raise ValueError(f"{method} needs a forest fitted with keep_targets=True.")
    return forest._training.kept
