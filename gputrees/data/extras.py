"""Reading the arguments that a ranker and a survival model need for each row."""

import hashlib
from typing import Any

import numpy as np

from gputrees.arrays import to_host
from gputrees.data.frames import is_missing


def query_numbers(qid: Any) -> np.ndarray:
    """int64 (rows,). Any id but a whole number is hashed, so that all partitions agree on it."""
    ids = _vector(qid, "qid")
    if ids.dtype.kind in "biu":
        return ids.astype(np.int64)
    if ids.dtype.kind == "f" and ((ids == np.rint(ids)) & (abs(ids) < 2.0**63)).all():
        return ids.astype(np.int64)
    labels = ids.tolist()
    numbers = {label: _number_of(label) for label in set(labels)}
    return np.array([numbers[label] for label in labels], np.int64)


def event_flags(event: Any) -> np.ndarray:
    """bool (rows,)."""
    values = _vector(event, "event")
    if values.dtype.kind in "biuf":
        wrong = values[(values != 0) & (values != 1)].tolist()
    else:
        wrong = [each for each in set(values.tolist()) if is_missing(each) or each not in (0, 1)]
    if wrong:
        raise ValueError(
            "event must be 1 or True where the event happened, and 0 or False where the row was "
            f"censored, but it holds {wrong[0]!r}."
        )
    return values.astype(bool)


#: By the name of the argument. Each takes its own result unchanged.
EXTRA_READERS = {"qid": query_numbers, "event": event_flags}


def _vector(values: Any, name: str) -> np.ndarray:
    values = np.asarray(to_host(values))
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must have one value for each row, but has shape {values.shape}.")
    return values.ravel()


def _number_of(label: Any) -> int:
    if is_missing(label):
        raise ValueError("Input qid contains NaN or another missing value.")
    if isinstance(label, int | float) and abs(label) < 2**63 and label == int(label):
        return int(label)
    digest = hashlib.blake2b(str(label).encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)
