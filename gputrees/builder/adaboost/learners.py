"""What a boosting algorithm needs of its base model, and our trees in that role."""

from typing import Any, Protocol

import numpy as np

from gputrees.arithmetic.reweighting import TOTAL_WEIGHT
from gputrees.arrays import Array
from gputrees.backends.protocol import Backend
from gputrees.builder.dataset import LocalDataset
from gputrees.builder.forest.train import model_of
from gputrees.builder.forest.trainer import ForestConfig
from gputrees.model.forest import Forest
from gputrees.model.layout import Layout
from gputrees.model.record import Record
from gputrees.model.trees import Trees


class Learner(Protocol):
    """Fits members to the training rows. Per-row arrays are in its backend's memory."""

    backend: Backend
    seed: int
    #: (rows,): each row's class number, or its float64 value.
    truth: Array
    #: Zero for regression.
    n_classes: int

    def fit_weighted(self, key: np.ndarray, weights: Array) -> Any:
        """The member of one key, fitted with int64 weights that add up to `TOTAL_WEIGHT`."""

    def fit_sample(self, key: np.ndarray, counts: Array) -> Any:
        """The member of one key, fitted to int32 `counts` copies of each row."""

    def predict(self, member: Any, *, hard: bool = False) -> Array:
        """(rows,): a member's probability (if `hard`, vote) for the true class, or its value."""

    def model(self, members: list[Any]) -> Record:
        """The model of some members."""


class TreeLearner:
    """Our trees as the base model: the rows are binned once, and stay in the backend's memory."""

    def __init__(self, dataset: LocalDataset, config: ForestConfig) -> None:
        self.dataset, self.backend, self.seed = dataset, dataset.backend, config.seed
        self.trainer = dataset.trainer(config)
        targets = self.trainer.targets
        self.n_classes = sum(targets.n_classes)
        self.truth = (targets.labels if self.n_classes else targets.values)[:, 0]

    @property
    def weight_unit(self) -> float:
        """Makes boosting's weights average one, so that χ² pruning can read them as counts."""
        return len(self.truth) / TOTAL_WEIGHT

    def fit_weighted(self, key: np.ndarray, weights: Array) -> Forest:
        return self.trainer.grow_weighted(key, weights[None], self.weight_unit)

    def fit_sample(self, key: np.ndarray, counts: Array) -> Forest:
        return self.trainer.grow_weighted(key, counts[None], 1.0)

    def predict(self, member: Forest, *, hard: bool = False) -> Array:
        model = Trees(member, self.trainer.config.task)
        values = self.backend.asarray(model.leaf_votes() if hard else model.leaf_values())
        leaves = self.backend.apply(Layout(member.placed(self.backend.asarray)), self.trainer.data)
        return values[leaves[:, 0], self.truth] if self.n_classes else values[:, 0][leaves[:, 0]]

    def model(self, members: list[Forest]) -> Record:
        return model_of(self.dataset, members, self.trainer.config.task)
