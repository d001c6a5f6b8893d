"""`gputrees fit`."""

from argparse import Namespace
from typing import Any

import numpy as np

import gputrees
from gputrees.cli.output import check_output
from gputrees.data.advice import warn_if_misread
from gputrees.data.files import Files, Selection, read_batches

_FAMILIES = {"auto": "AutoTrees", "booster": "HistGradientBoosting", "forest": "RandomForest"}
_MOST_CLASSES = 20  # more distinct whole numbers than this are taken for values
_SEEN_LABELS = 1000  # enough to judge a target by
_LEADING_COLUMNS = 10


def fit(options: Namespace) -> None:
    """Choose an estimator, fit it, save it, and say how good it is."""
    check_output(options.output, options.data)
    files = Files(options.data, drop=options.drop, **dict(options.csv))
    task, reason = _choose_task(files, options.target, options.task)
    kind = "Classifier" if task == "classification" else "Regressor"
    model = getattr(gputrees, _FAMILIES[options.model] + kind)(random_state=0, verbose=1)
    model.set_params(**(settings := dict(options.set)))
    adds_oob_score = getattr(model, "bootstrap", False) and "oob_score" not in settings
    if adds_oob_score:
        model.oob_score = True

    print(f"Fitting {type(model).__name__} for {task}, {reason}.", flush=True)
    model.fit(files, options.target, options.weight)
    if adds_oob_score:  # the file needs no prediction for each training row
        for name in ("oob_prediction_", "oob_decision_function_"):
            vars(model).pop(name, None)
    model.save(options.output)
    print(f"Saved {options.output}.", *_scores(model), "Leading columns:", sep="\n")
    shares = model.feature_importances_
    for column in np.argsort(-shares, kind="stable")[:_LEADING_COLUMNS]:
        print(f"  {shares[column]:6.1%}  {model.feature_names_in_[column]}")


def _choose_task(files: Files, target: str, asked: str | None) -> tuple[str, str]:
    """The task, and why. It also has `files` keep labels such as yes and no as they are spelled."""
    labels = _some_labels(files, target)
    if labels == {False, True} and isinstance(min(labels), bool) and asked != "regression":
        spelled = _some_labels(files, target, as_text=True)
        if len(spelled) == 2 and "true" not in {str(label).lower() for label in spelled}:
            files.options["dtype"] = {target: "VARCHAR"} | files.options.get("dtype", {})
            labels = spelled
    if is_text := any(isinstance(label, str) for label in labels):
        warn_if_misread(repr(target), sorted(map(str, labels)), len(labels) * _SEEN_LABELS)
    if asked:
        return asked, "as --task asks"
    are_whole = all(isinstance(each, int | float) and each % 1 == 0 for each in labels)
    if is_text or (are_whole and len(labels) <= _MOST_CLASSES):
        task, held = "classification", f"{len(labels):,} classes"
        held = held if len(labels) < _SEEN_LABELS else "text"
    else:
        task, held = "regression", "values"
    return task, f"since {target!r} holds {held} (--task overrides this)"


def _some_labels(files: Files, target: str, *, as_text: bool = False) -> set[Any]:
    """The target's distinct values, or many of them."""
    labels: set[Any] = set()
    for _, batch in read_batches(files, Selection([target], False, [target] * as_text)):
        labels.update(batch[target].drop_null().unique().to_pylist())
        if len(labels) >= _SEEN_LABELS:
            break
    return labels


def _scores(model: Any) -> list[str]:
    """What the fit measured on rows that the trees had not learnt from."""
    own = "accuracy" if hasattr(model, "classes_") else "r2"
    if hasattr(model, "cv_score_"):
        return [f"Cross-validated {model._scoring_name}: {model.cv_score_:.4f}"]
    if hasattr(model, "oob_score_"):
        return [f"Out-of-bag {own}: {model.oob_score_:.4f}"]
    curves = getattr(model, "history_", {}).get("validation", {})
    return [
        f"Validation {name} after {model.n_iter_} rounds: {curve[model.n_iter_ - 1]:.4f}"
        for name, curve in curves.items()
        if model.n_iter_
    ] or ["No rows were held out, so there is no score. Use `gputrees evaluate` on other rows."]
