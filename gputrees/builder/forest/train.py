"""A forest's fit."""

from collections.abc import Callable

import numpy as np

from gputrees.arrays import on_device
from gputrees.builder.dataset import Dataset
from gputrees.builder.forest.trainer import ForestConfig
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


def _check_resumable(old: Task, new: Task) -> None:
    """Earlier trees must keep their values and impurities in a model of the new task."""
    if old.criterion != new.criterion or not np.array_equal(old.monotonic, new.monotonic):
        raise ValueError(
            "With warm_start, criterion and monotonic_cst must stay those of the first fit."
        )
