"""Pictures of a tree, of importances and of learning, drawn with matplotlib."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gputrees.data.schema import default_names
from gputrees.explain.wording import OR_MISSING, TreeWording, check_count, chosen_names, described
from gputrees.optional import require

AS_TEXT = {"parse_math": False, "usetex": False}  # so that "$" in a name is only a dollar sign
_LINE_CHARACTERS = 26
_FONT_POINTS = 10
_SMALLEST_FONT_POINTS = 1  # FreeType's limit
_MARGIN = (2.0, 4.0)  # around a box's text, across and down, in font sizes
_LARGEST_FIGURE_INCHES = 60
_POINTS_PER_INCH = 72


def plot_tree(
    decision_tree: Any,
    *,
    max_depth: int | None = 3,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = False,
    precision: int = 3,
    ax: Any = None,
    fontsize: float | None = None,
) -> list[Any]:
    """Draw a tree, and return its boxes. Rows that meet a box's condition go left.

    The parameters are scikit-learn's, but `max_depth` is 3 unless None asks for the whole tree.
    The text shrinks to fit `ax` or the current figure; with neither, a new figure fits the text.
    """
    tree = TreeWording(decision_tree, max_depth, feature_names, class_names, precision)
    pyplot = require("matplotlib.pyplot", "plot")
    is_new_figure = ax is None and not pyplot.get_fignums()
    if is_new_figure:
        ax = pyplot.figure().add_axes((0, 0, 1, 1))
    ax = pyplot.gca() if ax is None else ax
    ax.clear()
    ax.set_axis_off()

    centres = _centres(tree)
    colors = tree.fill_colors() if filled else dict.fromkeys(tree.shown, "white")
    boxes = {}
    for node in tree.shown:
        lines = tree.box(
            node, label=label, impurity=impurity, node_ids=node_ids, proportion=proportion
        )
        boxes[node] = ax.annotate(
            "\n".join(map(_wrapped, lines)),
            centres[node],
            ha="center",
            va="center",
            fontsize=fontsize or _FONT_POINTS,
            bbox={"boxstyle": "round" if rounded else "square", "facecolor": colors[node]},
            **AS_TEXT,
        )

    n_across, n_down = np.max(list(centres.values()), axis=0) + 1
    ax.set(xlim=(-0.5, n_across - 0.5), ylim=(n_down - 0.5, -0.5))
    needed = _box_inches(ax.figure, list(boxes.values())) * (n_across, n_down)
    if is_new_figure:
        ax.figure.set_size_inches(np.minimum(needed, _LARGEST_FIGURE_INCHES))
    if fontsize is None:
        room = ax.get_window_extent().size / ax.figure.dpi
        fontsize = max(_FONT_POINTS * min(*(room / needed), 1.2), _SMALLEST_FONT_POINTS)
    for node, box in boxes.items():
        box.set_fontsize(fontsize)
        for child, answer in zip(tree.children(node), ("yes", "no"), strict=False):
            _draw_branch(ax, box, boxes[child], answer)
    return list(boxes.values())


def _wrapped(line: str) -> str:
    if len(line) > _LINE_CHARACTERS and line.endswith(OR_MISSING):
        return f"{_wrapped(line.removesuffix(OR_MISSING))}\n{OR_MISSING.strip()}"
    return textwrap.fill(line, _LINE_CHARACTERS, break_long_words=False, break_on_hyphens=False)


def _centres(tree: TreeWording) -> dict[int, tuple[float, float]]:
    """Each box's (column, depth). Ends get a column each, and a split is between its children."""
    ends = (node for node in tree.shown if not tree.children(node))
    column: dict[int, float] = {node: number for number, node in enumerate(ends)}
    for node in reversed(tree.shown):
        if children := tree.children(node):
            column[node] = sum(column[child] for child in children) / 2
    return {node: (column[node], float(tree.nodes.depth[node])) for node in tree.shown}


def _box_inches(figure: Any, boxes: list[Any]) -> np.ndarray:
    """The width and height that the largest box needs, with room for the branches."""
    text = np.max([box.get_window_extent().size for box in boxes], axis=0) / figure.dpi
    return text + np.array(_MARGIN) * boxes[0].get_fontsize() / _POINTS_PER_INCH


def _draw_branch(ax: Any, parent: Any, child: Any, answer: str) -> None:
    """An arrow from the foot of one box to the head of another, with its answer on it."""
    size = parent.get_fontsize()
    gap = 0.3 * size  # matplotlib's padding of a box

    def edge(box: Any, height: float, points: float) -> Any:
        def place(renderer: Any) -> Any:
            extent = box.get_window_extent(renderer)
            shift = points * ax.figure.dpi / _POINTS_PER_INCH
            return extent.translated(extent.width / 2, extent.height * height + shift)

        return place

    head, foot = edge(child, 1, gap), edge(parent, 0, -gap)
    arrow = {"arrowstyle": "->", "color": "0.35", "shrinkA": 0, "shrinkB": 0}
    branch = ax.annotate("", (0, 0), (0, 0), head, foot, arrow, fontsize=size, zorder=1)
    plate = {"facecolor": "white", "edgecolor": "none", "pad": 0.1 * size}
    middle = {"xycoords": branch.arrow_patch, "ha": "center", "va": "center"}
    ax.annotate(answer, (0.5, 0.5), fontsize=0.9 * size, color="0.25", bbox=plate, **middle)


def plot_importances(
    importances: Any, *, feature_names: Any = None, max_features: int | None = 20, ax: Any = None
) -> Any:
    """Draw the `max_features` largest importances as bars, and return the axes.

    `importances` is a fitted model, for its `feature_importances_`; the result of
    `oob_permutation_importance`, whose spread is drawn too; or a number for each feature, which a
    dict or a pandas Series also names.
    """
    spread, names, title = None, None, "importance"
    if hasattr(importances, "fit"):
        values, title = importances.feature_importances_, "share of the fall in impurity"
        names = getattr(importances, "feature_names_in_", None)
    elif isinstance(importances, Mapping) and "importances_mean" in importances:
        values, spread = importances["importances_mean"], importances["importances_std"]
        names = importances.get("feature_names")
        title = "rise in error when shuffled (mean ± standard deviation)"
    elif hasattr(importances, "items"):
        names = [name for name, _ in importances.items()]
        values = np.array([value for _, value in importances.items()], np.float64)
    else:
        values = np.asarray(importances, np.float64)
    if values.ndim != 1:
        raise ValueError(f"importances must be one number a feature, not of shape {values.shape}.")
    if max_features is not None:
        check_count(max_features, "max_features", 1)
    known = default_names(len(values)) if names is None else names
    labels = chosen_names(feature_names, known, "feature_names")

    top = np.argsort(-values, kind="stable")[:max_features][::-1]
    ax = axes_or_new(ax, height=1.0 + 0.25 * len(top))
    errors = None if spread is None else spread[top]
    ax.barh(range(len(top)), values[top], xerr=errors, ecolor="0.25")
    ax.set_yticks(range(len(top)), [labels[feature] for feature in top], **AS_TEXT)
    ax.set(xlabel=title, ylim=(-0.7, len(top) - 0.3))
    return ax


def plot_learning_curve(
    estimator: Any,
    X: Any = None,
    y: Any = None,
    *,
    out_of_bag: bool | None = None,
    metric: str | None = None,
    ax: Any = None,
    **line: Any,
) -> Any:
    """Draw an ensemble's `error_curve` against its number of members, and return the axes.

    On a bootstrapped ensemble's training rows that is the out-of-bag error, and otherwise the
    staged error. With no rows, it draws a gradient booster's `history_`: a line for each set that
    has the `metric`, which by default is the last set's first. Other keywords, such as `label`, go
    to `Axes.plot`.
    """
    if not hasattr(estimator, "error_curve"):
        raise TypeError(f"Expected one of gputrees' ensembles, not {described(estimator)}.")
    if X is None and y is None:
        metric, curves = _recorded_curves(estimator, metric)
        unit = "rounds"
    elif metric is not None:
        raise ValueError("metric chooses from history_, which is drawn only without X and y.")
    else:
        curve = estimator.error_curve(X, y, out_of_bag=out_of_bag)
        curves = {"out-of-bag" if curve.out_of_bag else "staged": curve.errors}
        metric = "error rate" if is_classifier(estimator) else "mean squared error"
        unit = "trees" if hasattr(estimator, "fingerprint") else "members"
    ax = axes_or_new(ax, height=3.6)
    for label, scores in curves.items():
        ax.plot(np.arange(1, len(scores) + 1), scores, **{"label": label} | line)
    ax.set_xlabel(f"number of {unit}")
    ax.set_ylabel(metric, **AS_TEXT)
    ax.xaxis.get_major_locator().set_params(integer=True)
    for text in ax.legend().get_texts():
        text.set(**AS_TEXT)
    return ax


def _recorded_curves(estimator: Any, metric: str | None) -> tuple[str, dict[str, np.ndarray]]:
    """A metric of `history_`, and its scores on each set that has it."""
    check_is_fitted(estimator)
    if not (history := getattr(estimator, "history_", None)):
        raise ValueError(
            "This model has no history_ to draw. Pass X and y, or fit a gradient booster with "
            "eval_set or metrics."
        )
    *_, last = history.values()
    metric = next(iter(last)) if metric is None else metric
    if not (curves := {rows: own[metric] for rows, own in history.items() if metric in own}):
        known = sorted({name for own in history.values() for name in own})
        raise ValueError(f"history_ has no metric {metric!r}, but only {known}.")
    return metric, curves


def axes_or_new(ax: Any, height: float) -> Any:
    """`ax`, or those of a new figure of this height in inches."""
    if ax is not None:
        return ax
    pyplot = require("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]
