"""Testing a forest or bagging on the training rows that its members left out."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from gputrees.arithmetic.hashing import tree_keys
from gputrees.arrays import Array, to_host
from gputrees.backends import select_backend
from gputrees.backends.protocol import Backend
from gputrees.builder.dataset import Dataset
from gputrees.builder.training import Training, target_checksum
from gputrees.callers import caller_level
from gputrees.data.table import Table
from gputrees.explain import errors
from gputrees.explain.truth import GroundTruth
from gputrees.model import combining
from gputrees.model.record import Model, Record
from gputrees.model.trees import Trees
from gputrees.prediction.leaves import leaf_matrix
from gputrees.prediction.predict import member_predictions


def evaluate(
    dataset: Dataset, model: Record, training: Training, metric: Any
) -> tuple[np.ndarray, float]:
    """The training rows' out-of-bag answers, and their score: by `metric`, if it is a function."""
    sums, n_members = dataset.out_of_bag_sums(model, training)
    means, is_scored = sums / np.maximum(n_members, 1)[:, None], n_members > 0
    warn_of_unscored(training, int((~is_scored).sum()), "oob_score_")
    truth = GroundTruth(dataset.target.encoded[is_scored], model)
    return _by_output(model, to_host(means)), _score(metric, truth, means[is_scored])


def permutation_importance(
    backend: Backend,
    model: Model,
    table: Table,
    y: Any,
    training: Training,
    scoring: str | None,
    seed: int,
) -> Bunch:
    """See `Averaging.oob_permutation_importance`."""
    tool, table = "oob_permutation_importance", training.as_trained(backend, table)
    _require_training_rows(backend, model, training, table)
    truth = GroundTruth.of(model, y, len(table), tool)
    masks = _masks(backend, training, truth, tool)
    if scoring is not None:
        if not isinstance(scoring, str):
            raise ValueError(f"scoring must be the name of a scikit-learn scorer, not {scoring!r}.")
        truth, masks = replace(truth, scoring=scoring), _with_every_class(masks, truth)
    keys = tree_keys(seed, range(model.n_members))
    rises = errors.permutation_rises(backend, model, table, truth, masks, keys)
    return Bunch(
        importances_mean=rises.mean(axis=1),
        importances_std=rises.std(axis=1),
        importances=rises,
        feature_names=np.array(model.schema.labels, object),
    )


def error_curve(
    backend: Backend, model: Record, table: Any, y: Any, training: Training, out_of_bag: bool | None
) -> Bunch:
    """See `Averaging.error_curve`."""
    trained = training.as_trained(backend, table)
    if out_of_bag is None:
        out_of_bag = _why_not_out_of_bag(backend, model, training, trained) is None
    elif out_of_bag:
        _require_training_rows(backend, model, training, trained)
    truth = GroundTruth.of(model, y, len(table), "error_curve")
    masks: Iterator[np.ndarray] = repeat(np.ones(len(table), bool), model.n_members)
    if out_of_bag:
        table, masks = trained, _masks(backend, training, truth, "error_curve")
    curve = list(errors.running_errors(truth, member_predictions(backend, model, table), masks))
    return Bunch(errors=np.array(curve), out_of_bag=bool(out_of_bag))


def has_earlier_rows(model: Any, training: Training, dataset: Dataset, digest: str) -> bool:
    """Whether a warm start has the rows of the fit before it, in the same order."""
    if not training.lots or training.rows.n_rows != dataset.n_rows:
        return False
    if training.digest not in (digest, None):
        return False
    # A digest reads only a few rows, but a tree's leaves count every row that it drew.
    return not isinstance(model, Model) or _refills_tree(
        dataset.backend, model, training, dataset.leaves, model.n_members - 1
    )


def _by_output(model: Record, means: np.ndarray) -> np.ndarray:
    """As scikit-learn shapes them: (rows,) or (rows, classes), and an axis for several outputs."""
    if model.n_outputs == 1:
        return means if model.classes else means[:, 0]
    if not model.classes:
        return means
    sizes = np.array([len(classes) for classes in model.classes])
    padded = np.zeros((len(means), model.n_outputs, sizes.max()))
    padded[:, np.arange(sizes.max()) < sizes[:, None]] = means
    return padded.swapaxes(1, 2)


def _score(metric: Any, truth: GroundTruth, means: Array) -> float:
    """As in scikit-learn, a classifier's own `metric` is given class numbers."""
    if not len(means):
        return np.nan
    if not callable(metric):
        return truth.score(means)
    pair = to_host(truth.encoded), to_host(combining.predicted(truth.model, means))
    return metric(*(each[:, 0] if truth.model.n_outputs == 1 else each for each in pair))


def warn_of_unscored(training: Training, n_unscored: int, tool: str) -> None:
    """Say which members and rows an out-of-bag `tool` has had to leave out, if any."""
    if training.first_scored:
        warnings.warn(
            f"The first {training.first_scored} members were fitted to other rows, so {tool} uses "
            "only the later ones. Fit again without warm_start to use them all.",
            UserWarning,
            stacklevel=caller_level(),
        )
    if not n_unscored:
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
        f"Some inputs do not have OOB scores. {remedy} {n_unscored:,} of "
        f"{training.rows.n_rows:,} rows are never out of bag, and {tool} leaves them out.",
        UserWarning,
        stacklevel=caller_level(),
    )


def _masks(
    backend: Backend, training: Training, truth: GroundTruth, tool: str
) -> Iterator[np.ndarray]:
    """Each member's out-of-bag rows. After the last, it warns of rows that were in none."""
    if training.checksum not in (None, target_checksum(select_backend("numpy"), truth.encoded)):
        raise ValueError(
            "X is the training rows, so y must be the training target, in its order at fit. "
            "This y has another order, or other values."
        )
    is_unscored = np.ones(training.rows.n_rows, bool)
    if (counted := training.rows.weights.counted) is not None:
        is_unscored &= to_host(counted)
    for mask in training.masks(backend, range(truth.model.n_members)):
        is_unscored &= ~mask
        yield mask
    warn_of_unscored(training, int(is_unscored.sum()), tool)


def _with_every_class(masks: Iterator[np.ndarray], truth: GroundTruth) -> Iterator[np.ndarray]:
    """Empty the masks whose rows lack a class that others have: most scorers need them all."""
    packed, n_rows = [], len(truth.encoded)
    for mask in masks:
        n_classes = len(np.unique(truth.encoded[mask])) if truth.model.classes else 0
        packed.append((np.packbits(mask), n_classes))
    most = max(n_classes for _, n_classes in packed)
    return ((np.unpackbits(bits, count=n_rows) > 0) & (found == most) for bits, found in packed)


def _require_training_rows(backend: Backend, model: Record, training: Training, table: Any) -> None:
    if reason := _why_not_out_of_bag(backend, model, training, table):
        raise ValueError(f"There are no out-of-bag rows to test on: {reason}.")


def _why_not_out_of_bag(
    backend: Backend, model: Record, training: Training, table: Any
) -> str | None:
    rows = training.rows
    if rows.n_draws is None or (not rows.replace and rows.n_draws >= rows.weights.n_counted):
        return "every member saw every row; fit with bootstrap=True"
    if training.first_scored == model.n_members:
        return "every member was fitted to other rows than the latest; fit without warm_start"
    if len(table) != rows.n_rows:
        return f"X must be the {rows.n_rows:,} training rows, but it has {len(table):,}"
    has_digest = training.digest == table.digest()
    if isinstance(model, Model):
        # Rows that were cast have another digest, and other rows can refill one small tree by luck.
        trees = range(model.n_members - 1 if has_digest else training.first_scored, model.n_members)
        leaves = partial(leaf_matrix, backend, table=table)
        are_the_same = all(_refills_tree(backend, model, training, leaves, tree) for tree in trees)
    else:
        are_the_same = has_digest or training.digest is None
    return None if are_the_same else "X must be the training rows, in their order at fit"


def _refills_tree(
    backend: Backend,
    model: Model,
    training: Training,
    leaves_in: Callable[[Trees], np.ndarray],
    number: int,
) -> bool:
    """Whether a tree's sample fills that tree's leaves again."""
    tree = Trees(model.trees.forest[number : number + 1], model.trees.task)
    is_out = next(training.masks(backend, range(number, number + 1)))
    sizes = tree.forest.leaf_rows
    return bool((np.bincount(leaves_in(tree)[~is_out, 0], minlength=len(sizes)) >= sizes).all())
