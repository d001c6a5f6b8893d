"""LightGBM's models, read from its JSON dump."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gputrees.converters import columns
from gputrees.converters.estimators import ParsedModel, fill, fitted_role, refusal
from gputrees.converters.lightgbm_parameters import OBJECTIVES, configured, translate
from gputrees.converters.trees import Leaf, Split, Tree, scaled
from gputrees.data.columns import Column
from gputrees.data.schema import Schema, column_label, underscored
from gputrees.optional import require

_LIBRARY = "LightGBM"
_ZERO = float(np.float32(1e-35))  # LightGBM takes anything up to this size for zero
_INFINITY = 1e300  # as a dump spells it


def from_lightgbm(model: Any, X: Any = None, *, has_offset: bool = False) -> Any:
    """A LightGBM model as one of our boosters, which predicts the same for the same tables.

    Whatever cannot be matched raises a ValueError. Parameters that have no equivalent are listed
    in one warning.

    Parameters
    ----------
    model : estimator, Booster or path
        A fitted model, or the file of its `save_model`. An unfitted estimator gives an unfitted
        one of ours, with the equivalent parameters.
    X : table, default=None
        Rows of the training table. It gives the columns their own names, where LightGBM has put
        underscores for spaces. It is needed only if the model leaves in doubt which of a frame's
        columns were categorical.
    has_offset : bool, default=False
        Whether it was trained with an `init_score`, which no model records. The result then adds
        the same values as `offset`, and refuses to predict without them.
    """
    lightgbm = require("lightgbm", extra="lightgbm")
    wrapper = model if isinstance(model, lightgbm.LGBMModel) else None
    wrapper_role = None if wrapper is None else _role_of(lightgbm, wrapper)
    if wrapper is not None and wrapper_role and not wrapper.__sklearn_is_fitted__():
        found = translate(wrapper.get_params(), role=wrapper_role, classes=(0, 1))
        if found.theirs.get("boosting_type") in ("rf", "random_forest") and found.role != "ranker":
            forest = f"gputrees.RandomForest{found.role.title()}"
            raise refusal(_LIBRARY, f"it is an unfitted random forest. Use {forest}.")
        return found.estimator(is_fitted=False)

    booster = _reloaded(lightgbm, model)
    dump = booster.dump_model()
    objective, *settings = dump.get("objective", "custom").split()
    role = fitted_role(_LIBRARY, objective, OBJECTIVES, wrapper_role)
    zero_is_missing: dict[int, bool] = {}
    trees = _trees(dump, settings, zero_is_missing)
    schema = _schema(dump, booster.params, trees, X, zero_is_missing)
    n_scores, of_classes = dump["num_tree_per_iteration"], role == "classifier"
    labels = np.array(wrapper.classes_) if wrapper is not None and of_classes else None
    has_outputs = n_scores > 1 and not of_classes
    parsed = ParsedModel(schema, trees, np.zeros(n_scores), labels, has_outputs, has_offset)

    given = configured(booster.params) | {"objective": objective}
    given |= {name: getattr(wrapper, name, None) for name in ("class_weight", "n_jobs")}
    if wrapper is not None and callable(wrapper.objective):
        given["objective"] = wrapper.objective
    classes = range(max(n_scores, 2)) if labels is None else labels.tolist()
    estimator = translate(given, role=role, classes=classes).estimator(is_fitted=True)
    return fill(estimator, parsed, _LIBRARY)


def _role_of(lightgbm: Any, wrapper: Any) -> str:
    if isinstance(wrapper, lightgbm.LGBMRanker):
        return "ranker"
    return "classifier" if isinstance(wrapper, lightgbm.LGBMClassifier) else "regressor"


def _reloaded(lightgbm: Any, model: Any) -> Any:
    """The booster as its file has it: up to its best round, with parameters by their main names."""
    if isinstance(model, lightgbm.LGBMModel):
        model = model.booster_
    if isinstance(model, lightgbm.Booster):
        return lightgbm.Booster(model_str=model.model_to_string())
    if not isinstance(model, str | os.PathLike):
        raise TypeError(
            "from_lightgbm takes one of LightGBM's estimators, a Booster or the path of a model, "
            f"not {type(model).__name__}."
        )
    content = Path(model).read_bytes()
    advice = f"LightGBM cannot read {model}. It must be a whole file that its `save_model` wrote."
    # LightGBM crashes on a file that is cut short among its trees, or among its parameters.
    is_whole = (b"\nparameters:" in content) == (b"\nend of parameters" in content)
    if b"\nend of trees" not in content or not is_whole or not content.startswith(b"tree"):
        raise ValueError(advice)
    try:
        return lightgbm.Booster(model_str=content.decode().replace("\r\n", "\n"))
    except (lightgbm.basic.LightGBMError, ValueError) as error:
        raise ValueError(advice) from error


def _trees(
    dump: dict[str, Any], settings: list[str], zero_is_missing: dict[int, bool]
) -> list[Tree]:
    """The trees, scaled as the objective's `settings` ask, so that their sum enters our link."""
    if "sqrt" in settings:
        raise refusal(_LIBRARY, "reg_sqrt=True squares the scores, which no estimator here does.")
    trees = [_tree(each["tree_structure"], zero_is_missing) for each in dump["tree_info"]]
    if not trees:
        raise refusal(_LIBRARY, "it has no trees.")
    factor = float(dict(each.split(":") for each in settings).get("sigmoid", 1))
    if dump["average_output"]:  # a random forest
        factor /= len(trees) // dump["num_tree_per_iteration"]
    return [scaled(tree, factor) for tree in trees]


def _tree(root: dict[str, Any], zero_is_missing: dict[int, bool]) -> Tree:
    """One tree. It notes in `zero_is_missing` how it treats the zeros of each numeric column."""
    tree: Tree = []
    pending = [root]
    while pending:
        node = pending.pop()
        if "leaf_const" in node or "leaf_coeff" in node:
            raise refusal(_LIBRARY, "linear_tree=True gives it linear leaves, and ours are flat.")
        if "leaf_value" in node:
            tree.append(Leaf(node["leaf_value"], node.get("leaf_count", 1)))
            continue
        pending += [node["right_child"], node["left_child"]]
        feature, gain = node["split_feature"], node["split_gain"]
        if node["decision_type"] == "==":  # NaN goes right, with every code that is not listed
            codes = [int(code) for code in str(node["threshold"]).split("||") if code]
            tree.append(Split(feature, 0.0, codes, False, gain))
            continue
        threshold, missing_type = node["threshold"], node["missing_type"]
        if abs(threshold) >= _INFINITY:
            threshold = math.copysign(math.inf, threshold)
        # A column that had no missing value in training reads a later one as zero.
        missing_left = threshold >= 0 if missing_type == "None" else node["default_left"]
        tree.append(Split(feature, threshold, None, missing_left, gain))
        if missing_type != "None":
            is_zero = missing_type == "Zero"
            if zero_is_missing.setdefault(feature, is_zero) != is_zero:
                raise refusal(_LIBRARY, "only some of its trees have zero_as_missing=True.")
    return tree


def _schema(
    dump: dict[str, Any],
    parameters: dict[str, Any],
    trees: list[Tree],
    X: Any,
    zero_is_missing: dict[int, bool],
) -> Schema:
    stored = tuple(dump["feature_names"])
    is_unnamed = stored == tuple(f"Column_{index}" for index in range(len(stored)))
    names, table = None if is_unnamed else stored, None
    if X is not None:
        table = columns.TrainingTable(X, len(stored))
        table.check_names(names, lambda name: underscored(str(name)))
        names = table.names or names
    ranges = [dump["feature_infos"].get(name, {}) for name in stored]
    codes = columns.tested_codes(trees)
    for index, known in enumerate(ranges):
        if known.get("values") or index in parameters.get("categorical_feature", ()):
            codes.setdefault(index, set()).update(known.get("values", ()))
    categories = _frame_categories(dump["pandas_categorical"] or [], ranges, sorted(codes), table)

    found = [Column()] * len(stored)
    for index in range(len(stored)):
        if index in categories:
            label = column_label(names, index)
            found[index] = columns.named_column(
                categories[index], label, ordered=index not in codes
            )
        elif index in codes:
            found[index] = columns.coded_column(codes[index], table, index)
        if zero_is_missing.get(index):
            found[index] = columns.with_missing_range(found[index], -_ZERO, _ZERO)
    return Schema(tuple(found), names, is_float32=False, is_underscored=table is None)


def _frame_categories(
    lists: list[list[Any]],
    ranges: list[dict[str, Any]],
    marked: list[int],
    table: columns.TrainingTable | None,
) -> dict[int, list[Any]]:
    """The categories of each column that was a pandas categorical.

    LightGBM stores their lists in order, but not whose they are. It splits most such columns into
    subsets, but an ordered one by a threshold, and it can be told to split plain numbers so.
    """
    if not lists:
        return {}
    if table is not None:
        owners = [index for index in range(len(ranges)) if table.categories(index) is not None]
        if len(owners) != len(lists):
            raise ValueError(
                f"X has {len(owners)} categorical columns, but the training frame had {len(lists)}."
            )
        return dict(zip(owners, lists, strict=True))

    def may_own(index: int, categories: list[Any]) -> bool:
        low, high = ranges[index].get("min_value", 0), ranges[index].get("max_value", -1)
        least = -1 if index in marked else 0
        return least <= low and high < len(categories) and low % 1 == high % 1 == 0

    for candidates in (marked, range(len(ranges))):
        first = _earliest(candidates, lists, may_own)
        last = _earliest(candidates[::-1], lists[::-1], may_own)[::-1]
        if len(first) == len(lists) and first == last:
            return dict(zip(first, lists, strict=True))
    raise refusal(
        _LIBRARY,
        "it does not store which columns of its training frame were categorical, and several "
        "could have been. Pass some rows of that frame as X.",
    )


def _earliest(
    candidates: Sequence[int], lists: list[list[Any]], may_own: Callable[[int, list[Any]], bool]
) -> list[int]:
    """Give each list in turn to the next candidate that may own it."""
    owners: list[int] = []
    for index in candidates:
        if len(owners) < len(lists) and may_own(index, lists[len(owners)]):
            owners.append(index)
    return owners
