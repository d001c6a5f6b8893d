"""The methods that gradient boosters predict with."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

from sklearn.utils import Bunch

from gputrees.estimators.boosted import Boosted
from gputrees.estimators.parameters import check_parameters, count
from gputrees.estimators.supervised import Classifier, Regressor
from gputrees.explain import paths
from gputrees.model.trees import Trees


class GradientBoosted(Boosted):
    """A sum of rounds of trees, of which a prediction may use the first few.

    An `offset` is added to the rows' scores before the link. A model that was fitted with one
    needs one in every method that predicts.
    """

    feature_gains_: Any
    #: The offsets of the rows that a scorer is asked about during a fit.
    _scored_offset: Any = None

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """What `predict` would give after each round."""
        return self._staged(X, "predict", offset)

    def staged_score(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None
    ) -> Iterator[float]:
        """What `score` would give after each round."""
        X, y, sample_weight, offset = self._opened(X, y, sample_weight, offset)
        stages = self.staged_predict(X, offset=offset)
        return (self._score(y, stage, sample_weight) for stage in stages)

    def error_curve(
        self, X: Any, y: Any, *, out_of_bag: bool | None = None, offset: Any = None
    ) -> Bunch:
        """The share of wrong classes, or the mean squared error, after each round.

        Returns
        -------
        Bunch of `errors`, of shape (rounds,), and `out_of_bag`, which cannot be true here.
        """
        return self._error_curve(X, y, out_of_bag, offset)

    def apply(self, X: Any) -> Any:
        """(rows, trees): the number, in each member's `tree_`, of each row's leaf."""
        return self._ask(paths.leaf_nodes, X)

    def _predict_with_rounds(self, X: Any, method: str, offset: Any, n_iter: int | None) -> Any:
        offset = self._scored_offset if offset is None else offset
        X, _, offset = self._opened(X, None, offset)
        return self._first_rounds(n_iter)._predict(X, method, offset)

    def _first_rounds(self, n_iter: int | None) -> Self:
        """A shallow copy that has only so many rounds; or, for None, the estimator itself."""
        if n_iter is None:
            return self
        model = self._fitted_model()
        rounds = count(1, model.n_members // model.n_groups)
        check_parameters({"n_iter": n_iter}, {"n_iter": (rounds,)}, "a prediction")
        # Only the latest is kept, which spares a server from laying its trees out again.
        latest: dict[int, Trees] = model.trees.cached("first rounds", dict)
        if (trees := latest.get(n_iter)) is None:
            trees = Trees(model.trees.forest[: n_iter * model.n_groups], model.trees.task)
            latest.clear()
            latest[n_iter] = trees
        return self._copy_with(_model=replace(model, trees=trees))


class GradientBoostedClassifier(Classifier, GradientBoosted):
    """With `n_iter`, each method uses only so many of the first rounds."""

    def predict(self, X: Any, *, offset: Any = None, n_iter: int | None = None) -> Any:
        """Each row's most probable class, by all the rounds or by the first `n_iter`."""
        return self._predict_with_rounds(X, "predict", offset, n_iter)

    def predict_proba(self, X: Any, *, offset: Any = None, n_iter: int | None = None) -> Any:
        """The probability of each class in `classes_`, by all the rounds or the first `n_iter`.

        For a two-dimensional `y` it is (rows, labels): the probability that each label applies.
        """
        return self._predict_with_rounds(X, "predict_proba", offset, n_iter)

    def predict_log_proba(self, X: Any, *, offset: Any = None, n_iter: int | None = None) -> Any:
        """The natural logarithm of `predict_proba`."""
        return self._predict_with_rounds(X, "predict_log_proba", offset, n_iter)

    def decision_function(self, X: Any, *, offset: Any = None, n_iter: int | None = None) -> Any:
        """The scores behind `predict_proba`. For two classes, that is how far the second leads."""
        return self._predict_with_rounds(X, "decision_function", offset, n_iter)

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """What `decision_function` would give after each round."""
        return self._staged(X, "decision_function", offset)

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """What `predict_proba` would give after each round."""
        return self._staged(X, "predict_proba", offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of rows whose labels are all predicted right."""
        X, y, sample_weight, offset = self._opened(X, y, sample_weight, offset)
        return self._score(y, self.predict(X, offset=offset), sample_weight)


class GradientBoostedRegressor(Regressor, GradientBoosted):
    """With `n_iter`, a prediction uses only so many of the first rounds."""

    def predict(self, X: Any, *, offset: Any = None, n_iter: int | None = None) -> Any:
        """Each row's value, by all the rounds or by the first `n_iter`."""
        return self._predict_with_rounds(X, "predict", offset, n_iter)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """R² or, for several quantiles, the mean share of their pinball loss that is explained."""
        X, y, sample_weight, offset = self._opened(X, y, sample_weight, offset)
        return self._score(y, self.predict(X, offset=offset), sample_weight)
