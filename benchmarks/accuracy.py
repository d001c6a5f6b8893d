"""Held-out accuracy beside scikit-learn's, on real tables: `python -m benchmarks.accuracy FILE…`.

gputrees gets each table as pandas reads it. scikit-learn gets categories as ordinal codes and,
for AdaBoost, gaps filled with the median. Its booster is told which codes are categories, where it
can take them. Each seed has its own split, and default parameters.

With `--peers`, the log loss or RMSE and the time of the booster and of AutoTrees are shown beside
those of LightGBM, XGBoost and CatBoost, where they are installed. Each table is cut to 30,000 rows,
of which two thirds train.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from joblib import parallel_config
from sklearn import ensemble

import gputrees
from benchmarks.datasets import Dataset, as_codes, read_file
from benchmarks.untuned import print_losses

FAMILIES = (
    "RandomForest",
    "ExtraTrees",
    "Bagging",
    "AdaBoost",
    "HardExampleBoosting",
    "HistGradientBoosting",
)
_MOST_LEVELS = 255


def score(library: Any, family: str, data: Dataset, seed: int, **parameters: Any) -> float:
    """The held-out score of one fit."""
    model = getattr(library, family + ("Classifier" if data.classes else "Regressor"))(**parameters)
    model.set_params(random_state=seed, **({"n_jobs": -1} if hasattr(model, "n_jobs") else {}))
    with parallel_config("threading"):  # on processes, scikit-learn's bagging fails on NaN
        return data.score(model.fit(data.X_train, data.y_train), data.predict(model, data.X_test))


def scores(family: str, data: Dataset, seed: int) -> dict[str, float]:
    """Our score, and then those that it is measured against."""
    ours = {"gputrees": score(gputrees, family, data, seed)}
    if family == "HardExampleBoosting":
        return ours | {
            "its base tree": score(gputrees, "DecisionTree", data, seed, max_depth=8),
            "hard_fraction=0": score(gputrees, family, data, seed, hard_fraction=0.0),
        }
    numbers = data.as_numbers(fill_gaps=family == "AdaBoost")
    marks = {"categorical_features": few_levels(data)} if family == "HistGradientBoosting" else {}
    return ours | {"scikit-learn": score(ensemble, family, numbers, seed, **marks)}


def few_levels(data: Dataset) -> np.ndarray:
    """Which columns scikit-learn's booster can take as categories."""
    frame = data.X_train
    categories = frame.select_dtypes(exclude=["number", "bool"])
    return frame.columns.isin(categories.columns[categories.nunique() <= _MOST_LEVELS])


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="Parquet or CSV")
    parser.add_argument("--target", default="target", help="the column to predict")
    parser.add_argument("--task", choices=("classification", "regression"))
    parser.add_argument("--family", choices=FAMILIES, default=FAMILIES[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--flip", type=float, help="the share of training labels to make wrong")
    parser.add_argument(
        "--as-codes", action="store_true", help="give both codes, and drop incomplete rows"
    )
    parser.add_argument("--peers", action="store_true", help="compare the boosters' losses")
    parser.add_argument("--chart", type=Path, help="with --peers, a picture of loss against time")
    options = parser.parse_args()
    if options.chart and not options.peers:
        parser.error("--chart needs --peers")
    if options.peers and (options.flip or options.as_codes or options.family != FAMILIES[0]):
        parser.error("--peers does not go with --family, --flip or --as-codes")
    try:
        if options.peers:
            print_losses(options.files, options.target, options.task, options.seeds, options.chart)
        else:
            print_table(options)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


def print_table(options: argparse.Namespace) -> None:
    """A row for each file, with mean scores over the seeds."""
    for index, path in enumerate(options.files):
        frame = read_file(path)
        if options.as_codes:
            frame = as_codes(frame.dropna())
        results = []
        for seed in range(options.seeds):
            data = Dataset.from_frame(frame, options.target, options.task, seed)
            if options.flip:
                data = data.mislabelled(options.flip, seed)
            results.append(scores(options.family, data, seed))
        if index == 0:
            names = [*results[0], "difference", "its standard error"]
            print(f"| data | metric | {' | '.join(names)} |\n|---|---|{'---:|' * len(names)}")
        table = np.array([list(result.values()) for result in results])
        lead = table[:, 0] - table[:, 1]
        error = lead.std(ddof=1) / np.sqrt(len(lead)) if len(lead) > 1 else np.nan
        cells = [
            *(f"{mean:.4f}" for mean in table.mean(axis=0)),
            f"{lead.mean():+.4f}",
            f"{error:.4f}",
        ]
        print(f"| {path.stem} | {data.metric} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
