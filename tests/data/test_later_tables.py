"""Tables that come after `fit`: new categories, encoded matrices and objects in dicts."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gputrees as gt
from gputrees.data.sketch import learn_schema, sketch
from gputrees.data.table import read_training_table

FORMS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "rows": lambda frame: frame.to_dict("records"),
    "columns": lambda frame: frame.to_dict("list"),
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def fitted(X, **parameters):
    y = np.random.default_rng(0).normal(size=len(X) if not isinstance(X, dict) else len(X["x"]))
    return gt.DecisionTreeRegressor(max_depth=6, backend="numpy", **parameters).fit(X, y)


def messages(call, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments)
    return [str(each.message) for each in caught]


def orders(seed, n_rows=1000):
    generator = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "order": [f"o{seed}-{row}" for row in range(n_rows)],
            "customer": [f"c{seed}-{row // 3}" for row in range(n_rows)],
            "product": [f"p{rank}" for rank in generator.zipf(1.5, n_rows)],
            "number": seed * n_rows + np.arange(n_rows),
            "shop": [f"s{row % 80}" for row in range(n_rows)],
            "colour": generator.choice(["red", "blue"], n_rows),
        }
    )


@every_form
def test_one_warning_lists_the_columns_where_new_categories_are_a_surprise(form):
    X, later = orders(0), orders(1)
    model = pickle.loads(pickle.dumps(fitted(X, categorical_features=list(X))))
    assert not set(later["product"]) <= set(X["product"])
    assert messages(model.predict, form(later)) == []
    assert messages(model.predict, form(later[:1])) == []
    later.loc[0, ["shop", "colour"]] = "s80", "green"
    (message,) = messages(model.predict, form(later))
    assert [name for name in X if repr(name) in message] == ["shop", "colour"]


def test_far_more_new_categories_than_expected_are_a_surprise():
    X = orders(0, 20_000)[["product"]]
    (message,) = messages(fitted(X).predict, X.assign(product=[f"P{n}" for n in X.index]))
    assert "'product'" in message


@every_form
@pytest.mark.parametrize(
    ("low", "high"), [(0, 2000), (1000, 3000), (0, 1_000_000), (10_000, 100_000)]
)
def test_whole_numbers_that_are_text_get_advice_on_reading_them(low, high, form):
    X = pd.DataFrame({"x": np.random.default_rng(0).integers(low, high, 8000).astype(str)})
    (message,) = messages(fitted, form(X))
    assert "pd.to_numeric" in message
    assert "drop" not in message


@every_form
@pytest.mark.parametrize("step", [1, 37])
def test_codes_that_repeat_are_quiet_until_a_stray_cell_comes(step, form):
    X = pd.DataFrame({"x": (10_000 + step * (np.arange(6000) % 2000)).astype(str)})
    assert messages(fitted, form(X)) == []
    (message,) = messages(fitted(X).predict, form(pd.DataFrame({"x": ["10000", "?"]})))
    assert "['?']" in message
    assert "pd.to_numeric" in message


def mixed():
    generator = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "city": generator.choice(["Oslo", "Rome", None], 200),
            "floor": pd.Categorical(generator.integers(1, 5, 200)),
            "day": pd.to_datetime(generator.integers(0, 900, 200), unit="D"),
            "serial": 2**60 + generator.integers(0, 50, 200),
        }
    )


@pytest.mark.parametrize("columns", [["city"], ["floor"], ["day"], ["serial"], list(mixed())])
def test_an_encoded_matrix_gives_the_answers_of_its_table(columns):
    X = mixed()[columns]
    model = fitted(X)
    matrix, expected = model.encode(X), model.predict(X)
    assert len(set(expected)) > 1
    assert messages(model.predict, matrix) == []
    np.testing.assert_array_equal(model.predict(matrix), expected)
    np.testing.assert_array_equal(model.predict(matrix[5:9].copy()), expected[5:9])
    np.testing.assert_array_equal(model.shap_values(matrix), model.shap_values(X))
    assert type(matrix.sum()) is np.float64


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_codes_in_another_container_or_out_of_range_are_refused():
    X = mixed()[["city", "floor"]]
    model = fitted(X)
    matrix = model.encode(X)
    for given in (np.array(matrix), matrix.tolist(), pd.DataFrame(matrix, columns=list(X))):
        with pytest.raises(ValueError, match=r"'city'.*`encode`"):
            model.predict(given)
    matrix[0, 1] = 70
    with pytest.raises(ValueError, match=r"`encode`.*'floor'"):
        model.predict(matrix)


@pytest.mark.parametrize(
    "cells",
    [
        pd.cut(np.arange(60.0), 5),
        pd.cut(np.arange(60), [9, 20, 40, 50], ordered=True).as_unordered(),
        pd.Categorical(pd.period_range("2024-01", periods=6, freq="M").repeat(10)),
        pd.Categorical(pd.date_range("2024", periods=6, freq="h").repeat(10).time),
    ],
    ids=["intervals", "with gaps", "periods", "times"],
)
def test_a_dict_takes_the_objects_of_a_categorical_column(cells):
    X = pd.DataFrame({"x": cells})
    model = fitted(X)
    expected = model.predict(X)
    assert len(set(expected)) > 3
    for given in (X.to_dict("records"), X.to_dict("list"), X.astype(object)):
        assert messages(model.predict, given) == []
        np.testing.assert_array_equal(model.predict(given), expected)
    assert model.predict({"x": cells[-20]}) == expected[-20]


def test_dicts_of_intervals_can_be_fitted():
    rows = [{"x": interval} for interval in pd.cut(np.arange(60.0), 5)]
    assert len(set(fitted(rows).predict(rows))) == 5


def test_partitions_expect_as_many_new_categories_as_the_whole_table():
    X = orders(0)
    marks = list(X)
    parts = [sketch(X[start : start + 300], marks) for start in range(0, len(X), 300)]
    whole = read_training_table(X, marks, np.asarray).schema
    shares = [column.new_share for column in learn_schema(parts, marks).columns]
    assert shares == [column.new_share for column in whole.columns]
    assert np.count_nonzero(shares) == 4
