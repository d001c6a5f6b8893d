"""ONNX operators that work out a model's added columns from the encoded given ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gputrees.data.added import KEY_BASE, AddedColumn
from gputrees.exports.onnx_graph import INT64, ML_DOMAIN, Graph


@dataclass(frozen=True)
class Cells:
    """A column in a graph. Arithmetic on it adds operators, so that a formula is written once."""

    graph: Graph
    name: str

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Cells":
        """An operator's result on these cells, and on any other cells or constants."""
        inputs = [each.name if isinstance(each, Cells) else each for each in others]
        return Cells(self.graph, self.graph.add(operator, self.name, *inputs, **attributes))

    def __add__(self, other: Any) -> "Cells":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Cells":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Cells":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Cells":
        return self.apply("Div", other)


def added_cells(graph: Graph, column: AddedColumn, given: Sequence[str]) -> str:
    """The name of `column.compute`'s result."""
    sources = [Cells(graph, given[source]) for source in column.sources]
    if column.keys is None or column.values is None:
        return column.formula(sources, lambda cells: cells.apply("Floor")).name
    first, *second = (
        cells.apply("IsNaN").apply("Where", 0.0, cells + 1.0).apply("Cast", to=INT64)
        for cells in sources
    )
    keys = first * np.int64(KEY_BASE) + second[0] if second else first
    places = keys.apply(
        "LabelEncoder",
        domain=ML_DOMAIN,
        keys_int64s=column.keys.tolist(),
        values_int64s=range(len(column.keys)),
        default_int64=len(column.keys),
    )
    return graph.add("Gather", np.append(column.values, 0.0), places.name)
