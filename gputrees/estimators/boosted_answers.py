"""The methods that gradient boosters predict with."""

from dataclasses import replace
from typing import Any, Self

from gputrees.estimators.boosted import Boosted, BoostedClassifier
from gputrees.estimators.fitting import fitted_model
from gputrees.estimators.parameters import check_parameters, count
from gputrees.estimators.supervised import Regressor
from gputrees.explain import paths
from gputrees.model.trees import Trees


class GradientBoosted(Boosted):
    """A sum of rounds of trees, of which a prediction may use the first few."""

    def apply(self, X: Any) -> Any:
        """(rows, trees): the number, in each member's `tree_`, of each row's leaf."""
        return self._ask(paths.leaf_nodes, X)

    def _first_rounds(self, n_iter: int | None) -> Self:
        """A shallow copy that has only so many rounds; or, for None, the estimator itself."""
        if n_iter is None:
            return self
        model = fitted_model(self)
        rounds = count(1, model.n_members // model.n_groups)
        check_parameters({"n_iter": n_iter}, {"n_iter": (rounds,)}, "a prediction")
        # Only the latest is kept, which spares a server from laying its trees out again.
        latest: dict[int, Trees] = model.trees.cached("first rounds", dict)
        if (trees := latest.get(n_iter)) is None:
            trees = Trees(model.trees.forest[: n_iter * model.n_groups], model.trees.task)
            latest.clear()
            latest[n_iter] = trees
        shorter = object.__new__(type(self))
        vars(shorter).update(vars(self), _model=replace(model, trees=trees))
        return shorter


class GradientBoostedClassifier(BoostedClassifier, GradientBoosted):
    """With `n_iter`, each method uses only so many of the first rounds."""

    def predict(self, X: Any, *, n_iter: int | None = None) -> Any:
        """Each row's most probable class, by all the rounds or by the first `n_iter`."""
        return self._first_rounds(n_iter)._predict(X, "predict")

    def predict_proba(self, X: Any, *, n_iter: int | None = None) -> Any:
        """The probability of each class in `classes_`, by all the rounds or the first `n_iter`."""
        return self._first_rounds(n_iter)._predict(X, "predict_proba")

    def predict_log_proba(self, X: Any, *, n_iter: int | None = None) -> Any:
        """The natural logarithm of `predict_proba`."""
        return self._first_rounds(n_iter)._predict(X, "predict_log_proba")

    def decision_function(self, X: Any, *, n_iter: int | None = None) -> Any:
        """The scores behind `predict_proba`. For two classes, that is how far the second leads."""
        return self._first_rounds(n_iter)._predict(X, "decision_function")


class GradientBoostedRegressor(Regressor, GradientBoosted):
    """With `n_iter`, a prediction uses only so many of the first rounds."""

    def predict(self, X: Any, *, n_iter: int | None = None) -> Any:
        """Each row's value, by all the rounds or by the first `n_iter`."""
        return self._first_rounds(n_iter)._predict(X, "predict")
