"""Gradient boosting for the time until an event, where some rows have not had theirs yet."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from gputrees.arrays import to_host
from gputrees.builder.boosting import survival
from gputrees.builder.boosting.booster import Booster
from gputrees.builder.boosting.evaluation import LOSS
from gputrees.builder.dataset import Dataset
from gputrees.builder.training import Training
from gputrees.checks import check_finite, expect
from gputrees.data.examples import Examples
from gputrees.data.lifetimes import Lifetimes
from gputrees.data.reading import Rows
from gputrees.estimators.fitting import Start
from gputrees.estimators.ordinal import OrdinalBoosting
from gputrees.estimators.parameters import BOOSTER_OPTIONS, NONE, real, words
from gputrees.glossary import documented
from gputrees.loading import loadable
from gputrees.prediction.survival import cox_curves, log_normal_curves


@documented
@loadable
@dataclass(repr=False, eq=False)
class HistGradientBoostingSurvival(OrdinalBoosting):
    """Gradient boosting for the time until an event, which some rows are only known to exceed.

    `predict` gives a risk, and a higher risk means a sooner event. With `loss="cox"` it is the
    logarithm of a hazard ratio. With `loss="aft"`, the median time is `exp(location_ - risk)`.
    """

    loss: str = "cox"
    _: KW_ONLY
    scale: float | None = None

    _options = {  # noqa: RUF012
        **BOOSTER_OPTIONS,
        "loss": (words("cox", "aft"),),
        "scale": (real("[1e-6, 1e6]"), NONE),
    }
    _extra = "event"
    # With metadata routing, a search passes `event` on without being asked to.
    __metadata_request__fit = __metadata_request__score = {"event": True}  # noqa: RUF012

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        event: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        event_val: Any = None,
        offset_val: Any = None,
        eval_set: Any = None,
        metrics: Any = None,
        callbacks: Any = None,
    ) -> Self:
        """Boost for up to `max_iter` rounds, and then fit the baseline of `predict_survival`.

        The arguments that are not listed are those of `HistGradientBoostingRegressor.fit`. A set of
        `eval_set` needs a structured `y` or a third item, as in `(X, y, {"event": event})`.

        Parameters
        ----------
        y : array of shape (rows,)
            How long each row was watched. Or scikit-survival's structured array, whose two fields
            are the events, as booleans, and the times.
        event : array of shape (rows,)
            True or 1 where the time ended in the event, and False or 0 where it was censored.
        """
        rows = Rows(X, y, sample_weight, {"event": event, "offset": offset})
        extras_val = {"event": event_val, "offset": offset_val}
        validation = Rows(X_val, y_val, sample_weight_val, extras_val)
        return self._fit(rows, validation, eval_set, metrics, callbacks)

    def predict_survival(self, X: Any, times: Any, *, offset: Any = None) -> Any:
        """Of shape (rows, times): the probability that a row's event comes after each time.

        With `loss="cox"`, it falls in steps at `event_times_`, and stays level after the last.
        """
        risks, times = self.predict(X, offset=offset), _read_times(times)
        if self.scale_ is None:
            if not len(self.event_times_):
                raise ValueError(
                    "A Cox model from XGBoost has no baseline hazard. To learn one, set "
                    "warm_start=True and fit it to its training rows, which keeps its trees."
                )
            curves = cox_curves(self.event_times_, self.log_baseline_hazard_, times)
        else:
            curves = log_normal_curves(self.location_, self.scale_, times)
        return self._map_scores(curves, risks, len(times))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, event: Any = None, offset: Any = None
    ) -> float:
        """Harrell's concordance: how often a row whose event came first has the higher risk.

        Equal risks count a half. It is NaN if no row is known to have outlived an event.
        """
        X, y, sample_weight, event, offset = self._opened(X, y, sample_weight, event, offset)
        return next(self._scores([self.predict(X, offset=offset)], y, sample_weight, event))

    def staged_score(
        self, X: Any, y: Any, sample_weight: Any = None, *, event: Any = None, offset: Any = None
    ) -> Iterator[float]:
        """What `score` would give after each round."""
        X, y, sample_weight, event, offset = self._opened(X, y, sample_weight, event, offset)
        return self._scores(self.staged_predict(X, offset=offset), y, sample_weight, event)

    def _check_fit(self, start: Start, validation: Rows) -> None:
        super()._check_fit(start, validation)
        if start.model is not None and (self.scale_ is None) != (self.loss == "cox"):
            raise ValueError(
                "With warm_start, loss must stay as it was in the first fit, since a log hazard "
                "ratio and a log time are on different scales."
            )

    def _split_target(self, y: Any, event: Any, name: str) -> tuple[Any, Any]:
        if fields := getattr(getattr(y, "dtype", None), "names", None):
            flags = [field for field in fields if y.dtype[field].kind == "b"]
            if len(fields) != 2 or len(flags) != 1 or event is not None:
                raise ValueError(
                    "A structured y needs two fields, of boolean events and of times, and takes "
                    f"the place of {name}. It has {y.dtype}."
                )
            y, event = y[fields[1 - fields.index(flags[0])]], y[flags[0]]
        if event is None:
            raise ValueError(
                f"A survival model must know which times ended in an event, but {name} was not "
                "provided. Pass it, or scikit-survival's structured y. If no row is censored, "
                "pass an array of ones."
            )
        _refuse_durations(y, "y")
        return y, event

    def _order_score(self, examples: Examples, raw: np.ndarray) -> float:
        return survival.concordance(Lifetimes.of(examples), raw)

    def _objective(self, dataset: Dataset) -> survival.Survival:
        for rows, name in ((dataset, "event"), (dataset.validation, "event_val")):
            if rows is not None and not any(rows.each(survival.has_events)):
                raise ValueError(f"{name} says that every row is censored, so none can be ranked.")
        if self.loss == "cox":
            return survival.Cox()
        return survival.LogNormal(self.scale and float(self.scale))

    def _store_rounds(self, booster: Booster, training: Training, scoring: str) -> None:
        """It also fits the baseline of `predict_survival`."""
        super()._store_rounds(booster, training, scoring)
        baseline = survival.fit_baseline(booster, self._fitted_model())
        self.event_times_, self.log_baseline_hazard_, self.location_, self.scale_ = baseline

    def _metric_name(self, name: str | None) -> str:
        if name == LOSS and self.loss == "cox":
            return "partial_likelihood"
        return "concordance" if name is None else name

    def _check_loaded(self) -> None:
        super()._check_loaded()
        shape = (len(self.event_times_),)
        check_finite(self.event_times_, "event_times_", shape, least=0.0)
        check_finite(self.log_baseline_hazard_, "log_baseline_hazard_", shape)
        expect(bool((np.diff(self.event_times_) > 0).all()), "event_times_ does not rise")
        if self.scale_ is not None:
            check_finite(np.array([self.location_, self.scale_]), "location_ and scale_", (2,))
            expect(self.scale_ > 0, "scale_ is not positive")


def _refuse_durations(times: Any, name: str) -> None:
    if getattr(getattr(times, "dtype", None), "kind", None) in ("m", "M"):
        raise ValueError(
            f"{name} must hold numbers, in one unit for fitting and predicting. Divide durations "
            "by that unit, as in durations / np.timedelta64(1, 'D')."
        )


def _read_times(times: Any) -> np.ndarray:
    times = np.atleast_1d(to_host(times))
    _refuse_durations(times, "times")
    if times.ndim != 1 or times.dtype.kind not in "iuf" or not (times >= 0).all():
        raise ValueError(f"times must be a list of numbers of at least zero, not {times!r}.")
    return times.astype(np.float64)
