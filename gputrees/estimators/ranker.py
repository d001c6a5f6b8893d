"""Gradient boosting that puts the rows of each query in order."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from gputrees.builder.boosting.evaluation import LOSS
from gputrees.builder.boosting.ranking import LambdaRank, check_grades, ndcg
from gputrees.builder.boosting.start import query_hashes
from gputrees.builder.dataset import Dataset
from gputrees.data.examples import Examples
from gputrees.data.queries import Queries
from gputrees.data.reading import Rows
from gputrees.estimators.ordinal import OrdinalBoosting
from gputrees.estimators.parameters import BOOSTER_OPTIONS, count, words
from gputrees.glossary import documented
from gputrees.loading import loadable


@documented
@loadable
@dataclass(repr=False, eq=False)
class HistGradientBoostingRanker(OrdinalBoosting):
    """Gradient boosting for ranking, by LambdaMART: each round adds a tree that raises the NDCG.

    `predict` gives a score by which to sort the rows of a query, with the highest first. Scores of
    different queries cannot be compared.
    """

    loss: str = "lambdarank"
    _: KW_ONLY
    ndcg_at: int = 10
    n_iter_no_change: int = 50  # NDCG moves in jumps, and often rests for ten rounds as it rises

    _options = {  # noqa: RUF012
        **BOOSTER_OPTIONS,
        "loss": (words("lambdarank"),),
        "ndcg_at": (count(1),),
    }
    _extra = "qid"
    # With metadata routing, a search passes `qid` on without being asked to.
    __metadata_request__fit = __metadata_request__score = {"qid": True}  # noqa: RUF012

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        qid_val: Any = None,
        offset_val: Any = None,
        eval_set: Any = None,
        metrics: Any = None,
        callbacks: Any = None,
    ) -> Self:
        """Boost for up to `max_iter` rounds. Early stopping holds out whole queries.

        The arguments that are not listed are those of `HistGradientBoostingRegressor.fit`. Each set
        of `eval_set` needs a third item, as in `(X, y, {"qid": qid})`.

        Parameters
        ----------
        y : array of shape (rows,)
            Each row's grade of relevance, from 0 to 31. A grade is worth `2**grade - 1`.
        sample_weight : array of shape (rows,), default=None
            To weigh a query, give all its rows that weight. A row of weight zero is left out.
        qid : array of shape (rows,)
            Each row's query, as a number or as text. The rows may be in any order.
        """
        rows = Rows(X, y, sample_weight, {"qid": qid, "offset": offset})
        extras_val = {"qid": qid_val, "offset": offset_val}
        validation = Rows(X_val, y_val, sample_weight_val, extras_val)
        return self._fit(rows, validation, eval_set, metrics, callbacks)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None, offset: Any = None
    ) -> float:
        """The mean over the queries of the NDCG of the top `ndcg_at` rows.

        Rows of equal score share their places, and a query with no relevant row counts as one.
        """
        X, y, sample_weight, qid, offset = self._opened(X, y, sample_weight, qid, offset)
        return next(self._scores([self.predict(X, offset=offset)], y, sample_weight, qid))

    def staged_score(
        self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None, offset: Any = None
    ) -> Iterator[float]:
        """What `score` would give after each round."""
        X, y, sample_weight, qid, offset = self._opened(X, y, sample_weight, qid, offset)
        return self._scores(self.staged_predict(X, offset=offset), y, sample_weight, qid)

    def _split_target(self, y: Any, qid: Any, name: str) -> tuple[Any, Any]:
        if qid is None:
            raise ValueError(
                f"A ranker needs each row's query, but {name} was not provided. A search or a "
                "pipeline passes it on after sklearn.set_config(enable_metadata_routing=True)."
            )
        return y, qid

    def _order_score(self, examples: Examples, raw: np.ndarray) -> float:
        check_grades(examples.targets.min(), examples.targets.max(), "y")
        return ndcg(Queries.of(examples, int(self.ndcg_at)), raw)

    def _objective(self, dataset: Dataset) -> LambdaRank:
        if len(query_hashes(dataset, seed=0)) == dataset.n_rows:
            raise ValueError(
                f"No two rows have the same qid (n_samples={dataset.n_rows}), so there is nothing "
                "to rank. Give the same qid to the rows that compete with one another."
            )
        return LambdaRank(int(self.ndcg_at))

    def _stops_early(self, dataset: Dataset) -> bool:
        if not super()._stops_early(dataset):
            return False
        must_hold_out = self.early_stopping == "auto" and dataset.validation is None
        return not must_hold_out or len(query_hashes(dataset, seed=0)) > 1

    def _metric_name(self, name: str | None) -> str:
        return "ndcg" if name is None or name == LOSS else name
