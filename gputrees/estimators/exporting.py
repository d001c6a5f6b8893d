"""The methods that hand a fitted model to other libraries."""

from datetime import datetime, timedelta
from typing import Any, ClassVar

from gputrees.backends import select_backend
from gputrees.data.columns import Kind
from gputrees.estimators.base import Estimator
from gputrees.exports.portable import Portable

_EPOCH = datetime(1970, 1, 1)


class Exportable(Estimator):
    """An export takes a numeric matrix, with the columns in their order at fit.

    Categories are their `category_codes`, dates and durations are seconds, and missing values are
    NaN. What a target cannot express exactly raises a ValueError that names it.
    """

    #: The name of scikit-learn's counterpart, without "Classifier" or "Regressor".
    _sklearn_family: ClassVar[str]

    def to_onnx(self) -> Any:
        """The model as an `onnx.ModelProto`. It needs `gputrees[onnx]`.

        The input is float32 if the training data was, and otherwise float64. A classifier puts out
        `labels` and then (rows, classes) `probabilities`; a regressor, `predictions`.
        """
        from gputrees.exports.onnx import to_onnx

        return to_onnx(self._portable(), type(self).__name__)

    def to_treelite(self) -> Any:
        """The model as a `treelite.Model`, with a column a class. It needs `gputrees[treelite]`."""
        from gputrees.exports.treelite import to_treelite

        return to_treelite(self._portable())

    def to_sklearn(self) -> Any:
        """The model as a fitted scikit-learn estimator, which agrees with it on float32 input."""
        from gputrees.exports.sklearn import to_sklearn

        return to_sklearn(self, self._portable(), self._sklearn_family)

    def category_codes(self) -> dict[str | int, dict[Any, int]]:
        """For each categorical column, by name or else by index: each category's code."""
        self._check_trees_are_ours()
        schema = self._schema
        return {
            index if schema.names is None else schema.names[index]: {
                _category(level, column.kind): code for code, level in enumerate(column.categories)
            }
            for index, column in enumerate(schema.columns)
            if column.categories is not None
        }

    def _portable(self) -> Portable:
        self._check_trees_are_ours()
        values = self._leaf_values(select_backend("numpy"))
        return Portable(self._model, self._schema, self._classes_by_output(), values)

    def _check_trees_are_ours(self) -> None:
        self._check_fitted()
        if not self._has_own_trees():
            raise ValueError(
                "Only ensembles of gputrees' own trees can be exported, but this one's estimator "
                f"is {self._tree_settings()!r}."
            )


def _category(level: Any, kind: Kind) -> Any:
    """A category as the user knows it. The schema holds dates and durations as seconds."""
    if kind == "date":
        return _EPOCH + timedelta(seconds=level)
    return timedelta(seconds=level) if kind == "duration" else level
