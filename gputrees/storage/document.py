"""An estimator's state as JSON, beside named arrays.

What JSON has no form for is an object with one key, its tag: `{"$tuple": [1, 2]}`. Reading builds
only the types that are listed here, so a file cannot make it run code.
"""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.base import BaseEstimator

from gputrees.checks import PLAIN_KINDS, check_integers, expect

_TWISTER_WORDS = 624  # the size of a RandomState's state
_ROUTING = "_metadata_request"  # how a pipeline calls the estimator, which is no part of a model
_LIST_PARAMETERS = ("categorical_features", "monotonic_cst")  # any collection; saved as a list

#: For the types that are written as text: the type, how to write it, and how to read it.
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "$float": (float, float.__repr__, float),
    "$bytes": (bytes, bytes.hex, bytes.fromhex),
    "$decimal": (Decimal, str, Decimal),
    "$datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "$date": (date, date.isoformat, date.fromisoformat),
    "$time": (time, time.isoformat, time.fromisoformat),
}
_CONTAINERS: dict[str, type] = {"$tuple": tuple, "$set": set}
#: The values of `cv` that a file can hold, beside plain data.
_SPLITTERS: dict[str, type] = {
    name: kind
    for name in model_selection.__all__
    if name.endswith(("Fold", "Split", "Out"))
    and hasattr(kind := getattr(model_selection, name), "split")
}


class Encoder:
    """Encodes values, and collects the arrays that they refer to."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def encode(self, value: Any, name: str) -> Any:
        """`value` in JSON's types. `name` is the attribute that holds it."""
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        for tag, (kind, write, read) in _AS_TEXT.items():
            if isinstance(value, kind) and (kind is float or read(write(value)) == value):
                return {tag: write(value)}
        if isinstance(value, timedelta):
            parts = [value.days, value.seconds, value.microseconds]
            if timedelta(*parts) == value:  # pandas' subclass also counts nanoseconds
                return {"$timedelta": parts}
        if isinstance(value, np.generic) and value.dtype.kind in PLAIN_KINDS:
            return {"$scalar": [value.dtype.str, value.tobytes().hex()]}
        if isinstance(value, np.ndarray):
            return self._encode_array(value, name)
        if isinstance(value, np.random.RandomState) and _is_twister(value):
            _, *twister = value.get_state(legacy=True)
            return {"$random_state": self.encode(twister, name)}
        if isinstance(value, BaseEstimator) and type(value).__module__.startswith("gputrees."):
            state = {key: item for key, item in value.__getstate__().items() if key != _ROUTING}
            return {"$estimator": [type(value).__name__, self.encode(state, name)]}
        if type(value) in _SPLITTERS.values():
            settings = vars(value) | getattr(value, "cvargs", {})  # a repeated splitter's
            taken = {key: settings[key] for key in inspect.signature(type(value)).parameters}
            return {"$splitter": [type(value).__name__, self.encode(taken, name)]}
        is_listed = name in _LIST_PARAMETERS and isinstance(value, Collection)
        if is_listed or isinstance(value, list | tuple | set | Mapping):
            return self._encode_collection(value, name)
        raise ValueError(
            f"A model file holds gputrees' own estimators and plain data, but {name!r} is or "
            f"holds a {type(value).__module__}.{type(value).__qualname__}. "
            "Use pickle for this model."
        )

    def _encode_array(self, array: np.ndarray, name: str) -> Any:
        if array.dtype.kind in PLAIN_KINDS:
            key = f"{len(self.arrays)}_{name.strip('_') if name.isidentifier() else ''}"
            self.arrays[key] = array
            return {"$array": key}
        items = [self.encode(item, name) for item in array.ravel().tolist()]
        return {"$objects": [list(array.shape), items]}

    def _encode_collection(self, values: Collection[Any], name: str) -> Any:
        if isinstance(values, Mapping):
            if all(isinstance(key, str) and not key.startswith("$") for key in values):
                return {key: self.encode(item, key) for key, item in values.items()}
            return {"$dict": [self.encode(list(pair), name) for pair in values.items()]}
        if isinstance(values, list) and _are_rows(values):
            return {"$rows": self.encode(np.stack(values), name)}
        items = [self.encode(item, name) for item in values]
        tags = [tag for tag, kind in _CONTAINERS.items() if isinstance(values, kind)]
        return {tags[0]: items} if tags else items


class Decoder:
    """Reverses `Encoder`. Each array is handed out once, so a small file stays small in memory."""

    def __init__(
        self, arrays: dict[str, np.ndarray], restore: Callable[[str, dict[str, Any]], Any]
    ) -> None:
        """`restore` makes an estimator from its class's name and its state."""
        self._arrays, self._restore = dict(arrays), restore

    def decode(self, value: Any) -> Any:
        """The value that `Encoder.encode` was given."""
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        content = {key: self.decode(item) for key, item in value.items()}
        is_tagged = len(content) == 1 and next(iter(content)).startswith("$")
        return self._build(*content.popitem()) if is_tagged else content

    def _build(self, tag: str, content: Any) -> Any:
        match tag, content:
            case _, str(text) if tag in _AS_TEXT:
                return _AS_TEXT[tag][2](text)
            case _, list(items) if tag in _CONTAINERS:
                return _CONTAINERS[tag](items)
            case "$dict", list(pairs):
                return dict(pairs)
            case "$timedelta", [days, seconds, microseconds]:
                return timedelta(days, seconds, microseconds)
            case "$scalar", [str(dtype), str(digits)] if np.dtype(dtype).kind in PLAIN_KINDS:
                return np.frombuffer(bytes.fromhex(digits), dtype)[0]
            case "$array", str(key):
                expect(key in self._arrays, f"the array {key!r} is missing")
                return self._arrays.pop(key).copy()
            case "$rows", np.ndarray() if content.size:
                return list(content)
            case "$objects", [list(shape), list(items)]:
                return np.fromiter(items, object).reshape(shape)
            case "$random_state", [words, int(position), int(has_normal), float(normal)]:
                check_integers(words, "random_state", (_TWISTER_WORDS,), 2**32 - 1)
                expect(0 <= position <= _TWISTER_WORDS, "random_state's position is out of range")
                generator = np.random.RandomState(0)
                generator.set_state(("MT19937", words, position, has_normal, normal))
                return generator
            case "$splitter", [str(name), dict(settings)] if name in _SPLITTERS:
                return _SPLITTERS[name](**settings)
            case "$estimator", [str(name), dict(state)]:
                return self._restore(name, state)
        raise ValueError(f"it has a {tag!r} value that is unknown or malformed")


def _is_twister(generator: np.random.RandomState) -> bool:
    return generator.get_state(legacy=False)["bit_generator"] == "MT19937"


def _are_rows(values: list[Any]) -> bool:
    """Whether these are the rows of one matrix, which is far smaller in a file than they are."""
    if not all(isinstance(row, np.ndarray) and row.ndim == 1 and row.size for row in values):
        return False
    return len({(row.shape, row.dtype) for row in values}) == 1
