"""What forests and bagging share: independent members, warm starts and out-of-bag scores."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from gputrees.arithmetic.hashing import tree_keys
from gputrees.arrays import Array
from gputrees.backends import select_backend
from gputrees.backends.protocol import Backend
from gputrees.builder.predict import leaves_by_tree, out_of_bag_masks, out_of_bag_sums
from gputrees.builder.sampling import RowSampler
from gputrees.builder.trainer import Recipe, Trainer
from gputrees.data.table import Table
from gputrees.estimators.base import Target
from gputrees.estimators.out_of_bag import OutOfBagTools
from gputrees.model.forest import Forest, concatenate
from gputrees.model.task import Task
from gputrees.model.trees import Trees


class AveragingEnsemble(OutOfBagTools):
    """Members fitted side by side, each on a sample that depends only on its number."""

    bootstrap: bool
    oob_score: Any
    warm_start: bool
    _rows: RowSampler

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each member drew, repeats included. They are drawn again on each use."""
        keys = tree_keys(self._fitted_seed(), range(len(self)))
        return [self._rows.indices(select_backend("numpy"), key)[0] for key in keys[:, None]]

    def _fitted_seed(self) -> int:
        self._check_fitted()
        return self._seed

    def _recipe_for(self, table: Table, target: Target) -> Recipe:
        """How this fit's trees are grown."""
        raise NotImplementedError

    def _is_resuming(self) -> bool:
        return bool(self.warm_start) and self.__sklearn_is_fitted__()

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.oob_score and not self.bootstrap:
            raise ValueError("Out of bag estimation only available if bootstrap=True")

    def _new_members(self) -> range:
        """The numbers of the members that this fit adds. Call it before the fit learns anything."""
        n_fitted = len(self) if self._is_resuming() else 0
        if self.n_estimators < n_fitted:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be larger or equal to "
                f"len(estimators_)={n_fitted} when warm_start==True"
            )
        if self.n_estimators == n_fitted:
            message = "Warm-start fitting without increasing n_estimators does not fit new trees."
            warnings.warn(message, UserWarning, stacklevel=3)
        return range(n_fitted, self.n_estimators)

    def _resumed_target(self, y: Any, sample_weight: Any, n_rows: int, members: range) -> Target:
        """The target, which must have the classes and outputs that any earlier members know."""
        known = (
            (self.n_outputs_, [c.tolist() for c in self._classes_by_output()])
            if members.start
            else None
        )
        target = self._learn_target(y, sample_weight, n_rows)
        if known not in (None, (self.n_outputs_, [c.tolist() for c in target.classes])):
            raise ValueError(
                "With warm_start, y must keep the classes and outputs of the first fit."
            )
        return target

    def _fit_trees(
        self, X: Any, y: Any, sample_weight: Any, members: range
    ) -> tuple[Table, Target]:
        table = self._training_table(X, is_resumed=members.start > 0)
        target = self._resumed_target(y, sample_weight, len(table), members)
        recipe = self._recipe_for(table, target)
        if members.start and not _scores_alike(self._model.task, recipe.task):
            raise ValueError(
                "With warm_start, criterion and monotonic_cst must stay those of the first fit."
            )
        if members:
            earlier = [self._model.grown] if members.start else []
            grown, self.backend_ = self._grow(recipe, table, members)
            self._model = Trees(concatenate([*earlier, grown]), recipe.task)
            self._rows = recipe.rows
        self._score_out_of_bag(partial(self._sum_out_of_bag, table), target)
        return table, target

    def _training_table(self, X: Any, *, is_resumed: bool) -> Table:
        return self._read(X)[1] if is_resumed else self._learn_table(X, self._select_backend())

    def _grow(self, recipe: Recipe, table: Table, members: range) -> tuple[Forest, str]:
        """The numbered trees, and the name of the backend that grew them."""
        backend = self._select_backend()
        with self._progress(len(members)) as bar:
            trainer = Trainer.from_table(backend, recipe, table, self._tree_settings().memory_limit)
            return trainer.grow(members, bar.update), backend.name

    def _tree_predictions(self, backend: Backend, table: Table) -> Iterator[Array]:
        """Each tree's (rows, width) predictions in turn."""
        values = self._leaf_values(backend)
        for leaves in leaves_by_tree(backend, self._model, table):
            yield values.take(leaves, axis=0)

    def _sum_out_of_bag(self, table: Table) -> tuple[Array, Array]:
        backend = self._select_backend()
        masks = out_of_bag_masks(backend, self._rows, self._seed, range(len(self)))
        return out_of_bag_sums(self._tree_predictions(backend, table), masks)

    def _score_out_of_bag(self, sums: Callable[[], tuple[Array, Array]], target: Target) -> None:
        """Set the out-of-bag attributes, if asked to. `sums` gives `out_of_bag_sums`' result."""
        for name in ("oob_score_", "oob_decision_function_", "oob_prediction_"):
            self.__dict__.pop(name, None)
        if not self.oob_score:
            return
        total, count = sums()
        if not count.all():
            warnings.warn(
                "Some inputs do not have OOB scores. This probably means too few trees were used "
                "to compute any reliable OOB estimates.",
                UserWarning,
                stacklevel=4,
            )
        self._set_out_of_bag(total / np.maximum(count, 1)[:, None], target)

    def _set_out_of_bag(self, means: np.ndarray, target: Target) -> None:
        """As in scikit-learn, a classifier's scoring function is given class numbers."""
        truth, n_outputs = target.encoded, self.n_outputs_
        if target.classes:
            sizes = np.array([len(classes) for classes in target.classes])
            padded = np.zeros((len(means), n_outputs, sizes.max()))
            padded[:, np.arange(sizes.max()) < sizes[:, None]] = means
            self.oob_decision_function_ = padded[:, 0] if n_outputs == 1 else padded.swapaxes(1, 2)
            predicted = padded.argmax(axis=2)
        else:
            self.oob_prediction_ = means[:, 0] if n_outputs == 1 else means
            predicted = means
        if n_outputs == 1:
            truth, predicted = truth[:, 0], predicted[:, 0]
        default = (accuracy_score if n_outputs == 1 else _all_right) if target.classes else r2_score
        self.oob_score_ = (self.oob_score if callable(self.oob_score) else default)(
            truth, predicted
        )


def _scores_alike(old: Task, new: Task) -> bool:
    """Whether earlier trees keep their values and impurities in a model of the new task."""
    return old.criterion == new.criterion and np.array_equal(old.monotonic, new.monotonic)


def _all_right(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float((truth == predicted).all(axis=1).mean())
