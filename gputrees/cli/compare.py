"""Train the same forests and boosters on every tuned backend of this machine, and compare them."""

import time
from collections.abc import Iterator

import numpy as np
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import train_test_split

from gputrees import HistGradientBoostingClassifier, RandomForestClassifier, __version__
from gputrees.backends import BACKEND_NAMES, why_unavailable

_REFERENCE = BACKEND_NAMES[-1]
WARM_UP_ROWS = 500
#: Each model's class, its parameter for the number of rounds or trees, and that for small data.
_MODELS = {
    "forest": (RandomForestClassifier, "n_estimators", 100),
    "booster": (HistGradientBoostingClassifier, "max_iter", 20),
}
_ROW = "  {:<8} {:<8} {:>8} {:>11} {:>9}  {}"
_HEADINGS = "model", "backend", "fit, s", "warm-up, s", "accuracy", "fingerprint"


def compare_backends(n_rows: int) -> bool:
    """Print the comparison. Returns whether the backends agree."""
    print(f"gputrees {__version__}\n\nBackends")
    errors = {name: why_unavailable(name) for name in BACKEND_NAMES}
    for name, error in errors.items():
        print(f"  {name:<8} {'found' if error is None else f'absent: {error}'}", flush=True)
    tuned = [name for name, error in errors.items() if error is None and name != _REFERENCE]

    agree = True
    for title, X, y, is_small in _data_sets(n_rows):
        print(f"\n{title}: {len(X):,} rows, {X.shape[1]} features, {len(set(y))} classes")
        backends = [*tuned, _REFERENCE] if is_small else tuned
        if backends:
            print(_ROW.format(*_HEADINGS), flush=True)
            for name in _MODELS:
                agree &= _compare(name, backends, X, y, is_small)
        else:
            print(f"  left out: it needs a tuned backend, and there is only {_REFERENCE}")
    print("\nEvery backend grew the same models." if agree else "\nThe backends DISAGREE.")
    return agree


def _data_sets(n_rows: int) -> Iterator[tuple[str, np.ndarray, np.ndarray, bool]]:
    """Each set's title, table and labels, and whether it is small enough for the reference."""
    X, y = load_digits(return_X_y=True)
    yield "Handwritten digits", X.astype(np.float32), y, True
    X, y = make_classification(n_rows, 28, n_informative=14, flip_y=0.1, random_state=0)
    yield "Synthetic", X.astype(np.float32), y, False


def _compare(name: str, backends: list[str], X: np.ndarray, y: np.ndarray, is_small: bool) -> bool:
    """Print a line for each backend's fit of one of the models. Returns whether they are equal."""
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    kind, size, small_size = _MODELS[name]
    fingerprints = set()
    for backend in backends:
        model = kind(random_state=0, backend=backend).set_params(**{size: 2})
        start = time.perf_counter()
        model.fit(X_train[:WARM_UP_ROWS], y_train[:WARM_UP_ROWS])  # compiles, the first time
        warmed = time.perf_counter()
        model.set_params(**{size: small_size if is_small else 100}).fit(X_train, y_train)
        times = f"{time.perf_counter() - warmed:.2f}", f"{warmed - start:.2f}"
        accuracy, fingerprint = model.score(X_test, y_test), model.fingerprint()
        print(_ROW.format(name, backend, *times, f"{accuracy:.4f}", fingerprint[:16]), flush=True)
        fingerprints.add(fingerprint)
    return len(fingerprints) == 1
