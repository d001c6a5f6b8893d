"""Each export, run by its real consumer, gives the answers that the model gives."""

import datetime
import json
import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import treelite
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.tree import export_text

import gputrees as gt
from tests.files.models import PREDICTORS, fitted, mixed_frame, numeric_data

TARGETS = ("onnx", "treelite", "sklearn")
CASES = [
    pytest.param(estimator, target, id=f"{type(estimator).__name__}-{target}")
    for estimator in PREDICTORS
    for target in TARGETS
    if (type(estimator), target) != (gt.AdaBoostRegressor, "treelite")
]


def run_onnx(model, matrix):
    exported = model.to_onnx()
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(
        exported.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return session.run(None, {"X": matrix})


def assert_agrees(model, target, X, matrix=None):
    """The export, given `matrix`, answers as the model does for `X`: exactly, but for a link."""
    matrix = X if matrix is None else matrix
    predicted = model.predict(X)
    expected = model.predict_proba(X) if is_classifier(model) else predicted
    expected = expected if isinstance(expected, list) else [expected]
    if target == "onnx":
        answers = run_onnx(model, matrix)
        if is_classifier(model):
            np.testing.assert_array_equal(answers[0], predicted)
        found = answers[1:] or answers
    elif target == "treelite":
        cube = treelite.gtil.predict(model.to_treelite(), matrix)  # (rows, outputs, classes)
        expected = [expected[0][:, 1:]] if model._model.link == "logistic" else expected
        found = [cube[:, output, : each.shape[-1]] for output, each in enumerate(expected)]
        found = found if is_classifier(model) else [cube.reshape(predicted.shape)]
    else:
        exported = pickle.loads(pickle.dumps(model.to_sklearn()))
        np.testing.assert_array_equal(exported.predict(matrix), predicted)
        found = exported.predict_proba(matrix) if is_classifier(model) else predicted
        found = found if isinstance(found, list) else [found]
    # The targets have their own `exp`, and Treelite's softmax passes through float32.
    tolerance = {"treelite": 1e-6}.get(target, 1e-14) * (model._model.link != "identity")
    for one, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, wanted, rtol=tolerance, atol=0, strict=True)


def rows_at_thresholds(model, X):
    """Rows of `X` with one cell on a threshold, or on the nearest value either side of it."""
    rows = []
    features = getattr(model, "estimators_features_", None)
    for number, tree in enumerate(getattr(model, "estimators_", [model])):
        columns = np.arange(X.shape[1]) if features is None else features[number]
        visits = tree.decision_path(X[:, columns]).tocsc()
        for node in np.flatnonzero((tree.tree_.feature >= 0) & np.isfinite(tree.tree_.threshold)):
            at = X.dtype.type(tree.tree_.threshold[node])
            for value in (np.nextafter(at, -np.inf), at, np.nextafter(at, np.inf)):
                rows.append(X[visits.indices[visits.indptr[node]]].copy())
                rows[-1][columns[tree.tree_.feature[node]]] = value
    return np.array(rows)


def as_matrix(model, X):
    """A frame as the exports take it."""
    X = X.assign(day=(X["day"] - pd.Timestamp(0)).dt.total_seconds())
    codes = model.category_codes()
    return X.assign(**{name: X[name].map(codes[name]) for name in codes}).to_numpy(
        float, na_value=np.nan
    )


@pytest.mark.parametrize(("estimator", "target"), CASES)
def test_thresholds_and_missing_values_take_the_same_branch(estimator, target):
    takes_missing = not (target == "sklearn" and "AdaBoost" in repr(estimator))
    for dtype in [np.float32] if target == "sklearn" else [np.float32, np.float64]:
        X, y = numeric_data(120)
        X, y = X.astype(dtype), y + (X[:, 3] > 0) if is_classifier(estimator) else X[:, 3] + y
        holes = np.where(np.random.default_rng(1).random(X.shape) < 0.15, np.nan, X)
        if takes_missing:
            X[:, 1:] = holes[:, 1:]  # column 0 meets its first missing values in prediction
        model = fitted(estimator, X, y)
        rows = np.vstack([X, rows_at_thresholds(model, X), holes if takes_missing else X])
        assert rows.dtype == dtype
        assert_agrees(model, target, rows)


@pytest.mark.parametrize(("estimator", "target"), [c for c in CASES if "sklearn" not in c.id])
def test_categories_and_dates(estimator, target):
    X, labels, values, weights = mixed_frame()
    X = X.drop(columns="serial")
    model = fitted(estimator, X, labels if is_classifier(estimator) else values, weights)
    shuffled = X.apply(lambda column: column.sample(frac=1, random_state=len(column.name)).array)
    X = pd.concat([X, shuffled])
    assert_agrees(model, target, X, as_matrix(model, X))


@pytest.mark.parametrize("target", ["onnx", "treelite"])
@pytest.mark.parametrize("n_levels", [1, 2, 31, 32, 33, 64])
def test_subsets_of_every_size(n_levels, target):
    rng = np.random.default_rng(n_levels)
    X = np.append(np.arange(n_levels), np.nan).astype(np.float32)[:, None].repeat(3, axis=0)
    model = gt.ExtraTreesRegressor(8, categorical_features=[0], random_state=0)
    model.fit(X, rng.random(len(X)))
    assert model[0].tree_.is_categorical.any()
    assert_agrees(model, target, X)
    assert_agrees(
        gt.DecisionTreeClassifier(categorical_features=[0]).fit(X, np.isnan(X)), target, X
    )


@pytest.mark.parametrize("target", TARGETS)
def test_a_very_deep_tree(target):
    X, y = np.arange(200.0)[:, None], np.arange(200) % 2
    assert_agrees(gt.DecisionTreeClassifier().fit(X, y), target, X)


@pytest.mark.parametrize(("estimator", "target"), CASES)
def test_trees_without_splits(estimator, target):
    for X, y in [([[1.0, 2.0]], [3]), (np.ones((6, 2)), [0, 1, 1] * 2), (np.eye(4), [5] * 4)]:
        assert_agrees(fitted(estimator, X, y), target, np.array(X))


@pytest.mark.parametrize("target", TARGETS)
def test_several_outputs_monotonic_bounds_and_lone_leaves_among_trees(target):
    X, y = numeric_data()
    X, Y = X.astype(np.float32), np.column_stack([y, X[:, 0].round()])
    for estimator, wanted in [
        (gt.RandomForestClassifier(3), Y),
        (gt.RandomForestClassifier(3, voting="hard", max_depth=3), Y),
        (gt.DecisionTreeClassifier(), Y),
        (gt.RandomForestRegressor(3), Y),
        (gt.BaggingRegressor(n_estimators=3), Y),
        (gt.RandomForestClassifier(3, monotonic_cst=[1, -1, 0, 0, 0]), y),
        (gt.RandomForestRegressor(3, monotonic_cst={0: 1}), X[:, 0] + y),
        (gt.BaggingClassifier(voting="hard", max_samples=2), y),
        (gt.AdaBoostClassifier(n_estimators=5), y),
    ]:
        assert_agrees(fitted(estimator, X, wanted), target, X)


@pytest.mark.parametrize(
    "classes",
    [["b", "naïve"], np.array(["1", "2"], object), [True, False], np.int8([-7, 40]), [1.0, 3.0]],
    ids=ascii,
)
def test_onnx_gives_the_original_labels(classes):
    X = np.array([[0.0], [1.0]])
    labels, _ = run_onnx(gt.DecisionTreeClassifier().fit(X, classes), X)
    assert repr(labels.tolist()) == repr(np.asarray(classes).tolist())


def test_onnx_takes_the_type_that_fit_saw_and_any_number_of_rows():
    X, y = numeric_data()
    for dtype, wanted in [(np.float32, np.float32), (np.float64, np.float64), (int, np.float64)]:
        model = gt.RandomForestClassifier(3).fit(X.astype(dtype), y)
        for n_rows in (0, 1):
            labels, probabilities = run_onnx(model, X[:n_rows].astype(wanted))
            assert (labels.shape, probabilities.shape) == ((n_rows,), (n_rows, 2))


def test_treelite_reads_the_model_as_its_own_builder_would_make_it():
    X = np.array([[0.0], [0.0], [1.0]])
    tree = gt.DecisionTreeClassifier().fit(X, ["a", "a", "b"])
    exported = tree.to_treelite()
    make = treelite.model_builder
    builder = make.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=make.Metadata(1, "kMultiClf", True, 1, [2], (1, 2)),
        tree_annotation=make.TreeAnnotation(1, [0], [-1]),
        postprocessor=make.PostProcessorFunc("identity_multiclass"),
        base_scores=[0.0, 0.0],
    )
    builder.start_tree()
    for node, (n_rows, leaf) in enumerate([(3, None), (2, [1.0, 0.0]), (1, [0.0, 1.0])]):
        builder.start_node(node)
        if leaf is None:
            children = {"left_child_key": 1, "right_child_key": 2}
            builder.numerical_test(
                0, tree.tree_.threshold[0], default_left=True, opname="<=", **children
            )
        else:
            builder.leaf(leaf)
        builder.sum_hess(n_rows)
        builder.end_node()
    builder.end_tree()
    found = json.loads(exported.dump_as_json())
    # Up to 4.7.0, Treelite's builder stores a count of rows as a gain.
    assert [node.pop("data_count") for node in found["trees"][0]["nodes"]] == [3, 2, 1]
    assert found == json.loads(builder.commit().dump_as_json())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", PREDICTORS, ids=repr)
def test_the_sklearn_estimator_is_an_ordinary_one(estimator):
    X, y = numeric_data()
    X = pd.DataFrame(X.astype(np.float32), columns=list("abcde"))
    y = np.array(["no", "yes"])[y] if is_classifier(estimator) else X["a"] + y
    model = fitted(estimator, X, y)
    exported = model.to_sklearn()
    assert type(exported).__module__.startswith("sklearn.")
    assert type(exported).__name__ == type(model).__name__.replace("HardExampleBoosting", "Bagging")
    assert exported.score(X, y) == model.score(X, y)
    assert "|--- feature_" in export_text(getattr(exported, "estimators_", [exported])[0])
    if hasattr(exported, "feature_importances_"):
        np.testing.assert_allclose(exported.feature_importances_, model.feature_importances_)
    assert clone(exported).fit(X, y).score(X, y) > 0.5


def test_category_codes():
    days = pd.to_datetime(["2024-03-01", "2020-01-01 00:00:00.25", "2024-03-01"], format="ISO8601")
    X = pd.DataFrame(
        {
            "text": ["b", None, "a"],
            "number": [0.5, 1.5, 2.5],
            "size": pd.Categorical(["S", "L", "S"], ["S", "M", "L"], ordered=True),
            "day": pd.Categorical(days),
        }
    )
    assert gt.DecisionTreeRegressor().fit(X, [1, 2, 3]).category_codes() == {
        "text": {"a": 0, "b": 1},
        "size": {"S": 0, "M": 1, "L": 2},
        "day": {datetime.datetime(2020, 1, 1, microsecond=250_000): 0, days[0]: 1},
    }
    model = gt.DecisionTreeRegressor(categorical_features=[1]).fit([[0, 30], [0, 10]], [1, 2])
    assert model.category_codes() == {1: {10: 0, 30: 1}}


def test_sklearn_takes_the_codes_of_ordered_categories():
    X, _, values, _ = mixed_frame()
    model = gt.RandomForestRegressor(3).fit(X[["size", "street"]], values)
    codes = pd.DataFrame({name: X[name].map(to) for name, to in model.category_codes().items()})
    assert_agrees(model, "sklearn", X[["size", "street"]], codes.astype(np.float32))


@pytest.mark.parametrize(
    ("estimator", "column", "targets", "message"),
    [
        (gt.DecisionTreeRegressor(), "serial", TARGETS, "column 'serial' holds integers beyond"),
        (gt.DecisionTreeRegressor(), "town", ["sklearn"], "column 'town' is split into subsets"),
        (gt.AdaBoostRegressor(), "number", ["sklearn"], "column 'number' had missing values"),
        (gt.AdaBoostRegressor(), "is_new", ["treelite"], "weighted median"),
        (gt.BaggingRegressor(Ridge()), "is_new", TARGETS, "own trees.*Ridge"),
    ],
)
def test_what_a_target_cannot_express_is_refused(estimator, column, targets, message):
    X, _, values, _ = mixed_frame()
    model = fitted(estimator, X[[column]], values)
    for target in targets:
        with pytest.raises(ValueError, match=message):
            getattr(model, f"to_{target}")()


def test_onnx_refuses_labels_that_it_has_no_type_for():
    days = np.array(["2024-01-01", "2025-01-01"], "datetime64[D]")
    with pytest.raises(ValueError, match=r"class labels such as .*2024-01-01"):
        gt.DecisionTreeClassifier().fit([[0], [1]], days).to_onnx()


@pytest.mark.parametrize("method", ["to_onnx", "to_treelite", "to_sklearn", "category_codes"])
def test_an_unfitted_model_is_refused(method):
    with pytest.raises(NotFittedError):
        getattr(gt.AdaBoostClassifier(), method)()


def test_extras_are_imported_on_use_and_a_missing_one_names_its_install_command():
    script = """
import importlib, sys, gputrees
extras = ["onnx", "treelite", "dask"]
assert not sys.modules.keys() & {*extras, "distributed"}
sys.modules.update(dict.fromkeys([*extras, "distributed"]))
model = gputrees.DecisionTreeRegressor(backend="numpy").fit([[0]], [0])
for use in (model.to_onnx, model.to_treelite, lambda: importlib.import_module("gputrees.dask")):
    try:
        use()
    except ImportError as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    for extra, line in zip(["onnx", "treelite", "dask"], lines, strict=True):
        assert f"gputrees[{extra}]" in line
        assert f'pip install ".[{extra}]"' in line


@pytest.mark.parametrize("target", ["onnx", "treelite"])
@pytest.mark.parametrize("kind", ["binary", "labels", "absolute_error", "poisson"])
def test_gradient_boosters(kind, target):
    X, labels, values, weights = mixed_frame()
    X = X.drop(columns="serial")
    y = {"binary": values > 3, "labels": labels}.get(kind, abs(values))
    booster = gt.HistGradientBoostingClassifier()
    if kind not in ("binary", "labels"):
        booster = gt.HistGradientBoostingRegressor(kind)
    model = fitted(booster.set_params(max_iter=4, min_samples_leaf=3), X, y, weights)
    assert_agrees(model, target, X, as_matrix(model, X))


def test_scikit_learn_can_refit_an_export_whose_constraints_were_a_dict():
    X = np.random.default_rng(0).normal(size=(60, 3))
    model = gt.RandomForestClassifier(2, monotonic_cst={1: -1}).fit(X, X[:, 1] < 0)
    exported = model.to_sklearn()
    assert exported.monotonic_cst == exported.estimators_[0].monotonic_cst == [0, -1, 0]
    assert exported.fit(X, X[:, 1] < 0).score(X, X[:, 1] < 0) > 0.8
