"""What the boosting ensembles share: members fitted one after another, and staged answers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from gputrees.arrays import Array, to_host
from gputrees.builder.learners import Learner, TreeLearner
from gputrees.builder.sampling import RowSampler
from gputrees.builder.trainer import Trainer
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.targets import DrawLimits
from gputrees.estimators.base import Target
from gputrees.estimators.foreign import ForeignLearner
from gputrees.estimators.growth import class_factors
from gputrees.estimators.meta import MetaEnsemble
from gputrees.model.forest import concatenate
from gputrees.model.trees import Trees


class Boosting(MetaEnsemble):
    """Each member depends on the ones before it."""

    @property
    def feature_importances_(self) -> np.ndarray:
        """The members' impurity importances, averaged by their say in the ensemble."""
        self._check_fitted()
        if self._has_own_trees():
            return self._model.importances(self._votes())
        importances = [member.feature_importances_ for member in self._foreign_members]
        return np.average(importances, axis=0, weights=self._votes())

    def staged_predict(self, X: Any) -> Iterator[Any]:
        """What `predict` would give after each round."""
        return (self._predictions(scores, X) for scores in self._staged_scores(X))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """What `score` would give after each round."""
        return (
            self._score_predictions(y, stage, sample_weight) for stage in self.staged_predict(X)
        )

    def error_curve(self, X: Any, y: Any, *, out_of_bag: bool | None = None) -> Bunch:
        """The share of wrong classes, or the mean squared error, after each round.

        Returns
        -------
        Bunch of `errors`, of shape (members,), and `out_of_bag`, which cannot be true here.
        """
        self._check_fitted()
        if out_of_bag:
            raise ValueError("Boosting has no out-of-bag rows: each member depends on every row.")
        truth = self._truth(y, np.shape(X)[0])
        answers = (truth.answers(to_host(scores)) for scores in self._staged_scores(X))
        return Bunch(errors=np.array(list(map(truth.mean_error, answers))), out_of_bag=False)

    def _votes(self) -> np.ndarray:
        """Each member's say."""
        return np.ones(len(self))

    def _sample_size(self, n_rows: int) -> int:
        """The most rows, repeats included, that a member is fitted to."""
        return n_rows

    def _staged_scores(self, X: Any) -> Iterator[Array]:
        """What `_scores` would give after each round."""
        total = 0.0
        for count, scores in enumerate(self._member_scores(X), start=1):
            total = total + scores
            yield total / count

    def _learner(self, X: Any, y: Any, sample_weight: Any) -> tuple[Learner, Target]:
        """Read the data, and ready the base estimator for it."""
        self._set_base_estimator()
        if not self._has_own_trees():
            X = self._host_input(X, reset=True)
            target = self._learn_target(y, sample_weight, X.shape[0])
            return ForeignLearner(self.estimator_, self._seed, X, target), target

        tree, backend = self.estimator_, self._select_backend()
        table = self._learn_table(X, backend)
        target = self._learn_target(y, sample_weight, len(table))
        rows = RowSampler(fixed_weights(target.sample_weight, len(table)))
        limits = DrawLimits(self._sample_size(len(table)))
        recipe = tree._recipe(self._seed, table.schema, target, rows, limits=limits)
        recipe = replace(
            recipe, row_factors=class_factors(getattr(tree, "class_weight", None), target)
        )
        return TreeLearner(Trainer.from_table(backend, recipe, table, tree.memory_limit)), target

    def _run(self, rounds: Iterator[Any]) -> list[Any]:
        """Every round's result, with a progress bar if one is asked for."""
        results = []
        with self._progress(self.n_estimators) as bar:
            for result in rounds:
                results.append(result)
                bar.update()
        return results

    def _keep(self, learner: Learner, members: list[Any]) -> None:
        if isinstance(learner, TreeLearner):
            self._model = Trees(concatenate(members), learner.trainer.recipe.task)
            self.backend_ = learner.backend.name
        else:
            self._foreign_members = members
