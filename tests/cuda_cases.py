"""Seeded problems for comparing the `cuda` backend's stages with the reference's."""

from dataclasses import dataclass, fields, replace

import numpy as np

from gputrees.arithmetic.criteria import CRITERIA
from gputrees.arithmetic.hashing import tree_keys
from gputrees.arrays import to_host
from gputrees.backends.numpy import NumpyBackend
from gputrees.backends.protocol import TreeBatch, TreeParams
from gputrees.backends.session import UNLIMITED_DEPTH
from gputrees.builder.sampling import RowSampler
from gputrees.data.bins import BinnedRows, find_bounds, make_bins
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.targets import DrawLimits, Targets, class_targets, value_targets
from gputrees.model.forest import Forest

REFERENCE = NumpyBackend()
CLASS_CRITERIA, VALUE_CRITERIA = ("gini", "entropy"), ("squared_error", "poisson")


@dataclass(frozen=True)
class Case:
    """The arguments of `grow`, and the raw rows that were binned."""

    values: np.ndarray
    data: BinnedRows
    targets: Targets
    batch: TreeBatch
    params: TreeParams

    def arguments(self, backend) -> tuple[BinnedRows, Targets, TreeBatch, TreeParams]:
        """In a backend's memory, with weights of its own to change."""
        return (
            BinnedRows(backend.asarray(self.data.cells), self.data.bins),
            self.targets.placed(backend.asarray),
            replace(self.batch, weights=backend.asarray(self.batch.weights.copy())),
            self.params,
        )

    def grow(self, backend) -> Forest:
        return backend.grow(*self.arguments(backend))


def make_case(
    seed: int = 0,
    *,
    n_rows: int = 250,
    n_features: int = 6,
    n_trees: int = 3,
    classes: tuple[int, ...] = (2,),
    n_values: int = 0,
    weights: str = "bootstrap",
    max_bins: int = 256,
    columns: str = "real",
    missing: float = 0.0,
    n_allowed: int | None = None,
    monotonic: bool = False,
    logarithmic: bool = False,
    **params,
) -> Case:
    """A noisy problem: classes unless `n_values` asks for that many regression outputs."""
    random = np.random.default_rng(seed)
    values, levels = _make_columns(random, n_rows, n_features, columns)
    signal = np.sin(values[:, 0]) + values[:, -1] % 3 + random.normal(size=n_rows)
    values[random.random(values.shape) < missing * (np.arange(n_features) % 3 > 0)] = np.nan
    bins = make_bins(*find_bounds(REFERENCE.sort(values), min(max_bins, n_rows + 1)), levels)
    cells = np.empty(values.shape, bins.cell_dtype)
    REFERENCE.bin(values, bins, cells)

    keys = tree_keys(seed, range(n_trees))
    real = random.lognormal(0, 3, n_rows) * (np.arange(n_rows) % 7 != 3)
    row_weights = fixed_weights(real if weights == "real" else None, n_rows)
    tree_weights = RowSampler(row_weights).counts(REFERENCE, keys)
    if weights == "bootstrap":
        tree_weights = REFERENCE.draw_counts(keys, n_rows, n_rows, None)

    directions = random.integers(-1, 2, n_features) * (levels == 0) * monotonic
    default_params = TreeParams(
        criterion=CRITERIA[(VALUE_CRITERIA if n_values else CLASS_CRITERIA)[logarithmic]],
        max_features=min(2, n_features),
        max_depth=UNLIMITED_DEPTH,
        min_split_rows=2 * params.get("min_leaf_rows", 1),
        min_leaf_rows=1,
        min_leaf_weight=0.0,
        min_gain=0.0,
        random_cuts=False,
        monotonic=directions.astype(np.int8),
    )
    chosen = default_params._replace(**params)
    if n_values:
        goals = np.column_stack([np.round(signal * (2 + i), 1 - i) for i in range(n_values)])
        goals = np.maximum(goals, 0) if logarithmic else goals
        limits = DrawLimits(n_rows) if weights == "bootstrap" else None
        targets = value_targets(goals, row_weights, limits, centred=not logarithmic)
    else:
        noisy = [signal + random.normal(size=n_rows) for _ in classes]
        ranks = np.argsort(np.argsort(noisy))
        targets = class_targets(ranks.T * np.array(classes) // n_rows, classes)

    allowed = np.tile(np.arange(n_features, dtype=np.int32), (n_trees, 1))
    if n_allowed:
        allowed = random.integers(n_features, size=(n_trees, n_allowed), dtype=np.int32)
    batch = TreeBatch(keys, tree_weights, np.ones(n_trees), allowed)
    return Case(values, BinnedRows(cells, bins), targets, batch, chosen)


def _make_columns(random, n_rows: int, n_features: int, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The values, and each column's number of categories."""
    values, levels = random.normal(size=(n_rows, n_features)), np.zeros(n_features, int)
    if kind == "tied":
        values = np.round(values)
    elif kind == "sparse":  # mostly constant in any node, so that stand-ins are needed
        values = np.where(random.random(values.shape) < 0.04, np.round(values * 3), 0.0)
        values[:, 1:-1:2] = 1.0
        values[:, -1] = random.integers(12, size=n_rows)
    elif kind == "categories":
        levels[1::2] = np.resize([64, 5, 33, 2], n_features // 2)
        values[:, 1::2] = random.integers(levels[1::2], size=(n_rows, n_features // 2))
    return values, levels


def some_trees(batch, trees):
    """A run of a batch's trees."""
    weights = batch.weights if len(batch.weights) == 1 else batch.weights[trees]
    return TreeBatch(batch.keys[trees], weights, batch.weight_units[trees], batch.features[trees])


def assert_same_forest(found: Forest, expected: Forest) -> None:
    """Every array has the same type, shape and bits."""
    for field in fields(Forest):
        ours, theirs = to_host(getattr(found, field.name)), getattr(expected, field.name)
        if theirs is None:
            assert ours is None, field.name
            continue
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), field.name
        np.testing.assert_array_equal(ours, theirs, err_msg=field.name)
        assert ours.tobytes() == theirs.tobytes(), field.name
