"""LightGBM's parameters as ours."""

import json
from collections.abc import Sequence
from typing import Any

from gputrees.converters.estimators import RENAMED, Objectives, Translation

#: By the name that LightGBM's estimators use, or else its main one: the other names.
_ALIASES = {
    "boosting_type": "boosting boost",
    "objective": "objective_type app application loss",
    "n_estimators": "num_iterations num_iteration n_iter num_tree num_trees num_round num_rounds "
    "nrounds num_boost_round max_iter",
    "learning_rate": "shrinkage_rate eta",
    "num_leaves": "num_leaf max_leaves max_leaf max_leaf_nodes",
    "min_child_samples": "min_data_in_leaf min_data_per_leaf min_data min_samples_leaf",
    "min_child_weight": "min_sum_hessian_in_leaf min_sum_hessian_per_leaf min_sum_hessian "
    "min_hessian",
    "min_split_gain": "min_gain_to_split",
    "reg_alpha": "lambda_l1 l1_regularization",
    "reg_lambda": "lambda_l2 lambda l2_regularization",
    "subsample": "bagging_fraction sub_row bagging",
    "subsample_freq": "bagging_freq",
    "subsample_for_bin": "bin_construct_sample_cnt",
    "colsample_bytree": "feature_fraction sub_feature",
    "colsample_bynode": "feature_fraction_bynode sub_feature_bynode",
    "max_bin": "max_bins",
    "random_state": "seed random_seed",
    "n_jobs": "num_threads num_thread nthread nthreads",
    "early_stopping_round": "early_stopping_rounds early_stopping n_iter_no_change",
    "metric": "metrics metric_types",
    "monotone_constraints": "mc monotone_constraint monotonic_cst",
    "is_unbalance": "unbalance unbalanced_sets",
}
_MAIN_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}
_RENAMED = RENAMED | {
    "num_leaves": ("max_leaf_nodes", int),
    "min_split_gain": ("min_split_gain", float),
}
_NEUTRAL = {
    "alpha": (0.9,),
    "boost_from_average": (True,),
    "boosting_type": ("gbdt", "gbrt"),
    "cat_l2": (10,),
    "cat_smooth": (10,),
    "data_sample_strategy": ("bagging",),
    "extra_trees": (False,),
    "is_unbalance": (False,),
    "linear_tree": (False,),
    "max_cat_threshold": (32,),
    "max_cat_to_onehot": (4,),
    "max_delta_step": (0,),
    "min_data_per_group": (100,),
    "neg_bagging_fraction": (1,),
    "path_smooth": (0,),
    "pos_bagging_fraction": (1,),
    "scale_pos_weight": (1,),
    "sigmoid": (1,),
    "subsample_for_bin": (200_000,),
    "subsample_freq": (0, 1),
    "tweedie_variance_power": (1.5,),
    "use_missing": (True,),
}
#: These change nothing that is learnt.
_IGNORED = {
    *("deterministic", "device", "device_type", "force_col_wise", "force_row_wise"),
    *("importance_type", "num_class", "silent", "verbose", "verbosity"),
}
_SCORERS = {
    **dict.fromkeys(("binary_logloss", "multi_logloss"), "neg_log_loss"),
    **dict.fromkeys(("binary_error", "multi_error"), "accuracy"),
    **dict.fromkeys(("l1", "mae"), "neg_mean_absolute_error"),
    **dict.fromkeys(("l2", "mse"), "neg_mean_squared_error"),
    **dict.fromkeys(("quantile", "huber", "poisson", "gamma", "tweedie"), "loss"),
    "auc": "roc_auc",
    "ndcg": "ndcg",
    "average_precision": "average_precision",
    "rmse": "neg_root_mean_squared_error",
}
_OBJECTIVE_NAMES: dict[tuple[str, str | None], str] = {
    ("classifier", "log_loss"): "binary multiclass softmax cross_entropy xentropy",
    ("regressor", "squared_error"): "regression regression_l2 l2 mean_squared_error mse l2_root "
    "root_mean_squared_error rmse",
    ("regressor", "absolute_error"): "regression_l1 l1 mean_absolute_error mae",
    **{("regressor", name): name for name in ("quantile", "huber", "poisson", "gamma", "tweedie")},
    ("regressor", None): "fair mape custom",
    ("ranker", "lambdarank"): "lambdarank",
    ("ranker", None): "rank_xendcg",
}
OBJECTIVES: Objectives = {
    name: ours for ours, names in _OBJECTIVE_NAMES.items() for name in names.split()
}
_DEFAULT_OBJECTIVES = {"classifier": "binary", "regressor": "regression", "ranker": "lambdarank"}


def configured(loaded: dict[str, Any]) -> dict[str, Any]:
    """Those that bear on what is learnt, of the hundred parameters that a model's file lists."""
    known = {*_ALIASES, *_RENAMED, *_NEUTRAL, "max_depth", "interaction_constraints"} - {"n_jobs"}
    return {name: value for name, value in loaded.items() if _MAIN_NAMES.get(name, name) in known}


def translate(given: dict[str, Any], *, role: str, classes: Sequence[Any]) -> Translation:
    """Our parameters for theirs. An alias wins, since an estimator always lists its own names."""
    given = {k: v for k, v in given.items() if v is not None and k not in _IGNORED}
    theirs = {"max_depth": -1} | {k: v for k, v in given.items() if k not in _MAIN_NAMES}
    theirs |= {_MAIN_NAMES[k]: v for k, v in given.items() if k in _MAIN_NAMES}
    found = Translation("LightGBM", theirs, role)
    ours, of_classes = found.ours, role == "classifier"
    _objective(found)
    found.rename(_RENAMED)
    found.common(_listed)
    ours["min_samples_leaf"] = max(int(theirs.pop("min_child_samples", 20)), 1)
    share = float(theirs.pop("subsample", 1.0))
    if theirs.get("subsample_freq", 0) > 0:  # or else LightGBM samples no rows
        ours["subsample"] = share
    ours["max_bins"] = min(int(theirs.pop("max_bin", 255)) + 1, 2**16)
    found.stopping("early_stopping_round")
    found.metric("metric", _SCORERS, position=0)
    if of_classes and "class_weight" in theirs:
        ours["class_weight"] = theirs.pop("class_weight")
    elif of_classes and len(classes) == 2 and theirs.pop("is_unbalance", False):
        ours["class_weight"] = "balanced"
    found.positive_weight(classes)
    found.drop_neutral(_NEUTRAL)
    return found


def _objective(found: Translation) -> None:
    found.theirs.setdefault("objective", _DEFAULT_OBJECTIVES[found.role])
    theirs, ours, loss = found.theirs, found.ours, found.objective(OBJECTIVES)
    if loss in ("quantile", "huber"):
        ours["quantile" if loss == "quantile" else "delta"] = float(theirs.pop("alpha", 0.9))
    elif loss == "tweedie":
        ours["power"] = float(theirs.pop("tweedie_variance_power", 1.5))


def _listed(constraints: Any) -> list[Any]:
    """Constraints, which LightGBM also takes as text."""
    return json.loads(f"[{constraints}]") if isinstance(constraints, str) else list(constraints)
