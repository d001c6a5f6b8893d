"""The work that a worker process does. Each job returns what goes into the JSON file."""

import functools
import importlib
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

from benchmarks import report
from benchmarks.contenders import PEERS, is_installed, make_model
from benchmarks.datasets import Dataset
from benchmarks.measure import Effort, time_contender
from benchmarks.workloads import WORKLOADS, Workload
from gputrees.backends import why_unavailable
from gputrees.backends.cuda import stage_times
from gputrees.backends.cuda.tuning import Tuning
from gputrees.machine import thread_count
from tests.backends import ON_REAL_GPU, SMALL_SIZES, cuda_backend

_REPEATS = 3
_SLOW_PEER_TREES = 16  # scikit-learn fits only so many, and its time is scaled up
_TOY = {"rows": 120, "features": 11, "trees": 2, "test_rows": 40}


def describe_machine() -> dict[str, Any]:
    """The card, its driver, the host and the libraries. It raises if there is no card."""
    described = report.machine(thread_count(-1))
    if not ON_REAL_GPU:
        return {**described, "gpu": "emulator", "driver": None}
    if reason := why_unavailable("cuda"):
        raise reason
    version = importlib.import_module("cupy").cuda.runtime.driverGetVersion()
    return {**described, "driver": f"for CUDA {version // 1000}.{version % 1000 // 10}"}


def time_workload(
    name: str,
    contender: str,
    changes: dict[str, Any] | None = None,
    tuning: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """A contender's `Result` on a workload with some `changes` and, for cuda, its stages' times."""
    if contender != "cuda" and not is_installed(contender):
        return {"status": "absent"}
    workload = replace(WORKLOADS[name], **{**(changes or {}), **({} if ON_REAL_GPU else _TOY)})
    data, threads = _dataset(replace(workload, memory_limit=None)), thread_count(-1)
    most_trees = _SLOW_PEER_TREES if contender == report.BASELINE else None
    effort = Effort(threads, _REPEATS if ON_REAL_GPU and contender not in PEERS else 1, most_trees)
    sizes = replace(Tuning() if ON_REAL_GPU else SMALL_SIZES, **(tuning or {}))
    stages: dict[str, float] = {}
    with cuda_backend(sizes) if contender == "cuda" else nullcontext() as cuda:
        result = time_contender(name, workload, data, contender, effort)
        if cuda:
            with stage_times() as stages:  # timing each launch slows the fit, so it is a fit apart
                make_model(contender, workload, threads).fit(data.X_train, data.y_train)
            pool = cuda.xp.get_default_memory_pool()
            result = replace(result, peak_device_bytes=pool.total_bytes())
            pool.free_all_blocks()  # the next step may be another process's
    return {"data": str(workload), "result": asdict(result), "stages": stages}


@functools.lru_cache(maxsize=2)
def _dataset(workload: Workload) -> Dataset:
    return Dataset.synthetic(workload)
