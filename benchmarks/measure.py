"""Timing one library on one data set, in a process of its own. Peak memory needs Linux."""

import importlib
import importlib.util
import re
import statistics
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import joblib

from benchmarks.datasets import Dataset
from benchmarks.workloads import Workload
from gputrees.backends import BACKEND_NAMES, why_unavailable

#: Each peer's module of ensembles.
PEERS = {
    "scikit-learn": "sklearn.ensemble",
    "scikit-learn-intelex": "sklearnex.ensemble",
    "cuml": "cuml.ensemble",
}
CONTENDERS = (*BACKEND_NAMES, *PEERS)

_WARM_UP_ROWS = 2000
_REPEAT_SECONDS = 15  # a fit that takes longer is timed only once


@dataclass(frozen=True)
class Result:
    """One contender on one workload."""

    workload: str
    rows: int
    contender: str
    #: A first fit of two small trees: compiling, or loading what was compiled before.
    warm_up_seconds: float
    fit_seconds: float
    #: The first prediction of the held-out rows after a fit, and so with any preparation.
    predict_seconds: float
    one_row_seconds: float
    #: During the first fit, beyond what the process and the input held before it.
    peak_host_bytes: int
    peak_device_bytes: int | None
    metric: str
    score: float
    fingerprint: str | None


def is_installed(contender: str) -> bool:
    """Whether a backend can run, or a peer can be imported."""
    if contender in PEERS:
        return importlib.util.find_spec(PEERS[contender].partition(".")[0]) is not None
    return why_unavailable(contender) is None


def offers(contender: str, workload: Workload) -> bool:
    """Whether a contender has the workload's kind of ensemble."""
    return workload.family == "RandomForest" or contender in (*BACKEND_NAMES, "scikit-learn")


def make_model(contender: str, workload: Workload, threads: int) -> Any:
    """A contender's estimator for a workload, with its defaults otherwise."""
    library = importlib.import_module(PEERS.get(contender, "gputrees"))
    kind = getattr(library, workload.family + ("Classifier" if workload.classes else "Regressor"))
    parameters: dict[str, Any] = {"n_estimators": workload.trees, "random_state": 0}
    if contender in BACKEND_NAMES:
        parameters["backend"] = contender
    if workload.family == "RandomForest":
        parameters["max_depth"] = workload.max_depth
        parameters.update({} if contender == "cuml" else {"n_jobs": threads})
    elif contender in BACKEND_NAMES:
        parameters["estimator"] = library.DecisionTreeClassifier(max_depth=1, n_jobs=threads)
    return kind(**parameters)


def measure(
    name: str, workload: Workload, data: Path, contender: str, threads: int, repeats: int
) -> Result:
    """Medians over `repeats` fits. `data` holds a `Dataset`, dumped by joblib."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure, name, workload, data, contender, threads, repeats).result()


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    """A call's wall time, and its result."""
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def _measure(
    name: str, workload: Workload, path: Path, contender: str, threads: int, repeats: int
) -> Result:
    data: Dataset = joblib.load(path)
    if contender in PEERS:
        data = data.as_numbers(fill_gaps=contender != "scikit-learn")
    few = slice(None, None, max(len(data.y_train) // _WARM_UP_ROWS, 1))
    small = make_model(contender, workload, threads).set_params(n_estimators=2)
    X, y = data.X_train[few], data.y_train[few]
    warm_up, _ = timed(lambda: data.predict(small.fit(X, y), X))

    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    resident = _memory("VmRSS")
    fits: list[float] = []
    predictions: list[float] = []
    while len(fits) < repeats and sum(fits) < _REPEAT_SECONDS:
        model = make_model(contender, workload, threads)
        fits.append(timed(lambda: model.fit(data.X_train, data.y_train))[0])  # noqa: B023
        if len(fits) == 1:
            peak_host, peak_device = _memory("VmHWM") - resident, _pool_bytes(contender)
        seconds, predicted = timed(lambda: data.predict(model, data.X_test))  # noqa: B023
        predictions.append(seconds)
    row = data.X_test[:1]
    return Result(
        workload=name,
        rows=workload.rows,
        contender=contender,
        warm_up_seconds=warm_up,
        fit_seconds=statistics.median(fits),
        predict_seconds=statistics.median(predictions),
        one_row_seconds=statistics.median(
            timeit.repeat(lambda: data.predict(model, row), number=1, repeat=51)
        ),
        peak_host_bytes=peak_host,
        peak_device_bytes=peak_device,
        metric=data.metric,
        score=float(data.score(model, predicted)),
        fingerprint=None if contender in PEERS else model.fingerprint(),
    )


def _memory(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)


def _pool_bytes(contender: str) -> int | None:
    """All that CuPy's pool has taken from the device, which it never gives back unasked."""
    if contender != "cuda":
        return None
    return importlib.import_module("cupy").get_default_memory_pool().total_bytes()
