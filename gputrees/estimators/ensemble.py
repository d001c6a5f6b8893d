"""What all ensembles share: a base estimator, and members that are built when asked for."""

import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, clone, is_classifier, is_regressor
from sklearn.utils import Tags, get_tags

from gputrees.backends import Resources
from gputrees.backends.protocol import Backend
from gputrees.builder.dataset import Dataset
from gputrees.builder.foreign import ForeignDataset
from gputrees.builder.sampling import feature_count
from gputrees.builder.training import Training
from gputrees.checks import expect
from gputrees.data.given import GivenTable, read_given
from gputrees.data.table import Table
from gputrees.estimators.fitting import Start, check_same_outputs
from gputrees.estimators.predictor import Predictor
from gputrees.estimators.tree import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from gputrees.model.record import ForeignModel, Record


class Ensemble(Predictor):
    """Many members of the kind of `estimator_`: our trees, or any other *foreign* estimator."""

    estimator: Any
    estimator_: Any

    #: The `max_depth` of the tree that `estimator=None` stands for.
    _default_depth: ClassVar[int | None] = None

    @property
    def estimators_(self) -> list[Any]:
        """The fitted members. Trees are built on first use, and share the ensemble's arrays."""
        if isinstance(model := self._fitted_record(), ForeignModel):
            return model.estimators
        members = range(model.n_members)
        return self._fitted_model().trees.cached(
            "members", lambda: list(map(self._member, members))
        )

    def __len__(self) -> int:
        return self._fitted_record().n_members

    def __bool__(self) -> bool:
        return True  # or `if estimator:` would ask an unfitted one for its length

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def _template(self) -> Any:
        """The unfitted estimator that the parameters ask for as a member."""
        if self.estimator is not None:
            return self.estimator
        kind = (
            DecisionTreeClassifier if isinstance(self, ClassifierMixin) else DecisionTreeRegressor
        )
        return kind(max_depth=self._default_depth)

    def _tree_like(self, kind: type[DecisionTree], **changes: Any) -> DecisionTree:
        """An unfitted tree with the parameters that it shares with this one, and these `changes`.

        The ensemble applies the class weights itself.
        """
        tree = kind()  # and not through `__init__`, which would repeat the ensemble's warnings
        tree.__dict__.update(self._shared_parameters(kind, but="class_weight"), **changes)
        return tree

    def _base(self) -> Any:
        if "estimator" not in vars(self):  # then the trees' parameters are its own
            return self
        return self.estimator_ if hasattr(self, "estimator_") else self._template()

    def _is_foreign(self) -> bool:
        return (base := self._base()) is not self and not _is_our_tree(base)

    def _require_trees(self) -> bool:
        if self._is_foreign():
            member = type(self._base()).__name__
            raise AttributeError(f"This needs gputrees' own trees, but the members are {member}.")
        return True

    def _resources(self) -> Resources:
        if self._is_foreign():
            return Resources("numpy", getattr(self, "n_jobs", None))
        return super()._resources()

    def _choose_estimator(self) -> None:
        """Check the base estimator, and set `estimator_`."""
        base, of_classes = self._template(), is_classifier(self)
        is_other_kind = is_regressor if of_classes else is_classifier
        if hasattr(base, "__sklearn_tags__") and is_other_kind(base):
            kind, name = "classifier" if of_classes else "regressor", type(self).__name__
            raise ValueError(f"The estimator of {name} must be a {kind}, not {base!r}.")
        self.estimator_ = clone(base)
        if isinstance(base, DecisionTree):
            self.estimator_.backend = self.backend or base.backend
            self.estimator_._check_parameters()
            if getattr(self, "many_categories", None) == "sorted":
                self.estimator_.many_categories = "sorted"
        if _is_our_tree(base):
            _warn_of_unused_overrides(type(base))

    def _read_ordered(self, X: Any, y: Any, sample_weight: Any, start: Start) -> Dataset:
        if start.model is not None and isinstance(start.model, ForeignModel) != self._is_foreign():
            raise ValueError("warm_start cannot mix gputrees' trees with other estimators.")
        if not self._is_foreign():
            return super()._read_ordered(X, y, sample_weight, start)
        table = read_given(X, start.schema, self)
        target = self._reader().target(y, sample_weight, len(table), np.asarray)
        return check_same_outputs(ForeignDataset(table, target, self._resources()), start.model)

    def _read(self, X: Any) -> tuple[Backend, Record, Table | GivenTable]:
        if isinstance(model := self._fitted_record(), ForeignModel):
            return self._resources().select(), model, read_given(X, model.schema, self)
        return super()._read(X)

    def _importances(self) -> np.ndarray:
        if not isinstance(model := self._fitted_record(), ForeignModel):
            return super()._importances()
        importances = [member.feature_importances_ for member in model.estimators]
        return np.average(importances, axis=0, weights=model.member_weights)

    def _member(self, number: int) -> DecisionTree:
        model = self._fitted_model().member(number)
        tree = type(self.estimator_)()
        vars(tree).update(self.estimator_.get_params())
        tree.backend = self.backend or tree.backend
        tree.max_features_ = feature_count(tree.max_features, len(model.schema))
        tree._store(model, Training(self._training.seed))
        return tree

    def _check_loaded(self) -> None:
        super()._check_loaded()
        expect(isinstance(self.estimator_, DecisionTree), "estimator_ is not a tree")
        self.estimator_._check_parameters()

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), vars(self).get("estimator")
        if hasattr(base, "__sklearn_tags__"):
            tags.input_tags.allow_nan = get_tags(base).input_tags.allow_nan
            tags.input_tags.sparse = get_tags(base).input_tags.sparse
        return tags


def _is_our_tree(base: Any) -> bool:
    """A subclass with a `fit` of its own must have it called, as any other estimator does."""
    return getattr(type(base), "fit", None) is DecisionTree.fit


def _warn_of_unused_overrides(kind: type[DecisionTree]) -> None:
    ours = DecisionTreeClassifier if issubclass(kind, DecisionTreeClassifier) else DecisionTree
    for method in ("predict", "predict_proba"):
        if getattr(kind, method, None) is not getattr(ours, method, None):
            warnings.warn(
                f"The ensemble reads its trees directly, so it never calls {kind.__name__}."
                f"{method}. Override fit as well to have each member's own methods called.",
                UserWarning,
                stacklevel=4,
            )
