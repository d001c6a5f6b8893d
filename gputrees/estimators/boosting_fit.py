"""A gradient booster's fit while it is under way."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gputrees.arithmetic.tallies import BUCKETS
from gputrees.builder.boosting import rounds, start
from gputrees.builder.boosting.features import rules_for_views
from gputrees.builder.boosting.rounds import Round
from gputrees.data.examples import HELD_OUT
from gputrees.estimators.boosting_engine import BoostEngine
from gputrees.estimators.boosting_rules import (
    check_domain,
    loss_of,
    make_rules,
    warn_of_uneven_weights,
    warn_of_wild_targets,
)
from gputrees.estimators.engine import TrainingSet, digest_rows
from gputrees.estimators.fitting import store
from gputrees.model.forest import Forest, concatenate, features_of
from gputrees.model.record import Model, Record


class Fit:
    """The prepared rows, the rules, and the trees so far. Call `open`, and then `boost`."""

    def __init__(
        self, booster: Any, engine: BoostEngine, data: TrainingSet, held_out: float
    ) -> None:
        """`held_out` is a share of the rows or, if it is an int, a number of them."""
        self.booster, self.engine = booster, engine
        n_classes = sum(map(len, data.target.classes))
        self.loss = loss_of(booster, n_classes)
        self.shards = engine.shards(data)
        if not n_classes:
            surveyed = start.survey_targets(self.shards)
            check_domain(self.loss, surveyed)
            warn_of_wild_targets(self.loss, surveyed)
        warn_of_uneven_weights(self.shards, len(data.table))
        preparation = start.prepare(self.shards, n_classes, held_out, data.seed)
        found = start.find_start(
            self.shards, self.loss.formula, self.loss.quantile, n_classes, booster.min_samples_leaf
        )
        #: The total weights of the training rows and the held-out ones.
        self.weights = found.weights
        self.data, self._views = engine.ordered(self.shards, data)
        self._training = replace(data.start.training, digest=self._digest(held_out))
        rules = make_rules(booster, self.data, self.loss, preparation, found)
        self.rules = rules_for_views(rules, self._views)
        self._fields: dict[str, Any] = self.data.outputs | {
            "combination": "sum",
            "base": self.rules.base,
            "link": self.loss.link,
        }
        #: The model, without its trees.
        self.record = Record(**self._fields)
        earlier = data.start.model
        self._forests: list[Forest] = [earlier.trees.forest] if isinstance(earlier, Model) else []
        self._n_earlier = len(self._forests)
        self._gains: list[np.ndarray] = []

    def open(self, with_losses: bool) -> Round:
        """Bin the table. Returns the trees of earlier fits, or blank ones, as if a round's."""
        earlier = self._forests[0] if self._forests else None
        self._grower = self.engine.open(self.shards, self.data, self._views, self.rules, earlier)
        tallies = self._grower.loss_tallies() if with_losses else np.zeros((2, BUCKETS), np.int64)
        return Round(self._forest(), np.zeros(0), tallies)

    def boost(self, numbers: range, with_losses: bool) -> Iterator[Round]:
        """The numbered rounds. Each is part of the model from when it is yielded."""
        arguments = self.shards, self.rules, self._views, numbers, with_losses
        for latest in rounds.boost(self._grower, *arguments):
            self._forests.append(latest.forest)
            self._gains.append(latest.gains)
            yield latest

    def store(self) -> None:
        """Make the booster predict with the trees that it has now."""
        trees = rounds.as_trees(self._forest(), len(self.record.schema))
        model = Model(**self._fields, trees=trees, backend=self.engine.grown_on())
        store(self.booster, model, self._training)

    def gains(self) -> np.ndarray:
        """How far this fit's splits on each feature lower the mean loss, at full steps."""
        n_features = len(self.record.schema)
        if not self._gains:
            return np.zeros(n_features)
        features = [features_of(forest.splits) for forest in self._forests[self._n_earlier :]]
        totals = np.bincount(np.concatenate(features), np.concatenate(self._gains), n_features)
        return totals / float(self.weights[0])

    def _digest(self, held_out: float) -> str | None:
        """A mark of the rows that every round has held out, if any. It warns if they change."""
        if not self.weights[HELD_OUT]:
            return None
        n_rows, (training, earlier, _) = len(self.data.table), self.data.start
        few, _ = self.engine.take(self.shards, self.data, digest_rows(n_rows))
        digest = f"{self.engine.digest(few)} {n_rows} {held_out}"
        if earlier is None or training.digest == digest:
            return digest
        warnings.warn(
            "The earlier rounds did not hold out these rows. If they were trained on some of them, "
            "validation_score_ is too good, and early stopping is misled. Pass new rows as X_val "
            "and y_val, or fit again without warm_start.",
            UserWarning,
            stacklevel=4,
        )
        return None

    def _forest(self) -> Forest:
        return concatenate(self._forests or [rounds.blank_round(len(self.rules.base))])
