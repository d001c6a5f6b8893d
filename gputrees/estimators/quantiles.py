"""The methods of a regression forest that has kept its training targets."""

from dataclasses import replace
from typing import Any

import numpy as np

from gputrees.arrays import to_host
from gputrees.builder.training import KeptTargets
from gputrees.data.fixed_point import fixed_weights
from gputrees.estimators.engine import TrainingSet
from gputrees.estimators.fitting import check_fitted, fitted_model
from gputrees.estimators.predictor import ask_trees
from gputrees.explain.quantiles import keep_targets, leaf_quantiles
from gputrees.model.trees import Trees


def predict_quantiles(self: Any, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> Any:
    """Quantiles of the training targets that share leaves with each row.

    The forest must have been fitted with `keep_targets=True`. Each answer is one of those
    targets. Small leaves can give intervals that cover less than they should.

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
