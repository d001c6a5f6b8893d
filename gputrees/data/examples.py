"""What a booster knows of each row beside its cells."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType

import numpy as np

from gputrees.arrays import Array, as_float64

#: A row's role. Only training rows shape the trees; an ignored row has no weight.
TRAINING, HELD_OUT, IGNORED = range(3)
N_ROLES = 3


@dataclass(frozen=True)
class Examples:
    """A run of a table's rows: all of them, or one worker's."""

    #: float64 (rows,): values, or class numbers. Of several outputs, the first.
    targets: Array
    #: float64 (rows,), or None if all are one. A session takes none that is above one.
    weights: Array | None
    #: uint8 (rows,).
    roles: Array
    #: The first row's number in the whole table. Random draws depend on a row's number.
    first_row: int = 0
    #: float64 (rows, outputs) in column order, if there are several outputs.
    outputs: Array | None = None
    #: See `Target.extras`.
    extras: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def nbytes(self) -> int:
        arrays = self.targets, self.weights, self.roles, self.outputs, *self.extras.values()
        return sum(array.nbytes for array in arrays if array is not None)

    @property
    def y(self) -> Array:
        """The targets as an objective takes them: (rows,), or (rows, outputs) if there are more."""
        return self.targets if self.outputs is None else self.outputs

    @classmethod
    def of(cls, y: Array, weights: Array | None, first_row: int = 0, **extras: Array) -> "Examples":
        """Rows with none held out, and with their weights as they were given."""
        columns = y.reshape(len(y), y.shape[1] if y.ndim > 1 else 1).T
        columns = columns.astype(np.float64, order="C", copy=False)
        targets, outputs = columns[0], columns.T if len(columns) > 1 else None
        roles = np.full_like(targets, TRAINING, np.uint8)
        if weights is not None:
            roles[weights == 0] = IGNORED
            weights = weights + 0.0  # −0 becomes +0
        return cls(targets, weights, roles, first_row, outputs, extras)

    def __getitem__(self, rows: slice) -> "Examples":
        return replace(
            self.placed(lambda array: array[rows]), first_row=self.first_row + rows.start
        )

    def of_output(self, output: int) -> "Examples":
        """The same rows with one output's targets, and no extras. A lone target serves them all."""
        targets = self.targets if self.outputs is None else self.outputs[:, output]
        return replace(
            self, targets=targets.astype(np.float64, order="C", copy=False), outputs=None, extras={}
        )

    @property
    def offset(self) -> Array | None:
        """float64 (1, rows) or (outputs, rows): what is added to the scores, if anything."""
        offset = self.extras.get("offset")
        return None if offset is None else as_float64(offset.reshape(len(self), -1).T) + 0.0

    @property
    def counted(self) -> Array | None:
        """bool (rows,): the rows that have weight, or None if that is all of them."""
        has_weight = self.roles != IGNORED
        return None if has_weight.all() else has_weight

    def numbers(self, xp: ModuleType) -> Array:
        """uint64 (rows,): each row's number in the whole table."""
        return xp.arange(self.first_row, self.first_row + len(self), dtype=np.uint64)

    def weighted(self, values: Array) -> Array:
        """A value for each row, times the row's weight."""
        return values if self.weights is None else values * self.weights

    def placed(self, place: Callable[[Array], Array]) -> "Examples":
        """The same rows, with `place` applied to the arrays."""
        return replace(
            self,
            targets=place(self.targets),
            weights=None if self.weights is None else place(self.weights),
            roles=place(self.roles),
            outputs=None if self.outputs is None else place(self.outputs),
            extras={name: place(values) for name, values in self.extras.items()},
        )


def check_offset_shape(shape: tuple[int, ...], n_scores: int) -> None:
    """Refuse an offset that has neither one column nor one for each score."""
    if shape[1:] not in ((), (1,), (n_scores,)):
        wide = f" or (rows, {n_scores})" if n_scores > 1 else ""
        raise ValueError(
            f"offset must have the shape (rows,){wide}, but it has {shape[1]} columns."
        )
