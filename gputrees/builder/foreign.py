"""Any other scikit-learn estimator as an ensemble's member, fitted on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from gputrees.arithmetic.hashing import tree_keys
from gputrees.arithmetic.reweighting import TOTAL_WEIGHT
from gputrees.backends import select_backend
from gputrees.builder.dataset import Dataset, LocalDataset
from gputrees.builder.sampling import ColumnSampler, RowSampler
from gputrees.builder.training import Training
from gputrees.data.given import take
from gputrees.model.record import ForeignModel
from gputrees.prediction import foreign


class ForeignDataset(LocalDataset):
    """Rows whose table is a `GivenTable`."""

    table: Any

    def out_of_bag_sums(self, model: ForeignModel, training: Training) -> tuple[Any, Any]:
        sums, n_members = 0.0, np.zeros(self.n_rows, np.int64)
        masks = training.masks(self.backend, range(model.n_members), weightless=True)
        by_member = foreign.member_predictions(model, self.table)
        for predictions, is_out in zip(by_member, masks, strict=True):
            sums, n_members = sums + predictions * is_out[:, None], n_members + is_out
        return sums, n_members


def train_bagging(
    dataset: ForeignDataset,
    estimator: Any,
    samplers: tuple[RowSampler, ColumnSampler],
    seed: int,
    members: range,
    earlier: Any,
    progress: Callable[[int], object],
) -> ForeignModel:
    """The members of any `earlier` model, and the numbered clones, each on its own sample."""
    (rows, columns), X, y = samplers, dataset.table.X, _member_target(dataset)
    fitted = list(earlier.estimators) if earlier else []
    features = columns.after(earlier, seed, members)
    model = ForeignModel(**dataset.outline, member_features=features, estimators=fitted)
    jobs = (
        delayed(_fit_bagged)(estimator, key, rows, X, model.features_of(number), y)
        for number, key in zip(members, tree_keys(seed, members)[:, None], strict=True)
    )
    for member in Parallel(n_jobs=dataset.resources.n_jobs, return_as="generator")(jobs):
        fitted.append(member)
        progress(1)
    return model


class ForeignLearner:
    """`Learner`, for any estimator."""

    def __init__(self, dataset: ForeignDataset, estimator: Any, seed: int) -> None:
        self.backend, self.seed, self._outline = dataset.backend, seed, dataset.outline
        self.truth, self.n_classes = dataset.target.encoded[:, 0], dataset.n_classes
        self._classes = dataset.classes[0] if dataset.classes else None
        self._estimator, self._X, self._y = estimator, dataset.table.X, _member_target(dataset)

    def fit_weighted(self, key: np.ndarray, weights: np.ndarray) -> Any:
        shares = weights / TOTAL_WEIGHT
        return _fit_clone(self._estimator, key, self._X, self._y, sample_weight=shares)

    def fit_sample(self, key: np.ndarray, counts: np.ndarray) -> Any:
        return _fit_to_copies(self._estimator, key, self._X, self._y, counts)

    def predict(self, member: Any, *, hard: bool = False) -> np.ndarray:
        predictions = foreign.predictions_of(member, self._X, self._classes, hard=hard)
        return predictions[np.arange(len(predictions)), self.truth if self.n_classes else 0]

    def model(self, members: list[Any]) -> ForeignModel:
        return ForeignModel(**self._outline, estimators=members)


def _member_target(dataset: Dataset) -> np.ndarray:
    """What members are fitted to: the user's labels, so that their `class_weight` applies."""
    encoded = dataset.target.encoded
    if dataset.classes:
        return dataset.classes[0][encoded[:, 0]]
    return encoded if dataset.n_outputs > 1 else encoded[:, 0]


def _fit_bagged(
    estimator: Any, key: np.ndarray, rows: RowSampler, X: Any, columns: Any, y: np.ndarray
) -> Any:
    """As in scikit-learn, a member that takes weights gets its counts as weights."""
    X, counts = take(X, columns=columns), rows.counts(select_backend("numpy"), key)[0]
    if has_fit_parameter(estimator, "sample_weight"):
        return _fit_clone(estimator, key, X, y, sample_weight=counts)
    return _fit_to_copies(estimator, key, X, y, counts)


def _fit_to_copies(
    estimator: Any, key: np.ndarray, X: Any, y: np.ndarray, counts: np.ndarray
) -> Any:
    rows = np.repeat(np.arange(len(counts)), counts)
    return _fit_clone(estimator, key, take(X, rows), y[rows])


def _fit_clone(estimator: Any, key: np.ndarray, X: Any, y: np.ndarray, **weights: Any) -> Any:
    """A fitted clone, whose every `random_state` comes from the member's key."""
    member = clone(estimator)
    names = sorted(name for name in member.get_params() if name.split("__")[-1] == "random_state")
    seeds = np.random.SeedSequence(key.item()).generate_state(len(names)) >> 1
    member.set_params(**dict(zip(names, seeds.tolist(), strict=True)))
    member.fit(X, y, **weights)
    return member
