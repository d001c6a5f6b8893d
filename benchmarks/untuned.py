"""The held-out loss and the time of our booster, AutoTrees and each installed peer, all untuned."""

import importlib
import importlib.util
import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.datasets import Dataset, read_file

#: The start of each library's class names, and parameters that leave what it learns as it is.
BOOSTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "gputrees": ("HistGradientBoosting", {"n_jobs": 1}),
    "AutoTrees fast": ("AutoTrees", {"n_jobs": 1, "effort": "fast"}),
    "AutoTrees normal": ("AutoTrees", {"n_jobs": 1}),
    "AutoTrees best": ("AutoTrees", {"n_jobs": 1, "effort": "best"}),
    "lightgbm": ("LGBM", {"n_jobs": 1, "verbose": -1}),
    "xgboost": ("XGB", {"n_jobs": 1, "enable_categorical": True}),
    "catboost": ("CatBoost", {"thread_count": 1, "verbose": 0, "allow_writing_files": False}),
}
MOST_ROWS = 30_000
WARM_UP_ROWS = 3000


def split(path: Path, target: str, task: str | None, seed: int, n_rows: int = MOST_ROWS) -> Dataset:
    """Shuffle a table and cut it short. The first two thirds train."""
    frame = read_file(path).sample(frac=1, random_state=seed).head(n_rows)
    texts = frame.select_dtypes(exclude=["number", "bool"]).columns
    frame = frame.astype(dict.fromkeys(texts, "category"))
    return Dataset.from_frame(frame, target, task, seed, train_size=2 / 3, shuffle=False)


def measure(name: str, data: Dataset, seed: int) -> tuple[float, float]:
    """The held-out log loss or RMSE of one fit on one thread, and the fit's CPU seconds."""
    library, (stem, parameters) = _library(name), BOOSTERS[name]
    X_train, X_test = data.X_train, data.X_test
    if library == "catboost":  # which takes no gaps in categories
        texts = list(X_train.select_dtypes("category"))
        parameters = parameters | {"cat_features": texts}
        X_train, X_test = (
            X.assign(**{name: X[name].cat.codes for name in texts}) for X in (X_train, X_test)
        )
    kind = stem + ("Classifier" if data.classes else "Regressor")
    model = getattr(importlib.import_module(library), kind)(random_state=seed, **parameters)
    began = time.process_time()
    model.fit(X_train, data.y_train)
    seconds, predicted = time.process_time() - began, data.predict(model, X_test)
    if data.classes:
        return log_loss(data.y_test, predicted, labels=range(data.classes)), seconds
    return root_mean_squared_error(data.y_test, predicted), seconds


def print_losses(
    paths: list[Path], target: str, task: str | None, seeds: int, picture: Path | None = None
) -> None:
    """A table of mean losses over the seeds, and one of times, each with ratios to the last."""
    names = [name for name in BOOSTERS if importlib.util.find_spec(_library(name))]
    columns = f"{' | '.join(names)} |\n|---|---|{'---:|' * len(names)}"
    print(f"| data | metric | {columns}")
    found = []
    for path in paths:
        splits = [split(path, target, task, seed) for seed in range(seeds)]
        measure("gputrees", splits[0], 0)  # these two load the kernels that this table needs
        measure("AutoTrees normal", split(path, target, task, 0, WARM_UP_ROWS), 0)
        runs = [[measure(name, data, seed) for name in names] for seed, data in enumerate(splits)]
        found.append(np.mean(runs, axis=0).T)
        _print_row(path.stem, "log loss" if splits[0].classes else "RMSE", found[-1][0], ".5g")
    losses, seconds = np.swapaxes(found, 0, 1)
    mean_losses, mean_times = (gmean(each / each[:, -1:]) for each in (losses, seconds))
    _print_row("geometric mean", f"multiple of {names[-1]}", mean_losses, ".3f")
    print(f"\n| data | time to fit | {columns}")
    for path, own in zip(paths, seconds, strict=True):
        _print_row(path.stem, "CPU seconds", own, ".2f")
    _print_row("geometric mean", f"multiple of {names[-1]}", mean_times, ".3f")
    if picture is not None:
        _chart(names, mean_losses, mean_times, picture)


def _library(name: str) -> str:
    return "gputrees" if name.startswith("AutoTrees") else name


def _print_row(name: str, meaning: str, figures: np.ndarray, form: str) -> None:
    print(f"| {name} | {meaning} | {' | '.join(format(x, form) for x in figures)} |", flush=True)


def _chart(names: list[str], losses: np.ndarray, times: np.ndarray, path: Path) -> None:
    """Loss against time, where lower and further left is better."""
    figure = Figure((7, 4.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    for name, loss, seconds in zip(names, losses, times, strict=True):
        axes.semilogx(seconds, loss, "o", color="C0" if _library(name) == "gputrees" else "0.4")
        axes.annotate(name, (seconds, loss), (6, 4), textcoords="offset points")
    axes.axhline(1.0, color="0.8", zorder=0)
    axes.set(xlabel=f"time to fit, as a multiple of {names[-1]}'s (log scale)", xmargin=0.2)
    axes.set(ylabel=f"held-out loss, as a multiple of {names[-1]}'s", ymargin=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
