"""The data of a benchmark: a synthetic workload, or a user's own file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks.workloads import Workload

MOST_NUMERIC_CLASSES = 20  # a numeric target with more values than this is a regression


@dataclass(frozen=True)
class Dataset:
    """Training and held-out rows. Classes are numbered from zero."""

    X_train: Any
    X_test: Any
    y_train: np.ndarray
    y_test: np.ndarray
    #: Zero for regression.
    classes: int

    @classmethod
    def synthetic(cls, workload: Workload, seed: int = 0) -> "Dataset":
        """The workload's rows, and others from the next seed to test on."""
        shape = workload.features, workload.classes
        X_train, y_train = workload.maker(workload.rows, *shape, seed=seed)
        X_test, y_test = workload.maker(workload.test_rows, *shape, seed=seed + 1)
        return cls(X_train, X_test, y_train, y_test, workload.classes)

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, target: str, task: str | None, seed: int, **split: Any
    ) -> "Dataset":
        """A random quarter of the rows is held out, or as `split` tells `train_test_split`."""
        if target not in frame:
            raise ValueError(f"no column is named {target!r}; give --target one of {list(frame)}")
        X, y = frame.drop(columns=target), frame[target]
        if y.isna().any():
            raise ValueError(f"the target column {target!r} has missing values")
        has_many = pd.api.types.is_numeric_dtype(y) and y.nunique() > MOST_NUMERIC_CLASSES
        is_regression = has_many if task is None else task == "regression"
        values = y.to_numpy(float) if is_regression else pd.factorize(y, sort=True)[0]
        X_train, X_test, y_train, y_test = train_test_split(X, values, random_state=seed, **split)
        return cls(X_train, X_test, y_train, y_test, 0 if is_regression else y.nunique())

    def as_numbers(self, *, fill_gaps: bool = False) -> "Dataset":
        """For libraries that take only numbers: categories as codes, gaps as NaN or the median."""
        if not isinstance(self.X_train, pd.DataFrame):
            return self
        matrix = as_codes(pd.concat([self.X_train, self.X_test])).to_numpy(
            np.float32, na_value=np.nan
        )
        n_train = len(self.X_train)
        if fill_gaps:
            matrix = np.where(np.isnan(matrix), np.nanmedian(matrix[:n_train], axis=0), matrix)
        matrix = np.ascontiguousarray(matrix)
        return replace(self, X_train=matrix[:n_train], X_test=matrix[n_train:])

    def mislabelled(self, share: float, seed: int) -> "Dataset":
        """With about this share of the training rows moved to another class, at random."""
        if not self.classes:
            raise ValueError("only classes can be flipped, and this target is a regression")
        generator, n_rows = np.random.default_rng(seed), len(self.y_train)
        shifts = generator.integers(1, self.classes, n_rows) * (generator.random(n_rows) < share)
        return replace(self, y_train=(self.y_train + shifts) % self.classes)

    @property
    def metric(self) -> str:
        """The name of what `score` measures."""
        return {0: "R²", 2: "AUC"}.get(self.classes, "accuracy")

    def predict(self, model: Any, X: Any) -> np.ndarray:
        """Probabilities, or values."""
        return model.predict_proba(X) if self.classes else model.predict(X)

    def score(self, model: Any, predicted: np.ndarray) -> float:
        """How good `predict`'s answer for the held-out rows is."""
        if not self.classes:
            return r2_score(self.y_test, predicted)
        if self.classes == 2:
            return roc_auc_score(self.y_test, predicted[:, 1])
        return accuracy_score(self.y_test, np.asarray(model.classes_)[predicted.argmax(axis=1)])


def read_file(path: Path) -> pd.DataFrame:
    """A Parquet or CSV file."""
    return pd.read_parquet(path) if path.suffix in (".parquet", ".pq") else pd.read_csv(path)


def as_codes(frame: pd.DataFrame) -> pd.DataFrame:
    """Each column that is not numeric as the ranks of its sorted values, with NaN in its gaps."""
    others = frame.select_dtypes(exclude=["number", "bool"])
    return frame.assign(
        **{name: others[name].astype(object).rank(method="dense") for name in others}
    )
