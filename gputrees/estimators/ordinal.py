"""What the ranker and the survival model share: their scores are judged by their order."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from gputrees.arrays import Array, as_float64, in_kind, to_host
from gputrees.backends import device_of
from gputrees.builder.dataset import VALIDATION, Dataset
from gputrees.data import labels
from gputrees.data.examples import Examples
from gputrees.estimators.boosted_answers import GradientBoostedRegressor
from gputrees.estimators.gradient_boosting import HistGradientBoosting
from gputrees.estimators.monitor import Monitor

#: `X`, `y` and the other arguments that have a value for each row, by name.
Rows = tuple[Any, Any, dict[str, Any]]


class OrdinalBoosting(GradientBoostedRegressor, HistGradientBoosting):
    """A booster whose target is `y` together with one more argument, which is its `_extra`."""

    _extra: ClassVar[str]

    def error_curve(
        self, X: Any, y: Any, *, out_of_bag: bool | None = None, offset: Any = None
    ) -> Any:
        """Not for this model, whose scores are not on the scale of `y`. Use `staged_score`."""
        raise ValueError(
            f"{type(self).__name__} does not predict y itself, so it has no squared error. Use "
            "staged_score, or fit with eval_set and read history_."
        )

    def _split_target(self, y: Any, extra: Any, name: str) -> tuple[Any, Any]:
        """A plain `y` and the extra, which was given as the argument `name`."""
        raise NotImplementedError

    def _order_score(self, examples: Examples, raw: np.ndarray) -> float:
        """`score`, on the host."""
        raise NotImplementedError

    def _finish(self, dataset: Dataset) -> None:
        """Learn more from the training rows, once the model is stored."""

    def _fit(self, training: Rows, validation: Rows, *watching: Any) -> Self:
        """`watching` is the `eval_set`, the `metrics` and the `callbacks`."""
        (X, y, extras), (X_val, y_val, per_row), extra = training, validation, self._extra
        with self._fitting(X) as start:
            any_given = next((each for each in per_row.values() if each is not None), None)
            self._check_fit(start, X_val, y_val, any_given)
            monitor, weights = Monitor(self, start, X, *watching), extras.pop("sample_weight")
            y, extras[extra] = self._split_target(y, extras[extra], extra)
            dataset = self._read_dataset(X, y, weights, start, for_booster=True, extras=extras)
            if X_val is not None:
                self._read_set(monitor, dataset, VALIDATION, X=X_val, y=y_val, **per_row)
            self._boost(dataset, start, monitor)
            self._finish(dataset)
        return self

    def _read_set(self, monitor: Monitor, dataset: Dataset, name: str, **given: Any) -> None:
        extra = self._extra
        argument = f"{extra}_val" if name == VALIDATION else f"the {extra!r} of the set {name!r}"
        given["y"], given[extra] = self._split_target(given["y"], given.get(extra), argument)
        monitor.read_set(dataset, name, **given)

    def _scores(self, stages: Iterable[Any], y: Any, weights: Any, extra: Any) -> Iterator[float]:
        """`score` of each of some predictions for the same rows."""
        y, extra = map(self._gathered, self._split_target(y, extra, self._extra))
        examples = None
        for raw in map(self._gathered, stages):
            if examples is None:
                target = self._reader().target(y, self._gathered(weights), len(raw), to_host)
                extras = labels.read_extras({self._extra: extra}, len(raw))
                examples = Examples.of(target.encoded, target.sample_weight, **extras)
            yield self._order_score(examples, raw)

    def _map_scores(self, function: Callable[[Array], Array], scores: Any, width: int) -> Any:
        """A (rows, `width`) function of predictions, in the kind of array that those are."""
        with device_of(scores):
            if isinstance(scores, np.ndarray):
                return function(scores)
            return in_kind(function(as_float64(self._resources().select().asarray(scores))), scores)
