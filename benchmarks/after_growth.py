"""What importances, out-of-bag scores and pruning cost, as shares of a forest's default fit."""

import statistics
from collections import defaultdict
from functools import partial
from typing import Any

from benchmarks.contenders import make_model
from benchmarks.measure import timed
from benchmarks.workloads import Workload

WORKLOAD = Workload(300_000, 28, 2, trees=20)
OPTIONS = {"oob_score": True, "ccp_alpha": 1e-5, "chi2_alpha": 0.05, "max_leaf_nodes": 1000}
FIT = "default fit, s"
_IMPORTANCES = "feature_importances_"


def shares(workload: Workload, backend: str, threads: int, repeats: int) -> dict[str, float]:
    """The default fit's seconds, then what the importances take and each option adds, in fits."""
    X, y = workload.maker(workload.rows, workload.features, workload.classes)

    def fit(**parameters: Any) -> Any:
        return make_model(backend, workload, threads).set_params(**parameters).fit(X, y)

    # Each round has every kind of fit, so that a drift in the machine's speed affects all alike.
    times = defaultdict(list)
    for _ in range(1 + repeats):
        seconds, model = timed(fit)
        times[FIT].append(seconds)
        times[_IMPORTANCES].append(timed(partial(getattr, model, _IMPORTANCES))[0])
        for option, value in OPTIONS.items():
            times[f"{option}={value}"].append(timed(partial(fit, **{option: value}))[0] - seconds)
    medians = {name: statistics.median(each[1:]) for name, each in times.items()}  # one warms up
    default = medians.pop(FIT)
    return {FIT: default, **{name: seconds / default for name, seconds in medians.items()}}


def table(by_backend: dict[str, dict[str, float]]) -> str:
    """A Markdown row of `shares` for each backend."""
    columns = [FIT, _IMPORTANCES, *(f"{option}={value}" for option, value in OPTIONS.items())]
    lines = [f"| backend | {' | '.join(columns)} |", f"|---|{'---:|' * len(columns)}"]
    for backend, found in by_backend.items():
        lines.append(f"| {backend} | {' | '.join(f'{found[name]:.3f}' for name in columns)} |")
    return "\n".join(lines)
