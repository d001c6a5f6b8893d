"""A gradient booster while its fit is under way, as callbacks and metrics see it."""

from fractions import Fraction

import numpy as np

from gputrees.arrays import spans
from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting.assembly import as_trees, empty_round
from gputrees.builder.boosting.rounds import RoundBatch
from gputrees.builder.dataset import Dataset
from gputrees.data.examples import TRAINING
from gputrees.data.views import Views
from gputrees.model.forest import Forest, concatenate, features_of
from gputrees.model.record import Model, Record

_LARGEST_OUTPUT = 1e120  # far beyond any target, and far from overflowing when squared

#: A higher score is better. A loss is a fraction, so that a huge constant part hides no progress.
Score = Fraction | float
#: The names of a set of rows and of a metric.
Key = tuple[str, str]


class Booster:
    """The prepared rows, the parameters, and the rounds so far."""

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
        #: Each watched score before the first round, and after each that has run.
        self.history: dict[Key, list[Score]] = {}
        #: The watched rows, whose running sums take in each batch as it arrives.
        self.followers: list[Dataset] = []
        #: The most rounds in a batch, if the session would take more.
        self.most_at_once = params.n_rounds
        #: That of the next round. A callback that changes it must first set `may_change_rate`.
        self.learning_rate, self.may_change_rate = params.learning_rate, False
        self._rounds: list[tuple[Forest, np.ndarray]] = []

    @property
    def n_rounds(self) -> int:
        """How many rounds the model has, with those of earlier fits."""
        return self.n_earlier + len(self._rounds)

    def start(self, exact_sums: np.ndarray | None) -> None:
        """Make all that there is before the first new round count as the latest round."""
        self.batch, self.index = RoundBatch(self._forest(), np.zeros(0), 1, exact_sums), 0

    def add(self, batch: RoundBatch, index: int) -> None:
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

    def _forest(self) -> Forest:
        forests = [self.earlier] if self.earlier else []
        forests += [forest for forest, _ in self._rounds]
        return concatenate(forests or [empty_round(self.record.n_groups, len(self.record.base))])
