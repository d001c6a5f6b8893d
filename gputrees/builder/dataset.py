"""The rows that a fit learns from. Training cannot tell whether they are here or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gputrees.arrays import Array, beside, on_device, to_host
from gputrees.backends import Resources
from gputrees.backends.protocol import Backend
from gputrees.backends.session import BoosterParams, Updater
from gputrees.builder.boosting.session import bin_and_open
from gputrees.builder.forest.trainer import ForestConfig, Trainer
from gputrees.builder.shards import Answer, Shard, total
from gputrees.builder.training import Training
from gputrees.data import labels, ordering
from gputrees.data.labels import Target
from gputrees.data.reading import Reader, Rows
from gputrees.data.schema import Schema
from gputrees.data.table import Table, digest_rows
from gputrees.data.views import Views
from gputrees.model.forest import Forest
from gputrees.model.trees import Trees
from gputrees.prediction.leaves import leaf_matrix, member_leaves
from gputrees.prediction.predict import sum_out_of_bag

# Preparing a booster's targets on a GPU compiles dozens of CuPy's kernels, which takes far longer
# than a fit. CuPy keeps them on disk, though, and with more rows than this the host would be slow.
_MOST_HOST_TARGETS = 2**18

#: The name of the eval set that early stopping goes by.
VALIDATION = "validation"


class Dataset(ABC):
    """A checked and encoded table, with its targets and weights."""

    resources: Resources
    #: The backend of this process.
    backend: Backend
    schema: Schema
    #: Each output's sorted classes; empty for regression.
    classes: tuple[np.ndarray, ...]
    n_outputs: int
    n_rows: int

    @classmethod
    @abstractmethod
    def read(
        cls, rows: Rows, reader: Reader, resources: Resources, at_end: ExitStack, for_booster: bool
    ) -> Self:
        """From the arguments of `fit`. What it holds elsewhere is freed `at_end`."""

    @abstractmethod
    def read_validation(self, rows: Rows, reader: Reader) -> "Dataset":
        """Other rows with this one's columns and classes. An unknown class is numbered −1."""

    @abstractmethod
    def each(self, step: Callable[..., Answer], *arguments: Any) -> list[Answer]:
        """See `Shards`."""

    @property
    @abstractmethod
    def target(self) -> Target:
        """All the rows' targets and weights, in this process. A booster never asks for them."""

    @abstractmethod
    def take(self, rows: np.ndarray | None = None) -> "LocalDataset":
        """Some ascending rows, or all of them, in this process."""

    @abstractmethod
    def grow_trees(
        self, config: ForestConfig, trees: range, progress: Callable[[int], object]
    ) -> Forest:
        """Bin the table, and grow the numbered trees of a forest."""

    @abstractmethod
    def out_of_bag_sums(self, model: Any, training: Training) -> tuple[Array, Array]:
        """Each row's summed predictions by the members that left it out, and how many those are."""

    @abstractmethod
    def start_boosting(
        self, views: Views, params: BoosterParams, earlier: Forest | None
    ) -> Updater:
        """Bin the views of the table, and take up boosting after any `earlier` trees."""

    @cached_property
    def eval_sets(self) -> dict[str, "Dataset"]:
        """Other sets of rows, by name, which a booster scores after each round."""
        return {}

    @property
    def validation(self) -> "Dataset | None":
        """The rows of `X_val`, if there are any."""
        return self.eval_sets.get(VALIDATION)

    @staticmethod
    def target_name(eval_set: str) -> str:
        """What an error calls the targets of an eval set."""
        return "y_val" if eval_set == VALIDATION else f"the y of {eval_set!r} in eval_set"

    @property
    def backend_names(self) -> str:
        """The backends that grow the trees."""
        return self.backend.name

    @property
    def outline(self) -> dict[str, Any]:
        """The fields of a `Record` that the input decides."""
        return {"schema": self.schema, "classes": self.classes, "n_outputs": self.n_outputs}

    @property
    def n_classes(self) -> int:
        """How many classes there are, in all outputs together."""
        return sum(map(len, self.classes))

    @cached_property
    def offset_shape(self) -> tuple[int, ...] | None:
        """That of one shard's offsets, or None if the rows have none."""
        return self.each(_offset_shape)[0]

    def digest(self) -> str:
        """A mark that tells these rows, in this order, from others."""
        return self.take(digest_rows(self.n_rows)).table.digest()

    def leaves(self, trees: Trees) -> np.ndarray:
        """int32 (rows, trees), on the host: the leaf of each row."""
        return np.concatenate(self.each(_leaves, trees))

    def class_sizes(self) -> np.ndarray:
        """How many rows each class of the first output has."""
        return total(self, _class_sizes, self.n_classes)

    def has_unknown_classes(self) -> bool:
        """Whether validation rows have a label that the training rows lack."""
        return bool(self.classes) and min(self.each(_least_class)) < 0

    def weigh_classes(self, factors: np.ndarray) -> None:
        """Multiply each row's weight by its class's factor."""
        if not any(self.each(_weigh_classes, factors)):
            raise ValueError("class_weight and sample_weight leave no row with a non-zero weight.")

    def each_part(self, step: Callable[..., Answer], *arguments: Any) -> list[Answer]:
        """`each`, for the steps of `data.ordering`."""
        return self.each(_on_part, step, arguments)

    def learn_ordering(
        self, many_categories: str, seed: int, *, is_warm: bool
    ) -> ordering.Ordering | None:
        """The target's order for columns of many categories, or None if they stay as they are."""
        if ordering.stays_sorted(self.schema, many_categories):
            return None
        sizes = tuple(map(len, self.classes))
        return ordering.learn_ordering(self.each_part, self.schema, sizes, seed, keep_order=is_warm)

    def recode(self, found: ordering.Ordering) -> None:
        """Give the categories their new codes."""
        self.each(_recode, found)
        self.schema = found.schema


class LocalDataset(Dataset):
    """Rows that this process holds, as one shard."""

    def __init__(self, table: Any, target: Target, resources: Resources) -> None:
        self.resources, self.backend = resources, resources.select()
        self.shard = Shard(self.backend, table)
        self.shard.target, self.classes, self.n_outputs = target, target.classes, target.n_outputs
        self.schema, self.n_rows = table.schema, len(table)

    @classmethod
    def read(
        cls, rows: Rows, reader: Reader, resources: Resources, at_end: ExitStack, for_booster: bool
    ) -> Self:
        (X, y, weights, extras), place = rows, resources.select().asarray
        table = reader.table(X, place)
        per_row = y, weights, *extras.values()
        if for_booster and len(table) <= _MOST_HOST_TARGETS and not any(map(on_device, per_row)):
            place = to_host
        target = reader.target(y, weights, len(table), place)
        extras = labels.read_extras(extras, len(table), place)
        return cls(table, replace(target, extras=extras), resources)

    def read_validation(self, rows: Rows, reader: Reader) -> "LocalDataset":
        X, y, weights, extras = rows
        table = reader.table(X, self.backend.asarray)
        encoded = labels.encode_like(self.classes, self.n_outputs, y, len(table), reader.owner)
        weights = labels.read_weights(weights, len(table))
        target = Target(encoded, self.classes, weights, labels.read_extras(extras, len(table)))
        return LocalDataset(table, target, self.resources)

    def each(self, step: Callable[..., Answer], *arguments: Any) -> list[Answer]:
        return [step(self.shard, *arguments)]

    @property
    def table(self) -> Table:
        return self.shard.table

    @property
    def target(self) -> Target:
        return self.shard.target

    def take(self, rows: np.ndarray | None = None) -> "LocalDataset":
        if rows is None:
            return LocalDataset(self.table, self.target, self.resources)
        return LocalDataset(self.table.take(rows), self.target.take(rows), self.resources)

    def digest(self) -> str:
        return self.table.digest()

    def trainer(self, config: ForestConfig) -> Trainer:
        """The binned rows, ready to grow any tree."""
        return Trainer.from_table(self.backend, config, self.table, self.resources.memory_limit)

    def grow_trees(
        self, config: ForestConfig, trees: range, progress: Callable[[int], object]
    ) -> Forest:
        return self.trainer(config).grow(trees, progress)

    def out_of_bag_sums(self, model: Any, training: Training) -> tuple[Array, Array]:
        values, draws = member_leaves(self.backend, model), training.draws(self.backend)
        return sum_out_of_bag(self.backend, model.trees, values, self.table, draws)

    def start_boosting(
        self, views: Views, params: BoosterParams, earlier: Forest | None
    ) -> Updater:
        return bin_and_open(self.shard, views, params, earlier, self.resources.memory_limit)


def _leaves(shard: Shard, trees: Trees) -> np.ndarray:
    return leaf_matrix(shard.backend, trees, shard.table)


def _offset_shape(shard: Shard) -> tuple[int, ...] | None:
    return shard.target.extras["offset"].shape if "offset" in shard.target.extras else None


def _class_sizes(shard: Shard, n_classes: int) -> np.ndarray:
    return to_host(np.bincount(shard.target.encoded[:, 0], minlength=n_classes))


def _least_class(shard: Shard) -> int:
    return int(shard.target.encoded.min())


def _weigh_classes(shard: Shard, factors: np.ndarray) -> bool:
    """Returns whether any of its rows still has weight."""
    codes, weights = shard.target.encoded[:, 0], shard.target.sample_weight
    weights = beside(factors, codes)[codes] * (1.0 if weights is None else weights)
    shard.target = replace(shard.target, sample_weight=weights)
    return bool(weights.any())


def _on_part(shard: Shard, step: Callable[..., Answer], arguments: tuple) -> Answer:
    return step(shard.part, *arguments)


def _recode(shard: Shard, found: ordering.Ordering) -> None:
    shard.table = shard.recoded(found)
