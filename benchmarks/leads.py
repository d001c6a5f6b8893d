"""Our lead over the fastest peer, from the first fit to a single row: `python -m benchmarks.leads`.

A lead is the peer's time or memory over ours. It needs XGBoost, LightGBM and bonsai-gbt.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from statistics import mean, median
from typing import Any

import joblib
import numpy as np
import pandas as pd

from benchmarks import report, startup
from benchmarks.contenders import is_installed, make_model
from benchmarks.datasets import Dataset
from benchmarks.measure import Effort, Result, measure, median_time, time_contender
from benchmarks.workloads import GROUPS, WORKLOADS, Workload, make

PEERS = ("xgboost", "lightgbm", "bonsai")
_ROW_REPEATS = 501
_SERVED = replace(WORKLOADS["cpu-boost-small"], trees=500)
_WIDE_COLUMNS = 784
_SMALL_CELLS, _SMALL_TURNS = 10**6, 5  # such a fit is over in a moment, so it gets more turns


def _lead(what: str, own: float, peers: dict[str, float], unit: str = "s") -> str:
    best = min(peers, key=peers.__getitem__)
    others = ", ".join(f"{name} {figure:.3g}" for name, figure in peers.items())
    return f"| {what}, {unit} | {own:.3g} | {others} | {peers[best] / own:.2f} over {best} |"


def _alone(what: str, own: float, unit: str) -> str:
    return f"| {what}, {unit} | {own:.3g} | | |"


def shapes(effort: Effort, rounds: int) -> Iterator[str]:
    """Boosters' fits and batch predictions, with the losses that show them to be alike."""
    for name in GROUPS["shapes"]:
        workload = replace(WORKLOADS[name], trees=rounds, test_rows=50_000)
        results = _in_turns(name, workload, effort)
        for what, field in (("fit", "fit_seconds"), ("predict", "predict_again_seconds")):
            times = {each: median(map(attrgetter(field), own)) for each, own in results.items()}
            yield _lead(f"{name}: {what}", times.pop("numba"), times)
        what, field = ("log loss", "log_loss") if workload.classes else ("R²", "score")
        scores = {each: mean(map(attrgetter(field), own)) for each, own in results.items()}
        others = ", ".join(f"{peer} {scores[peer]:.4f}" for peer in PEERS)
        yield f"| {name}: {what} | {scores['numba']:.4f} | {others} | |"


def _in_turns(name: str, workload: Workload, effort: Effort) -> dict[str, list[Result]]:
    """Each turn has new rows, and times every library, so that a slow minute costs them all."""
    is_small = workload.rows * workload.features < _SMALL_CELLS
    results = defaultdict(list)
    for turn in range(effort.repeats * (_SMALL_TURNS if is_small else 1)):
        data = Dataset.synthetic(workload, seed=2 * turn)
        for each in ("numba", *PEERS):
            found = time_contender(name, workload, data, each, effort._replace(repeats=1))
            results[each].append(found)
    return results


def _microseconds(predict: Callable[[Any], Any], row: Any, repeats: int = _ROW_REPEATS) -> float:
    return 1e6 * median_time(partial(predict, row), repeats)


def one_row(effort: Effort, rounds: int) -> Iterator[str]:
    """One row through a booster of 500 rounds, beside LightGBM's own `Booster.predict`."""
    X, y = make(_SERVED.rows, _SERVED.features, _SERVED.classes)
    frame = pd.DataFrame(X[:, :19].astype(float)).add_prefix("x")
    frame[["x0", "x1", "x2", "x3"]] = (frame[["x0", "x1", "x2", "x3"]] * 10).astype(int)
    for name in ("x5", "x6", "x7", "x8"):
        frame[name] = frame[name].round().astype(str).astype("category")
    for form, table in (("an array", X), ("a frame of 19 mixed columns", frame)):
        own, peer = (make_model(name, _SERVED, effort.threads) for name in ("numba", "lightgbm"))
        own_time = _microseconds(own.fit(table, y).predict_proba, table[:1])
        peer_time = _microseconds(peer.fit(table, y).booster_.predict, table[:1])
        yield _lead(f"one row as {form}", own_time, {"lightgbm": peer_time}, "µs")
    (record,) = frame[:1].to_dict("records")
    yield _alone("the same as a dict", _microseconds(own.predict_proba, record), "µs")

    codes = pd.DataFrame(np.random.default_rng(0).integers(4, size=(100, _WIDE_COLUMNS)))
    texts = codes.add_prefix("x").map("abcd".__getitem__)
    kinds = {"nullable": codes.astype("Int64"), "text": texts, "category": texts.astype("category")}
    for kind, table in kinds.items():
        model = make_model("numba", replace(_SERVED, trees=2), effort.threads).fit(table, y[:100])
        time = _microseconds(model.predict_proba, table[:1], repeats=21) / 1e3
        yield _alone(f"one row of {_WIDE_COLUMNS} {kind} columns", time, "ms")


def start_up(effort: Effort, rounds: int) -> Iterator[str]:
    """What a new process pays beyond its imports."""
    return (_alone(what, seconds, "s") for what, seconds in startup.waits())


def sparse(effort: Effort, rounds: int) -> Iterator[str]:
    """A forest's prediction on word counts, and a booster's memory on continuous values."""
    for name, peer, what, field, unit, size in (
        ("sparse-forest", "scikit-learn", "predict", "predict_again_seconds", "s", 1),
        ("sparse-continuous", "lightgbm", "peak", "peak_host_bytes", "MB", 1e6),
    ):
        workload = WORKLOADS[name]
        with tempfile.TemporaryDirectory() as folder:
            joblib.dump(Dataset.synthetic(workload), path := Path(folder, "data"))
            own, other = (measure(name, workload, path, each, effort) for each in ("numba", peer))
        figures = getattr(own, field) / size, {peer: getattr(other, field) / size}
        yield _lead(f"{name}: {what}", *figures, unit)
        yield _lead(f"{name}: fit", own.fit_seconds, {peer: other.fit_seconds})


def pairwise(effort: Effort, rounds: int) -> Iterator[str]:
    """What `interaction_cst="pairwise"` costs on 1,000 columns."""
    workload = replace(
        WORKLOADS["cpu-boost-leaves"], rows=5000, features=1000, trees=rounds // 5 + 1
    )
    X, y = make(workload.rows, workload.features, workload.classes)
    model = make_model("numba", workload, effort.threads).fit(X[:100], y[:100])
    free, paired = (
        median_time(partial(model.set_params(interaction_cst=each).fit, X, y), effort.repeats)
        for each in (None, "pairwise")
    )
    yield _lead("pairwise interactions: fit", paired, {"no constraint": free})


PARTS = {part.__name__: part for part in (shapes, one_row, start_up, sparse, pairwise)}


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leads", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=joblib.cpu_count())
    options = parser.parse_args()
    if absent := [peer for peer in PEERS if not is_installed(peer)]:
        parser.error(f"cannot run without {', '.join(absent)}")
    print(", ".join(f"{key} {value}" for key, value in report.machine(options.threads).items()))
    print("\n| what | gputrees | peers | lead |\n|---|---:|---|---|")
    for part in options.parts:
        for line in PARTS[part](Effort(options.threads, options.repeats), options.rounds):
            print(line, flush=True)


if __name__ == "__main__":
    main()
