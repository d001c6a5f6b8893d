"""XGBoost's models, read from its JSON dump."""

import json
import math
import os
import warnings
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from gputrees.converters import columns
from gputrees.converters.estimators import ParsedModel, Translation, fill, fitted_role, refusal
from gputrees.converters.trees import Leaf, Split, Tree, scaled
from gputrees.converters.xgboost_parameters import OBJECTIVES, configured, translate
from gputrees.data.columns import Column
from gputrees.data.schema import Schema, column_label
from gputrees.optional import require

_LIBRARY = "XGBoost"
_NO_CHILD = -1
_FLOAT32_END = 2.0**128  # where the next float32 after the largest would be


def from_xgboost(
    model: Any, X: Any = None, *, missing: float | None = None, has_offset: bool = False
) -> Any:
    """An XGBoost model as one of our boosters, which predicts the same for the same tables.

    Whatever cannot be matched raises a ValueError. Parameters that have no equivalent are listed
    in one warning.

    Parameters
    ----------
    model : estimator, Booster or path
        A fitted model, or the file of its `save_model`. An unfitted estimator gives an unfitted
        one of ours, with the equivalent parameters.
    X : table, default=None
        Rows of the training table. It is needed only for the categories of a frame, if the model
        does not store them, as none does from before XGBoost 3.1.
    missing : float, default=None
        The number that stands for a missing value. An estimator knows it, but a `Booster` or a
        file does not.
    has_offset : bool, default=False
        Whether it was trained with a `base_margin`, which no model records. The result then takes
        the same values as `offset`, and refuses to predict without them.
    """
    xgboost = require("xgboost", extra="xgboost")
    wrapper = model if isinstance(model, xgboost.XGBModel) else None
    if wrapper is not None and not wrapper.__sklearn_is_fitted__():
        return _translation_of_unfitted(xgboost, wrapper).estimator(is_fitted=False)

    booster, wrapper_role = _booster_of(xgboost, model)
    learner = json.loads(booster.save_raw("json"))["learner"]
    role = fitted_role(_LIBRARY, learner["objective"]["name"], OBJECTIVES, wrapper_role)
    _check(learner)
    stops_at_best = wrapper_role is not None and booster.attr("best_iteration") is not None
    trees = _trees(learner, booster.best_iteration + 1 if stops_at_best else None)
    schema = _schema(
        learner, trees, X, getattr(wrapper, "missing", None) if missing is None else missing
    )
    has_outputs = int(learner["learner_model_param"].get("num_target", 1)) > 1
    base = _base_scores(xgboost, booster)
    if has_offset:  # a margin replaces the base scores
        base = np.zeros(len(base))
    parsed = ParsedModel(schema, trees, base, has_outputs=has_outputs, has_offset=has_offset)

    held = dict.fromkeys(("missing", "base_score", "feature_types"))  # by `parsed`
    given = {} if wrapper is None else wrapper.get_params() | held
    classes = () if has_outputs else range(max(len(parsed.base), 2))
    found = translate(
        configured(json.loads(booster.save_config())), given, role=role, classes=classes
    )
    if isinstance(directions := found.ours.get("monotonic_cst"), list):
        directions += [0] * (len(schema) - len(directions))
    estimator = found.estimator(is_fitted=True)
    if role == "survival model":
        return _fill_survival(estimator, parsed)
    return fill(estimator, parsed, _LIBRARY)


def _role_of(xgboost: Any, wrapper: Any) -> str:
    if isinstance(wrapper, xgboost.XGBRanker):
        return "ranker"
    return "classifier" if isinstance(wrapper, xgboost.XGBClassifier) else "regressor"


def _translation_of_unfitted(xgboost: Any, wrapper: Any) -> Translation:
    role = _role_of(xgboost, wrapper)
    if isinstance(wrapper, xgboost.XGBRFClassifier | xgboost.XGBRFRegressor):
        forest = f"gputrees.RandomForest{role.title()}"
        raise refusal(_LIBRARY, f"it is an unfitted random forest. Use {forest}.")
    if role == "regressor":  # which is also XGBoost's estimator for survival
        own_role, _ = OBJECTIVES.get(wrapper.objective, (role, None))
        role = role if own_role == "classifier" else own_role
    found = translate(wrapper.get_params(), role=role, classes=(0, 1))
    if role in ("classifier", "regressor") and wrapper.multi_strategy == "multi_output_tree":
        del found.theirs["multi_strategy"]
        found.ours["shared_trees"] = True
    return found


def _fill_survival(estimator: Any, parsed: ParsedModel) -> Any:
    """Our survival model predicts a risk, where XGBoost's gives a hazard ratio or a time."""
    is_cox = estimator.loss == "cox"
    if not is_cox:
        parsed = replace(
            parsed, trees=[scaled(t, -1) for t in parsed.trees], base=0.0 - parsed.base
        )
    fill(estimator, parsed, _LIBRARY)
    estimator.event_times_, estimator.log_baseline_hazard_ = np.zeros(0), np.zeros(0)
    estimator.location_, estimator.scale_ = (None, None) if is_cox else (0.0, estimator.scale)
    warnings.warn(
        "The converted model predicts a risk. XGBoost's own prediction is "
        + ("exp(risk), a hazard ratio." if is_cox else "exp(-risk), a time."),
        UserWarning,
        stacklevel=3,
    )
    return estimator


def _booster_of(xgboost: Any, model: Any) -> tuple[Any, str | None]:
    """The booster, and the kind of scikit-learn estimator that holds it or saved it, if any."""
    if isinstance(model, xgboost.XGBModel):
        return model.get_booster(), _role_of(xgboost, model)
    if isinstance(model, xgboost.Booster):
        return model, None
    if not isinstance(model, str | os.PathLike):
        raise TypeError(
            "from_xgboost takes one of XGBoost's estimators, a Booster or the path of a model, "
            f"not {type(model).__name__}."
        )
    content = bytearray(Path(model).read_bytes())  # XGBoost would go by the file's extension
    advice = f"XGBoost cannot read {model}. It must be a file that its `save_model` wrote."
    if not content:  # on which XGBoost aborts the process
        raise ValueError(advice)
    try:
        booster = xgboost.Booster(model_file=content)
    except ValueError as error:
        raise ValueError(advice) from error
    saver = booster.attr("scikit_learn")
    return booster, saver and json.loads(saver).get("_estimator_type", "estimator")


def _check(learner: dict[str, Any]) -> None:
    if learner["gradient_booster"]["name"] == "gblinear":
        raise refusal(_LIBRARY, "booster='gblinear' is a linear model, which has no trees.")
    if not _stored_trees(learner)["trees"]:
        raise refusal(_LIBRARY, "it has no trees.")
    noise = learner["objective"].get("aft_loss_param", {}).get("aft_loss_distribution", "normal")
    if noise != "normal":
        raise refusal(_LIBRARY, f"aft_loss_distribution is {noise!r}, and ours is always normal.")


def _base_scores(xgboost: Any, booster: Any) -> np.ndarray:
    """What the trees are added to. The scale of `base_score` varies by objective and by version."""
    row = sparse.csr_matrix((1, booster.num_features()))
    options = {"output_margin": True, "iteration_range": (0, 1), "validate_features": False}
    with_base = booster.predict(xgboost.DMatrix(row), **options).ravel()
    from_zero = xgboost.DMatrix(row, base_margin=np.zeros((1, len(with_base))))
    return with_base.astype(np.float64) - booster.predict(from_zero, **options).ravel()


def _stored_trees(learner: dict[str, Any]) -> dict[str, Any]:
    booster = learner["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def _trees(learner: dict[str, Any], n_rounds: int | None) -> list[Tree]:
    """The trees of the first rounds, or of all. Each of a round's parallel trees is a round."""
    model = _stored_trees(learner)
    starts = model["iteration_indptr"]
    end = starts[min(n_rounds, len(starts) - 1)] if n_rounds else None
    weights = learner["gradient_booster"].get("weight_drop") or model.get("weight_drop")  # dart's
    by_group: dict[int, list[Tree]] = {}
    for number, group in enumerate(model["tree_info"][:end]):
        stored = model["trees"][number]
        for output, values in enumerate(_leaf_values(stored).T):
            tree = _tree(stored, (values * (weights[number] if weights else 1.0)).tolist())
            by_group.setdefault(group + output, []).append(tree)
    rounds = zip(*(by_group[group] for group in sorted(by_group)), strict=True)
    return [tree for trees in rounds for tree in trees]


def _leaf_values(stored: dict[str, Any]) -> np.ndarray:
    """float64 (nodes, outputs), void at splits. A tree of several outputs becomes one for each."""
    width = int(stored["tree_param"]["size_leaf_vector"])
    if width <= 1:
        return np.array(stored["split_conditions"], np.float32).astype(np.float64)[:, None]
    if "leaf_weights" not in stored:
        raise refusal(_LIBRARY, "its trees of several outputs need XGBoost 3.2 or later.")
    values = np.array(stored["leaf_weights"], np.float32).astype(np.float64).reshape(-1, width)
    return values.take(stored["right_children"], axis=0, mode="clip")  # which numbers the leaves


def _tree(stored: dict[str, Any], values: list[float]) -> Tree:
    thresholds = _largest_below(np.array(stored["split_conditions"], np.float32)).tolist()
    spans = zip(stored["categories_segments"], stored["categories_sizes"], strict=True)
    subsets = [stored["categories"][start : start + size] for start, size in spans]
    codes_of = dict(zip(stored["categories_nodes"], subsets, strict=True))
    tree: Tree = []
    pending = [0]
    while pending:
        node = pending.pop()
        left, right = stored["left_children"][node], stored["right_children"][node]
        if left == _NO_CHILD:
            tree.append(Leaf(values[node], stored["sum_hessian"][node]))
            continue
        codes, missing_left = codes_of.get(node), bool(stored["default_left"][node])
        if codes is not None:  # XGBoost sends the listed codes right
            left, right, missing_left = right, left, not missing_left
        feature, gain = stored["split_indices"][node], stored["loss_changes"][node]
        tree.append(Split(feature, thresholds[node], codes, missing_left, gain))
        pending += [right, left]
    return tree


@np.errstate(over="ignore", invalid="ignore")
def _largest_below(bounds: np.ndarray) -> np.ndarray:
    """The largest float64 that is still below each float32 once it is rounded to float32.

    XGBoost rounds a value and tests with <. We keep it as it is, and test with ≤.
    """
    neighbours = np.array([np.nextafter(bounds, -np.inf), bounds], np.float64)
    halfway = np.clip(neighbours, -_FLOAT32_END, _FLOAT32_END).mean(axis=0)
    return np.where(halfway.astype(np.float32) < bounds, halfway, np.nextafter(halfway, -np.inf))


def _schema(learner: dict[str, Any], trees: list[Tree], X: Any, missing: float | None) -> Schema:
    n_features = int(learner["learner_model_param"]["num_feature"])
    names, table = tuple(learner.get("feature_names", ())) or None, None
    if X is not None:
        table = columns.TrainingTable(X, n_features)
        table.check_names(names, _stored_name)
        names = table.names or names
    types, tested = learner.get("feature_types") or [""] * n_features, columns.tested_codes(trees)
    encodings = _stored_trees(learner).get("cats", {}).get("enc") or [{}] * n_features

    found = [Column()] * n_features
    for index in range(n_features):
        if types[index] != "c" and index not in tested:
            continue
        label = column_label(names, index)
        given = None if table is None else table.categories(index)
        categories = _categories(encodings[index], given, label)
        if categories is None:
            found[index] = columns.coded_column(tested.get(index, ()), table, index)
        else:
            found[index] = columns.named_column(categories, label, ordered=False)
    if missing is not None and not math.isnan(missing):
        found = [columns.with_missing_range(each, *_rounding_to(missing)) for each in found]
    return Schema(tuple(found), names, is_float32=False, absent_is_missing=True)


def _stored_name(name: Any) -> str:
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _categories(encoding: dict[str, Any], given: list[Any] | None, label: str) -> list[Any] | None:
    """A column's categories as the model stores them, or else as the user's frame has them."""
    values, offsets = encoding.get("values", []), encoding.get("offsets")
    if not values and not offsets:
        return given
    if offsets is None:
        return values
    text = bytes(value % 256 for value in values)
    if text.isascii():
        return [text[start:end].decode() for start, end in pairwise(offsets)]
    # XGBoost counts a pandas category's characters, but stores that many bytes of UTF-8.
    joined = "".join(map(str, given or ())).encode()
    if given is None or len(given) != len(offsets) - 1 or not joined.startswith(text):
        raise refusal(
            _LIBRARY,
            f"column {label} has categories that are not ASCII, which XGBoost does not store "
            "whole. Pass rows of the training frame as X, with its categories in their order.",
        )
    return given


@np.errstate(over="ignore")
def _rounding_to(number: float) -> tuple[float, float]:
    """The least and the largest float64 that equal `number` as float32."""
    low, high = _largest_below(np.array([number, -number], np.float32)).tolist()
    return (
        -math.inf if number == -math.inf else math.nextafter(low, math.inf),
        math.inf if number == math.inf else -math.nextafter(high, math.inf),
    )
