"""A tree's nodes in words, with the user's names. The text, Graphviz and picture share them."""

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np

from gputrees.arithmetic.thresholds import NUDGE, last_of_same_float32
from gputrees.data.columns import Column
from gputrees.explain.display import NEW_CATEGORY
from gputrees.model.forest import sets_of
from gputrees.model.nodes import NO_NODE, Nodes
from gputrees.model.record import Model
from gputrees.model.tree import Tree

_PALETTE = ("#e58139", "#399de5", "#47b86b", "#b07be0", "#e5c539", "#e55c7b", "#39c5c0", "#a08662")
_STRONGEST_TINT = 0.75  # black text stays readable on it
_MOST_DECIMALS = 17
_MOST_NAMED_LEVELS = 6
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_ROUND_SECONDS = (1800.0, 0.5)  # midway between whole hours, and between whole seconds

OR_MISSING = " or missing"


class TreeWording:
    """One fitted tree, down to `max_depth` (None: all of it)."""

    def __init__(
        self,
        estimator: Any,
        max_depth: int | None,
        feature_names: Sequence[Any] | None,
        class_names: Sequence[Any] | bool | None,
        decimals: int,
    ) -> None:
        if not (hasattr(type(estimator), "tree_") and hasattr(estimator, "fingerprint")):
            raise TypeError(
                f"Expected one of gputrees' decision trees, not {described(estimator)}. "
                "An ensemble's trees are in its estimators_."
            )
        if max_depth is not None:
            check_count(max_depth, "max_depth")
        check_count(decimals, "The number of decimals")
        self._tree: Tree = estimator.tree_  # which says if it is not fitted
        model: Model = estimator._model
        self.nodes = Nodes(model.trees.forest, model.trees.task)
        self.max_depth, self.decimals = max_depth, decimals
        self._columns: tuple[Column, ...] = model.schema.columns
        self._features = chosen_names(feature_names, model.schema.labels, "feature_names")
        classes = [estimator.classes_] if len(model.classes) == 1 else model.classes
        self._classes = [list(map(printable, each)) for each in classes]
        if model.classes and not isinstance(class_names, bool | None):
            if len(self._classes) > 1:
                raise ValueError("class_names cannot be used with several outputs.")
            self._classes = [chosen_names(class_names, self._classes[0], "class_names")]
        self._criterion = {"log_loss": "entropy"}.get(estimator.criterion, estimator.criterion)
        self._n_leaves = self.nodes.add_up(1)
        #: The nodes that are shown, in pre-order.
        self.shown: list[int] = np.flatnonzero(
            self.nodes.depth <= (math.inf if max_depth is None else max_depth)
        ).tolist()
        self._thresholds = self._word_thresholds()
        sets = sets_of(model.trees.forest)
        self._sets = {self.nodes.split_nodes[split]: codes for split, codes in sets.items()}

    def children(self, node: int) -> tuple[int, ...]:
        """The left and the right child, where they are shown."""
        is_end = self.nodes.right[node] == NO_NODE or self.is_cut(node)
        return () if is_end else (node + 1, int(self.nodes.right[node]))

    def is_cut(self, node: int) -> bool:
        """Whether the node is a split whose children are too deep to show."""
        return self.nodes.depth[node] == self.max_depth and self.nodes.right[node] != NO_NODE

    def cut_note(self, node: int) -> str:
        """What is hidden under a node that `is_cut`."""
        return f"cut at depth {self.max_depth}: {self._n_leaves[node]:,} leaves below"

    def condition(self, node: int, *, left: bool = True) -> str:
        """What holds for the rows that take one of a split's branches."""
        tree, feature = self._tree, self._tree.feature[node]
        name, column = self._features[feature], self._columns[feature]
        takes_missing = bool(tree.missing_go_to_left[node]) == left
        levels = (*(column.categories or ()), *[NEW_CATEGORY] * column.keeps_new)
        if node in self._sets:
            if len(self._sets[node]) == len(levels):
                return f"{name} is {'missing' if takes_missing else 'not missing'}"
            listed = _some_levels(column, [levels[code] for code in self._sets[node]])
            test = f"not in {listed}" if takes_missing else f"in {listed}"
        elif tree.is_categorical[node]:
            mask = int(tree.left_categories[node])
            taken = [level for code, level in enumerate(levels) if (mask >> code & 1) == left]
            if len(taken) in (0, len(levels)):
                return f"{name} is {'missing' if takes_missing else 'not missing'}"
            test = f"in {{{', '.join(_level(column, level) for level in taken)}}}"
        elif tree.threshold[node] == np.inf:
            return f"{name} is {'missing' if takes_missing else 'not missing'}"
        elif column.by_target:
            test = f"in {_run_of_levels(column, tree.threshold[node], left=left)}"
        else:
            test = f"{'<=' if left else '>'} {self._thresholds[node]}"
        return f"{name} {test}{OR_MISSING if takes_missing else ''}"

    def statistics(
        self, node: int, *, impurity: bool = True, proportion: bool = False
    ) -> Iterator[tuple[str, str]]:
        """Named figures. A split's gain is its impurity less its children's weighted mean."""
        nodes = self.nodes
        rows = nodes.rows[node]
        yield "rows", f"{rows / nodes.rows[0]:.1%}" if proportion else f"{rows:,}"
        if impurity:
            yield self._criterion, self._number(nodes.impurity[node])
            if nodes.right[node] != NO_NODE:
                yield "gain", self._number(nodes.gain[node] / nodes.weight[node])

    def class_weights(self, node: int, *, proportion: bool = False) -> str:
        """Each class's training weight in a node, or its share."""
        weights = self.nodes.means[node] * (1.0 if proportion else self.nodes.weight[node])
        return f"[{', '.join(_trimmed(self._number(weight)) for weight in weights)}]"

    def answer(self, node: int) -> tuple[str, str]:
        """ "class" or "value", and what the node predicts."""
        values, outputs = self.nodes.values[node], self.nodes.task.class_spans
        words = [
            names[values[span].argmax()] for names, span in zip(self._classes, outputs, strict=True)
        ] or [self._number(value) for value in values]
        text = words[0] if len(words) == 1 else f"[{', '.join(words)}]"
        return "class" if outputs else "value", text

    def box(
        self, node: int, *, label: str, impurity: bool, node_ids: bool, proportion: bool
    ) -> list[str]:
        """The lines in a node's box. `label` says where figures are named: all, root or none."""
        if label not in ("all", "root", "none"):
            raise ValueError(f"label must be 'all', 'root' or 'none', not {label!r}.")
        figures = list(self.statistics(node, impurity=impurity, proportion=proportion))
        if self._classes:
            figures.append(("value", self.class_weights(node, proportion=proportion)))
        figures.append(self.answer(node))
        is_named = label == "all" or (label == "root" and node == 0)
        return [
            *([f"node #{node}"] if node_ids else []),
            *([self.condition(node)] if self.children(node) else []),
            *(f"{name} = {text}" if is_named else text for name, text in figures),
            *([f"({self.cut_note(node)})"] if self.is_cut(node) else []),
        ]

    def fill_colors(self) -> dict[int, str]:
        """For each node: its class's color, paler as its lead shrinks; or a tint by its value."""
        values = self.nodes.values[self.shown]
        if self._classes:
            shares = values[:, self.nodes.task.class_spans[0]]
            ranked = np.sort(np.pad(shares, ((0, 0), (1, 0))), axis=1)
            hues, strength = shares.argmax(axis=1), 1 - ranked[:, -2] / ranked[:, -1]
        else:
            hues = np.zeros(len(values), np.int64)
            strength = (values[:, 0] - values[:, 0].min()) / (np.ptp(values[:, 0]) or 1.0)
        palette = np.array([list(bytes.fromhex(color[1:])) for color in _PALETTE])
        mixed = 255 - (255 - palette[hues % len(palette)]) * strength[:, None] * _STRONGEST_TINT
        colors = (f"#{rgb.tobytes().hex()}" for rgb in mixed.astype(np.uint8))
        return dict(zip(self.shown, colors, strict=True))

    def _number(self, value: float) -> str:
        return _number(value, self.decimals)

    def _word_thresholds(self) -> dict[int, str]:
        """Each column's thresholds get as many more decimals as it takes to tell them apart."""
        by_feature: dict[int, dict[int, float]] = {}
        for node in self.shown:
            if self.children(node) and (threshold := self._tree.threshold[node]) < np.inf:
                by_feature.setdefault(self._tree.feature[node], {})[node] = float(threshold)
        worded: dict[int, str] = {}
        for feature, thresholds in by_feature.items():
            for decimals in range(self.decimals, max(self.decimals, _MOST_DECIMALS) + 1):
                words = {
                    node: _threshold(self._columns[feature], threshold, decimals)
                    for node, threshold in thresholds.items()
                }
                if len(set(words.values())) == len(set(thresholds.values())):
                    break
            worded |= words
        return worded


def check_count(value: Any, name: str, least: int = 0) -> None:
    """Raise an error unless `value` is an int of at least `least`."""
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an int of at least {least}, not {value!r}.")


def described(value: Any) -> str:
    """A value's class with its library, since scikit-learn's classes have the names of ours."""
    return f"a {type(value).__name__} from {type(value).__module__.partition('.')[0]}"


def chosen_names(given: Any, default: Sequence[str], parameter: str) -> list[str]:
    """The names that a parameter gives, or else the `default` ones, ready to print."""
    if given is not None and len(given) != len(default):
        raise ValueError(f"{parameter} must contain {len(default)} elements, got {len(given)}.")
    return [printable(name) for name in (default if given is None else given)]


def printable(value: Any) -> str:
    """`value` as text on one line, with control characters spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))


def _number(value: float, decimals: int) -> str:
    """To `decimals` places, unless that would leave no digit of a small number."""
    return f"{value:.{decimals}f}" if round(value, decimals) else f"{value + 0.0:.{decimals}g}"


def _trimmed(number: str) -> str:
    return number.rstrip("0").removesuffix(".") if "." in number and "e" not in number else number


def _threshold(column: Column, threshold: float, decimals: int) -> str:
    if column.categories is not None:  # codes are in order, so name the last that goes left
        return _level(column, column.categories[math.floor(threshold)])
    if abs(threshold) > _LARGEST_FLOAT32:  # as beside an infinity, where it has 308 digits
        return f"{threshold:.{decimals}e}"
    if column.kind != "number":
        return _time(column, _before_raising(threshold, _ROUND_SECONDS))
    threshold = _before_raising(threshold, ())
    if column.origin:
        return f"{column.origin + Decimal(threshold):.{decimals}f}"
    return _number(threshold, decimals)


def _run_of_levels(column: Column, threshold: float, *, left: bool) -> str:
    """The categories on one side of a threshold, the furthest from it first."""
    levels, n_left = column.categories or (), math.floor(threshold) + 1
    return _some_levels(column, levels[:n_left] if left else levels[: n_left - 1 : -1])


def _some_levels(column: Column, taken: Sequence[Any]) -> str:
    """Categories in braces. If they are many, the first few and a count."""
    if len(taken) <= _MOST_NAMED_LEVELS:
        return f"{{{', '.join(_level(column, level) for level in taken)}}}"
    named = ", ".join(_level(column, level) for level in taken[: _MOST_NAMED_LEVELS // 2])
    return f"{{{named} and {len(taken) - _MOST_NAMED_LEVELS // 2:,} more levels}}"


def _before_raising(threshold: float, steps: Sequence[float]) -> float:
    """Zero, or a multiple of one of `steps`, if the threshold is only that raised past rounding."""
    for plain in (0.0, *(threshold // step * step for step in steps)):
        if last_of_same_float32(plain + NUDGE) == threshold:
            return plain
    return threshold


def _level(column: Column, level: Any) -> str:
    if column.is_time and level != NEW_CATEGORY:
        return _time(column, level)
    text = _trimmed(str(level)) if isinstance(level, float) else printable(level)
    return f'"{text}"' if "," in text or text != text.strip() or not text else text


def _time(column: Column, seconds: float) -> str:
    """A date in UTC, or a duration."""
    microseconds = round(seconds * 1e6)
    if column.kind == "duration":
        return "-" * (seconds < 0) + str(np.timedelta64(abs(microseconds), "us").item())
    return str(np.datetime_as_string(np.datetime64(microseconds, "us"), "auto"))
