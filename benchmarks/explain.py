"""Time each explaining tool on synthetic data: `python -m benchmarks.explain`.

Prints Markdown tables. SHAP is timed beside the shap package, on the very same trees.
"""

import argparse
import resource
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import matplotlib
import numpy as np

import gputrees as gt
from benchmarks.measure import timed
from benchmarks.workloads import make

N_FEATURES = 20
WARM_UP_ROWS = 300


def tools(n_rows: int, backend: str) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each tool's name, and a call of it with default parameters on `n_rows` rows."""
    (X, labels), (_, values) = make(n_rows, N_FEATURES, 2), make(n_rows, N_FEATURES, 0)
    shared: dict[str, Any] = {"random_state": 0, "backend": backend}
    forest = gt.RandomForestClassifier(**shared)
    regressor = gt.RandomForestRegressor(keep_targets=True, **shared)
    gapped = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    imputer, embedding = gt.ForestImputer(**shared), gt.ForestEmbedding(**shared)

    yield "`fit` of a classifier, for scale", lambda: forest.fit(X, labels)
    yield "`export_text`, a whole tree", lambda: gt.export_text(forest[0], max_depth=None)
    yield "`export_graphviz`, a whole tree", lambda: gt.export_graphviz(forest[0], max_depth=None)
    yield "`plot_tree`", lambda: gt.plot_tree(forest[0])[0].figure.canvas.draw()
    yield "`plot_importances`", lambda: gt.plot_importances(forest).figure.canvas.draw()
    yield "`plot_learning_curve`", lambda: gt.plot_learning_curve(forest, X, labels)
    yield "`oob_permutation_importance`", lambda: forest.oob_permutation_importance(X, labels)
    yield "`feature_interactions`", lambda: forest.feature_interactions()
    yield "`shap_values`, 100 rows", lambda: forest.shap_values(X[:100])
    yield "`proximity`", lambda: forest.proximity(X)
    yield "`outlier_scores`", lambda: forest.outlier_scores(X, labels)
    yield "`outlier_scores` with no labels, with its fit", lambda: gt.outlier_scores(X, **shared)
    yield "`fit` of a regressor, with `keep_targets`", lambda: regressor.fit(X, values)
    yield "`predict_quantiles`", lambda: regressor.predict_quantiles(X)
    yield "`ForestImputer.fit`, 10% of cells missing", lambda: imputer.fit(gapped)
    yield "`ForestImputer.transform`", lambda: imputer.transform(gapped)
    yield "`ForestEmbedding.fit`", lambda: embedding.fit(X, labels)
    yield "`ForestEmbedding.transform`", lambda: embedding.transform(X)


def report_tools(n_rows: int, backend: str) -> None:
    """Print each tool's time, once everything is compiled."""
    for _, job in tools(WARM_UP_ROWS, backend):
        job()
    print(f"| tool, on {n_rows:,} × {N_FEATURES} | seconds |\n|---|---:|")
    for name, job in tools(n_rows, backend):
        print(f"| {name} | {timed(job)[0]:.2f} |", flush=True)


def for_shap_package(forest: Any) -> dict[str, Any]:
    """A forest without categories, as `shap.TreeExplainer` takes it."""
    trees = [member.tree_ for member in forest]
    return {
        "trees": [
            {
                "children_left": tree.children_left,
                "children_right": tree.children_right,
                "children_default": tree.children_left,
                "features": tree.feature,
                "thresholds": tree.threshold,
                "values": tree.value[:, 0] / len(trees),
                "node_sample_weight": tree.weighted_n_node_samples,
            }
            for tree in trees
        ]
    }


def report_shap(n_rows: int, backend: str) -> None:
    """Print SHAP's time beside the shap package's, which runs on one thread."""
    import shap  # slow to import, and needed only here

    print("\n| SHAP, 100 trees | rows | shap, s | gputrees, s | on 1 thread, s | largest gap |")
    print("|---|---:|---:|---:|---:|---:|")
    for name, n_classes, max_depth, n_explained in (
        ("regression, depth 6", 0, 6, 2000),
        ("regression, full depth", 0, None, 20),
        ("regression, full depth", 0, None, 1),
        ("2 classes, full depth", 2, None, 20),
        ("10 classes, full depth", 10, None, 20),
    ):
        X, y = make(n_rows, N_FEATURES, n_classes)
        kind = gt.RandomForestClassifier if n_classes else gt.RandomForestRegressor
        forest = kind(max_depth=max_depth, random_state=0, backend=backend).fit(X, y)
        explainer, rows = shap.TreeExplainer(for_shap_package(forest)), X[:n_explained]
        ours = forest.shap_values(rows)  # prepares the trees, as making the explainer did
        their_time, theirs = timed(explainer.shap_values, rows, check_additivity=False)
        times = [their_time, timed(forest.shap_values, rows)[0]]
        times.append(timed(forest.set_params(n_jobs=1).shap_values, rows)[0])
        figures = " | ".join(f"{each:.3f}" for each in times)
        print(f"| {name} | {n_explained:,} | {figures} | {abs(ours - theirs).max():.0e} |")


def measure_proximity(n_rows: int, max_depth: int | None, backend: str) -> str:
    """A table row for one forest. It runs in a fresh process, so that the peak is its own."""
    X, y = make(n_rows, N_FEATURES, 2)
    forest = gt.RandomForestClassifier(max_depth=max_depth, random_state=0, backend=backend)
    forest.fit(X, y)
    times = timed(forest.proximity, X)[0], timed(forest.outlier_scores, X, y)[0]
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return f"| {max_depth} | {times[0]:.1f} | {times[1]:.1f} | {peak_bytes / 1e9:.2f} |"


def report_proximity(n_rows: int, backend: str) -> None:
    """Print the time and memory of proximities with small leaves, large ones and huge ones."""
    print(f"\n| {n_rows:,} rows, `max_depth` | `proximity`, s | `outlier_scores`, s | peak, GB |")
    print("|---|---:|---:|---:|")
    for max_depth in (None, 10, 3):
        # A forked or spawned child would inherit this process's peak.
        with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
            print(pool.submit(measure_proximity, n_rows, max_depth, backend).result(), flush=True)


def main() -> None:
    """Run the parts that the command line names."""
    parts = ("proximity", "shap", "tools")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--proximity-rows", type=int, default=200_000)
    parser.add_argument("--backend", default="auto")
    options = parser.parse_args()
    matplotlib.use("agg")
    if "tools" in options.only:
        report_tools(options.rows, options.backend)
    if "shap" in options.only:
        report_shap(options.rows, options.backend)
    if "proximity" in options.only:
        report_proximity(options.proximity_rows, options.backend)


if __name__ == "__main__":
    main()
