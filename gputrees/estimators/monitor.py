"""What a booster's `fit` watches, from its arguments to `history_`."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names

from gputrees.arrays import Array, to_host
from gputrees.builder.boosting.booster import Booster, Key, Score
from gputrees.builder.boosting.callbacks import (
    Callback,
    EarlyStopping,
    History,
    UserCallbacks,
    reported,
)
from gputrees.builder.boosting.metrics import METRICS, Metric, MetricKind, ScoredRows, metric_named
from gputrees.builder.boosting.watching import LOSS, Watch
from gputrees.builder.dataset import VALIDATION, Dataset
from gputrees.data.examples import HELD_OUT, TRAINING
from gputrees.data.files import as_files
from gputrees.estimators.fitting import Start
from gputrees.prediction.responses import labelled

TRAIN = "train"
#: The name in `history_` of a `scoring` that is a function.
_FUNCTION_NAME = "score"


class Monitor:
    """One fit's sets of rows, its metrics and its callbacks."""

    def __init__(
        self, estimator: Any, start: Start, X: Any, eval_set: Any, metrics: Any, callbacks: Any
    ) -> None:
        self.estimator, self.start = estimator, start
        #: Each set's table as it was given, for a scorer that is a function.
        self._tables: dict[int | str, Any] = {TRAINING: X, HELD_OUT: X}
        scoring = estimator.scoring
        self._scoring = self._named({_FUNCTION_NAME: scoring} if callable(scoring) else [scoring])
        self._metrics = {} if metrics is None else self._named(metrics)
        #: The arguments of `read_set` for each set of `eval_set`.
        self.sets = _named_sets(eval_set, estimator._set_extras)
        self._functions = _checked_callbacks(callbacks)
        #: The name of the metric that early stopping goes by.
        (self.name,) = self._scoring

    def read_set(self, dataset: Dataset, name: str, X: Any, y: Any, **per_row: Any) -> None:
        """Add a set to `Dataset.watched`. `per_row` has its `sample_weight`, and any extras."""
        weights, reader = per_row.pop("sample_weight", None), self.estimator._reader(dataset.schema)
        try:
            given = reader.opened(X, y, weights, *per_row.values(), classes=dataset.classes)
            extras = dict(zip(per_row, given[3:], strict=True))
            rows = dataset.read_validation(given[:3], reader, extras)
        except (TypeError, ValueError) as error:
            error.add_note(
                "This is about the validation rows: X_val, y_val and sample_weight_val."
                if name == VALIDATION
                else f"This is about the set {name!r} of eval_set."
            )
            raise
        if rows.has_unknown_classes():
            known, labels = dataset.classes[0].tolist(), dataset.target_name(name)
            raise ValueError(f"{labels} holds a label that is not among y's classes, {known}.")
        dataset.watched[name], self._tables[name] = rows, X

    def fold_watch(self) -> Watch:
        """What scores one fold of a cross-validation."""
        return self._watch(HELD_OUT, self._scoring)

    def callbacks(self, dataset: Dataset, *, stops: bool, holds_out: bool) -> list[Callback]:
        """The history, early stopping if this fit `stops` itself, and the user's functions."""
        estimator, others = self.estimator, [name for name in dataset.watched if name != VALIDATION]
        is_asked = bool(others or self._metrics or self._functions)
        shown = self._metrics or self._scoring
        if estimator.do_early_stopping_:
            own = self._scoring | self._metrics
        else:
            own = shown if is_asked else self._named([LOSS] if estimator.verbose else [])
        sources: dict[str, int | str] = {TRAIN: TRAINING} if own else {}
        if holds_out or dataset.validation is not None:
            sources[VALIDATION] = HELD_OUT if holds_out else VALIDATION
        watches = {name: self._watch(source, own) for name, source in sources.items()}
        watches |= {name: self._watch(name, shown) for name in others}

        earlier = {key: getattr(estimator, name, ()) for name, key in self._curves().items()}
        callbacks: list[Callback] = [history := History(watches, earlier)]
        if stops:
            key = VALIDATION if VALIDATION in watches else TRAIN, self.name
            callbacks.append(EarlyStopping(history, key, *estimator._stopping_rule()))
        return callbacks + [UserCallbacks(self._functions)] * bool(self._functions)

    def attributes(self, booster: Booster, fold_scores: list[Score]) -> dict[str, Any]:
        """`history_`, `train_score_` and `validation_score_`."""
        curves = dict(booster.history)
        if fold_scores:
            curves[VALIDATION, self.name] = fold_scores[: booster.n_rounds + 1]
        history: dict[str, dict[str, np.ndarray]] = {}
        for (rows, name), scores in curves.items():
            new = [reported(name, score) for score in scores[booster.n_earlier + 1 :]]
            history.setdefault(rows, {})[name] = np.append(self._earlier(rows, name), new)
        kept = curves if self.estimator.do_early_stopping_ else {}
        return {"history_": history} | {
            name: np.array(kept.get(key, [])[: booster.n_rounds + 1], np.float64)
            for name, key in self._curves().items()
        }

    def _curves(self) -> dict[str, Key]:
        return {"train_score_": (TRAIN, self.name), "validation_score_": (VALIDATION, self.name)}

    def _earlier(self, rows: str, name: str) -> np.ndarray:
        """The scores of the rounds that earlier fits left, or NaN where they were not watched."""
        unknown = np.full(self.start.n_rounds, np.nan)
        scores = getattr(self.estimator, "history_", {}).get(rows, {}).get(name, unknown)
        return scores[: self.start.n_rounds]

    def _named(self, metrics: Any) -> dict[str, Any]:
        """Each scorer or metric's name, by the name that it has in the history."""
        metrics = [metrics] if isinstance(metrics, str) else metrics
        if isinstance(metrics, Mapping):
            return {str(name): _checked_scorer(name, each) for name, each in metrics.items()}
        if not isinstance(metrics, Iterable):
            raise TypeError(
                f"metrics must be a list of names, or a dict of scorers, not {metrics!r}."
            )
        names = [_checked_name(self.estimator._metric_name(name)) for name in metrics]
        return dict(zip(names, names, strict=True))

    def _watch(self, source: int | str, metrics: Mapping[str, Any]) -> Watch:
        return Watch(source, {name: self._kind(source, each) for name, each in metrics.items()})

    def _kind(self, source: int | str, metric: Any) -> MetricKind | None:
        if callable(metric):
            return partial(_EstimatorMetric, self, metric, source)
        return None if metric == LOSS else partial(metric_named, metric)


def _named_sets(eval_set: Any, extras: Iterable[str]) -> dict[str, dict[str, Any]]:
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
        sets[name] = {"X": X, "y": y, **per_row}
    return sets


class _EstimatorMetric(Metric):
    """A scorer function, which gets the estimator as it is after each round, and raw rows."""

    reads_scores = False

    def __init__(
        self, monitor: Monitor, scorer: Any, source: int | str, rows: ScoredRows, booster: Booster
    ) -> None:
        self.monitor, self.scorer, self.booster = monitor, scorer, booster
        X, dataset = monitor._tables[source], booster.dataset
        if as_files(X) is None:
            self.X = monitor.estimator._gathered(X, rows.numbers)
        else:  # only their encoded rows are at hand, which the estimator takes too
            dataset = dataset.watched[source] if isinstance(source, str) else dataset
            self.X = dataset.take(rows.numbers).table
        self.y = labelled(booster.record, to_host(rows.target.encoded))
        per_row = {"sample_weight": rows.target.sample_weight, **rows.target.extras}
        self.named = {name: to_host(each) for name, each in per_row.items() if each is not None}
        self.offset = self.named.pop("offset", None)

    def measure(self, stages: Array) -> Array:
        return np.zeros(len(stages))

    def score(self, measured: np.ndarray) -> float:
        estimator = self.monitor.estimator
        estimator._store(self.booster.model(), self.monitor.start.training)
        if self.offset is not None:  # a scorer calls `predict` with the table alone
            estimator = estimator._copy_with(_scored_offset=self.offset)
        return float(self.scorer(estimator, self.X, self.y, **self.named))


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


def _checked_callbacks(callbacks: Any) -> list[Callable[..., Any]]:
    listed = callbacks if isinstance(callbacks, list | tuple) else [callbacks]
    if callbacks is not None and not all(map(callable, listed)):
        raise TypeError(f"callbacks must be a list of functions, not {callbacks!r}.")
    return [] if callbacks is None else list(listed)
