"""All of a gradient booster's work on rows, for a table that one backend holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from gputrees.arrays import on_device, to_host
from gputrees.backends import select_backend
from gputrees.backends.protocol import Backend
from gputrees.backends.session import BoostRules
from gputrees.builder import binning
from gputrees.builder.boosting.rounds import Grower, sums_of
from gputrees.builder.boosting.shards import Shard, reserve_session
from gputrees.builder.boosting.stopping import Watched
from gputrees.builder.memory import Budget
from gputrees.data import ordering, records
from gputrees.data.bins import make_bins
from gputrees.data.examples import IGNORED, TRAINING, Examples
from gputrees.data.labels import read_weights
from gputrees.data.table import Table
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

    def ordered(self, shards: Any, data: TrainingSet) -> TrainingSet:
        """The table with its many categories in the order that the training rows' targets give."""
        schema, is_warm = data.table.schema, data.start.model is not None
        if self.owner.many_categories == "sorted" and not is_warm:
            ordering.warn_of_shared_bins(schema, self.tree.max_bins)
            return data
        if not ordering.orderable(schema, keep_order=is_warm):
            return data
        n_classes = tuple(map(len, data.target.classes))
        return data._replace(table=self.reordered(shards, data, n_classes, keep_order=is_warm))

    def reordered(
        self, shards: Any, data: TrainingSet, n_classes: tuple[int, ...], *, keep_order: bool
    ) -> Any:
        """The table with the fold codes that its training rows give."""
        part = ordering.Part(data.table, to_host(data.target.encoded), training_weights(shards))
        return self.learn_order(part, n_classes, data.seed, keep_order=keep_order)[0]

    def open(
        self, shards: Any, data: TrainingSet, rules: BoostRules, earlier: Forest | None
    ) -> tuple[Grower, np.ndarray]:
        """Bin the table, and take up after any `earlier` trees. Also gives `Bins.categorical`."""
        backend, table, max_bins = self.backend, data.table, int(self.tree.max_bins)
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
            shards.open(backend, binned, rules, budget)
        if earlier is not None:
            shards.session.sums[...] = sums_of(backend, earlier, table, len(rules.base))
        return shards.session, binned.bins.categorical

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


def training_weights(shard: Shard) -> np.ndarray:
    """Each row's weight in training, on the host."""
    examples = shard.examples
    return to_host(examples.weighted((examples.roles == TRAINING).astype(np.float64)))
