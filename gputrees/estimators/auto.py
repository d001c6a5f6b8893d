"""A model that needs no tuning."""

import hashlib
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer

from gputrees.builder.auto.folds import make_folds
from gputrees.builder.auto.plan import EFFORTS, plan_for
from gputrees.builder.auto.scoring import out_of_fold_scores
from gputrees.builder.auto.train import Outcome, n_steps, train_auto, with_host_target
from gputrees.builder.boosting.checks import check_targets
from gputrees.builder.class_weights import weigh_classes
from gputrees.builder.dataset import Dataset
from gputrees.checks import check_finite, expect
from gputrees.data.labels import Target
from gputrees.data.reading import Reader, Rows
from gputrees.data.schema import Schema
from gputrees.estimators.constraints import monotonic_directions
from gputrees.estimators.losses import classifier_objective
from gputrees.estimators.parameters import BOOSTER_OPTIONS, NONE, Option, count, key_of, words
from gputrees.estimators.predictor import Predictor
from gputrees.estimators.supervised import Classifier, Regressor
from gputrees.explain.report import Report
from gputrees.glossary import documented
from gputrees.loading import loadable
from gputrees.objectives.base import Objective
from gputrees.objectives.regression import REGRESSION_OBJECTIVES, needs_arguments

_SPLITS = Option(
    "a splitter or a list of splits",
    lambda x: not isinstance(x, str) and (hasattr(x, "split") or isinstance(x, Iterable)),
)
#: It has no parameters for a loss, so it takes only those that need none.
_LOSSES = [loss for loss in REGRESSION_OBJECTIVES if not needs_arguments(loss)]
_OPTIONS = {
    "class_weight": BOOSTER_OPTIONS["class_weight"],
    "effort": (key_of(EFFORTS),),
    "cv": (count(2), _SPLITS, NONE),
    "scoring": BOOSTER_OPTIONS["scoring"],
}


@dataclass(repr=False, eq=False)
class AutoTrees(Predictor):
    """What the automatic classifier and regressor share."""

    effort: str = "normal"
    _: KW_ONLY
    cv: Any = None
    scoring: Any = None
    loss: Any = "log_loss"
    monotonic_cst: Any = None
    categorical_features: Any = "from_dtype"
    verbose: int = 0
    random_state: Any = None
    n_jobs: int | None = None
    backend: str | None = "auto"
    memory_limit: float | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the members on every fold, and blend them.

        `groups` has a label for each row. It is passed to a `cv` that is a splitter, and any other
        folds keep each group's rows together.
        """
        with self._fitting(X) as start:
            get_scorer(self._scoring())
            X, y, sample_weight, groups = self._reader().opened(X, y, sample_weight, groups)
            dataset = with_host_target(self._read_dataset(Rows(X, y, sample_weight, {}), start))
            target, objective = dataset.target, self._objective(dataset)
            weigh_classes(dataset, getattr(self, "class_weight", None))
            check_targets(dataset, objective)
            monotonic = monotonic_directions(self.monotonic_cst, dataset)
            plan = plan_for(self.effort, dataset.n_rows)
            folds = make_folds(dataset, plan, self.cv, groups, start.training.seed)
            with self._progress_bar(n_steps(plan, folds), unit="fit") as bar:
                outcome = train_auto(dataset, objective, monotonic, plan, folds, bar.update)
            self._store(outcome.model, start.training)
            self._store_scores(outcome, target)
        return self

    def fingerprint(self) -> str:
        """A hex digest of the trees and of the added columns.

        The same data, parameters and `random_state` give the same digest on every backend.
        """
        digests = [column.digest() for column in self._fitted_record().schema.added]
        return hashlib.sha256(b"".join([super().fingerprint().encode(), *digests])).hexdigest()

    def report(self) -> Report:
        """The members with their weights and scores, and the added columns, as a table to print."""
        schema = self._fitted_record().schema
        shares = self._importances_of_columns[len(schema.given) :].tolist()
        added = sorted(zip(self.added_features_, shares, strict=True), key=lambda row: -row[1])
        return Report(self._scoring_name, self.cv_score_, self._members, dict(added))

    @property
    def added_features_(self) -> list[str]:
        """The names of the added columns, which follow the given ones in `shap_values`."""
        schema = self._fitted_record().schema
        return list(schema.labels[len(schema.given) :])

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each given column's share of the gains, with its part of the columns made from it."""
        schema = self._fitted_record().schema
        importances, of_added = np.split(self._importances_of_columns.copy(), [len(schema.given)])
        for column, share in zip(schema.added, of_added, strict=True):
            importances[list(column.sources)] += share / len(column.sources)
        return importances

    def _objective(self, dataset: Dataset) -> Objective:
        raise NotImplementedError

    def _reader(self, schema: Schema | None = None) -> Reader:
        return replace(super()._reader(schema), warns_of_column_vector=True)

    def _scoring(self) -> Any:
        return self.scoring or ("accuracy" if is_classifier(self) else "r2")

    def _store_scores(self, outcome: Outcome, target: Target) -> None:
        scoring = self._scoring()
        self.cv_score_, scores = out_of_fold_scores(
            outcome, target, scoring, by_label=self.scoring is not None
        )
        self._scoring_name = scoring if isinstance(scoring, str) else "score"
        self._importances_of_columns = outcome.importances
        self._members = [
            {
                "name": member.name,
                "weight": weight,
                "trees": sum(fit.forest.n_trees for fit in member.fits),
                "score": score,
            }
            for member, weight, score in zip(outcome.members, outcome.weights, scores, strict=True)
        ]

    def _check_loaded(self) -> None:
        super()._check_loaded()
        expect(self._model.combination == "sum", "combination does not suit the estimator")
        shape = (len(self._model.schema),)
        check_finite(self._importances_of_columns, "importances", shape, least=0.0)


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class AutoTreesClassifier(Classifier, AutoTrees):
    """A classifier that needs no tuning: boosters and a forest, bagged over folds and blended."""

    class_weight: Any = None

    _options = {**_OPTIONS, "loss": (words("log_loss"),)}  # noqa: RUF012

    def decision_function(self, X: Any) -> Any:
        """Each class's score or, for two classes, how far the second leads."""
        return self._predict(X, "decision_function")

    def _objective(self, dataset: Dataset) -> Objective:
        return classifier_objective(self.loss, dataset)


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class AutoTreesRegressor(Regressor, AutoTrees):
    """A regressor that needs no tuning: boosters and a forest, bagged over folds and blended."""

    loss: Any = "squared_error"

    _options = {**_OPTIONS, "loss": (words(*_LOSSES),)}  # noqa: RUF012

    def _objective(self, dataset: Dataset) -> Objective:
        return REGRESSION_OBJECTIVES[self.loss]()
