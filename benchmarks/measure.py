"""Timing one library on one data set. Peak memory needs Linux."""

import importlib
import re
import statistics
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import joblib
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from benchmarks.contenders import PEERS, make_model
from benchmarks.datasets import Dataset
from benchmarks.workloads import Workload

_WARM_UP_ROWS = 2000
_REPEAT_SECONDS = 15  # a fit that takes longer is timed only once
_PREDICTIONS = 3
_SINGLE_ROWS = 51


class Effort(NamedTuple):
    """How much of the machine and of its time a measurement takes."""

    threads: int
    #: The most fits to take the median of.
    repeats: int
    #: A slow peer fits only this many of the workload's trees.
    most_trees: int | None = None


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
    #: A later prediction of the same rows.
    predict_again_seconds: float = 0.0
    #: The share of the workload's trees that was fitted.
    share_of_trees: float = 1.0
    #: On the held-out rows, for classes.
    log_loss: float | None = None

    @property
    def is_estimate(self) -> bool:
        """Whether `whole_fit_seconds` is scaled up from fewer trees."""
        return self.share_of_trees < 1

    @property
    def whole_fit_seconds(self) -> float:
        """The time for all of the workload's trees."""
        return self.fit_seconds / self.share_of_trees


def measure(name: str, workload: Workload, data: Path, contender: str, effort: Effort) -> Result:
    """Times and peak memory, in a process of its own. `data` is a `Dataset`, dumped by joblib."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure, name, workload, data, contender, effort).result()


def time_contender(
    name: str,
    workload: Workload,
    data: Dataset,
    contender: str,
    effort: Effort,
    around_first_fit: AbstractContextManager[None] | None = None,
) -> Result:
    """Median times in this process, with no figures for memory."""
    if contender in PEERS:
        data = data.as_numbers(fill_gaps=contender != "scikit-learn")
    few = slice(None, None, max(len(data.y_train) // _WARM_UP_ROWS, 1))
    small = make_model(contender, replace(workload, trees=2), effort.threads)
    X, y = data.X_train[few], data.y_train[few]
    warm_up, _ = timed(lambda: data.predict(small.fit(X, y), X))

    trees = min(workload.trees, effort.most_trees or workload.trees)
    fits: list[float] = []
    first_predictions: list[float] = []
    while len(fits) < effort.repeats and sum(fits) < _REPEAT_SECONDS:
        model = make_model(contender, replace(workload, trees=trees), effort.threads)
        with around_first_fit if around_first_fit and not fits else nullcontext():
            fits.append(timed(partial(model.fit, data.X_train, data.y_train))[0])
        seconds, predicted = timed(partial(data.predict, model, data.X_test))
        first_predictions.append(seconds)
    return Result(
        workload=name,
        rows=workload.rows,
        contender=contender,
        warm_up_seconds=warm_up,
        fit_seconds=statistics.median(fits),
        predict_seconds=statistics.median(first_predictions),
        predict_again_seconds=median_time(partial(data.predict, model, data.X_test), _PREDICTIONS),
        one_row_seconds=median_time(partial(data.predict, model, data.X_test[:1]), _SINGLE_ROWS),
        peak_host_bytes=0,
        peak_device_bytes=None,
        log_loss=_log_loss(data, model, predicted),
        metric=data.metric,
        score=float(data.score(model, predicted)),
        fingerprint=None if contender in PEERS else model.fingerprint(),
        share_of_trees=trees / workload.trees,
    )


def _log_loss(data: Dataset, model: Any, predicted: Any) -> float | None:
    if not data.classes or len(model.classes_) < data.classes:
        return None
    return float(log_loss(data.y_test, predicted, labels=range(data.classes)))


def timed(job: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    """A call's wall time, and its result."""
    start = time.perf_counter()
    result = job(*arguments, **keywords)
    return time.perf_counter() - start, result


def median_time(job: Callable[[], Any], repeats: int) -> float:
    """The median wall time of a call."""
    return statistics.median(timeit.repeat(job, number=1, repeat=repeats))


def _measure(name: str, workload: Workload, path: Path, contender: str, effort: Effort) -> Result:
    peaks: dict[str, Any] = {}
    watch = _watching_memory(contender, peaks)
    with threadpool_limits(effort.threads, "openmp"):  # scikit-learn's booster has no `n_jobs`
        result = time_contender(name, workload, joblib.load(path), contender, effort, watch)
    return replace(result, **peaks)


@contextmanager
def _watching_memory(contender: str, peaks: dict[str, Any]) -> Iterator[None]:
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    resident = _memory("VmRSS")
    yield
    peaks["peak_host_bytes"] = _memory("VmHWM") - resident
    if contender == "cuda":  # the pool keeps the fit's working memory, unless the card is short
        pool = importlib.import_module("cupy").get_default_memory_pool()
        peaks["peak_device_bytes"] = pool.total_bytes()


def _memory(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)
