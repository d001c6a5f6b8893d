"""A gradient booster while its fit is under way: how it starts, and how it gains rounds."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from gputrees.arrays import spans
from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting import start
from gputrees.builder.boosting.assembly import as_trees, empty_round
from gputrees.builder.boosting.features import params_for_views
from gputrees.builder.boosting.prediction_cache import Checkpoint
from gputrees.builder.boosting.rounds import RoundBatch, RoundGrower, loss_sums
from gputrees.builder.dataset import Dataset
from gputrees.data.examples import TRAINING
from gputrees.data.views import Views, learn_views
from gputrees.model.forest import Forest, concatenate, features_of
from gputrees.model.record import Model, Record
from gputrees.objectives.base import Objective

_LARGEST_OUTPUT = 1e120  # far beyond any target, and far from overflowing when squared
_IN_WEIGHTS = ("l1", "l2", "min_gain", "min_leaf_hessian")
_LARGEST_PENALTY = 1e150  # leaves every value at zero, and stays finite in any units

#: A higher score is better. A loss is a fraction, so that a huge constant part hides no progress.
Score = Fraction | float
#: The names of a set of rows and of a metric.
Key = tuple[str, str]


class Booster:
    """The prepared rows, the parameters, and the rounds so far. Callbacks and metrics see it."""

    #: The batch that the latest round came in, and that round's place in it.
    batch: RoundBatch
    index: int

    def __init__(
        self,
        dataset: Dataset,
        views: Views,
        params: BoosterParams,
        weights: list[Fraction],
        earlier: Model | None,
    ) -> None:
        self.dataset, self.views, self.params = dataset, views, params
        #: The total weight of the rows in each role.
        self.weights = weights
        self.earlier = None if earlier is None else earlier.trees.forest
        self.n_earlier = 0 if earlier is None else earlier.n_members // earlier.n_groups
        outline = dataset.outline
        outline["n_outputs"] = len(dataset.classes) or len(params.base)
        #: The model, without its trees.
        self.record = Record(
            **outline,
            combination="sum",
            base=params.base,
            link=params.objective.link,
            shared_trees=params.shared_trees,
            has_offset=dataset.offset_shape is not None,
        )
        #: Each evaluated score before the first round, and after each that has run.
        self.history: dict[Key, list[Score]] = {}
        #: That of the next round, which a callback may change.
        self.learning_rate = params.learning_rate
        self._tracked: list[Dataset] = []
        self._most_at_once = params.n_rounds
        self._rounds: list[tuple[Forest, np.ndarray]] = []

    @property
    def n_rounds(self) -> int:
        """How many rounds the model has, with those of earlier fits."""
        return self.n_earlier + len(self._rounds)

    def track(self, rows: Dataset, most_at_once: int | None = None) -> None:
        """Note other rows that add up each batch, so that a batch can be taken back from them too.

        No batch will have over `most_at_once` rounds.
        """
        self._tracked.append(rows)
        self._most_at_once = min(self._most_at_once, most_at_once or self._most_at_once)

    def boost(self, with_losses: bool, may_change_rate: bool = False) -> Iterator[None]:
        """Bin the rows, and pause as the fit starts and after each round that it gains.

        A session grows a batch of rounds at a time, so that a GPU need not wait for the host. If
        `learning_rate` changes during a pause, the rest of that batch is taken back.
        """
        session = self.dataset.start_boosting(self.views, self.params, self.earlier)
        # All that there is before the first new round counts as the latest round.
        losses = loss_sums(self.dataset, self.params) if with_losses else None
        self.batch, self.index = RoundBatch(self._forest(), np.zeros(0), 1, losses), 0
        yield
        grower = RoundGrower(session, self.dataset, self.params, self.views)
        usual = min(grower.rounds_at_once, self._most_at_once)
        if may_change_rate and self.dataset.resources.memory_limit is not None:
            usual = 1  # the limit has no room for a `Checkpoint`
        may_take_back = may_change_rate and usual > 1
        checkpoint = Checkpoint(self.dataset, self._tracked) if may_take_back else None
        at_once, last_change = usual, self.n_rounds
        while rounds := range(self.n_rounds, self.params.n_rounds)[:at_once]:
            if checkpoint and len(rounds) > 1:
                checkpoint.save()
            batch = grower.grow(rounds, with_losses)
            for index in range(batch.n_rounds):
                self._add(batch, index)
                yield
                if self.learning_rate != self.params.learning_rate:
                    if checkpoint and self.n_rounds < rounds.stop:
                        checkpoint.replay(grower, rounds[: index + 1])
                    grower.set_learning_rate(self.learning_rate)
                    self.params = grower.params
                    # The next rate is likely to last as long as this one did.
                    at_once, last_change = min(usual, self.n_rounds - last_change), self.n_rounds
                    break

    def truncate(self, n_rounds: int) -> None:
        """Drop the rounds after this many."""
        del self._rounds[n_rounds - self.n_earlier :]

    def model(self) -> Model:
        """The model of the rounds so far."""
        trees = as_trees(self._forest(), len(self.record.schema))
        return Model(**vars(self.record), trees=trees, backend=self.dataset.backend_names)

    def gains(self) -> np.ndarray:
        """How far this fit's splits on each feature lower the mean loss, at full steps."""
        n_features = len(self.record.schema)
        if not self._rounds:
            return np.zeros(n_features)
        features = np.concatenate([features_of(forest.splits) for forest, _ in self._rounds])
        gains = np.concatenate([gains for _, gains in self._rounds])
        return np.bincount(features, gains, n_features) / float(self.weights[TRAINING])

    def _add(self, batch: RoundBatch, index: int) -> None:
        """Add one of a batch's rounds to the model."""
        trees = list(spans(batch.forest.n_trees, self.record.n_groups))[index]
        forest, ends = batch.forest[trees], batch.forest.split_offsets[[trees.start, trees.stop]]
        if not np.abs(forest.leaf_moments).max() < _LARGEST_OUTPUT:
            raise ValueError(
                f"The fit diverged in round {self.n_rounds + 1}: each step overshoots more than "
                f"the last. Lower learning_rate, which is {self.params.learning_rate}."
            )
        self.batch, self.index = batch, index
        self._rounds.append((forest, batch.gains[slice(*ends)]))

    def _forest(self) -> Forest:
        forests = [self.earlier] if self.earlier else []
        forests += [forest for forest, _ in self._rounds]
        return concatenate(forests or [empty_round(self.record.n_groups, len(self.record.base))])


def prepare(
    dataset: Dataset, objective: Objective, params: BoosterParams, earlier: Model | None = None
) -> Booster:
    """A booster with no new tree: hold out rows, find the base score, and order the categories."""
    exponent = start.prepare_rows(dataset, dataset.n_classes, params.held_out, params.seed)
    is_additive = objective.link in ("identity", "sorted")
    n_classes = dataset.n_classes // dataset.n_outputs
    targets = start.TrainingTargets(dataset, n_classes, less_offset=is_additive)
    objective = objective.adapted(targets)
    base = objective.base_score(targets) if earlier is None else earlier.base
    params = _for_scaled_weights(params, exponent)._replace(objective=objective, base=base)
    targets.params = params
    precise = start.with_precision(params, targets, objective.typical_hessian(targets))
    params = precise._replace(
        min_leaf_hessian=max(params.min_leaf_hessian, precise.min_leaf_hessian)
    )
    if dataset.offset_shape and earlier is None and objective.has_start and not is_additive:
        params = params._replace(base=start.base_beside_offsets(targets, params))

    views, is_warm = Views.of(dataset.schema), earlier is not None
    found = dataset.learn_ordering(params.many_categories, params.seed, is_warm=is_warm)
    if found is not None:
        views = learn_views(dataset.each_part, found, params.min_leaf_rows)
        for rows in (dataset, *dataset.eval_sets.values()):
            rows.recode(views.for_prediction)
    return Booster(dataset, views, params_for_views(params, views), targets.weights, earlier)


def _for_scaled_weights(params: BoosterParams, exponent: int) -> BoosterParams:
    """Divide what is in units of the weights by the same power of two as they were."""
    with np.errstate(over="ignore"):
        scaled = np.ldexp([getattr(params, name) for name in _IN_WEIGHTS], -exponent)
    capped = np.minimum(scaled, _LARGEST_PENALTY).tolist()
    return params._replace(**dict(zip(_IN_WEIGHTS, capped, strict=True)))
