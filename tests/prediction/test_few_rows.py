"""A few rows take shorter ways than a table does, and get the same bits."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gputrees as gt


def mixed(n_rows=300):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "real": rng.normal(size=n_rows),
            "single": rng.normal(size=n_rows).astype(np.float32),
            "count": pd.array(rng.integers(9, size=n_rows), "Int64"),
            "flag": pd.array(rng.random(n_rows) < 0.5, "boolean"),
            "word": rng.choice(list("abc"), n_rows),
            "many": pd.Categorical(rng.integers(70, size=n_rows)),
            "day": pd.date_range("1969-12-01", periods=n_rows),
            "moment": pd.date_range("2025-03-01", periods=n_rows, freq="1500ms", tz="Asia/Tokyo"),
        }
    )
    signal = frame["real"] + frame["many"].cat.codes % 3 + (frame["word"] == "a")
    return frame.mask(rng.random(frame.shape) < 0.2), signal.to_numpy()


@pytest.mark.parametrize(
    "form",
    [
        lambda rows: rows,
        lambda rows: rows[rows.columns[::-1]],
        lambda rows: rows.to_dict("records"),
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
    ids=["pandas", "reversed", "dicts", "polars", "arrow"],
)
def test_rows_are_encoded_alone_as_in_a_table(form):
    X, y = mixed()
    model = gt.DecisionTreeRegressor(max_depth=1, backend="numpy").fit(X, y)
    whole = model.encode(X)
    for rows in (*(slice(row, row + 1) for row in range(12)), slice(20, 40)):
        np.testing.assert_array_equal(model.encode(form(X[rows])), whole[rows])


@pytest.mark.parametrize("is_categorical", [False, True])
@pytest.mark.parametrize(
    "text", [object, "string[python]", "string[pyarrow]", pd.ArrowDtype(pa.string())], ids=str
)
def test_a_row_of_text_is_read_from_its_cells(text, is_categorical, monkeypatch):
    X = pd.DataFrame({"word": pd.Series(["b", None, "c", "a"], dtype=text)})
    X = X.astype("category") if is_categorical else X
    model = gt.DecisionTreeRegressor(backend="numpy").fit(X, range(4))
    monkeypatch.delattr("gputrees.data.frames.read_series")  # the slow way, a column at a time
    codes = [model.encode(X[row : row + 1]).item() for row in range(4)]
    np.testing.assert_array_equal(codes, [1, np.nan, 2, 0])


@pytest.mark.parametrize("task", ["logistic", "softmax", "exp", "forest"])
def test_rows_are_predicted_alone_as_in_a_table(task, backend):
    X, y = mixed()
    options = {"max_iter": 5, "min_samples_leaf": 2, "early_stopping": False, "backend": "numpy"}
    if task == "exp":
        model = gt.HistGradientBoostingRegressor(loss="poisson", **options).fit(X, np.exp(y))
    elif task == "forest":
        model = gt.RandomForestClassifier(3, backend="numpy").fit(X, y > 1)
    else:
        classes = np.digitize(y, [1] if task == "logistic" else [0, 2])
        model = gt.HistGradientBoostingClassifier(**options).fit(X, classes)
    method = model.predict if task == "exp" else model.predict_proba
    expected = method(X)
    model.set_params(backend=backend)
    for rows in (slice(0, 1), slice(1, 2), slice(2, 6), slice(6, 9), slice(None)):
        np.testing.assert_array_equal(method(X[rows]), expected[rows])
