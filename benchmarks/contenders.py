"""The libraries that take part, and each one's estimator for a workload."""

import importlib
import importlib.util
from typing import Any

from benchmarks.workloads import Workload, make
from gputrees.backends import BACKEND_NAMES, why_unavailable

#: Each peer's module of ensembles.
PEERS = {
    "scikit-learn": "sklearn.ensemble",
    "scikit-learn-intelex": "sklearnex.ensemble",
    "cuml": "cuml.ensemble",
    "xgboost": "xgboost",
    "xgboost-cuda": "xgboost",
    "lightgbm": "lightgbm",
    "bonsai": "bonsai",
    "bonsai-cuda": "bonsai",
}
CONTENDERS = (*BACKEND_NAMES, *PEERS)
GPU_PEERS = ("cuml", "xgboost-cuda", "bonsai-cuda")
_DENSE_BOOSTERS = ("scikit-learn", "bonsai", "bonsai-cuda")
_BONSAI_DEEPEST = 255  # it has no value for "unlimited"

#: For each family of gputrees, the peers that have its like, and the start of their classes' names.
FAMILIES = {
    "RandomForest": dict.fromkeys(("scikit-learn", "scikit-learn-intelex", "cuml"), "RandomForest"),
    "AdaBoost": {"scikit-learn": "AdaBoost", "xgboost": "XGB", "xgboost-cuda": "XGB"},
    "HistGradientBoosting": {
        "scikit-learn": "HistGradientBoosting",
        "xgboost": "XGB",
        "xgboost-cuda": "XGB",
        "lightgbm": "LGBM",
        "bonsai": "Bonsai",
        "bonsai-cuda": "Bonsai",
    },
}


def is_installed(contender: str) -> bool:
    """Whether a backend can run, or a peer can be imported and has the GPU that it needs."""
    if contender not in PEERS:
        return why_unavailable(contender) is None
    is_found = importlib.util.find_spec(PEERS[contender].partition(".")[0]) is not None
    if is_found and contender == "xgboost-cuda":  # a build without CUDA warns, and uses the CPU
        is_found = importlib.import_module("xgboost").build_info()["USE_CUDA"]
    if is_found and PEERS[contender] == "bonsai":  # an LDAP client has a module of that name too
        has_gpu = getattr(importlib.import_module("bonsai"), "cuda_available", None)
        is_found = has_gpu is not None and (contender not in GPU_PEERS or has_gpu())
    return is_found and (contender not in GPU_PEERS or is_installed("cuda"))


def offers(contender: str, workload: Workload) -> bool:
    """Whether a contender has the workload's kind of ensemble, for its kind of data."""
    is_sparse_booster = workload.maker is not make and workload.family == "HistGradientBoosting"
    if is_sparse_booster and contender in _DENSE_BOOSTERS:
        return False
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
    if workload.family == "HistGradientBoosting":
        wanted |= _boosting_parameters(workload)
        if stem == "XGB":
            wanted["max_depth"] = workload.max_depth or 0  # None would be its default of 6
        if stem == "Bonsai":
            wanted |= _bonsai_parameters(workload, threads)
    model = kind(**{name: wanted[name] for name in wanted.keys() & kind().get_params()})
    if contender == "lightgbm":  # it is at its fastest with gradients rounded to a few levels
        model.set_params(verbose=-1, use_quantized_grad=True)
    return model


def _boosting_parameters(workload: Workload) -> dict[str, Any]:
    """The same rounds and trees, under every library's names for them."""
    return {
        "learning_rate": 0.1,
        "max_iter": workload.trees,
        "early_stopping": False,
        "max_leaf_nodes": workload.max_leaves,
        "max_leaves": workload.max_leaves,
        "num_leaves": workload.max_leaves or 2 ** (workload.max_depth or 0),
        "grow_policy": "lossguide" if workload.max_leaves else "depthwise",
    }


def _bonsai_parameters(workload: Workload, threads: int) -> dict[str, Any]:
    """The rest of them, where bonsai-gbt has names or values of its own."""
    return {
        "n_iters": workload.trees,
        "max_depth": workload.max_depth or _BONSAI_DEEPEST,
        "max_leaves": workload.max_leaves or 2 ** (workload.max_depth or 0),
        "grower": "leafwise" if workload.max_leaves else "depthwise",
        "n_threads": threads,
    }
