"""The libraries that take part, and each one's estimator for a workload."""

import importlib
import importlib.util
from typing import Any

from benchmarks.workloads import Workload
from gputrees.backends import BACKEND_NAMES, why_unavailable

#: Each peer's module of ensembles.
PEERS = {
    "scikit-learn": "sklearn.ensemble",
    "scikit-learn-intelex": "sklearnex.ensemble",
    "cuml": "cuml.ensemble",
    "xgboost": "xgboost",
    "xgboost-cuda": "xgboost",
}
CONTENDERS = (*BACKEND_NAMES, *PEERS)
GPU_PEERS = ("cuml", "xgboost-cuda")

#: For each family of gputrees, the peers that have its like, and the start of their classes' names.
FAMILIES = {
    "RandomForest": dict.fromkeys(("scikit-learn", "scikit-learn-intelex", "cuml"), "RandomForest"),
    "AdaBoost": {"scikit-learn": "AdaBoost", "xgboost": "XGB", "xgboost-cuda": "XGB"},
}


def is_installed(contender: str) -> bool:
    """Whether a backend can run, or a peer can be imported and has the GPU that it needs."""
    if contender not in PEERS:
        return why_unavailable(contender) is None
    is_found = importlib.util.find_spec(PEERS[contender].partition(".")[0]) is not None
    return is_found and (contender not in GPU_PEERS or is_installed("cuda"))


def offers(contender: str, workload: Workload) -> bool:
    """Whether a contender has the workload's kind of ensemble."""
    return contender in BACKEND_NAMES or contender in FAMILIES[workload.family]


def make_model(contender: str, workload: Workload, threads: int) -> Any:
    """A contender's estimator for a workload, with its defaults otherwise."""
    library = importlib.import_module(PEERS.get(contender, "gputrees"))
    stem = FAMILIES[workload.family].get(contender, workload.family)
    kind = getattr(library, stem + ("Classifier" if workload.classes else "Regressor"))
    wanted = {
        "n_estimators": workload.trees,
        "max_depth": workload.max_depth,
        "random_state": 0,
        "n_jobs": threads,
        "backend": contender,
        "memory_limit": workload.memory_limit,
        "device": "cuda" if contender in GPU_PEERS else "cpu",
    }
    if workload.family == "AdaBoost" and contender in BACKEND_NAMES:
        wanted["estimator"] = library.DecisionTreeClassifier(max_depth=1, n_jobs=threads)
    return kind(**{name: wanted[name] for name in wanted.keys() & kind().get_params()})
