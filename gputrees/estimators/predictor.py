"""What every estimator with a model of its own can do: explain it, export it and save it."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils.metaestimators import available_if

from gputrees.arrays import in_kind, on_device, to_host
from gputrees.backends import device_of, select_backend
from gputrees.backends.protocol import Backend
from gputrees.backends.warming import WARMING
from gputrees.builder.dataset import Dataset, LocalDataset
from gputrees.builder.forest.importances import feature_importances
from gputrees.checks import expect
from gputrees.data.files import as_files
from gputrees.data.given import GivenTable, take_rows
from gputrees.data.ordering import warn_of_shared_bins
from gputrees.data.reading import Rows
from gputrees.data.table import Table, exported_matrix, read_table
from gputrees.estimators.base import Estimator
from gputrees.estimators.fitting import Start, check_same_outputs
from gputrees.estimators.parameters import check_parameters, count, words
from gputrees.explain import interactions, outliers, proximity, shap
from gputrees.explain.explanation import explanation
from gputrees.exports.common import category_codes
from gputrees.model.record import Model, Record, with_votes
from gputrees.prediction.leaves import combination_key
from gputrees.prediction.predict import predict
from gputrees.storage import state


def has_own_trees(estimator: "Predictor") -> bool:
    """True, or an AttributeError that says why a method that reads the trees is absent."""
    return estimator._require_trees()


def _adds_up_trees(estimator: "Predictor") -> bool:
    if not estimator._adds_up:
        name = type(estimator).__name__
        raise AttributeError(
            f"SHAP values need a sum of trees, but {name} predicts a weighted median."
        )
    return has_own_trees(estimator)


class Predictor(Estimator):
    """An estimator whose fit stores a model."""

    _model: Record
    classes_: Any
    estimator_weights_: np.ndarray

    #: Where the training rows are. The Dask classes change it.
    _dataset_kind: ClassVar[type[Dataset]] = LocalDataset
    #: Whether the scores are a sum over the members, which must be known before `fit`.
    _adds_up: ClassVar[bool] = True
    #: The name of scikit-learn's counterpart, without "Classifier" or "Regressor".
    _sklearn_family: ClassVar[str | None] = None

    @available_if(has_own_trees)
    def fingerprint(self) -> str:
        """A hex digest of the structure, thresholds and leaf values.

        The same data, parameters and `random_state` give the same digest on every backend.
        """
        with device_of(None):
            return self._fitted_model().fingerprint()

    @available_if(_adds_up_trees)
    def shap_values(self, X: Any) -> Any:
        """Exact TreeSHAP: what each feature adds to `expected_value_`, in each row's prediction.

        That prediction is `decision_function` for AdaBoost and gradient boosting, `predict_proba`
        for any other classifier, and `predict` for a regressor, or its logarithm if the loss is
        Poisson or gamma.

        Returns
        -------
        The prediction's shape with an axis of features put second: (rows, features) for one
        regression output, and (rows, features, classes) for probabilities.
        """
        return self._ask(shap.shap_values, X)

    @available_if(_adds_up_trees)
    def shap_interaction_values(self, X: Any) -> Any:
        """`shap_values`, each divided between its feature alone and that feature's pairs.

        Returns
        -------
        NumPy array with a second axis of features, as in (rows, features, features), over which it
        adds up to `shap_values`. Half of a pair's joint effect is on each side of the diagonal.
        """
        return self._ask(shap.interaction_values, X)

    @available_if(_adds_up_trees)
    def explain(self, X: Any) -> Any:
        """`shap_values` as a `shap.Explanation`, for shap's plots. It needs `gputrees[shap]`.

        Its columns are in their order at `fit`, whatever their order in `X`. Its `data` is numbers,
        with dates in years and durations in days, and its `display_data` has the categories' names
        and the dates. Where the values have an axis of classes, take one before plotting, as in
        `model.explain(X)[:, :, 1]`.
        """
        return self._ask(explanation, X)

    @property
    def expected_value_(self) -> Any:
        """The prediction with no feature known: each tree's mean over its training sample."""
        _adds_up_trees(self)
        with device_of(None):
            return shap.expected_value(self._fitted_model())

    @available_if(has_own_trees)
    def feature_interactions(self) -> np.ndarray:
        """For each pair of features, the share of the training rows whose path tests both.

        Returns
        -------
        Symmetric array of shape (features, features) with a zero diagonal, in the order of
        `feature_names_in_`. It is the mean over the trees, by their weights in the model.
        """
        model = self._fitted_model()
        return interactions.shared_paths(model.trees, model.member_weights)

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
        return self._ask(proximity.proximities, X, n_neighbors)

    @available_if(has_own_trees)
    def outlier_scores(self, X: Any, y: Any = None) -> np.ndarray:
        """Breiman's measure of how far each row is from the other rows of its class.

        It is 1 / Σ proximity² over those rows, less its median in the class, in robust standard
        deviations. The classes are `y` or, without it, the predicted ones. A regressor ignores
        `y`, and compares each row with all the others.
        """
        return self._ask(outliers.outlier_scores, *self._opened(X, y))

    def category_codes(self) -> dict[str | int, dict[Any, int]]:
        """For each categorical column, by name or else by index: each category's code."""
        return category_codes(self._fitted_model().schema)

    def encode(self, X: Any) -> np.ndarray:
        """`X` as the dense NumPy matrix that the exports take.

        The columns are in their order at fit. Categories are their `category_codes`, dates and
        durations are seconds, and missing values are NaN. So are new categories, except that an
        isolation forest gives them the code after the last. It is float32 if the training data
        was, and otherwise float64. The model's own methods take it too.
        """
        self._fitted_model()
        with device_of(X):
            _, _, table = self._read(X)
            assert isinstance(table, Table)
            return exported_matrix(table)

    def to_onnx(self, inputs: str = "matrix") -> Any:
        """The model as an `onnx.ModelProto`. It needs `gputrees[onnx]`.

        A classifier puts out `labels` and then (rows, classes) `probabilities`; a regressor,
        `predictions`.

        Parameters
        ----------
        inputs : {"matrix", "columns"}, default="matrix"
            With "matrix", the one input `X` is what `encode` gives. With "columns", each column
            is an input of its own name and of shape (rows,), and the graph encodes it. Text is
            given as text, and numbers as floats with NaN where they are missing. Dates and
            durations are seconds. A value that is none of a column's categories is missing, but
            to an isolation forest it is new, unless it is NaN or empty text.
        """
        from gputrees.exports.onnx import to_onnx

        check_parameters({"inputs": inputs}, {"inputs": (words("matrix", "columns"),)}, "to_onnx")
        return to_onnx(self._fitted_model(), type(self).__name__, by_columns=inputs == "columns")

    def to_treelite(self) -> Any:
        """The model as a `treelite.Model`, with a column a class. It needs `gputrees[treelite]`.

        A gradient booster of two classes gives only the second's probability.
        """
        from gputrees.exports.treelite import to_treelite

        return to_treelite(self._fitted_model())

    def to_sklearn(self) -> Any:
        """The model as a fitted scikit-learn estimator, which agrees with it on float32 input."""
        from gputrees.exports.sklearn import to_sklearn

        return to_sklearn(
            self._fitted_model(),
            self._sklearn_family,
            self.__dict__,
            vars(getattr(self, "estimator_", self)),
        )

    def _fitted_record(self) -> Record:
        """The fitted model, as the three things that a user may set after `fit` now have it."""
        self._check_fitted()
        model, changes = self._model, dict[str, Any]()
        if hasattr(self, "voting"):
            if self.voting not in ("soft", "hard"):
                raise ValueError(f"voting must be 'soft' or 'hard', not {self.voting!r}.")
            if (self.voting == "hard") != model.counts_votes:
                changes["combination"] = "vote" if self.voting == "hard" else "mean"
        if model.votes is not None:
            votes = np.asarray(self.estimator_weights_, np.float64)
            model = with_votes(model, votes[: model.n_members])
        if model.classes:
            by_output = self.classes_ if model.n_outputs > 1 else [self.classes_]
            if not all(map(operator.is_, by_output, model.classes)):
                changes["classes"] = tuple(map(np.asarray, by_output))
        return replace(model, **changes) if changes else model

    def _fitted_model(self) -> Model:
        """`_fitted_record`, for work that reads the trees."""
        model = self._fitted_record()
        if not isinstance(model, Model):
            raise ValueError(
                "Only ensembles of gputrees' own trees can be exported, but this one's estimator "
                f"is {self._base()!r}."
            )
        return model

    def _earlier_model(self) -> Record | None:
        is_warm = getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()
        return self._fitted_record() if is_warm else None

    def _read_dataset(self, rows: Rows, start: Start, *, for_booster: bool = False) -> Dataset:
        """Check and encode the arguments of `fit`."""
        reader = self._reader(start.schema)
        rows = reader.opened_rows(rows, () if start.model is None else start.model.classes)
        dataset = self._dataset_kind.read(
            rows, reader, self._resources(), start.at_end, for_booster
        )
        return check_same_outputs(dataset, start.model)

    def _read_ordered(self, X: Any, y: Any, sample_weight: Any, start: Start) -> Dataset:
        """`_read_dataset`, with any columns of many categories as `many_categories` asks."""
        dataset, tree = self._read_dataset(Rows(X, y, sample_weight, {}), start), self._base()
        if not isinstance(X, Table):  # a table that another estimator has encoded stays as it is
            warn_of_shared_bins(dataset.schema, tree.many_categories, tree.max_bins)
            settings = tree.many_categories, start.training.seed
            if found := dataset.learn_ordering(*settings, is_warm=start.model is not None):
                dataset.recode(found)
                start.training = replace(start.training, fold_codes=found.fold_codes)
        return dataset

    def _predict(self, X: Any, method: str, offset: Any = None) -> Any:
        with device_of(X):
            return in_kind(predict(*self._read_to_predict(X), method, offset), X)

    def _ask(self, question: Callable[..., Any], X: Any, *more: Any) -> Any:
        """`question(backend, model, table, *more)`, in the kind of array that `X` is."""
        with device_of(X):
            return in_kind(question(*self._read(X), *more), X)

    def _read(self, X: Any) -> tuple[Backend, Record, Table | GivenTable]:
        """The backend, the fitted model, and `X` as that takes it."""
        model, backend = self._fitted_record(), self._resources().select()
        (X,) = self._opened(X)
        return backend, model, read_table(X, model.schema, backend.asarray, type(self).__name__)

    def _read_to_predict(self, X: Any) -> tuple[Backend, Record, Table | GivenTable]:
        """`_read`, with NumPy for as long as that is quicker than loading any kernel."""
        if WARMING.is_over or not self._resources().is_automatic:
            return self._read(X)
        model = self._fitted_record()
        if not isinstance(model, Model) or on_device(X) or on_device(model.trees.grown.splits):
            return self._read(X)
        (X,) = self._opened(X)
        table = read_table(X, model.schema, np.asarray, type(self).__name__)
        if WARMING.takes(len(table), model.n_members):
            return select_backend("numpy"), model, table
        WARMING.end()
        return self._resources().select(), model, table

    def _opened(self, X: Any, *beside: Any) -> tuple[Any, ...]:
        """`Reader.opened`, for a fitted model."""
        if as_files(X) is None:
            return X, *beside
        model = self._fitted_record()
        return self._reader(model.schema).opened(X, *beside, classes=model.classes)

    def _gathered(self, values: Any, rows: np.ndarray | None = None) -> Any:
        """A user's array on the host or, with `rows`, those of its rows in its own form."""
        return to_host(values) if rows is None else take_rows(values, rows)

    def _score(self, y: Any, predicted: Any, sample_weight: Any) -> float:
        raise NotImplementedError

    def _importances(self) -> np.ndarray:
        model, backend = self._fitted_model(), self._resources().select()
        compute = partial(feature_importances, backend, model.trees, model.votes)
        with device_of(None):
            return model.trees.cached(("importances", combination_key(model)), compute).copy()

    def _require_trees(self) -> bool:
        return True

    def _check_loaded(self) -> None:
        """Raise a ValueError if what a file held beside the records does not suit them."""
        is_classifier = self.__sklearn_tags__().estimator_type == "classifier"
        expect(is_classifier == bool(self._model.classes), "classes does not suit the estimator")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __getstate__(self) -> dict[str, Any]:
        current = {"_model": self._fitted_record()} if self.__sklearn_is_fitted__() else {}
        return state.pack(super().__getstate__() | current)
