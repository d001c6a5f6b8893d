"""What the ranker and the survival model share: their scores are judged by their order."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from gputrees.arrays import Array, as_float64, in_kind, to_host
from gputrees.backends import device_of
from gputrees.builder.boosting.evaluation import TRAIN
from gputrees.builder.dataset import VALIDATION
from gputrees.data import labels
from gputrees.data.examples import Examples
from gputrees.data.reading import Rows
from gputrees.estimators.boosted_prediction import GradientBoostedRegressor
from gputrees.estimators.gradient_boosting import HistGradientBoosting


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

    def _with_plain_y(self, rows: Rows, name: str) -> Rows:
        extra = self._extra
        arguments = {TRAIN: extra, VALIDATION: f"{extra}_val"}
        argument = arguments.get(name, f"the {extra!r} of the set {name!r}")
        y, values = self._split_target(rows.y, rows.extras.get(extra), argument)
        return rows._replace(y=y, extras={**rows.extras, extra: values})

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
