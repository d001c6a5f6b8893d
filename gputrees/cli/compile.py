"""`gputrees compile`. Kernels compile on first use, so it makes a small fit of each kind."""

import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

import gputrees as gt
from gputrees.backends import BACKEND_NAMES, why_unavailable

_N_ROWS, _SPARSE_COLUMNS = 600, 4000
_MANY_CATEGORIES = 70  # more than a split's mask has bits


def compile_kernels(options: Namespace) -> None:
    """Fit, predict and explain on each backend."""
    tuned = [name for name in BACKEND_NAMES[:-1] if why_unavailable(name) is None]
    for backend in [options.backend] if options.backend else tuned:
        print(f"Compiling for {backend}, which can take some minutes.", flush=True)
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            for model, X, y in _fits():
                model.set_params(backend=backend, random_state=0).fit(X, y)
                for rows in (X, X[:1]):
                    model.predict(rows)
                    if is_classifier(model):
                        model.predict_proba(rows)
                model.shap_values(X[:2])
                model.feature_importances_  # noqa: B018
        print(f"The kernels of {backend} are ready, after {time.perf_counter() - start:.0f} s.")


def _fits() -> Iterator[tuple[Any, Any, np.ndarray]]:
    """Kernels differ by the type of the values, the width of a bin, and whether rows are sparse."""
    random = np.random.default_rng(0)
    X = random.normal(size=(_N_ROWS, 5))
    values, classes = X[:, 0] + X[:, 1], np.digitize(X[:, 0], [-0.5, 0.5])
    mixed = np.column_stack([X, classes % 2, np.arange(_N_ROWS) % _MANY_CATEGORIES])
    mixed[::7, 0] = np.nan
    wide = sparse.hstack([X, sparse.csr_array((_N_ROWS, _SPARSE_COLUMNS))], "csr")
    tables: list[tuple[Any, dict[str, Any]]] = [
        (X.astype(np.float32), {}),
        (mixed, {"categorical_features": [5, 6]}),
        (X, {"max_bins": 512}),
        (wide, {}),
    ]
    for table, settings in tables:
        booster = {"max_iter": 2, "max_leaf_nodes": 6, "early_stopping": True, **settings}
        forest = {"n_estimators": 2, "max_depth": 4, "oob_score": True, **settings}
        yield gt.HistGradientBoostingClassifier(**booster), table, classes
        yield gt.HistGradientBoostingClassifier(**booster, subsample=0.5), table, values > 0
        yield gt.HistGradientBoostingRegressor(**booster), table, values
        yield gt.RandomForestClassifier(**forest), table, classes
        yield gt.RandomForestRegressor(**forest), table, values
    yield gt.HistGradientBoostingRegressor("absolute_error", max_iter=2), X, values
    yield gt.ExtraTreesClassifier(2, max_leaf_nodes=6), X, classes
    yield gt.AdaBoostClassifier(n_estimators=2), X, classes
