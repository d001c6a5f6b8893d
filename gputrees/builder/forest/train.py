"""A forest's fit."""

from collections.abc import Callable

import numpy as np

from gputrees.arithmetic.criteria import CRITERIA
from gputrees.arithmetic.hashing import SHUFFLE, tree_keys, uniform
from gputrees.arithmetic.sampling import random_bits
from gputrees.arrays import Array, on_device
from gputrees.backends import Resources
from gputrees.builder.dataset import Dataset, LocalDataset
from gputrees.builder.forest.trainer import ForestConfig
from gputrees.builder.sampling import RowSampler
from gputrees.data.labels import Target
from gputrees.data.table import Table
from gputrees.data.targets import DrawLimits, Targets, class_targets, value_targets
from gputrees.model.forest import Forest, concatenate
from gputrees.model.record import Model
from gputrees.model.task import Task
from gputrees.model.trees import Trees


def train_forest(
    dataset: Dataset,
    config: ForestConfig,
    trees: range = range(1),
    earlier: Model | None = None,
    progress: Callable[[int], object] = int,
) -> Model:
    """The model of any `earlier` trees and the numbered ones. `progress` hears of each batch."""
    if earlier is not None:
        _check_resumable(earlier.trees.task, config.task)
        if not trees:
            return earlier
    grown = dataset.grow_trees(config, trees, progress)
    forests = [earlier.trees.grown, grown] if earlier else [grown]
    features = config.columns.after(earlier, config.seed, trees)
    return model_of(dataset, forests, config.task, features)


def model_of(
    dataset: Dataset, forests: list[Forest], task: Task, features: list[np.ndarray] | None = None
) -> Model:
    """The model that averages some trees. Those that were grown on a device stay there."""
    forest = concatenate(forests)
    trees = Trees(
        forest.placed(dataset.backend.persist) if on_device(forest.splits) else forest, task
    )
    return Model(
        **dataset.outline, member_features=features, trees=trees, backend=dataset.backend_names
    )


def fixed_targets(
    target: Target, criterion: str, rows: RowSampler, limits: DrawLimits | None
) -> Targets:
    """The target as the integers that trees add up, if the criterion allows its values."""
    needs_positive, limits = CRITERIA[criterion].needs_positive, limits or rows.limits()
    if target.classes:
        return class_targets(target.encoded, tuple(map(len, target.classes)))
    if needs_positive and (target.encoded < 0).any():
        raise ValueError(
            "Some value(s) of y are negative which is not allowed for Poisson regression."
        )
    if needs_positive and not target.encoded.any():
        raise ValueError(
            "Sum of y is not strictly positive which is necessary for Poisson regression."
        )
    return value_targets(target.encoded, rows.weights, limits, centred=not needs_positive)


def with_random_target(
    table: Table, weights: Array | None, seed: int, resources: Resources
) -> LocalDataset:
    """Rows that have no target. A tree that tries one random cut only needs one that varies."""
    key = tree_keys(seed, range(1))
    noise = uniform(random_bits(resources.select().xp, key, SHUFFLE, len(table))).T
    return LocalDataset(table, Target(noise, (), weights), resources)


def _check_resumable(old: Task, new: Task) -> None:
    """Earlier trees must keep their values and impurities in a model of the new task."""
    if old.criterion != new.criterion or not np.array_equal(old.monotonic, new.monotonic):
        raise ValueError(
            "With warm_start, criterion and monotonic_cst must stay those of the first fit."
        )
