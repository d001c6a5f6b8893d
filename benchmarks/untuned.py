"""The default booster's held-out loss beside that of each installed peer at its defaults."""

import importlib
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.datasets import Dataset, read_file

#: The start of each library's class names, and parameters that leave what it learns as it is.
BOOSTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "gputrees": ("HistGradientBoosting", {"n_jobs": 1}),
    "lightgbm": ("LGBM", {"n_jobs": 1, "verbose": -1}),
    "xgboost": ("XGB", {"n_jobs": 1, "enable_categorical": True}),
    "catboost": ("CatBoost", {"thread_count": 1, "verbose": 0, "allow_writing_files": False}),
}
MOST_ROWS = 30_000


def split(path: Path, target: str, task: str | None, seed: int) -> Dataset:
    """Shuffle a table and cut it short. The first two thirds train."""
    frame = read_file(path).sample(frac=1, random_state=seed).head(MOST_ROWS)
    texts = frame.select_dtypes(exclude=["number", "bool"]).columns
    frame = frame.astype(dict.fromkeys(texts, "category"))
    return Dataset.from_frame(frame, target, task, seed, train_size=2 / 3, shuffle=False)


def held_out_loss(library: str, data: Dataset, seed: int) -> float:
    """The log loss or the RMSE of one fit on one thread."""
    stem, parameters = BOOSTERS[library]
    X_train, X_test = data.X_train, data.X_test
    if library == "catboost":  # which takes no gaps in categories
        texts = list(X_train.select_dtypes("category"))
        parameters = parameters | {"cat_features": texts}
        X_train, X_test = (
            X.assign(**{name: X[name].cat.codes for name in texts}) for X in (X_train, X_test)
        )
    kind = stem + ("Classifier" if data.classes else "Regressor")
    model = getattr(importlib.import_module(library), kind)(random_state=seed, **parameters)
    predicted = data.predict(model.fit(X_train, data.y_train), X_test)
    if data.classes:
        return log_loss(data.y_test, predicted, labels=range(data.classes))
    return root_mean_squared_error(data.y_test, predicted)


def print_losses(paths: list[Path], target: str, task: str | None, seeds: int) -> None:
    """A row for each file, with mean losses over the seeds, and their ratios to the last."""
    libraries = [name for name in BOOSTERS if importlib.util.find_spec(name)]
    print(f"| data | metric | {' | '.join(libraries)} |\n|---|---|{'---:|' * len(libraries)}")
    ratios = []
    for path in paths:
        splits = [split(path, target, task, seed) for seed in range(seeds)]
        losses = [
            np.mean([held_out_loss(name, data, seed) for seed, data in enumerate(splits)])
            for name in libraries
        ]
        ratios.append(np.divide(losses, losses[-1]))
        metric = "log loss" if splits[0].classes else "RMSE"
        print(f"| {path.stem} | {metric} | {' | '.join(f'{x:.5g}' for x in losses)} |", flush=True)
    means = " | ".join(f"{mean:.3f}" for mean in gmean(ratios))
    print(f"| geometric mean | multiple of {libraries[-1]} | {means} |")
