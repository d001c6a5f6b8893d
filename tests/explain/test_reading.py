"""Trees as text, as DOT and as pictures."""

import io
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.exceptions import NotFittedError

import gputrees as gt
from tests.explain_data import classes_of, mixed_table

AWKWARD = 'a "b" {c} <d> $\\e_$ &lt;'
STUDENTS = pd.DataFrame({"gender": ["female"] * 10 + ["male"] * 30})
PLAYS = ["yes"] * 2 + ["no"] * 8 + ["yes"] * 18 + ["no"] * 12


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def conditions(column, y, **parameters):
    """The branches of a tree fitted to one column, named x."""
    tree = gt.DecisionTreeClassifier(random_state=0, **parameters).fit(
        pd.DataFrame({"x": column}), y
    )
    return re.findall(r"--- (.*)  \[", gt.export_text(tree))


def dot_labels(source):
    """The nodes' labels, unescaped as Graphviz does it."""
    labels = re.findall(r'^\d+ \[label="((?:[^"\\]|\\.)*)", fillcolor="[#\w]+"\];$', source, re.M)
    plain = (re.sub(r"\\(.)", lambda m: m[1].replace("n", "\n"), label) for label in labels)
    return [label.replace("&amp;", "&") for label in plain]


def test_the_basketball_example(backend):
    tree = gt.DecisionTreeClassifier(criterion="entropy", backend=backend).fit(STUDENTS, PLAYS)
    assert gt.export_text(tree, decimals=4, show_weights=True) == (
        "root  [rows = 40, entropy = 1.0000, gain = 0.0913]\n"
        "|--- gender in {male} or missing  [rows = 30, entropy = 0.9710]\n"
        "|   |--- weights: [12, 18] class: yes\n"
        "|--- gender in {female}  [rows = 10, entropy = 0.7219]\n"
        "|   |--- weights: [8, 2] class: no\n"
    )


def test_conditions_are_in_the_columns_own_terms():
    y = [0, 0, 0, 1]
    sizes = pd.Categorical(["S", "S", "M", "L"], ["S", "M", "L"], ordered=True)
    days = pd.to_datetime(["2024-01-01", "2024-01-01", "2024-01-02", "2024-01-04"])
    for column, threshold in (
        ([1, 2, 3, 4], "3.50"),
        ([-3, -2, -1, 1], "0"),
        (days.insert(0, days[0])[:4], "2024-01-01T12:00"),
        (np.array([1, 2, 3, 4]) * 1e-9, "3.5e-09"),
        (2**60 + np.arange(4), f"{2**60 + 2}.50"),
        (sizes, "M"),
        (days, "2024-01-03"),
        (days - days[0], "2 days, 0:00:00"),
    ):
        assert conditions(column, y) == [f"x <= {threshold} or missing", f"x > {threshold}"]
    for gaps in ([1.0, 2.0, 3.0, None], ["a", "b", "c", None]):
        assert set(conditions(gaps, y)) == {"x is not missing", "x is missing"}
    assert 'x in {"a, b", c} or missing' in conditions(["a, b", "c", "c", "d"], y)


def test_close_thresholds_are_told_apart():
    found = conditions([1.0, 1.002, 1.004], [0, 1, 0])
    assert {re.search(r"[\d.]+", text)[0] for text in found} == {"1.001", "1.003"}


def test_the_printed_rules_send_rows_where_the_tree_does():
    X, y = mixed_table()
    tree = gt.DecisionTreeRegressor(max_depth=5, random_state=0).fit(X, y)
    path = [pd.Series(True, X.index)]
    branches = re.findall(
        r"^(.*)\|--- (\w+) (.*)  \[rows = (\d+)", gt.export_text(tree, decimals=9), re.M
    )
    for indent, name, condition, n_rows in branches:
        test, column = condition.removesuffix(" or missing"), X[name]
        if test.startswith("is"):
            holds = column.isna() == (test == "is missing")
        elif test.startswith("in"):
            holds = column.isin(test[4:-1].split(", "))
        else:
            holds = X.eval(f"{name} {test}")
        holds |= column.isna() & condition.endswith("or missing")
        path[len(indent) // 4 + 1 :] = [path[len(indent) // 4] & holds]
        assert path[-1].sum() == int(n_rows)
    assert len(branches) == tree.tree_.node_count - 1 > 20


def test_deep_trees_are_cut_and_print_whole_when_asked():
    tree = gt.DecisionTreeClassifier().fit(np.arange(1500)[:, None], np.arange(1500) % 2)
    assert tree.get_depth() > 200
    assert re.search(r"cut at depth 10: [\d,]+ leaves below", gt.export_text(tree))
    assert "cut at depth 10" in gt.export_graphviz(tree)
    assert any("cut at depth 3" in box.get_text() for box in gt.plot_tree(tree))
    assert gt.export_text(tree, max_depth=None).count("class:") == tree.get_n_leaves()
    assert len(dot_labels(gt.export_graphviz(tree, max_depth=None))) == tree.tree_.node_count

    tree.fit(np.arange(200)[:, None], np.arange(200) % 2)
    assert len(gt.plot_tree(tree, max_depth=None)) == 399


def test_awkward_names_stay_text():
    X = pd.DataFrame({AWKWARD: [AWKWARD, "two\nlines"]})
    tree = gt.DecisionTreeClassifier().fit(X, [AWKWARD, "z"])
    text = gt.export_text(tree)
    assert f"{AWKWARD} in {{{AWKWARD}}}" in text
    assert "two\\nlines" in text

    source = gt.export_graphviz(tree)
    assert "&lt;" not in source
    root, *leaves = dot_labels(source)
    assert root.startswith(f"{AWKWARD} in ")
    assert any(label.endswith(f"class = {AWKWARD}") for label in leaves)

    root_box = gt.plot_tree(tree)[0]
    root_box.figure.canvas.draw()  # mathtext would fail on that name
    assert AWKWARD in root_box.get_text().replace("\n", " ")


def test_members_keep_the_ensembles_names():
    X, y = mixed_table()
    bagging = gt.BaggingClassifier(max_features=2, random_state=0).fit(X, classes_of(y))
    for tree, features in zip(bagging, bagging.estimators_features_, strict=True):
        text = gt.export_text(tree)
        assert set(re.findall(r"--- (\w+) .*\[", text)) == set(X.columns[features])
        assert ("red" in text) == ("colour" in X.columns[features])


@pytest.mark.parametrize("figsize", [None, (6, 4)])
def test_no_boxes_overlap(figsize):
    X, y = mixed_table()
    tree = gt.DecisionTreeClassifier(random_state=0).fit(X, classes_of(y))
    ax = pyplot.subplots(figsize=figsize)[1] if figsize else None
    boxes = gt.plot_tree(tree, filled=True, ax=ax)
    boxes[0].figure.canvas.draw()
    extents = [box.get_bbox_patch().get_window_extent() for box in boxes]
    assert len(boxes) > 8
    assert not any(first.overlaps(second) for first, second in combinations(extents, 2))


def test_options_and_files(tmp_path):
    tree = gt.DecisionTreeClassifier().fit(STUDENTS, PLAYS)
    options = {"feature_names": ["sex"], "class_names": ["out", "in"], "proportion": True}
    options |= {"node_ids": True, "label": "root", "impurity": False, "filled": True}
    source = gt.export_graphviz(tree, **options)
    root, left, _ = dot_labels(source)
    assert root.splitlines()[:3] == ["node #0", "sex in {male} or missing", "rows = 100.0%"]
    assert left.splitlines() == ["node #1", "75.0%", "[0.4, 0.6]", "in"]
    gt.export_graphviz(tree, tmp_path / "tree.dot", **options)
    gt.export_graphviz(tree, stream := io.StringIO(), **options)
    assert (tmp_path / "tree.dot").read_text() == stream.getvalue() == source


def test_a_lone_leaf_with_several_outputs():
    tree = gt.DecisionTreeRegressor().fit([[0.0]], [[1.0, 2.5]])
    assert gt.export_text(tree).endswith("|--- value: [1.00, 2.50]\n")
    assert len(gt.plot_tree(tree, filled=True)) == len(dot_labels(gt.export_graphviz(tree))) == 1


@pytest.mark.parametrize("show", [gt.export_text, gt.export_graphviz, gt.plot_tree])
def test_bad_input_is_named(show):
    forest = gt.RandomForestClassifier(1).fit(STUDENTS, PLAYS)
    with pytest.raises(TypeError, match="estimators_"):
        show(forest)
    with pytest.raises(TypeError, match="DecisionTreeClassifier from sklearn"):
        show(gt.DecisionTreeClassifier().fit([[0], [1]], [0, 1]).to_sklearn())
    with pytest.raises(NotFittedError):
        show(gt.DecisionTreeClassifier())
    for name, value in (("max_depth", -1), ("feature_names", ["a", "b"]), ("class_names", ["a"])):
        with pytest.raises(ValueError, match=name):
            show(forest[0], **{name: value})
