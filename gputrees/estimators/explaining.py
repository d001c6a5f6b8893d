"""The methods that explain a fitted model, and that explore data through it."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.metaestimators import available_if

from gputrees.arrays import Array, in_kind, to_host
from gputrees.backends.protocol import Backend
from gputrees.data import labels
from gputrees.estimators.base import Estimator
from gputrees.estimators.parameters import check_parameters, count
from gputrees.explain import shap
from gputrees.explain.errors import Truth
from gputrees.explain.interactions import shared_paths
from gputrees.explain.leaves import leaf_matrix
from gputrees.explain.outliers import outlier_measure
from gputrees.explain.proximity import nearest_rows


def has_own_trees(estimator: Estimator) -> bool:
    """True, or an AttributeError that says why a method that reads the trees is absent."""
    if not estimator._has_own_trees():
        member = type(estimator._tree_settings()).__name__
        raise AttributeError(f"This needs gputrees' own trees, but the members are {member}.")
    return True


class Explainable(Estimator):
    """What can be learnt from the trees of any model."""

    @available_if(has_own_trees)
    def feature_interactions(self) -> np.ndarray:
        """For each pair of features, the share of the training rows whose path tests both.

        Returns
        -------
        Symmetric array of shape (features, features) with a zero diagonal, in the order of
        `feature_names_in_`. It is the mean over the trees, by their say in the model.
        """
        return shared_paths(self._fitted_model(), self._votes())

    @available_if(lambda self: self._check_additive())
    def shap_values(self, X: Any) -> Any:
        """Exact TreeSHAP: what each feature adds to `expected_value_`, in each row's prediction.

        That prediction is `predict` for a regressor, `decision_function` for AdaBoost, and
        `predict_proba` for any other classifier.

        Returns
        -------
        The prediction's shape with an axis of features put second: (rows, features) for one
        regression output, and (rows, features, classes) for probabilities.
        """
        backend, table = self._read(X)
        runs = self._model.cached(
            ("branches", backend.name, self._additive_key()),
            lambda: shap.branches_by_run(backend, self._model, self._additive_leaves(backend)),
        )
        parts = self._as_predictions(shap.shap_values(backend, runs, table))
        return [in_kind(part, X) for part in parts] if len(parts) > 1 else in_kind(parts[0], X)

    @property
    def expected_value_(self) -> Any:
        """The prediction with no feature known: each tree's mean over its training sample."""
        self._check_additive()
        model = self._fitted_model()
        expected = model.cached(
            ("expected value", self._additive_key()),
            lambda: shap.expected_value(model, self._additive_leaves(self._select_backend())),
        )
        parts = [part if part.ndim else float(part) for part in self._as_predictions(+expected)]
        return parts if len(parts) > 1 else parts[0]

    @available_if(has_own_trees)
    def proximity(self, X: Any, n_neighbors: int = 10) -> sparse.csr_matrix:
        """The share of the trees in which two rows of `X` reach the same leaf.

        Returns
        -------
        Sparse matrix of shape (rows, rows). Row i holds its `n_neighbors` largest proximities to
        other rows; ties go to the earlier row. Where a large table has large leaves, the
        neighbours come from an approximate search, and their proximities are still exact.
        """
        check_parameters({"n_neighbors": n_neighbors}, {"n_neighbors": (count(1),)}, "proximity")
        backend, table = self._read(X)
        leaves = leaf_matrix(backend, self._model, table)
        return nearest_rows(backend, leaves, int(min(n_neighbors, len(table))))

    @available_if(has_own_trees)
    def outlier_scores(self, X: Any, y: Any = None) -> np.ndarray:
        """Breiman's measure of how far each row is from the other rows of its class.

        It is 1 / Σ proximity² over those rows, less its median in the class, in robust standard
        deviations. The classes are `y` or, without it, the predicted ones. A regressor ignores
        `y`, and compares each row with all the others.
        """
        backend, table = self._read(X)
        groups = np.zeros(len(table), np.int64)
        if is_classifier(self):
            y = self.predict(table) if y is None else y
            codes = labels.number_classes(labels.read_target(y, len(table), "outlier_scores"))[1]
            groups = np.unique(codes, axis=0, return_inverse=True)[1]
        return outlier_measure(backend, leaf_matrix(backend, self._model, table), groups)

    def _votes(self) -> np.ndarray:
        """Each member's say."""
        return np.ones(self._model.n_trees)

    def _check_additive(self) -> bool:
        """True, or an AttributeError that says why the prediction is not a sum of trees."""
        return has_own_trees(self)

    def _additive_leaves(self, backend: Backend) -> np.ndarray:
        """float64 (leaves, width), on the host: over a row's leaves they sum to its prediction."""
        return to_host(self._leaf_values(backend)) / self._model.n_trees

    def _additive_key(self) -> tuple[bool, bytes]:
        """All that `_additive_leaves` depends on, beside the trees."""
        return self._counts_votes(), self._votes().tobytes()

    def _as_predictions(self, columns: Array) -> list[Array]:
        """An array whose last axis is that of `_additive_leaves`, in the prediction's shape."""
        task = self._model.task
        if columns.shape[-1] == 1 and task.n_classes != (1,):
            return [columns[..., 0]]
        return [columns[..., span] for span in task.class_spans or [slice(None)]]

    def _truth(self, y: Any, n_rows: int) -> Truth:
        """`y` as class numbers or values. A class that `fit` did not see is never predicted."""
        y = labels.read_target(y, n_rows, type(self).__name__).reshape(n_rows, -1)
        if y.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {y.shape[1]} outputs, but the model has {self.n_outputs_}.")
        if not is_classifier(self):
            return Truth(labels.read_values(y), [])
        known, (found, codes) = self._classes_by_output(), labels.number_classes(y)
        for output, classes in enumerate(known):
            number_of = {label: number for number, label in enumerate(classes.tolist())}
            numbers = np.array([number_of.get(label, -1) for label in found[output].tolist()])
            if numbers.max() < 0:
                raise ValueError(f"y holds none of the model's classes, {classes.tolist()}.")
            codes[:, output] = numbers[codes[:, output]]
        ends = accumulate(map(len, known), initial=0)
        return Truth(codes, [slice(*pair) for pair in pairwise(ends)])
