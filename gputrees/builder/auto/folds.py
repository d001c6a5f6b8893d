"""Which rows each fold trains on, and which it is scored on."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from gputrees.arithmetic.hashing import folds_of, tree_keys
from gputrees.arrays import to_host
from gputrees.builder.auto.plan import EffortPlan
from gputrees.builder.boosting.start import fold_numbers
from gputrees.builder.dataset import LocalDataset
from gputrees.data.examples import HELD_OUT, IGNORED, TRAINING

N_INNER_FOLDS = 10


class Fold(NamedTuple):
    """One split of the rows. Rows without weight are on neither side."""

    seed: int
    #: uint8 (rows,).
    roles: np.ndarray
    #: int64 (rows,): rows of one group share a number. None if each row stands alone.
    groups: np.ndarray | None

    @property
    def is_training(self) -> np.ndarray:
        return self.roles == TRAINING

    @property
    def held_out(self) -> np.ndarray:
        return np.flatnonzero(self.roles == HELD_OUT)

    def inner_folds(self) -> np.ndarray:
        """int64 (rows,): a further split, so that no training row need see its group's targets."""
        units = np.arange(len(self.roles)) if self.groups is None else self.groups
        return folds_of(self.seed, units, N_INNER_FOLDS)


def make_folds(
    dataset: LocalDataset, plan: EffortPlan, cv: Any, labels: Any, seed: int
) -> list[Fold]:
    """The folds that `cv` asks for, or else the plan's. `labels` name the rows' groups, if any.

    If they leave rows that none trains on, as splits in time leave the latest, then a last fold
    trains on all the rows and holds out none.
    """
    every_row, groups = dataset.shard.examples.roles, None
    if labels is not None:
        labels = np.asarray(to_host(labels))
        groups = _group_numbers(labels, dataset.n_rows)
    if cv is None or isinstance(cv, Integral):
        n_parts, n_folds = (plan.n_parts, plan.n_folds) if cv is None else (int(cv), int(cv))
        numbers = _numbers(dataset, n_parts, groups, seed)
        splits = ((numbers != fold, numbers == fold) for fold in range(n_folds))
    else:
        y = dataset.target.encoded[:, 0]
        splits = check_cv(cv).split(np.empty((len(y), 1)), y, labels)
    found = [_roles(every_row, *split) for split in splits]
    found = [roles for roles in found if (roles == TRAINING).any() and (roles == HELD_OUT).any()]
    if not found:
        raise ValueError(
            f"No fold has rows both to train on and to hold out, with n_samples={dataset.n_rows}. "
            "Cross-validation needs two rows with weight, of one class and of different groups."
        )
    is_trained = np.logical_or.reduce([roles == TRAINING for roles in found])
    if (is_trained != (every_row == TRAINING)).any():
        found.append(every_row)
    seeds = tree_keys(seed, range(len(found))).tolist()
    return [Fold(own, roles, groups) for own, roles in zip(seeds, found, strict=True)]


def _numbers(
    dataset: LocalDataset, n_parts: int, groups: np.ndarray | None, seed: int
) -> np.ndarray:
    """Each row's part. Classes are spread evenly, unless whole groups must be."""
    if groups is None:
        return fold_numbers(dataset.shard, dataset.n_classes, n_parts, seed)
    sizes = np.bincount(groups, dataset.shard.examples.roles == TRAINING)
    order = np.lexsort((tree_keys(seed, range(len(sizes))), -sizes))
    return (np.argsort(order) % n_parts)[groups]


def _roles(every_row: np.ndarray, training: Any, held_out: Any) -> np.ndarray:
    roles = np.full(len(every_row), IGNORED, np.uint8)
    roles[training] = TRAINING
    if (roles[held_out] == TRAINING).any():
        raise ValueError("cv has a split that trains on some of the rows that it holds out.")
    roles[held_out] = HELD_OUT
    roles[every_row == IGNORED] = IGNORED
    return roles


def _group_numbers(groups: np.ndarray, n_rows: int) -> np.ndarray:
    if groups.shape != (n_rows,):
        raise ValueError(f"groups needs a label for each of {n_rows} rows, not {groups.shape}.")
    labels = groups.astype(str) if groups.dtype == object else groups
    return np.unique(labels, return_inverse=True)[1]
