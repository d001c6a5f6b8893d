"""Partial dependence, on the table that a model was trained on."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from gputrees.backends.protocol import Backend
from gputrees.data.labels import read_weights
from gputrees.data.schema import marked_columns
from gputrees.data.table import Table
from gputrees.estimators.parameters import Option, check_parameters, count, words
from gputrees.estimators.predictor import Predictor
from gputrees.explain.dependence import dependence, grid_of
from gputrees.explain.dependence_plots import draw_dependence
from gputrees.explain.display import as_given, as_text
from gputrees.explain.wording import described
from gputrees.model.record import Model


def _are_percentiles(pair: Any) -> bool:
    return np.shape(pair) == (2,) and bool(0 <= pair[0] < pair[1] <= 1)


_OPTIONS = {
    "kind": (words("average", "individual", "both"),),
    "grid_resolution": (count(2),),
    "percentiles": (Option("two rising numbers in [0, 1]", _are_percentiles),),
    "response_method": (words("auto", "predict_proba", "decision_function"),),
}


def partial_dependence(
    model: Any,
    X: Any,
    features: Any,
    *,
    kind: str = "average",
    grid_resolution: int = 100,
    percentiles: tuple[float, float] = (0.05, 0.95),
    response_method: str = "auto",
    sample_weight: Any = None,
) -> Bunch:
    """How a model's answer depends on one feature, or on a pair, with the others as they are.

    Each row of `X` is predicted with the features set to each point of a grid, on the model's
    backend. `X` is any table that `predict` takes.

    Parameters
    ----------
    model : a fitted estimator made of gputrees' trees
    X : table
        The rows to average over. They also decide the grid.
    features : a column's name or index, or a pair of them
    kind : {"average", "individual", "both"}, default="average"
        Whether to return the mean over the rows, each row's own curve, or both.
    grid_resolution : int, default=100
        The most values for a feature. One with fewer distinct values gets them all, and one with
        more categories gets the most common. A feature with gaps gets a missing value as well.
    percentiles : pair of floats, default=(0.05, 0.95)
        Where the grid of a numeric or date feature starts and ends.
    response_method : {"auto", "predict_proba", "decision_function"}, default="auto"
        What to average for a classifier. "auto" means probabilities.
    sample_weight : array of shape (rows,) or None, default=None
        The rows' weights in the mean.

    Returns
    -------
    Bunch of `grid_values`, a list with an array for each feature, in the column's own terms;
    `feature_names`; `average`, of shape (outputs, *grid sizes); and `individual`, of shape
    (outputs, rows, *grid sizes). A classifier's outputs are its classes, or only the second of
    two. If it has several targets, they are all the classes of each target in turn. An isolation
    forest's one output is the anomaly score, which is minus `score_samples`.
    """
    if not isinstance(model, Predictor) or not hasattr(model, "fingerprint"):
        raise TypeError(f"Expected an estimator made of gputrees' trees, not {described(model)}.")
    settings = kind, grid_resolution, percentiles, response_method
    check_parameters(dict(zip(_OPTIONS, settings, strict=True)), _OPTIONS, "partial_dependence")
    if response_method != "auto" and not hasattr(model, response_method):
        raise ValueError(f"{type(model).__name__} has no {response_method} method.")

    def compute(backend: Backend, record: Model, table: Table) -> Bunch:
        schema, chosen = record.schema, _chosen_features(record, features)
        grids = {
            at: grid_of(schema.columns[at], table.column(at), grid_resolution, percentiles)
            for at in chosen
        }
        weights = read_weights(sample_weight, len(table), backend.asarray)
        keeps_rows = kind != "average"
        average, individual = dependence(
            backend, record, table, grids, response_method, weights, keeps_rows
        )
        return Bunch(
            grid_values=[as_given(schema.columns[at], grid) for at, grid in grids.items()],
            feature_names=[schema.labels[feature] for feature in chosen],
            **({} if kind == "individual" else {"average": average}),
            **({"individual": individual} if keeps_rows else {}),
        )

    return model._ask(compute, X)


def plot_partial_dependence(
    model: Any,
    X: Any,
    features: Any,
    *,
    kind: str = "average",
    target: Any = None,
    subsample: int | None = 200,
    ax: Any = None,
    **settings: Any,
) -> Any:
    """Draw `partial_dependence`, and return the axes.

    One feature gives a line, or bars if it is categorical. A pair gives a heat map.

    Parameters
    ----------
    model, X, features, kind
        As in `partial_dependence`, which also takes any other keywords. Single rows' curves can
        be drawn for one feature only.
    target : a class, an output's number, a tuple of an output's number and a class, or None
        Which to draw, where there are more than two classes or several outputs. Of two classes,
        the default is the second.
    subsample : int or None, default=200
        The most rows to draw curves for, evenly spaced through `X`. The mean is of all the rows.
    ax : matplotlib axes or None, default=None
        Where to draw. None makes a new figure.
    """
    is_pair = not isinstance(features, str | Integral) and len(features) == 2
    if is_pair and kind != "average":
        raise ValueError("Single rows' curves can be drawn for one feature, and not for a pair.")
    settings = {"grid_resolution": 25} | settings if is_pair else settings
    found = partial_dependence(model, X, features, kind=kind, **settings)
    n_outputs = len(found.get("average", found.get("individual")))
    outputs = _output_names(model, n_outputs)
    if target is None and n_outputs == 1:
        target = list(outputs)[-1]
    if target not in list(outputs):
        raise ValueError(f"target must be one of {list(outputs)}, not {target!r}.")

    def chosen(key: str) -> np.ndarray | None:
        if key not in found:
            return None
        values = found[key]
        if len(values) < len(outputs):  # the first of two classes mirrors the second
            is_margin = settings.get("response_method") == "decision_function"
            values = [-values[0] if is_margin else 1.0 - values[0], values[0]]
        return values[list(outputs).index(target)]

    average, curves, title = chosen("average"), chosen("individual"), outputs[target]
    if curves is not None and subsample is not None and subsample < len(curves):
        curves = curves[np.linspace(0, len(curves) - 1, subsample).astype(int)]
    return draw_dependence(found.grid_values, found.feature_names, average, curves, title, ax)


def _chosen_features(model: Model, features: Any) -> list[int]:
    marks = [features] if isinstance(features, str | Integral) else list(features)
    names, n_columns = model.schema.labels, len(model.schema)
    chosen = [min(marked_columns([mark], names, n_columns, "features")) for mark in marks]
    if len(set(chosen)) != len(chosen) or len(chosen) not in (1, 2):
        raise ValueError(f"features must be one column or two different ones, not {features!r}.")
    return chosen


def _output_names(model: Any, n_outputs: int) -> dict[Any, str]:
    """Each `target` that can be drawn, in order, and what to call it."""
    classes = getattr(model, "classes_", None)
    if classes is None:
        return {n: f"output {n}" if n_outputs > 1 else "prediction" for n in range(n_outputs)}
    is_single = isinstance(classes, np.ndarray) and classes.ndim == 1
    return {
        label if is_single else (n, label): f"class {text}" + f" of output {n}" * (not is_single)
        for n, own in enumerate([classes] if is_single else classes)
        for label, text in zip(own.tolist(), as_text(own), strict=True)
    }
