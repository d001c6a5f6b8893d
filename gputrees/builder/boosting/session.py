"""Opening a backend's boosting session on a shard's rows, within the memory budget."""

from gputrees.backends.protocol import Backend
from gputrees.backends.session import BoosterParams, Session
from gputrees.backends.shared import shared_bytes
from gputrees.builder import binning
from gputrees.builder.boosting import features
from gputrees.builder.boosting.assembly import as_trees
from gputrees.builder.memory import Budget
from gputrees.builder.shards import Shard
from gputrees.data.bins import BinnedRows, BinnedShape, coarsest_bins
from gputrees.data.table import Table
from gputrees.data.views import Views
from gputrees.model.forest import Forest
from gputrees.prediction.leaves import leaves_by_tree
from gputrees.prediction.predict import sum_over_trees

_EXAMPLE_BYTES = 17  # a row's target, weight and role
CANDIDATE_BYTES = 20  # its key, stratum and weight in a selection
STEP_BYTES = 28  # its part of a step's other temporary arrays


def bin_and_open(
    shard: Shard, views: Views, params: BoosterParams, earlier: Forest | None, limit: float | None
) -> Session:
    """Bin a shard, and give it a session. `limit` is the user's `memory_limit`."""
    backend, counted = shard.backend, shard.examples.counted
    table = shard.recoded(views.for_training)
    with backend.device_lock():
        budget = binning.reserve_table(Budget.of(backend, limit), table, params.max_bins)
        if not table.stays_sparse:  # refuses a hopeless fit before the sort
            coarsest = BinnedShape(len(table), coarsest_bins(len(table.schema)))
            _reserve(budget, shard, coarsest, params)
        data = binning.bin_table(
            backend, table, params.max_bins, counted, budget, params.min_leaf_rows
        )
        open_on_bins(shard, data, params, budget)
    if earlier is not None:
        table, forest = shard.recoded(views.for_replay), features.for_replay(earlier, views)
        add_trees(shard, forest, table, slice(None))
    return shard.session


def open_on_bins(shard: Shard, data: BinnedRows, params: BoosterParams, budget: Budget) -> Session:
    """Give a shard a session on its binned rows. `budget` is what is left beside them."""
    if len(suspects := features.suspect_features(data.bins, params)):
        sizes = features.bin_sizes(data, shard.examples, suspects)
        params = features.without_idle_features(params, data.bins, sizes)
    budget = _reserve(budget, shard, data.binned_shape, params)
    start_session(shard, data, params, budget.spare)
    return shard.session


def start_session(shard: Shard, data: BinnedRows, params: BoosterParams, spare_bytes: int) -> None:
    """Move a shard's examples to its backend, and give it a session on its binned rows."""
    backend = shard.backend
    shard.examples = shard.examples.placed(backend.asarray)
    session = backend.open_session(data, shard.examples, params.for_growth, spare_bytes)
    if params.shared_trees:
        session = backend.shared_session(session, params)
    if (offset := shard.examples.offset) is not None:
        session.raw_predictions[...] = offset
    shard.session = session


def session_bytes(backend: Backend, shape: BinnedShape, params: BoosterParams) -> int:
    """`Backend.session_bytes`, with what shared trees take beyond that."""
    needed = backend.session_bytes(shape, params.for_growth)
    return needed + (shared_bytes(shape.n_rows, params) if params.shared_trees else 0)


def add_trees(shard: Shard, forest: Forest, table: Table, rows: slice) -> None:
    """Give a new session's `rows`, which `table` holds, the raw predictions of some rounds."""
    backend, raw = shard.backend, shard.session.raw_predictions[:, rows]
    trees = as_trees(forest, len(table.schema))
    values, width = backend.asarray(trees.leaf_values()), trees.task.n_outputs
    n_groups = len(raw) // width
    if "offset" not in shard.examples.extras:
        raw[...] = backend.asarray(sum_over_trees(backend, trees, values, table, n_groups)).T
        return
    for tree, leaves in enumerate(leaves_by_tree(backend, trees, table)):  # as the fit added them
        first = tree % n_groups
        raw[first : first + width] += values[leaves].T


def _reserve(budget: Budget, shard: Shard, shape: BinnedShape, params: BoosterParams) -> Budget:
    """What is left of a budget beside a shard's rows and the least that its session takes."""
    needed = session_bytes(shard.backend, shape, params)
    needed += shape.n_rows * (_EXAMPLE_BYTES + CANDIDATE_BYTES + STEP_BYTES)
    wide = shard.examples.outputs, shard.examples.extras.get("offset")
    needed += sum(array.nbytes for array in wide if array is not None)
    if len(params.base) == 1:
        return budget.after(needed, "growing one tree")
    which = "all" if params.shared_trees else "each of"
    kind = "classes" if params.objective.link == "softmax" else "outputs"
    return budget.after(needed, f"growing one tree for {which} {len(params.base):,} {kind}")
