"""An ONNX graph, written an operator at a time."""

from collections.abc import Collection
from itertools import count
from typing import Any

import numpy as np

from gputrees.optional import require

onnx = require("onnx", extra="onnx")

ML_DOMAIN = "ai.onnx.ml"
DOUBLE, INT64 = onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64


class Graph:
    """Collects operators, and names their results apart from any `columns` that are inputs."""

    def __init__(self, columns: Collection[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self._columns, self._numbers = set(columns), count()

    def free(self, name: str) -> str:
        """`name`, with as many underscores after it as set it apart from the columns."""
        while name in self._columns:
            name += "_"
        return name

    def add(self, operator: str, *inputs: Any, n_results: int = 1, **attributes: Any) -> Any:
        """The name of an operator's result, or a list of names. An input is a name or a value."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        results = [self.free(f"{operator}_{next(self._numbers)}") for _ in range(n_results)]
        self.nodes.append(onnx.helper.make_node(operator, names, results, **attributes))
        return results[0] if n_results == 1 else results

    def input(self, name: str, dtype: Any, *widths: int, usage: str = "") -> str:
        """Add an input, and return its name."""
        self.inputs.append(declared(name, dtype, *widths, usage=usage))
        return name

    def output(self, name: str, result: str, dtype: Any, *widths: int) -> None:
        """Make `result` an output."""
        self.nodes.append(onnx.helper.make_node("Identity", [result], [self.free(name)]))
        self.outputs.append(declared(self.free(name), dtype, *widths))

    def _constant(self, value: Any) -> str:
        name = self.free(f"constant_{next(self._numbers)}")
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name


def declared(name: str, dtype: Any, *widths: int, usage: str = "") -> Any:
    """The type of a tensor of shape (rows, *widths). Only the number of rows is free."""
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.helper.make_tensor_value_info(name, element, ("rows", *widths), usage)
