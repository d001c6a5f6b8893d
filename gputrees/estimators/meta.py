"""What ensembles of a chosen `estimator` share, be it this library's tree or anything else."""

from collections.abc import Iterator
from typing import Any, ClassVar

import narwhals as nw
import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import Tags, column_or_1d, get_tags
from sklearn.utils.validation import validate_data

from gputrees.arrays import Array, to_host
from gputrees.data.frames import as_frame
from gputrees.estimators import foreign
from gputrees.estimators.ensemble import Ensemble
from gputrees.estimators.outputs import Classifier
from gputrees.estimators.tree import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor


class MetaEnsemble(Ensemble):
    """Our trees run on a backend. Other members run on the host, and get frames as frames."""

    estimator: Any
    #: The `max_depth` of the tree that `estimator=None` stands for.
    _default_depth: ClassVar[int | None] = None

    def _base_estimator(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        kind = DecisionTreeClassifier if isinstance(self, Classifier) else DecisionTreeRegressor
        return kind(max_depth=self._default_depth)

    def _tree_settings(self) -> Any:
        return self.estimator_ if hasattr(self, "estimator_") else self._base_estimator()

    def _has_own_trees(self) -> bool:
        # A subclass with a `fit` of its own must have it called, as any other estimator does.
        return getattr(type(self._tree_settings()), "fit", None) is DecisionTree.fit

    def _set_base_estimator(self) -> None:
        base = self._base_estimator()
        if hasattr(base, "__sklearn_tags__") and (
            is_regressor if is_classifier(self) else is_classifier
        )(base):
            kind = "classifier" if is_classifier(self) else "regressor"
            raise ValueError(
                f"The estimator of {type(self).__name__} must be a {kind}, not {base!r}."
            )
        self.estimator_ = clone(base)
        if self._has_own_trees():
            self.estimator_.backend = self.backend or base.backend
            self.estimator_._check_parameters()

    def _shaped_target(self, y: np.ndarray) -> np.ndarray:
        is_matrix = y.ndim == 2 and y.shape[1] > 1
        return (
            y
            if is_matrix and get_tags(self).target_tags.multi_output
            else column_or_1d(y, warn=True)
        )

    def _host_input(self, X: Any, *, reset: bool) -> Any:
        """`X` for foreign members: a frame with its columns in their order at fit, or a matrix."""
        frame = as_frame(X)
        if frame is None:
            checks = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}
            return validate_data(self, to_host(X), reset=reset, allow_nd=True, **checks)
        names = [] if reset else list(getattr(self, "feature_names_in_", []))
        if names and set(names) <= set(frame.columns):
            X = nw.to_native(frame.select(names))
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _member_scores(self, X: Any) -> Iterator[Array]:
        self._check_fitted()
        if self._has_own_trees():
            return super()._member_scores(X)
        return self._foreign_scores(self._host_input(X, reset=False))

    def _foreign_scores(self, X: Any) -> Iterator[np.ndarray]:
        classes = getattr(self, "classes_", None)
        for number, member in enumerate(self._foreign_members):
            columns = foreign.take(X, columns=self._member_features(number))
            yield foreign.member_scores(member, columns, classes, hard=self._counts_votes())

    def _scores(self, X: Any) -> Array:
        if self._has_own_trees():
            return super()._scores(X)
        return sum(self._member_scores(X)) / len(self)

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), self._base_estimator()
        if hasattr(base, "__sklearn_tags__"):
            tags.input_tags.allow_nan = get_tags(base).input_tags.allow_nan
            tags.input_tags.sparse = get_tags(base).input_tags.sparse
        return tags
