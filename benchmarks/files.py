"""Peak memory and time of a booster's fit on a Parquet file: `python -m benchmarks.files`.

Each fit has a process of its own, whose whole peak is reported, imports included. So each
function imports only what it uses. It needs Linux, and XGBoost is left out unless it is installed.
"""

import argparse
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

FEATURES, TARGET = 30, "target"
ROW_GROUP = 100_000
WARM_UP_ROWS = 20_000


def write_table(path: Path, n_rows: int, dtype: str) -> None:
    """Two classes, in row groups of a usual size."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from benchmarks.workloads import make

    X, y = make(n_rows, FEATURES, classes=2)
    columns = {f"x{index}": np.array(values, dtype) for index, values in enumerate(X.T)}
    pq.write_table(pa.table(columns | {TARGET: y}), path, row_group_size=ROW_GROUP)


def booster(rounds: int) -> Any:
    """Ours, at the settings that XGBoost gets too."""
    from gputrees import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(max_iter=rounds, early_stopping=False, random_state=0)


def from_path(path: Path, rounds: int) -> str:
    """Returns the fingerprint."""
    return booster(rounds).fit(path, TARGET).fingerprint()


def from_pandas(path: Path, rounds: int) -> str:
    """Returns the fingerprint."""
    import pandas as pd

    frame = pd.read_parquet(path)
    y = frame.pop(TARGET)
    return booster(rounds).fit(frame, y).fingerprint()


def from_iterator(path: Path, rounds: int) -> str:
    """XGBoost's `QuantileDMatrix`, fed a row group at a time."""
    import pyarrow.parquet as pq
    import xgboost

    class RowGroups(xgboost.DataIter):
        position = 0

        def reset(self) -> None:
            self.position = 0

        def next(self, input_data: Callable[..., None]) -> bool:
            with pq.ParquetFile(path) as file:
                if self.position == file.num_row_groups:
                    return False
                frame = file.read_row_group(self.position).to_pandas()
            y = frame.pop(TARGET)
            input_data(data=frame, label=y)
            self.position += 1
            return True

    settings = {"objective": "binary:logistic", "eta": 0.1, "grow_policy": "lossguide"}
    matrix = xgboost.QuantileDMatrix(RowGroups())
    xgboost.train(settings | {"max_leaves": 31, "max_depth": 0}, matrix, rounds)
    return ""


def measured(fit: Callable[[Path, int], str], path: Path, rounds: int) -> tuple[float, float, str]:
    """This process's seconds, its peak memory in GB, and what `fit` returns."""
    start = time.perf_counter()
    fingerprint = fit(path, rounds)
    seconds = time.perf_counter() - start
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, int(kilobytes) * 1024 / 1e9, fingerprint


def in_new_process(job: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a call."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float64")
    options = parser.parse_args()
    fits = {"gputrees, from the path": from_path, "gputrees, through pandas": from_pandas}
    if find_spec("xgboost"):
        fits["XGBoost's iterator"] = from_iterator
    print("| rows | fit | seconds | peak memory, GB | fingerprint |", "| --- " * 5 + "|", sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.parquet")
        write_table(path, WARM_UP_ROWS, options.dtype)
        in_new_process(from_path, path, 2)  # compiling takes time and memory of its own
        for n_rows in options.rows:
            in_new_process(write_table, path, n_rows, options.dtype)
            for name, fit in fits.items():
                seconds, peak, mark = in_new_process(measured, fit, path, options.rounds)
                cells = f"{n_rows:,}", name, f"{seconds:.1f}", f"{peak:.2f}", mark[:16]
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
