"""Opening a backend's boosting session on a shard's rows, within the memory budget."""

from gputrees.arrays import Array
from gputrees.backends.protocol import Backend
from gputrees.backends.session import BoosterParams, Session
from gputrees.builder import binning
from gputrees.builder.boosting import features
from gputrees.builder.boosting.assembly import as_trees
from gputrees.builder.memory import Budget
from gputrees.builder.shards import Shard
from gputrees.data.bins import BinnedRows, Bins, coarsest_bins
from gputrees.data.table import Table
from gputrees.data.views import Views
from gputrees.model.forest import Forest
from gputrees.prediction.predict import sum_over_trees

_EXAMPLE_BYTES = 17  # a row's target, weight and role
CANDIDATE_BYTES = 20  # its key, group and weight in a selection
STEP_BYTES = 28  # its part of a step's other temporary arrays


def open_session(
    shard: Shard, views: Views, params: BoosterParams, earlier: Forest | None, limit: float | None
) -> Session:
    """See `Dataset.open_session`. `limit` is the user's `memory_limit`."""
    backend, table, counted = (
        shard.backend,
        shard.recoded(views.for_training),
        shard.examples.counted,
    )
    with backend.device_lock():
        budget = binning.reserve_table(Budget.of(backend, limit), table, params.max_bins)
        if not table.stays_sparse:  # refuses a hopeless fit before the sort
            _reserve(budget, shard, coarsest_bins(len(table.schema)), params, None)
        data = binning.bin_table(
            backend, table, params.max_bins, counted, budget, params.min_leaf_rows
        )
        session_on(shard, data, params, budget)
    if earlier is not None:
        table, forest = shard.recoded(views.for_replay), features.for_replay(earlier, views)
        shard.session.raw_predictions[...] = sums_of(backend, forest, table, len(params.base))
    return shard.session


def session_on(shard: Shard, data: BinnedRows, params: BoosterParams, budget: Budget) -> Session:
    """Give a shard a session on its binned rows. `budget` is what is left beside them."""
    if len(suspects := features.suspect_features(data.bins, params)):
        sizes = features.bin_sizes(data, shard.examples, suspects)
        params = features.without_idle_features(params, data.bins, sizes)
    budget = _reserve(budget, shard, data.bins, params, data.n_stored)
    start_session(shard, data, params, budget.spare)
    return shard.session


def start_session(shard: Shard, data: BinnedRows, params: BoosterParams, spare_bytes: int) -> None:
    """Move a shard's examples to its backend, and give it a session on its binned rows."""
    shard.examples = shard.examples.placed(shard.backend.asarray)
    shard.session = shard.backend.open_session(data, shard.examples, params, spare_bytes)


def sums_of(backend: Backend, forest: Forest, table: Table, n_groups: int) -> Array:
    """float64 (groups, rows), in the backend's memory: what some whole rounds add to raw rows."""
    trees = as_trees(forest, len(table.schema))
    values = backend.asarray(trees.leaf_values())
    return backend.asarray(sum_over_trees(backend, trees, values, table, n_groups)).T


def _reserve(
    budget: Budget, shard: Shard, bins: Bins, params: BoosterParams, n_stored: int | None
) -> Budget:
    """What is left of a budget beside a shard's rows and the least that its session takes."""
    n_rows = len(shard.examples)
    needed = shard.backend.session_bytes(n_rows, bins, params, n_stored)
    needed += n_rows * (_EXAMPLE_BYTES + CANDIDATE_BYTES + STEP_BYTES)
    classes = f" for each of {len(params.base):,} classes" if len(params.base) > 1 else ""
    return budget.after(needed, f"growing one tree{classes}")
