"""What all ensembles share: members that are built from the flat model when they are asked for."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gputrees.arrays import Array, on_device, to_host
from gputrees.builder.predict import leaves_by_tree
from gputrees.estimators.outputs import Predictor
from gputrees.estimators.tree import DecisionTree
from gputrees.model.forest import FLAG_BITS, TEST_WORD, features_of
from gputrees.model.trees import Trees


class Ensemble(Predictor):
    """Many members. With this library's trees they are one `Trees`, and `estimator_` their kind."""

    n_estimators: int
    estimator_: Any
    #: The fitted members, where they are not this library's trees.
    _foreign_members: list[Any]

    @property
    def estimators_(self) -> list[Any]:
        """The fitted members. Trees are built on first use, and share the ensemble's arrays."""
        self._check_fitted()
        if not self._has_own_trees():
            return self._foreign_members
        return self._model.cached("members", lambda: list(map(self._member, range(len(self)))))

    def __len__(self) -> int:
        self._check_fitted()
        return self._model.n_trees if self._has_own_trees() else len(self._foreign_members)

    def __bool__(self) -> bool:
        return True  # or `if estimator:` would ask an unfitted one for its length

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def _member_scores(self, X: Any) -> Iterator[Array]:
        """Each member's (rows, classes or outputs) answer in turn, on the device if `X` is."""
        backend, table = self._read(X)
        values = self._leaf_values(backend)
        for leaves in leaves_by_tree(backend, self._model, table):
            scores = values.take(leaves, axis=0)
            yield scores if on_device(X) else to_host(scores)

    def _member_features(self, number: int) -> np.ndarray | None:
        """The ascending columns that a member takes, or None if it takes them all."""
        return None

    def _member(self, number: int) -> DecisionTree:
        forest, task = self._model.forest[number : number + 1], self._model.task
        schema, features = self._schema, self._member_features(number)
        if features is not None:
            splits, tested = forest.splits.copy(), features_of(forest.splits)
            splits[:, TEST_WORD] += (np.searchsorted(features, tested) - tested) << FLAG_BITS
            forest, schema = replace(forest, splits=splits), schema.select(features.tolist())
            task = replace(task, monotonic=task.monotonic[features])
        tree = type(self.estimator_)(**self.estimator_.get_params())
        tree.backend = self.backend or tree.backend
        tree._adopt(Trees(forest, task), schema, self)
        return tree
