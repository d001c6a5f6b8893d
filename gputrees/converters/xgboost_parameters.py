"""XGBoost's parameters as ours."""

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np

from gputrees.converters.estimators import RENAMED, Objectives, Translation

_DEFAULTS = {
    "n_estimators": 100,
    "learning_rate": 0.3,
    "max_depth": 6,
    "max_leaves": 0,
    "min_child_weight": 1.0,
    "reg_lambda": 1.0,
}
_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "seed": "random_state",
    "nthread": "n_jobs",
}
_RENAMED = RENAMED | {"gamma": ("min_split_gain", float), "subsample": ("subsample", float)}
_NEUTRAL = {
    "aft_loss_distribution": ("normal",),
    "booster": ("gbtree",),
    "colsample_bylevel": (1,),
    "max_cat_threshold": (64,),
    "max_cat_to_onehot": (4,),
    "max_delta_step": (0,),
    "multi_strategy": ("one_output_per_tree",),
    "num_parallel_tree": (1,),
    "sampling_method": ("uniform",),
    "scale_pos_weight": (1,),
    "tree_method": ("auto", "hist", "gpu_hist"),
}
#: These change nothing that is learnt.
_IGNORED = {
    *("device", "enable_categorical", "gpu_id", "importance_type", "num_class", "predictor"),
    *("use_label_encoder", "validate_parameters", "verbosity"),
}
_SCORERS = {
    **dict.fromkeys(("logloss", "mlogloss"), "neg_log_loss"),
    **dict.fromkeys(("error", "merror"), "accuracy"),
    "auc": "roc_auc",
    "ndcg": "ndcg",
    "aucpr": "average_precision",
    "rmse": "neg_root_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "poisson-nloglik": "neg_mean_poisson_deviance",
    "gamma-deviance": "neg_mean_gamma_deviance",
}
OBJECTIVES: Objectives = {
    "binary:logistic": ("classifier", "log_loss"),
    "reg:logistic": ("classifier", "log_loss"),
    "multi:softprob": ("classifier", "log_loss"),
    "multi:softmax": ("classifier", "log_loss"),
    "reg:squarederror": ("regressor", "squared_error"),
    "reg:linear": ("regressor", "squared_error"),
    "reg:absoluteerror": ("regressor", "absolute_error"),
    "reg:quantileerror": ("regressor", "quantile"),
    "reg:pseudohubererror": ("regressor", "huber"),
    "reg:squaredlogerror": ("regressor", None),
    "reg:gamma": ("regressor", "gamma"),
    "reg:tweedie": ("regressor", "tweedie"),
    "count:poisson": ("regressor", "poisson"),
    "rank:ndcg": ("ranker", "lambdarank"),
    "rank:map": ("ranker", None),
    "rank:pairwise": ("ranker", None),
    "survival:cox": ("survival model", "cox"),
    "survival:aft": ("survival model", "aft"),
}


def configured(config: dict[str, Any]) -> dict[str, Any]:
    """The parameters in a booster's `save_config`, by the names that its wrappers use."""
    learner = config["learner"]
    booster = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])
    texts = {**booster["tree_train_param"], **booster["gbtree_model_param"]}
    known = {*_DEFAULTS, *_RENAMED, *_NEUTRAL, "grow_policy", "max_bin", "min_split_loss"}
    known |= {"monotone_constraints", "interaction_constraints"}
    known |= {"quantile_alpha", "huber_slope", "tweedie_variance_power"}
    known |= {"aft_loss_distribution_scale"}
    for part in learner["objective"].values():
        if isinstance(part, dict):  # Poisson's own `max_delta_step` is also ours
            texts |= {name: text for name, text in part.items() if name != "max_delta_step"}
    found = {name: _value_of(text) for name, text in texts.items() if name in known and text}
    found["random_state"] = int(learner["generic_param"]["seed"])
    found["booster"] = learner["gradient_booster"]["name"]
    return found | {"objective": learner["objective"]["name"]}


def translate(*sources: dict[str, Any], role: str, classes: Sequence[Any]) -> Translation:
    """Our parameters for theirs. A later source's values replace an earlier one's."""
    theirs: dict[str, Any] = dict(_DEFAULTS)
    for given in sources:
        theirs |= {_ALIASES.get(k, k): v for k, v in given.items() if v is not None}
    if theirs.get("missing") != theirs.get("missing"):  # NaN
        del theirs["missing"]
    found = Translation("XGBoost", {k: v for k, v in theirs.items() if k not in _IGNORED}, role)
    theirs, ours = found.theirs, found.ours
    _objective(found)
    found.rename(_RENAMED)
    found.common(_listed)
    found.limit("max_leaves", "max_leaf_nodes")
    ours["min_samples_leaf"] = 1
    policy = theirs.pop("grow_policy", "depthwise")
    if policy == "depthwise" and ours["max_leaf_nodes"]:  # we spend the leaves on the best splits
        theirs["grow_policy"] = policy
    ours["max_bins"] = min(max(int(theirs.pop("max_bin", 256)), 3), 2**16)
    found.stopping("early_stopping_rounds")
    found.metric("eval_metric", _SCORERS, position=-1)
    found.positive_weight(classes)
    if "c" in (types := theirs.pop("feature_types", ())):
        ours["categorical_features"] = [each == "c" for each in types]
    found.drop_neutral(_NEUTRAL)
    return found


def _objective(found: Translation) -> None:
    theirs, ours, loss = found.theirs, found.ours, found.objective(OBJECTIVES)
    if loss == "quantile":
        quantiles = np.ravel(theirs.pop("quantile_alpha", 0.5)).tolist()
        ours["quantile"] = quantiles if len(quantiles) > 1 else quantiles[0]
    elif loss == "huber":
        ours["delta"] = float(theirs.pop("huber_slope", 1.0))
    elif loss == "tweedie":
        ours["power"] = float(theirs.pop("tweedie_variance_power", 1.5))
    elif loss == "aft":
        ours["scale"] = float(theirs.pop("aft_loss_distribution_scale", 1.0))


def _value_of(text: str) -> Any:
    """A configuration holds everything as text, and 0.3 as the float32 0.300000012."""
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    return float(str(np.float32(value))) if isinstance(value, float) else value


def _listed(constraints: Any) -> Any:
    """Constraints, which XGBoost also takes as text."""
    constraints = _value_of(constraints) if isinstance(constraints, str) else constraints
    if isinstance(constraints, dict):
        return constraints
    return [constraints] if isinstance(constraints, int) else list(constraints)
