"""What forests and bagging share: each member can be tested on the rows that it did not draw."""

from dataclasses import replace
from typing import Any

from sklearn.utils import Bunch
from sklearn.utils.metaestimators import available_if

from gputrees.builder.dataset import Dataset
from gputrees.builder.sampling import RowSampler
from gputrees.builder.training import target_checksum
from gputrees.estimators.fitting import Start, seed_from
from gputrees.estimators.independent import Independent
from gputrees.estimators.predictor import has_own_trees
from gputrees.explain import out_of_bag as oob

_OUT_OF_BAG_ATTRIBUTES = ("oob_score_", "oob_decision_function_", "oob_prediction_")


class Averaging(Independent):
    """The mean of members that each learn a target from a sample of the rows."""

    bootstrap: bool
    oob_score: Any

    @available_if(has_own_trees)
    def oob_permutation_importance(
        self, X: Any, y: Any, *, scoring: str | None = None, random_state: Any = None
    ) -> Bunch:
        """How much worse each tree does on its out-of-bag rows when one column is shuffled.

        `X` and `y` are the training rows, in their order at `fit`. By default the measure is the
        rise in the share of wrong classes, or in the mean squared error. With `scoring`, the name
        of one of scikit-learn's scorers, it is the fall in that score: "roc_auc" notices a rare
        class where the error rate does not. By default the model's own seed sets the shuffles.

        Returns
        -------
        Bunch of `importances`, of shape (features, trees); `importances_mean` and
        `importances_std`, over the trees; and `feature_names`.
        """
        self._check_fitted()
        seed = self._training.seed if random_state is None else seed_from(random_state)
        X, y = self._opened(X, y)
        return self._ask(oob.permutation_importance, X, y, self._training, scoring, seed)

    def error_curve(self, X: Any, y: Any, *, out_of_bag: bool | None = None) -> Bunch:
        """The share of wrong classes, or the mean squared error, of the first 1, 2, … members.

        With `out_of_bag`, which needs the training rows, a row is scored only by members that
        left it out. None means that whenever it is possible.

        Returns
        -------
        Bunch of `errors`, of shape (members,), and `out_of_bag`.
        """
        self._check_fitted()
        X, y = self._opened(X, y)
        return self._ask(oob.error_curve, X, y, self._training, out_of_bag)

    def _new_members(self, start: Start) -> range:
        if self.oob_score and not self.bootstrap:
            raise ValueError("Out of bag estimation only available if bootstrap=True")
        return super()._new_members(start)

    def _store_members(self, model: Any, dataset: Dataset, start: Start, rows: RowSampler) -> None:
        super()._store_members(model, dataset, start, rows)
        if rows.n_draws is not None:
            checksum = target_checksum(dataset.backend, dataset.target.encoded)
            self._training = replace(self._training, checksum=checksum)
        for name in _OUT_OF_BAG_ATTRIBUTES:
            self.__dict__.pop(name, None)
        if self.oob_score:
            model = self._fitted_record()
            predictions, self.oob_score_ = oob.evaluate(
                dataset, model, self._training, self.oob_score
            )
            if model.classes:
                self.oob_decision_function_ = predictions
            else:
                self.oob_prediction_ = predictions
