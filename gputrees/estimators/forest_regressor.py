"""What the two forests of values share: quantiles and intervals, from the training targets."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gputrees.arrays import to_host
from gputrees.backends import device_of
from gputrees.backends.protocol import Backend
from gputrees.builder.dataset import Dataset
from gputrees.builder.sampling import RowSampler
from gputrees.builder.training import KeptTargets
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.table import Table
from gputrees.estimators.fitting import Start, check_fitted, fitted_model
from gputrees.estimators.forest_base import BaseForest
from gputrees.estimators.parameters import check_parameters, real
from gputrees.estimators.supervised import Regressor
from gputrees.explain.intervals import held_out_errors, intervals, out_of_bag_errors
from gputrees.explain.out_of_bag import warn_of_unscored
from gputrees.explain.quantiles import keep_targets, leaf_quantiles
from gputrees.explain.truth import Truth
from gputrees.model.record import Model
from gputrees.model.trees import Trees


@dataclass(kw_only=True, repr=False, eq=False)
class ForestRegressor(Regressor, BaseForest):
    """A forest that can keep the targets in each of its leaves."""

    criterion: str = "squared_error"
    max_features: int | float | str | None = 1.0
    keep_targets: bool = False

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> Any:
        """Quantiles of the training targets that share leaves with each row.

        The forest must have been fitted with `keep_targets=True`. Each answer is one of those
        targets. With small leaves, two quantiles cover less than they should: use
        `predict_interval`.

        Returns
        -------
        Array of shape (rows, quantiles), or (rows, outputs, quantiles) for several outputs. If
        `quantiles` is one number, the last axis is left out.
        """
        kept, levels = self._kept_targets("predict_quantiles"), np.asarray(quantiles)
        is_numeric = levels.dtype.kind in "iuf" and levels.ndim <= 1 and levels.size > 0
        if not (is_numeric and ((levels >= 0) & (levels <= 1)).all()):
            raise ValueError(f"quantiles must be one or more numbers in [0, 1], not {quantiles!r}.")
        return self._ask(leaf_quantiles, X, kept, levels.astype(np.float64))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """For each row, an interval that holds its target with a chance of `coverage`.

        The forest must have been fitted with `keep_targets=True`. The intervals are calibrated on
        its out-of-bag rows or, after `calibrate`, on the rows that were given to that.

        Returns
        -------
        Array of shape (rows, 2), or (rows, outputs, 2) for several outputs: each interval's ends.
        """
        kept = self._kept_targets("predict_interval")
        model, training = fitted_model(self), self._training
        check_parameters(
            {"coverage": coverage}, {"coverage": (real("(0, 1)"),)}, "predict_interval"
        )
        errors = training.calibration
        if errors is None:
            with device_of(None):
                errors = model.trees.cached(
                    "errors", partial(out_of_bag_errors, model, training, kept)
                )
            if not len(errors):
                raise ValueError(
                    "predict_interval has no out-of-bag rows to calibrate on. Call calibrate(X, y) "
                    "with rows that fit did not see, or fit with bootstrap=True."
                )
            warn_of_unscored(
                training, training.rows.weights.n_counted - len(errors), "predict_interval"
            )
        return self._ask(intervals, X, kept, errors, float(coverage))

    def calibrate(self, X: Any, y: Any) -> Any:
        """Calibrate `predict_interval` on rows that `fit` did not see, and return the forest.

        It changes no tree, and lasts until the next `fit`. A few hundred rows are enough.
        """
        kept = self._kept_targets("calibrate")

        def errors(backend: Backend, model: Model, table: Table) -> np.ndarray:
            values = Truth.of(model, y, len(table), "calibrate").encoded
            return held_out_errors(backend, model, table, kept, values)

        self._training = replace(self._training, calibration=to_host(self._ask(errors, X)))
        return self

    def _store(self, model: Any, dataset: Dataset, start: Start, rows: RowSampler) -> None:
        """Earlier trees hold on to their own targets or, if they kept none, take these."""
        super()._store(model, dataset, start, rows)
        kept = start.training.kept if self.keep_targets else None
        first = 0 if kept is None else start.model.n_members
        if self.keep_targets and first < model.n_members:
            trees, target = Trees(model.trees.grown[first:], model.trees.task), dataset.target
            weights = to_host(fixed_weights(target.sample_weight, len(target)).multiples)
            leaves, first_leaves = dataset.leaves(trees), trees.grown.leaf_offsets
            kept = keep_targets(kept, leaves, first_leaves, to_host(target.encoded), weights)
            if not kept["leaf_sizes"].all():
                raise ValueError(
                    "keep_targets was off when the earlier trees were fitted, to other rows. "
                    "Fit again without warm_start."
                )
        self._training = replace(self._training, kept=kept)

    def _kept_targets(self, method: str) -> KeptTargets:
        check_fitted(self)
        if self._training.kept is None:
            raise ValueError(f"{method} needs a forest fitted with keep_targets=True.")
        return self._training.kept
