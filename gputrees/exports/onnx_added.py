"""ONNX operators that work out a model's added columns from the encoded given ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gputrees.data.added import KEY_BASE, AddedColumn
from gputrees.optional import require

onnx = require("onnx", extra="onnx")


@dataclass(frozen=True)
class Cells:
    """A column in a graph. Arithmetic on it adds operators, so that a formula is written once."""

    name: str
    #: They add an operator, or a constant, to the graph, and give its name.
    add: Callable[..., str]
    constant: Callable[[Any], str]

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Cells":
        """An operator's result on these cells, and on any other cells or constants."""
        names = [each.name if isinstance(each, Cells) else self.constant(each) for each in others]
        return Cells(self.add(operator, self.name, *names, **attributes), self.add, self.constant)

    def __add__(self, other: Any) -> "Cells":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Cells":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Cells":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Cells":
        return self.apply("Div", other)


def added_cells(column: AddedColumn, given: Sequence[Cells]) -> str:
    """The name of `column.compute`'s result."""
    sources = [given[source] for source in column.sources]
    if column.keys is None or column.values is None:
        return column.formula(sources, lambda cells: cells.apply("Floor")).name
    first, *second = (
        cells.apply("IsNaN")
        .apply("Where", 0.0, cells + 1.0)
        .apply("Cast", to=onnx.TensorProto.INT64)
        for cells in sources
    )
    keys = first * np.int64(KEY_BASE) + second[0] if second else first
    places = keys.apply(
        "LabelEncoder",
        domain="ai.onnx.ml",
        keys_int64s=column.keys.tolist(),
        values_int64s=range(len(column.keys)),
        default_int64=len(column.keys),
    )
    return keys.add("Gather", keys.constant(np.append(column.values, 0.0)), places.name)
