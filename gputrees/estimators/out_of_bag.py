"""The methods that judge a forest or bagging on the training rows that its members left out."""

import warnings
from collections.abc import Iterator
from itertools import repeat
from typing import Any, cast

import numpy as np
from sklearn.utils import Bunch
from sklearn.utils.validation import has_fit_parameter

from gputrees.arithmetic.hashing import tree_keys
from gputrees.backends import device_of, select_backend
from gputrees.builder.training import Training, target_checksum
from gputrees.estimators.engine import Engine, TreeEngine
from gputrees.estimators.fitting import check_fitted, fitted_model, fitted_record, seed_from
from gputrees.estimators.scoring import scorer_of_scores
from gputrees.explain import errors
from gputrees.explain.truth import Truth
from gputrees.model.record import Model, Record
from gputrees.model.trees import Trees


def estimators_samples(self: Any) -> list[np.ndarray]:
    """The rows that each member drew, repeats included. They are drawn again on each use.

    Members that take no weights are given copies of their rows, in the ascending order shown here.
    """
    check_fitted(self)
    arranged = np.asarray if has_fit_parameter(self.estimator_, "sample_weight") else np.sort
    samples = self._training.samples(select_backend("numpy"))
    return [arranged(rows).astype(np.int32) for rows in samples]


def oob_permutation_importance(
    self: Any, X: Any, y: Any, *, scoring: str | None = None, random_state: Any = None
) -> Bunch:
    """How much worse each tree does on its out-of-bag rows when one column is shuffled.

    `X` and `y` are the training rows, in their order at `fit`. By default the measure is the rise
    in the share of wrong classes, or in the mean squared error. With `scoring`, the name of one of
    scikit-learn's scorers, it is the fall in that score: "roc_auc" notices a rare class where the
    error rate does not. By default the model's own seed sets the shuffles.

    Returns
    -------
    Bunch of `importances`, of shape (features, trees); `importances_mean` and
    `importances_std`, over the trees; and `feature_names`.
    """
    model, training = fitted_model(self), self._training
    seed = training.seed if random_state is None else seed_from(random_state)
    with device_of(X):
        engine = self._engine()
        table = training.as_trained(engine.backend, engine.read(model, X))
        _require_training_rows(engine, model, training, table)
        truth = Truth.of(model, y, len(table), type(self).__name__)
        _require_training_target(training, truth)
        masks = _masks(engine, model, training, "oob_permutation_importance")
        loss: errors.Loss = Truth.error
        if scoring is not None:
            loss, masks = _scorer_loss(scoring, model), _with_every_class(masks, truth)
        keys = tree_keys(seed, range(model.n_members))
        rises = errors.permutation_rises(engine.backend, model, table, truth, masks, keys, loss)
    return Bunch(
        importances_mean=rises.mean(axis=1),
        importances_std=rises.std(axis=1),
        importances=rises,
        feature_names=np.array(model.schema.labels, object),
    )


def error_curve(self: Any, X: Any, y: Any, *, out_of_bag: bool | None = None) -> Bunch:
    """The share of wrong classes, or the mean squared error, of the first 1, 2, … members.

    With `out_of_bag`, which needs the training rows, a row is judged only by members that
    left it out. None means that whenever it is possible.

    Returns
    -------
    Bunch of `errors`, of shape (members,), and `out_of_bag`.
    """
    model, training = fitted_record(self), self._training
    with device_of(X):
        engine = self._engine()
        table = engine.read(model, X)
        trained = training.as_trained(engine.backend, table)
        if out_of_bag is None:
            out_of_bag = _why_not_out_of_bag(engine, model, training, trained) is None
        elif out_of_bag:
            _require_training_rows(engine, model, training, trained)
        masks: Iterator[np.ndarray] = repeat(np.ones(len(table), bool), model.n_members)
        if out_of_bag:
            table, masks = trained, _masks(engine, model, training, "error_curve")
        truth = Truth.of(model, y, len(table), type(self).__name__)
        if out_of_bag:
            _require_training_target(training, truth)
        curve = list(errors.running_errors(truth, engine.member_answers(model, table), masks))
    return Bunch(errors=np.array(curve), out_of_bag=bool(out_of_bag))


def warn_of_unjudged(training: Training, n_unjudged: int, tool: str) -> None:
    """Say which members and rows an out-of-bag `tool` has had to leave out, if any."""
    if training.first_judge:
        warnings.warn(
            f"The first {training.first_judge} members were fitted to other rows, so {tool} uses "
            "only the later ones. Fit again without warm_start to use them all.",
            UserWarning,
            stacklevel=4,
        )
    if not n_unjudged:
        return
    remedy = (
        "This probably means too few estimators were used to compute any reliable oob estimates. "
        "Raise n_estimators."
    )
    if training.rows.weights.uneven is not None:
        remedy = (
            "Weights are the rows' chances of being drawn, so the heaviest rows are in every "
            "sample, and the result says nothing of them. Use class_weight='balanced_subsample' "
            "in place of 'balanced', lower max_samples, raise n_estimators, or test on other rows."
        )
    warnings.warn(
        f"Some inputs do not have OOB scores. {remedy} {n_unjudged:,} of "
        f"{training.rows.n_rows:,} rows are never out of bag, and {tool} leaves them out.",
        UserWarning,
        stacklevel=4,
    )


def _masks(engine: Engine, model: Record, training: Training, tool: str) -> Iterator[np.ndarray]:
    """Each member's out-of-bag rows. After the last, it warns of rows that were in none."""
    is_unjudged = np.ones(training.rows.n_rows, bool)
    if (counted := training.rows.weights.counted) is not None:
        is_unjudged &= engine.gathered(counted)
    for mask in training.masks(engine.backend, range(model.n_members)):
        is_unjudged &= ~mask
        yield mask
    warn_of_unjudged(training, int(is_unjudged.sum()), tool)


def _scorer_loss(scoring: str, model: Model) -> errors.Loss:
    if not isinstance(scoring, str):
        raise ValueError(f"scoring must be the name of a scikit-learn scorer, not {scoring!r}.")
    score = scorer_of_scores(scoring, model)
    return lambda truth, scores: -score(scores, truth.encoded)


def _with_every_class(masks: Iterator[np.ndarray], truth: Truth) -> Iterator[np.ndarray]:
    """Empty the masks whose rows lack a class that others have: most scorers need them all."""
    packed, n_rows = [], len(truth.encoded)
    for mask in masks:
        n_classes = len(np.unique(truth.encoded[mask])) if truth.model.classes else 0
        packed.append((np.packbits(mask), n_classes))
    most = max(n_classes for _, n_classes in packed)
    return ((np.unpackbits(bits, count=n_rows) > 0) & (found == most) for bits, found in packed)


def _require_training_rows(engine: Engine, model: Record, training: Training, table: Any) -> None:
    if reason := _why_not_out_of_bag(engine, model, training, table):
        raise ValueError(f"There are no out-of-bag rows to test on: {reason}.")


def _require_training_target(training: Training, truth: Truth) -> None:
    if training.checksum not in (None, target_checksum(select_backend("numpy"), truth.encoded)):
        raise ValueError(
            "X is the training rows, so y must be the training target, in its order at fit. "
            "This y has another order, or other values."
        )


def _why_not_out_of_bag(
    engine: Engine, model: Record, training: Training, table: Any
) -> str | None:
    rows, counted = training.rows, training.rows.weights.counted
    n_counted = rows.n_rows if counted is None else int(counted.sum())
    if rows.n_draws is None or (not rows.replace and rows.n_draws >= n_counted):
        return "every member saw every row; fit with bootstrap=True"
    if training.first_judge == model.n_members:
        return "every member was fitted to other rows than the latest; fit without warm_start"
    if len(table) != rows.n_rows:
        return f"X must be the {rows.n_rows:,} training rows, but it has {len(table):,}"
    has_digest = training.digest == engine.digest(table)
    if isinstance(model, Model):
        # Rows that were cast have another digest, and other rows can refill one small tree by luck.
        trees = range(model.n_members - 1 if has_digest else training.first_judge, model.n_members)
        are_the_same = all(refills_tree(engine, model, training, table, tree) for tree in trees)
    else:
        are_the_same = has_digest or training.digest is None
    return None if are_the_same else "X must be the training rows, in their order at fit"


def refills_tree(engine: Engine, model: Model, training: Training, table: Any, number: int) -> bool:
    """Whether a tree's sample fills that tree's leaves again."""
    tree = Trees(model.trees.forest[number : number + 1], model.trees.task)
    is_out = next(training.masks(engine.backend, range(number, number + 1)))
    leaves = cast(TreeEngine, engine).training_leaves(tree, table)[~is_out, 0]
    sizes = tree.forest.leaf_rows
    return bool((np.bincount(leaves, minlength=len(sizes)) >= sizes).all())
