"""All of a gradient booster's work on rows, for a table that one backend holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from gputrees.arrays import on_device
from gputrees.backends import select_backend
from gputrees.backends.protocol import Backend
from gputrees.backends.session import BoostRules
from gputrees.builder import binning
from gputrees.builder.boosting import features
from gputrees.builder.boosting.rounds import Grower, sums_of
from gputrees.builder.boosting.shards import Shard, reserve_session
from gputrees.builder.boosting.stopping import Watched
from gputrees.builder.memory import Budget
from gputrees.data import ordering, records
from gputrees.data.bins import make_bins
from gputrees.data.examples import IGNORED, Examples
from gputrees.data.labels import read_weights
from gputrees.data.table import Table
from gputrees.data.views import Views, learn_views
from gputrees.estimators.engine import TrainingSet, TreeEngine
from gputrees.estimators.growth import class_factors, combined_weights
from gputrees.explain.truth import Truth
from gputrees.model.forest import Forest
from gputrees.model.record import Record

# Preparing targets on a GPU compiles dozens of CuPy's kernels, which takes far longer than a fit.
# CuPy keeps them on disk, though, and with more rows than this the host would slow every fit.
_MOST_HOST_TARGETS = 2**18


class BoostEngine(TreeEngine):
    """The fit itself sees no rows, so a subclass can keep them on a cluster."""

    def target_backend(self, y: Any, sample_weight: Any, n_rows: int) -> Backend:
        """Targets that come from the host stay there until `open`, unless they are many."""
        if on_device(y) or on_device(sample_weight) or n_rows > _MOST_HOST_TARGETS:
            return self.backend
        return select_backend("numpy")

    def in_target_order(self, data: TrainingSet) -> TrainingSet:
        """Held-out rows must not shape the order, so it waits for `ordered`."""
        return data

    def shards(self, data: TrainingSet) -> Any:
        """The `Shards` of the targets, whose weights include the class weights."""
        factors = class_factors(getattr(self.owner, "class_weight", None), data.target)
        weights = combined_weights(data.target, factors)
        xp = self.backend.xp if on_device(data.target.encoded) else np
        return Shard(Examples.of(data.target.encoded[:, 0], weights), xp)

    def ordered(self, shards: Any, data: TrainingSet) -> tuple[TrainingSet, Views]:
        """The table with the codes that predictions will use, and the views of it to train on."""
        schema, is_warm = data.table.schema, data.start.model is not None
        if ordering.stays_sorted(schema, self.owner.many_categories):
            ordering.warn_of_shared_bins(schema, self.tree.max_bins)
            return data, Views.of(schema)
        each, n_classes = self.parts(shards, data), tuple(map(len, data.target.classes))
        found = ordering.learn_ordering(each, schema, n_classes, data.seed, keep_order=is_warm)
        views = learn_views(each, found, self.owner.min_samples_leaf)
        return data._replace(table=self.recoded(shards, data, views.for_prediction)), views

    def parts(self, shards: Any, data: TrainingSet) -> ordering.Each:
        """What runs a step on each part of the training rows."""
        return shards.part(data.table).each

    def recoded(self, shards: Any, data: TrainingSet, found: ordering.Ordering) -> Any:
        """The table with other codes, or with more columns of them."""
        if not found.new_codes:
            return data.table
        return found.training_table(shards.part(data.table), self.backend.asarray)

    def open(
        self,
        shards: Any,
        data: TrainingSet,
        views: Views,
        rules: BoostRules,
        earlier: Forest | None,
    ) -> Grower:
        """Bin the views of the table, and take up after any `earlier` trees."""
        backend, max_bins = self.backend, int(self.tree.max_bins)
        table = self.recoded(shards, data, views.for_training)
        with backend.turn():
            budget = Budget.of(backend, self.tree.memory_limit)
            budget = binning.reserve_table(budget, table, max_bins)
            if not table.stays_sparse:  # refuses a hopeless fit before the sort
                one_bin_each = np.zeros((len(table.schema), 1))
                coarsest = make_bins(one_bin_each, one_bin_each, [0] * len(table.schema))
                reserve_session(budget, backend, len(table), coarsest, rules, None)
            has_weight = shards.examples.roles != IGNORED
            counted = None if has_weight.all() else has_weight
            binned = binning.bin_table(
                backend, table, max_bins, counted, budget, rules.min_leaf_rows
            )
            if len(suspects := features.suspect_features(binned.bins, rules)):
                sizes = features.bin_sizes(binned, shards.examples, suspects)
                rules = features.without_idle_features(rules, binned.bins, sizes)
            shards.open(backend, binned, rules, budget)
        if earlier is not None:
            table = self.recoded(shards, data, views.for_replay)
            forest = features.for_replay(earlier, views)
            shards.session.sums[...] = sums_of(backend, forest, table, len(rules.base))
        return shards.session

    def grown_on(self) -> str:
        """The names of the backends that `open` started."""
        return self.backend.name

    def read_validation(
        self, model: Record, X: Any, y: Any, sample_weight: Any, *, is_for_scorer: bool
    ) -> tuple[Any, Any, Any]:
        """`X_val`, its table, and the `Shards` of its targets, where an unknown class is −1."""
        table = self.read(model, X)  # type: ignore[arg-type]
        targets = Truth.of(model, y, len(table), type(self.owner).__name__).encoded[:, 0]
        return X, table, Shard(Examples.of(targets, read_weights(sample_weight, len(table))))

    def watch(self, table: Any, shards: Any, n_groups: int) -> Any:
        """A `Watched` for the loss of what `read_validation` gave."""
        return Watched(self.backend, table, shards.examples, n_groups)

    def take(self, shards: Any, data: TrainingSet, rows: np.ndarray) -> tuple[Table, Examples]:
        """Some numbered rows, for a scorer."""
        placed = shards.xp.asarray(rows)
        return data.table.take(rows), shards.examples.placed(lambda array: array[placed])

    def take_as_given(self, X: Any, rows: np.ndarray) -> Any:
        """Some numbered rows of the `X` that `fit` was given, for a scorer that predicts."""
        if isinstance(X, Table):
            return X.take(rows)
        if sparse.issparse(X):
            return X.tocsr()[rows]
        if isinstance(X, Mapping):
            columns = records.read_columns(X, None)
            return {name: _safe_indexing(cells, rows) for name, cells in columns.items()}
        return X[rows] if on_device(X) else _safe_indexing(X, rows)
