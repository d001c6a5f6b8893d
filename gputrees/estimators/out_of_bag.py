"""Judging a fitted ensemble on the training rows that its members left out."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
from sklearn.utils import Bunch
from sklearn.utils.metaestimators import available_if

from gputrees.arithmetic.hashing import tree_keys
from gputrees.arrays import to_host
from gputrees.backends import select_backend
from gputrees.builder.predict import out_of_bag_masks
from gputrees.builder.sampling import RowSampler
from gputrees.estimators.base import seed_from
from gputrees.estimators.ensemble import Ensemble
from gputrees.estimators.explaining import has_own_trees
from gputrees.explain.errors import permutation_rises, running_means
from gputrees.explain.leaves import leaf_matrix
from gputrees.model.trees import Trees


class OutOfBagTools(Ensemble):
    """The samples are drawn again from their keys, so the model stores nothing for these."""

    _rows: RowSampler

    @available_if(has_own_trees)
    def oob_permutation_importance(self, X: Any, y: Any, *, random_state: Any = None) -> Bunch:
        """How far each tree's out-of-bag error rises when one column is shuffled.

        The error is the share of wrong classes, or the mean squared error. `X` and `y` are the
        training rows, in their order at `fit`. By default the model's own seed sets the shuffles.

        Returns
        -------
        Bunch of `importances`, of shape (features, trees); `importances_mean` and
        `importances_std`, over the trees; and `feature_names`.
        """
        backend, table = self._read(X)
        self._check_out_of_bag(table, len(table))
        seed = self._seed if random_state is None else seed_from(random_state)
        rises = permutation_rises(
            backend,
            self._model,
            self._leaf_values(backend),
            table,
            self._truth(y, len(table)),
            self._out_of_bag_masks(),
            tree_keys(seed, range(len(self))),
        )
        return Bunch(
            importances_mean=rises.mean(axis=1),
            importances_std=rises.std(axis=1),
            importances=rises,
            feature_names=np.array(self._schema.labels, object),
        )

    def error_curve(self, X: Any, y: Any, *, out_of_bag: bool | None = None) -> Bunch:
        """The share of wrong classes, or the mean squared error, of the first 1, 2, … members.

        With `out_of_bag`, which needs the training rows, a row is judged only by members that
        left it out. None means that whenever it is possible.

        Returns
        -------
        Bunch of `errors`, of shape (members,), and `out_of_bag`.
        """
        self._check_fitted()
        n_rows = np.shape(X)[0]
        if out_of_bag is None:
            out_of_bag = self._why_not_out_of_bag(X, n_rows) is None
        elif out_of_bag:
            self._check_out_of_bag(X, n_rows)
        masks = self._out_of_bag_masks() if out_of_bag else repeat(np.ones(n_rows, bool), len(self))
        truth = self._truth(y, n_rows)
        errors = [
            truth[rows].mean_error(truth.answers(scores)) if len(rows) else np.nan
            for rows, scores in running_means(self._member_scores(X), masks)
        ]
        return Bunch(errors=np.array(errors), out_of_bag=bool(out_of_bag))

    def _out_of_bag_masks(self, members: range | None = None) -> Iterator[np.ndarray]:
        """On the host. A row of weight zero is in no sample, and is no test either."""
        backend = self._select_backend() if self._has_own_trees() else select_backend("numpy")
        is_counted = self._rows.weights.multiples > 0
        for mask in out_of_bag_masks(backend, self._rows, self._seed, members or range(len(self))):
            yield to_host(mask) & is_counted

    def _check_out_of_bag(self, X: Any, n_rows: int) -> None:
        if reason := self._why_not_out_of_bag(X, n_rows):
            raise ValueError(f"There are no out-of-bag rows to test on: {reason}.")

    def _why_not_out_of_bag(self, X: Any, n_rows: int) -> str | None:
        rows = self._rows
        n_counted = np.count_nonzero(rows.weights.multiples)
        if rows.n_draws is None or (not rows.replace and rows.n_draws >= n_counted):
            return "every member saw every row; fit with bootstrap=True"
        if n_rows != rows.n_rows:
            return f"X must be the {rows.n_rows:,} training rows, but it has {n_rows:,}"
        if self._has_own_trees():
            # The last tree's sample must fill that tree's leaves again.
            last = Trees(self._model.forest[-1:], self._model.task)
            is_out = next(self._out_of_bag_masks(range(len(self) - 1, len(self))))
            backend, table = self._read(X)
            leaves = leaf_matrix(backend, last, table)[~is_out, 0]
            sizes = last.forest.leaf_rows
            if (np.bincount(leaves, minlength=len(sizes)) < sizes).any():
                return "X must be the training rows, in their order at fit, and it is not"
        return None
