"""What a server needs beside an export: `encode`, or a graph that encodes for itself."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse

import gputrees as gt
from tests.exports.test_exports import TARGETS, assert_agrees
from tests.support import CLASSIFIERS, REGRESSORS, answers, name_of, seeded

ROWS = 400


@pytest.fixture(scope="module")
def table():
    """Some columns have the names of the graph's own values."""
    generator = np.random.default_rng(0)
    shops = generator.integers(0, 80, ROWS)
    X = pd.DataFrame(
        {
            "value": generator.normal(size=ROWS).round(2),
            "labels": generator.choice(["Zürich", "東京", "a b"], ROWS),
            "shop": [f"shop {code}" for code in shops],
            "X": pd.Categorical(generator.choice([0.0, 0.1, 7.0], ROWS)),
            "predictions": pd.to_timedelta(generator.integers(0, 99, ROWS), "D"),
            "size": pd.Categorical(generator.choice(list("SML"), ROWS), list("SML"), ordered=True),
            "account": pd.Categorical(2**60 + generator.integers(0, 3, ROWS)),
            "nothing": pd.Series([None] * ROWS, dtype=object),
        }
    )
    y = generator.normal(size=80)[shops] + generator.normal(size=ROWS) / 2
    return X.mask(generator.random(X.shape) < 0.05), y


def run_by_columns(model, feed):
    exported = model.to_onnx(inputs="columns")
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    assert [each.name for each in session.get_inputs()] == list(feed)
    return session.run(None, feed)


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS, ids=name_of)
def test_a_graph_takes_each_column_as_it_is(table, estimator):
    X, y = table
    model = seeded(estimator).fit(X, y > 0 if estimator in CLASSIFIERS else y)
    feed = {name: X[name].astype(object).fillna("").to_numpy() for name in X} | {
        "value": X["value"].to_numpy(),
        "X": np.where(X["X"] == 0, -0.0, X["X"].astype(float)),
        "predictions": X["predictions"].dt.total_seconds().to_numpy(),
        "account": X["account"].astype(object).fillna(-1).to_numpy(np.int64),
    }
    found = run_by_columns(model, feed)
    np.testing.assert_array_equal(found[0], model.predict(X))
    np.testing.assert_allclose(found[-1], answers(model, X), rtol=1e-14)


def test_empty_text_cannot_be_both_a_category_and_a_gap():
    X = pd.DataFrame({"note": ["", None, "a", "b"] * 5})
    apart, alike = (gt.DecisionTreeRegressor().fit(X, y * 5) for y in ([0, 1, 2, 3], [1, 1, 2, 3]))
    with pytest.raises(ValueError, match="column 'note' has the category ''"):
        apart.to_onnx(inputs="columns")
    assert_agrees(apart, "onnx", X, apart.encode(X))
    (found,) = run_by_columns(alike, {"note": X["note"].fillna("").to_numpy(object)})
    np.testing.assert_array_equal(found, alike.predict(X))


def test_an_offset_follows_the_columns_and_yields_its_name_to_them():
    cells, offset, y = np.random.default_rng(0).normal(size=(3, 80))
    X = pd.DataFrame({"offset": cells})
    model = gt.HistGradientBoostingRegressor(max_iter=2, early_stopping=False, backend="numpy")
    model.fit(X, y, offset=offset)
    (found,) = run_by_columns(model, {"offset": cells, "offset_": offset})
    np.testing.assert_array_equal(found, model.predict(X, offset=offset))


def test_a_graph_of_a_float32_array():
    X = np.random.default_rng(0).choice(np.float32([0.1, 0.2, 0.3, np.nan]), (50, 2))
    tree = gt.DecisionTreeRegressor(categorical_features=[1]).fit(X, np.arange(50))
    (found,) = run_by_columns(tree, {"x0": X[:, 0].copy(), "x1": X[:, 1].copy()})
    np.testing.assert_array_equal(found, tree.predict(X))
    with pytest.raises(ValueError, match="'inputs' parameter"):
        tree.to_onnx(inputs="rows")


@pytest.mark.parametrize("target", TARGETS)
def test_every_export_takes_what_encode_gives(table, target):
    X, y = table
    model = gt.RandomForestRegressor(3, random_state=0).fit(X[["value", "shop"]], y)
    matrix, codes = model.encode(X), model.category_codes()["shop"]
    assert list(codes) != sorted(codes)
    np.testing.assert_array_equal(matrix, np.column_stack([X["value"], X["shop"].map(codes)]))
    assert_agrees(model, target, X, matrix)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_encode_gives_a_dense_copy_of_the_training_type(backend, dtype):
    X = np.eye(3)
    tree = gt.DecisionTreeRegressor(backend=backend).fit(X.astype(dtype), [1, 2, 3])
    for form in (X, sparse.csr_array(X), X.astype(int), {f"x{i}": X[i] for i in range(3)}):
        np.testing.assert_array_equal(tree.encode(form), X.astype(dtype), strict=True)
    assert not np.shares_memory(tree.encode(X), X)
