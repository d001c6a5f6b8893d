"""Ensembles whose members do not depend on each other, so that a warm start can add any number."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from gputrees.backends import select_backend
from gputrees.builder.dataset import Dataset
from gputrees.builder.foreign import ForeignDataset, train_bagging
from gputrees.builder.forest.train import train_forest
from gputrees.builder.sampling import ColumnSampler, RowSampler
from gputrees.callers import caller_level
from gputrees.checks import expect
from gputrees.estimators.ensemble import Ensemble
from gputrees.estimators.fitting import Start
from gputrees.explain.out_of_bag import has_earlier_rows


class Independent(Ensemble):
    """Forests, bagging and the ensembles that need no target."""

    n_estimators: int

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each member drew, repeats included. They are drawn again on each use.

        Members that take no weights are given copies of their rows, in this ascending order.
        """
        self._check_fitted()
        arranged = np.asarray if has_fit_parameter(self.estimator_, "sample_weight") else np.sort
        samples = self._training.samples(select_backend("numpy"))
        return [arranged(rows).astype(np.int32) for rows in samples]

    def _new_members(self, start: Start) -> range:
        """The numbers of the members that this fit adds."""
        n_fitted = start.n_rounds
        if self.n_estimators < n_fitted:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be larger or equal to "
                f"len(estimators_)={n_fitted} when warm_start==True"
            )
        if self.n_estimators == n_fitted:
            message = "Warm-start fitting without increasing n_estimators does not fit new trees."
            warnings.warn(message, UserWarning, stacklevel=caller_level())
        return range(n_fitted, self.n_estimators)

    def _train(
        self,
        dataset: Dataset,
        start: Start,
        rows: RowSampler,
        columns: ColumnSampler | None = None,
        *,
        balance_samples: bool = False,
    ) -> Any:
        """The model of the earlier members and the new ones, which draw these rows and columns."""
        members, seed = self._new_members(start), start.training.seed
        with self._progress_bar(len(members)) as bar:
            if isinstance(dataset, ForeignDataset):
                samplers = rows, columns or ColumnSampler(len(dataset.schema))
                return train_bagging(
                    dataset, self.estimator_, samplers, seed, members, start.model, bar.update
                )
            config = self.estimator_._forest_config(dataset, seed, rows, columns)
            config = replace(config, balance_samples=balance_samples)
            return train_forest(dataset, config, members, start.tree_model, bar.update)

    def _store_members(self, model: Any, dataset: Dataset, start: Start, rows: RowSampler) -> None:
        """Keep a model whose new members drew `rows`."""
        members = range(start.n_rounds, model.n_members)
        rows, digest = rows.kept(dataset.backend.persist), dataset.digest()
        is_same = has_earlier_rows(start.model, start.training, dataset, digest)
        self._store(model, start.training.extended(members, rows, digest, is_same=is_same))

    def _check_loaded(self) -> None:
        super()._check_loaded()
        expect(self._training.lots, "the row sampler is missing")


class OnSampledColumns(Independent):
    """Each member gets its own sample of the columns."""

    @property
    def estimators_features_(self) -> list[np.ndarray]:
        """The ascending columns that each member takes."""
        model = self._fitted_record()
        return model.member_features or [np.arange(len(model.schema), dtype=np.int32)] * len(self)
