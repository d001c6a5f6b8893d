"""Opening a model file."""

import os
import re
from tokenize import TokenError
from typing import Any, TypeVar

from gputrees.checks import expect
from gputrees.storage import archive, state
from gputrees.storage.document import Decoder

Kind = TypeVar("Kind", bound=type)

#: What reading raises for an entry that is absent, of a wrong type or too deep, or a bad dtype.
_MALFORMED = (
    LookupError,
    AttributeError,
    TypeError,
    ArithmeticError,
    RecursionError,
    SyntaxError,
    TokenError,
)
#: How the model files of other libraries begin.
_FOREIGN_FILES = {
    "XGBoost": rb'\{\s*"learner"|\{L\0{7}\x07learner|binf',
    "LightGBM": rb"tree\r?\nversion=",
}
_HEAD_BYTES = 128
_LOADABLE: dict[str, Any] = {}


def loadable(kind: Kind) -> Kind:
    """Let files name this class of estimator. They can build no other."""
    _LOADABLE[kind.__name__] = kind
    return kind


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote to `path`. Nothing in the file is run as code.

    A file that is truncated, altered, of another kind or of a newer format raises a ValueError
    that says which.
    """
    with open(path, "rb") as file:
        try:
            _refuse_other_libraries(file.peek(_HEAD_BYTES)[:_HEAD_BYTES])
            document, arrays = archive.read(file)
            estimator = Decoder(arrays, _restore).decode(document)
            expect(type(estimator) in _LOADABLE.values(), "it holds no estimator")
            expect(estimator.__sklearn_is_fitted__(), "its estimator is not fitted")
            estimator._check_parameters()
        except ValueError as error:
            raise ValueError(f"Cannot load {path}: {error}") from error
        except _MALFORMED as error:
            raise ValueError(f"Cannot load {path}: its content is malformed ({error!r})") from error
    return estimator


def _refuse_other_libraries(head: bytes) -> None:
    for library, opening in _FOREIGN_FILES.items():
        function = f"gputrees.from_{library.lower()}"
        expect(not re.match(opening, head), f"it is a model of {library}. Open it with {function}")
        expect(
            not (head.startswith(b"\x80") and f"{library.lower()}.".encode() in head),
            f"it is a pickle of {library}. If you trust it, unpickle it and call {function}",
        )


def _restore(name: str, packed: dict[str, Any]) -> Any:
    expect(name in _LOADABLE, f"{name!r} is not an estimator")
    expect("_version" in packed, f"{name} has no format version")
    estimator = _LOADABLE[name]()  # so a parameter that is newer than the file has its default
    estimator.__setstate__(packed)
    if estimator.__sklearn_is_fitted__():
        state.check_records(vars(estimator))
        estimator._check_loaded()
    return estimator
