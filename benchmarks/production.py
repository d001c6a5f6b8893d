"""The size and load time of a model file, and what Dask adds to a forest's fit.

Run `python -m benchmarks.production`. Times are the median of a few runs, after one to warm up.
"""

import argparse
import os
import pickle
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count

import gputrees
from benchmarks.cluster import local_cluster, spread
from benchmarks.measure import median_time
from benchmarks.workloads import make
from gputrees.optional import require

FEATURES = 28


def warm_seconds(action: Callable[[], object], repeats: int) -> float:
    """The median time of `action`, not counting its first run."""
    action()
    return median_time(action, repeats)


def report_files(X: np.ndarray, y: np.ndarray, n_trees: int, repeats: int) -> None:
    """Our file, beside the pickle of scikit-learn's forest that has the very same nodes."""
    model = gputrees.RandomForestClassifier(n_trees, random_state=0).fit(X, y)
    peer = model.to_sklearn()
    n_nodes = sum(tree.tree_.node_count for tree in peer)
    print(f"\n{n_nodes:,} nodes\n")
    print("| file | bytes a node | save, s | load, s |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        formats: list[tuple[str, Callable[[Path], None], Callable[[Path], Any]]] = [
            ("gputrees", model.save, gputrees.load),
            ("gputrees, pickled", partial(pickle_to, model), unpickle),
            ("scikit-learn, pickled", partial(pickle_to, peer), unpickle),
        ]
        for name, save, load in formats:
            saving = warm_seconds(partial(save, path), repeats)
            loading = warm_seconds(partial(load, path), repeats)
            print(
                f"| {name} | {path.stat().st_size / n_nodes:.2f} | {saving:.3f} | {loading:.3f} |"
            )


def pickle_to(model: Any, path: Path) -> None:
    """Pickle `model`, and wait for the disk as `save` does."""
    with path.open("wb") as file:
        pickle.dump(model, file, pickle.HIGHEST_PROTOCOL)
        file.flush()
        os.fsync(file.fileno())


def unpickle(path: Path) -> Any:
    """The object in a pickle file."""
    with path.open("rb") as file:
        return pickle.load(file)


def report_dask(X: np.ndarray, y: np.ndarray, n_trees: int, n_workers: int, repeats: int) -> None:
    """A local fit, beside a fit on as many worker processes as it has threads."""
    on_cluster = require("gputrees.dask", extra="dask").RandomForestClassifier
    local = gputrees.RandomForestClassifier(n_trees, random_state=0, n_jobs=n_workers)
    local_time = warm_seconds(lambda: local.fit(X, y), repeats)

    model = on_cluster(n_trees, random_state=0)
    with local_cluster(n_workers) as client:
        lazy = spread(client, X)
        cluster_time = warm_seconds(lambda: model.fit(lazy, y), repeats)
    if model.fingerprint() != local.fingerprint():
        raise RuntimeError("The cluster's forest differs from the local one.")
    print("\n| fit | backend | seconds | × local |\n| --- | --- | --- | --- |")
    for name, backend, time in [
        (f"local, {n_workers} threads", local.backend_, local_time),
        (f"Dask, {n_workers} workers on this machine", model.backend_, cluster_time),
    ]:
        print(f"| {name} | {backend} | {time:.2f} | {time / local_time:.2f} |")


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--workers", type=int, default=cpu_count())
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    X, y = make(options.rows, FEATURES, classes=2)
    print(f"A two-class forest of {options.trees} trees, on {options.rows:,} × {FEATURES}.")
    report_files(X, y, options.trees, options.repeats)
    report_dask(X, y, options.trees, options.workers, options.repeats)


if __name__ == "__main__":
    main()
