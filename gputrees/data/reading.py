"""How one estimator reads the arguments of its `fit`."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

from sklearn.exceptions import DataConversionWarning

from gputrees.arrays import Array, Place
from gputrees.callers import caller_level
from gputrees.data import labels
from gputrees.data.files import as_files
from gputrees.data.labels import Target
from gputrees.data.schema import Schema
from gputrees.data.streaming import read_files
from gputrees.data.table import Table, read_table, read_training_table


class Rows(NamedTuple):
    """One set of rows, as `fit` was given it."""

    X: Any
    y: Any
    sample_weight: Any
    #: The other arguments that have a value for each row, by name.
    extras: dict[str, Any]


@dataclass(frozen=True)
class Reader:
    """It checks and encodes input, and moves numbers to a backend's memory with its `place`."""

    #: The estimator's name, for messages.
    owner: str
    categorical_features: Any = None
    #: An earlier fit's columns, or None if they are to be learnt.
    schema: Schema | None = None
    of_classes: bool = False
    takes_many_outputs: bool = False
    #: Whether several outputs are labels, which all have the same two classes.
    takes_labels: bool = False
    #: scikit-learn's ensembles warn of a target of one column, and its single trees do not.
    warns_of_column_vector: bool = False

    def opened(self, X: Any, *beside: Any, classes: tuple[Any, ...] = ()) -> tuple[Any, ...]:
        """Its arguments, with files as a `Table`, and arrays in place of their columns' names.

        The first of `beside` is `y`, whose `classes` may be known.
        """
        if (files := as_files(X)) is None:
            return X, *beside
        settings = self.schema, self.categorical_features, self.owner
        return read_files(files, beside, *settings, classes)

    def opened_rows(self, rows: Rows, classes: tuple[Any, ...]) -> Rows:
        """`opened`, for a whole set of rows."""
        X, y, weights, extras = rows
        X, y, weights, *values = self.opened(X, y, weights, *extras.values(), classes=classes)
        return Rows(X, y, weights, dict(zip(extras, values, strict=True)))

    def table(self, X: Any, place: Place) -> Table:
        (X,) = self.opened(X)
        if self.schema is None:
            return read_training_table(X, self.categorical_features, place)
        return read_table(X, self.schema, place, self.owner)

    def target(self, y: Any, sample_weight: Any, n_rows: int, place: Place) -> Target:
        y = labels.read_target(y, n_rows, self.owner, place)
        if y.shape[1:] == (1,) and self.warns_of_column_vector:
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected. Please change the "
                "shape of y to (n_samples,), for example using ravel().",
                DataConversionWarning,
                stacklevel=caller_level(),
            )
        if y.shape[1:] > (1,) and not self.takes_many_outputs:
            raise ValueError(f"y should be a 1d array, got an array of shape {y.shape} instead.")
        if y.shape[1:] > (1,) and self.takes_labels:
            classes, encoded = self._number_labels(y)
        elif self.of_classes:
            classes, encoded = labels.number_classes(y)
        else:
            classes, encoded = (), labels.read_values(y)
        return Target(place(encoded), classes, labels.read_weights(sample_weight, n_rows, place))

    def _number_labels(self, y: Array) -> tuple[tuple[Array, ...], Array]:
        """All columns are numbered together, so that a label which no row has keeps two classes."""
        (classes,), codes = labels.number_classes(y.reshape(-1))
        if len(classes) != 2:
            raise ValueError(
                f"A two-dimensional y must hold just two values, such as 0 and 1, but it holds "
                f"{len(classes)}. For outputs of more classes, wrap {self.owner} in scikit-learn's "
                "MultiOutputClassifier."
            )
        return (classes,) * y.shape[1], codes.reshape(y.shape)
