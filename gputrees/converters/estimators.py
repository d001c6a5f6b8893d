"""Our estimator for another library's parameters, and its trees as our fitted model."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gputrees.builder.boosting.assembly import as_trees
from gputrees.builder.training import Training
from gputrees.converters.trees import Tree, as_forest, feature_gains, scaled
from gputrees.data.schema import Schema
from gputrees.estimators.fitting import seed_from
from gputrees.estimators.gradient_boosting import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from gputrees.estimators.ranker import HistGradientBoostingRanker
from gputrees.estimators.survival import HistGradientBoostingSurvival
from gputrees.model.record import Link, Model
from gputrees.objectives.regression import REGRESSION_OBJECTIVES

#: Our estimator for each *role*.
KINDS = {
    "classifier": HistGradientBoostingClassifier,
    "regressor": HistGradientBoostingRegressor,
    "ranker": HistGradientBoostingRanker,
    "survival model": HistGradientBoostingSurvival,
}
#: For each objective whose predictions we can match: the role, and our `loss` if we have it.
Objectives = Mapping[str, tuple[str, str | None]]
#: For the parameters that both libraries name alike, and that need only our name and type.
RENAMED = {
    "n_estimators": ("max_iter", int),
    "learning_rate": ("learning_rate", float),
    "min_child_weight": ("min_hessian_leaf", float),
    "reg_alpha": ("l1_regularization", float),
    "reg_lambda": ("l2_regularization", float),
    "colsample_bytree": ("max_features_per_tree", float),
    "colsample_bynode": ("max_features", float),
}


@dataclass
class Translation:
    """Parameters on their way from another library's names to ours."""

    library: str
    #: Those that are yet to be translated.
    theirs: dict[str, Any]
    role: str
    ours: dict[str, Any] = field(default_factory=dict)

    def objective(self, objectives: Objectives) -> Any:
        """Translate the objective, and return our `loss` if there is one."""
        objective = self.theirs["objective"]
        role, loss = objectives.get(objective, (None, None))
        if callable(objective) and self.role in ("classifier", "regressor"):
            role, loss = self.role, objective if _takes_two_arguments(objective) else None
        if role != self.role or loss is None:
            return None
        del self.theirs["objective"]
        self.ours["loss"] = loss
        return loss

    def rename(self, names: Mapping[str, tuple[str, type]]) -> None:
        """Translate those that differ only in name and type."""
        for name, (own_name, cast) in names.items():
            if name in self.theirs:
                self.ours[own_name] = cast(self.theirs.pop(name))

    def limit(self, name: str, own_name: str) -> None:
        """Translate a limit that is lifted by zero or less."""
        value = int(self.theirs.pop(name))
        self.ours[own_name] = value if value > 0 else None

    def common(self, listed: Callable[[Any], Any]) -> None:
        """Translate the others that both libraries name alike. `listed` reads a constraint."""
        theirs, ours = self.theirs, self.ours
        self.limit("max_depth", "max_depth")
        ours["n_jobs"] = theirs.pop("n_jobs", None) or None
        seed = theirs.pop("random_state", None)  # it may be negative, and may be a generator
        if isinstance(seed, np.random.Generator):
            seed = seed.integers(2**32)
        ours["random_state"] = int(seed) % 2**32 if isinstance(seed, int | np.integer) else seed
        if directions := listed(theirs.pop("monotone_constraints", ())):
            ours["monotonic_cst"] = directions
        if groups := listed(theirs.pop("interaction_constraints", ())):
            ours["interaction_cst"] = groups

    def stopping(self, name: str) -> None:
        """They stop early only on request, and we by default."""
        patience = int(self.theirs.pop(name, 0))
        self.ours["early_stopping"] = patience > 0
        if patience > 0:
            self.ours["n_iter_no_change"] = patience

    def metric(self, name: str, scorers: Mapping[str, str], position: int) -> None:
        """Stop on the metric at this position among theirs."""
        metrics = self.theirs.get(name, [])
        metrics = metrics if isinstance(metrics, list | tuple) else [metrics]
        if not metrics or not self.ours["early_stopping"]:
            self.theirs.pop(name, None)  # it only reports, and `fit` is asked for that
        elif isinstance(metrics[position], str) and metrics[position] in scorers:
            self.ours["scoring"] = scorers[metrics[position]]
            del self.theirs[name]

    def positive_weight(self, classes: Sequence[Any]) -> None:
        """`scale_pos_weight`, as the weight of the second of two classes."""
        is_binary = self.role == "classifier" and len(classes) == 2
        weight = self.theirs.get("scale_pos_weight", 1)
        if is_binary and weight != 1 and "class_weight" not in self.ours:
            self.ours["class_weight"] = dict(zip(classes, (1.0, float(weight)), strict=True))
            del self.theirs["scale_pos_weight"]

    def drop_neutral(self, neutral: Mapping[str, tuple[Any, ...]]) -> None:
        """Forget those whose values ask for nothing that we do not do anyway."""
        for name, values in neutral.items():
            if np.isscalar(self.theirs.get(name)) and self.theirs[name] in values:
                del self.theirs[name]

    def estimator(self, *, is_fitted: bool) -> Any:
        """Ours, with one warning for all that is left."""
        estimator = KINDS[self.role](**self.ours)
        estimator._check_parameters()
        if self.theirs:
            listed = ", ".join(f"{name}={value!r}" for name, value in sorted(self.theirs.items()))
            effect = "They are left out."
            if is_fitted:
                effect = "The model predicts the same, but any further fit leaves them out."
            warnings.warn(
                f"These parameters of {self.library} have no equivalent in gputrees: {listed}. "
                + effect,
                UserWarning,
                stacklevel=3,
            )
        return estimator


@dataclass
class ParsedModel:
    """What another library's fit learnt."""

    schema: Schema
    #: Round by round, a tree for each of the `base` scores.
    trees: list[Tree]
    base: np.ndarray
    #: The labels, if the model kept them.
    classes: np.ndarray | None = None
    #: Whether each score is an output of its own, rather than one of several classes.
    has_outputs: bool = False
    has_offset: bool = False


def refusal(library: str, reason: str) -> ValueError:
    """The error for a model that ours would not predict like."""
    return ValueError(f"Cannot convert this {library} model: {reason}")


def fitted_role(library: str, objective: str, objectives: Objectives, wrapper: str | None) -> str:
    """A fitted model's role. `wrapper` is that of the estimator that holds it, if any."""
    if objective not in objectives:
        raise refusal(library, f"no estimator here predicts as objective={objective!r} does.")
    role, _ = objectives[objective]
    if wrapper is not None and (wrapper == "classifier") != (role == "classifier"):
        raise refusal(
            library,
            f"it is a {wrapper} with objective={objective!r}, which no {wrapper} here has. "
            f"Convert the Booster inside it instead, which gives a {role}.",
        )
    return role


def fill(estimator: Any, parsed: ParsedModel, library: str) -> Any:
    """The estimator, as if it had fitted these trees."""
    trees, base = parsed.trees, parsed.base
    link, classes = _link_and_classes(estimator, parsed)
    if link != "labels" and classes and len(classes[0]) != max(len(base), 2):
        raise refusal(library, f"it does not score each of its {len(classes[0])} classes.")
    if link == "logistic" and len(base) == 2:  # here two classes have one score, the second's lead
        trees = [scaled(tree, 1 if number % 2 else -1) for number, tree in enumerate(trees)]
        base = np.diff(base)
    n_features = len(parsed.schema)
    model = Model(
        schema=parsed.schema,
        classes=classes,
        n_outputs=len(base) if parsed.has_outputs else 1,
        combination="sum",
        base=base,
        link=link,
        has_offset=bool(parsed.has_offset),
        trees=as_trees(as_forest(trees, parsed.schema), n_features),
        backend=library.lower(),
    )
    model.check()
    estimator._store(model, Training(seed_from(estimator.random_state)))
    estimator.max_iter, estimator.do_early_stopping_ = estimator.n_iter_, False
    estimator.feature_gains_, estimator.history_ = feature_gains(trees, n_features), {}
    estimator.train_score_, estimator.validation_score_ = np.zeros(0), np.zeros(0)
    return estimator


def _link_and_classes(estimator: Any, parsed: ParsedModel) -> tuple[Link, tuple[np.ndarray, ...]]:
    n_scores = len(parsed.base)
    if not isinstance(estimator, HistGradientBoostingClassifier):
        # Several quantiles stay unsorted, as they were.
        objective = REGRESSION_OBJECTIVES.get(estimator.loss)
        return "identity" if objective is None else objective.link, ()
    if parsed.has_outputs:
        return "labels", tuple(np.arange(2) for _ in range(n_scores))
    classes = np.arange(max(n_scores, 2)) if parsed.classes is None else parsed.classes
    return "softmax" if n_scores > 2 else "logistic", (classes,)


def _takes_two_arguments(function: Any) -> bool:
    """The libraries hand weights to a loss that has a place for them, whereas we apply them."""
    return len(inspect.signature(function).parameters) == 2
