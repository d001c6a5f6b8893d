"""What a booster's `fit` is asked to evaluate: its sets of rows, its metrics and its callbacks."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer_names

from gputrees.arrays import Array, to_host
from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting.booster import Booster
from gputrees.builder.boosting.callbacks import StoppingRule, reported
from gputrees.builder.boosting.evaluation import LOSS, TRAIN, Evaluator, Metrics
from gputrees.builder.boosting.metrics import METRICS, Metric, ScoredRows, metric_named
from gputrees.builder.dataset import VALIDATION, Dataset
from gputrees.builder.training import Training
from gputrees.data.examples import HELD_OUT, TRAINING
from gputrees.data.files import as_files
from gputrees.data.reading import Reader, Rows
from gputrees.estimators.boosted_prediction import GradientBoosted
from gputrees.prediction.responses import labelled


class Monitor(NamedTuple):
    """The parameters and arguments that say what is scored after each round, once checked."""

    rule: StoppingRule
    metrics: Metrics
    #: What a progress bar shows if nothing else is scored. It is empty without `verbose`.
    for_bar: Metrics
    functions: list[Callable[..., Any]]

    def evaluators(
        self, dataset: Dataset, params: BoosterParams, *, stops: bool
    ) -> dict[str, Evaluator]:
        """What the history records. A fit that `stops` early also records its rule's metric."""
        scoring = {self.rule.name: self.rule.metric}
        others = [name for name in dataset.eval_sets if name != VALIDATION]
        shown = self.metrics or scoring
        if stops:
            own = scoring | self.metrics
        else:
            own = shown if others or self.metrics or self.functions else self.for_bar
        evaluators = {TRAIN: Evaluator(TRAINING, own)} if own else {}
        if params.held_out or dataset.validation is not None:
            evaluators[VALIDATION] = Evaluator(HELD_OUT if params.held_out else VALIDATION, own)
        return evaluators | {name: Evaluator(name, shown) for name in others}


class ScorerFunction(Metric):
    """A user's scorer, which gets the estimator as it is after each round, and raw rows."""

    reads_scores = False

    def __init__(
        self,
        estimator: GradientBoosted,
        training: Training,
        sets: Mapping[str, Rows],
        scorer: Callable[..., float],
        rows: ScoredRows,
        booster: Booster,
    ) -> None:
        self.estimator, self.training = estimator, training
        self.scorer, self.booster = scorer, booster
        X = sets[rows.source if isinstance(rows.source, str) else TRAIN].X
        # Of files, only the encoded rows are at hand, which the estimator takes too.
        self.X = estimator._gathered(X, rows.numbers) if as_files(X) is None else rows.table
        self.y = labelled(booster.record, to_host(rows.target.encoded))
        per_row = {"sample_weight": rows.target.sample_weight, **rows.target.extras}
        self.named = {name: to_host(each) for name, each in per_row.items() if each is not None}
        self.offset = self.named.pop("offset", None)

    def measure(self, stages: Array) -> Array:
        return np.zeros(len(stages))

    def score(self, measured: np.ndarray) -> float:
        estimator = self.estimator
        estimator._store(self.booster.model(), self.training)
        if self.offset is not None:  # a scorer calls `predict` with the table alone
            estimator = estimator._copy_with(_scored_offset=self.offset)
        return float(self.scorer(estimator, self.X, self.y, **self.named))


def named_sets(eval_set: Any, extras: Iterable[str]) -> dict[str, Rows]:
    """The sets of `eval_set`, whose dicts may hold `sample_weight` and these `extras`."""
    if not isinstance(eval_set, Mapping):
        listed = eval_set if isinstance(eval_set, list | tuple) else [eval_set]
        eval_set = {} if eval_set is None else {f"eval_{n}": each for n, each in enumerate(listed)}
    sets, allowed = {}, ["sample_weight", *extras]
    for name, given in eval_set.items():
        if not isinstance(name, str) or name in (TRAIN, VALIDATION):
            raise ValueError(f"eval_set needs names other than {TRAIN!r} and {VALIDATION!r}.")
        match given:
            case [X, y]:
                per_row: Mapping[str, Any] = {}
            case [X, y, Mapping() as per_row]:
                pass
            case _:
                raise TypeError(
                    "eval_set must be a list of pairs, as in eval_set=[(X, y)]. A set may have a "
                    "third item, as in (X, y, {'sample_weight': weights})."
                )
        if unknown := [key for key in per_row if key not in allowed]:
            raise ValueError(f"A set of eval_set has {unknown[0]!r}, but may have only {allowed}.")
        own = dict(per_row)
        sets[name] = Rows(X, y, own.pop("sample_weight", None), own)
    return sets


def read_set(dataset: Dataset, name: str, rows: Rows, reader: Reader) -> None:
    """Add a set to `Dataset.eval_sets`."""
    try:
        rows = reader.opened_rows(rows, dataset.classes)
        dataset.eval_sets[name] = dataset.read_validation(rows, reader)
    except (TypeError, ValueError) as error:
        error.add_note(
            "This is about the validation rows: X_val, y_val and sample_weight_val."
            if name == VALIDATION
            else f"This is about the set {name!r} of eval_set."
        )
        raise
    if dataset.eval_sets[name].has_unknown_classes():
        known, labels = dataset.classes[0].tolist(), dataset.target_name(name)
        raise ValueError(f"{labels} holds a label that is not among y's classes, {known}.")


def named_metrics(
    metrics: Any, full_name: Callable[[str | None], str], of_function: Callable[..., Metric]
) -> Metrics:
    """The argument `metrics`, each by the name that it has in the history.

    `full_name` says what None and "loss" stand for, and `of_function` makes a scorer's metric.
    """
    metrics = [metrics] if isinstance(metrics, str) else metrics
    if isinstance(metrics, Mapping):
        scorers = {str(name): _checked_scorer(name, each) for name, each in metrics.items()}
    elif isinstance(metrics, Iterable):
        scorers = {_checked_name(name): name for name in map(full_name, metrics)}
    else:
        raise TypeError(f"metrics must be a list of names, or a dict of scorers, not {metrics!r}.")
    return {
        name: None if name == LOSS else partial(of_function if callable(own) else metric_named, own)
        for name, own in scorers.items()
    }


def checked_callbacks(callbacks: Any) -> list[Callable[..., Any]]:
    """The argument `callbacks`, as a list."""
    listed = callbacks if isinstance(callbacks, list | tuple) else [callbacks]
    if callbacks is not None and not all(map(callable, listed)):
        raise TypeError(f"callbacks must be a list of functions, not {callbacks!r}.")
    return [] if callbacks is None else list(listed)


def history_by_set(booster: Booster, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """`history_`, after an `earlier` one. Earlier rounds that were not scored have NaN."""
    history: dict[str, dict[str, np.ndarray]] = {}
    unknown = np.full(booster.n_earlier, np.nan)
    for (rows, name), scores in booster.history.items():
        old = earlier.get(rows, {}).get(name, unknown)[: booster.n_earlier]
        new = [reported(name, score) for score in scores[booster.n_earlier + 1 :]]
        history.setdefault(rows, {})[name] = np.append(old, new)
    return history


def _checked_name(name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(
            f"metrics holds {name!r}, which is not a name. Give a scorer one, as in "
            "metrics={'mine': scorer}."
        )
    if name != LOSS and name not in METRICS and name not in get_scorer_names():
        raise ValueError(
            f"{name!r} is not a valid scoring value. Use 'loss', one of {sorted(METRICS)}, or any "
            "other of sklearn.metrics.get_scorer_names()."
        )
    return name


def _checked_scorer(name: Any, scorer: Any) -> Any:
    """Refuse a function of two targets, such as `roc_auc_score`, where a scorer is needed."""
    if (name == LOSS) != (isinstance(scorer, str) and scorer == LOSS):
        raise ValueError("In metrics, the name 'loss' is kept for the model's own loss.")
    if not callable(scorer):
        return _checked_name(scorer)
    signature = inspect.signature(scorer)
    try:
        takes_estimator = (
            "y_true" not in list(signature.bind_partial(None, None, None).arguments)[:1]
        )
    except TypeError:
        takes_estimator = False
    if not takes_estimator:
        name = getattr(scorer, "__name__", "function")
        raise ValueError(
            f"scoring must be called as scoring(estimator, X, y), but {name} takes {signature}. "
            "Pass a scorer's name, as in scoring='roc_auc', or wrap the metric, as in "
            f"scoring=sklearn.metrics.make_scorer({name})."
        )
    return scorer
