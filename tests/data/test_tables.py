"""Tables as they are: arrays of any layout, frames of any library, and sparse matrices."""

import datetime
import decimal
import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import gputrees as gt
from gputrees.arrays import on_device, to_host
from gputrees.backends import select_backend
from tests.support import CLASSIFIERS, REGRESSORS, answers, fit_everywhere, name_of, noisy, seeded

ROWS = 150
FOREST = gt.RandomForestRegressor(3, random_state=0)


def fingerprint(X, y, **parameters):
    return seeded(FOREST, **parameters).fit(X, y).fingerprint()


@pytest.fixture
def table():
    """An Arrow table with a column of each kind and gaps in all of them, and a target."""
    generator = np.random.default_rng(0)

    def column(values, kind=None):
        return pa.array(values, kind, mask=generator.random(ROWS) < 0.1)

    counts = generator.integers(0, 1000, ROWS)
    columns = {
        "number": column(generator.normal(size=ROWS)),
        "count": column(counts),
        "flag": column(generator.random(ROWS) < 0.5),
        "city": column(generator.choice(["Oslo", "Zürich", "", "nan", "東京"], ROWS)),
        "id": column([f"{code:03}" for code in generator.integers(0, 200, ROWS)]),
        "day": column(generator.permutation(counts).astype("datetime64[D]")),
        "time": column(generator.integers(0, 10**12, ROWS), pa.timestamp("ms", "Europe/Oslo")),
        "wait": column(generator.integers(0, 10**6, ROWS), pa.duration("ms")),
        "price": column([decimal.Decimal(int(count)) / 100 for count in counts[::-1]]),
        "nothing": pa.nulls(ROWS),
    }
    return pa.table(columns), generator.normal(size=ROWS)


def shuffled_categories(series):
    return series.astype(pd.CategoricalDtype(["unused", *series.dropna().unique()]))


FORMS = {
    "polars": pl.from_arrow,
    "polars categorical": lambda t: pl.from_arrow(t).cast({"city": pl.Categorical}),
    "polars NaN": lambda t: pl.from_arrow(t).with_columns(pl.col("number").fill_null(np.nan)),
    "pandas": lambda t: t.to_pandas(),
    "pandas nullable": lambda t: t.to_pandas().convert_dtypes(),
    "pandas arrow": lambda t: t.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas objects": lambda t: t.to_pandas().astype(object),
    "pandas categorical": lambda t: t.to_pandas().assign(
        city=lambda f: shuffled_categories(f.city)
    ),
    "pandas nanoseconds": lambda t: t.to_pandas().astype({"time": "datetime64[ns, UTC]"}),
    "pandas odd index": lambda t: t.to_pandas().set_axis([7] * ROWS),
    "arrow dictionary": lambda t: t.set_column(3, "city", t["city"].dictionary_encode()),
    "arrow chunks": lambda t: pa.concat_tables([t[:40], t[40:]]),
    "arrow batch": lambda t: t.to_batches()[0],
    "arrow views": lambda t: pl.from_arrow(t).to_arrow(compat_level=pl.CompatLevel.newest()),
    "arrow null level": lambda t: t.set_column(3, "city", t["city"].dictionary_encode("encode")),
    "pandas arrow dictionary": lambda t: FORMS["pandas arrow"](FORMS["arrow dictionary"](t)),
    "polars wide integers": lambda t: pl.from_arrow(t).cast({"count": pl.Int128}),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_table_in_any_form_gives_the_same_model(table, form):
    X, y = table
    expected, other = seeded(FOREST).fit(X, y), FORMS[form](X)
    assert (expected.feature_importances_[:-1] > 0).all()
    model = seeded(FOREST).fit(other, y)
    assert model.fingerprint() == expected.fingerprint()
    assert model.feature_names_in_.tolist() == X.column_names
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(expected.predict(other), expected.predict(X))


@pytest.mark.parametrize("form", FORMS)
def test_a_row_alone_is_predicted_as_in_a_batch(table, form):
    X, y = table
    model, other = seeded(FOREST).fit(X, y), FORMS[form](X)
    alone = [model.predict(other[row : row + 1])[0] for row in range(25)]
    np.testing.assert_array_equal(alone, model.predict(X)[:25])


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS, ids=name_of)
def test_every_estimator_takes_a_frame(backends, table, estimator):
    X, y = table
    fit_everywhere(seeded(estimator), backends, X.to_pandas(), y > 0)


def test_columns_are_matched_by_name(table):
    X, y = table[0].to_pandas(), table[1]
    model = seeded(FOREST).fit(X, y)
    np.testing.assert_array_equal(model.predict(X.iloc[:, ::-1].assign(z=1)), model.predict(X))
    with pytest.raises(ValueError, match=r"lacks columns.*'city'"):
        model.predict(X.drop(columns="city"))
    with pytest.raises(ValueError, match="'count' held number values in fit, but now holds text"):
        model.predict(X.assign(count="many"))


def test_numbers_among_the_column_names(table):
    X, y = table[0].to_pandas(), table[1]
    mixed = X.rename(columns={"count": 2024})
    expected = seeded(FOREST).fit(X, y).predict(X.join(pd.Series(y, name=0)))
    np.testing.assert_array_equal(
        seeded(FOREST).fit(mixed, y).predict(mixed.iloc[:, ::-1]), expected
    )


def test_an_unseen_category_counts_as_missing(backend, table):
    X, y = table[0].to_pandas(), table[1]
    model = seeded(FOREST, backend=backend).fit(X, y)
    with pytest.warns(UserWarning, match="'city'.*Lima") as caught:
        unseen = model.predict(X.assign(city="Lima"))
    assert len(caught) == 1
    np.testing.assert_array_equal(unseen, model.predict(X.assign(city=None)))
    alone = X[:1].astype({"city": "category"})
    assert model.predict(alone)[0] == model.predict(X)[0]


def test_ordered_categories_are_split_in_their_declared_order():
    levels, codes = ["low", "mid", "high"], np.arange(30) % 3
    words = np.array(levels)[codes]
    arrow = pa.DictionaryArray.from_arrays(codes, levels, ordered=True)
    frames = [
        pd.DataFrame({"size": pd.Categorical(words, levels, ordered=True)}),
        pl.DataFrame({"size": pl.Series(words, dtype=pl.Enum(levels))}),
        pa.table({"size": arrow}),
        pa.table({"size": arrow}).to_pandas(types_mapper=pd.ArrowDtype),
        pa.table({"size": pa.DictionaryArray.from_arrays(codes, [9, 1, 5], ordered=True)}),
        pd.DataFrame({"size": pd.cut(codes, 3)}),
    ]
    for frame in frames:
        assert fingerprint(frame, codes**2) == fingerprint(codes[:, None], codes**2)


@pytest.mark.parametrize(("levels", "is_subset"), [(64, True), (65, False)])
def test_very_many_levels_are_split_as_codes(backend, levels, is_subset):
    codes = np.arange(3 * levels) % levels
    X = pd.DataFrame({"id": [f"{code:02}" for code in codes]})
    tree = gt.DecisionTreeClassifier(many_categories="sorted", backend=backend).fit(X, codes % 2)
    assert tree.score(X, codes % 2) == 1
    assert tree.tree_.is_categorical[0] == is_subset
    assert tree.get_n_leaves() == (2 if is_subset else levels)


def test_categorical_features_by_name_index_or_mask():
    generator = np.random.default_rng(0)
    X = np.column_stack([generator.normal(size=90), generator.choice([-3, 0, 10, 55], 90)])
    y, frame = X[:, 1] % 2 + X[:, 0], pd.DataFrame(X, columns=["a", "b"])
    expected = fingerprint(frame.astype({"b": "category"}), y)
    assert expected != fingerprint(X, y)
    assert fingerprint(frame, y, categorical_features=["b"]) == expected
    for form in (X, X.astype(object), X.tolist(), tuple(map(tuple, X)), sparse.csr_array(X)):
        for marks in ([1], [False, True], np.array([1])):
            assert fingerprint(form, y, categorical_features=marks) == expected
    for marks in (["c"], [2], [True]):
        with pytest.raises(ValueError, match="categorical_features"):
            fingerprint(frame, y, categorical_features=marks)


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"odd": [[1], [2, 3]]}),
        pd.DataFrame({"odd": [1, "a"]}),
        pd.DataFrame({"odd": ["a"] * 200 + [1.5]}),
        pd.DataFrame({"odd": [1j, 2j]}),
        pd.DataFrame({"odd": [datetime.date(2020, 1, 1), "soon"]}),
        pl.DataFrame({"odd": [[1], [2, 3]]}),
        pl.DataFrame({"odd": [{"a": 1}, {"a": 2}]}),
        pa.table({"odd": [[1], [2]]}),
    ],
)
def test_an_unusable_column_is_named(X):
    with pytest.raises(ValueError, match="Column 'odd' cannot be used"):
        fingerprint(X, np.arange(len(X)))


def test_a_csv_with_gaps():
    X = pd.read_csv(io.StringIO("age,job,member\n31,cook,True\n,NA,\n58,smith,False\n44,,True\n"))
    assert gt.DecisionTreeRegressor().fit(X, [1, 2, 3, 4]).predict(X).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("dtype", ["bool", "u1", "i2", "i4", "i8", "u8", "f2", "f4", ">f8", "g"])
def test_any_real_dtype(backend, dtype):
    X = np.random.default_rng(0).integers(0, 50, (60, 4)).astype(dtype)
    y = np.arange(60)
    model, expected = (
        seeded(FOREST, backend=backend).fit(X, y),
        seeded(FOREST).fit(X.astype("f8"), y),
    )
    assert model.fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(model.predict(X), expected.predict(X.astype("f8")))


def unaligned(X):
    records = np.zeros(len(X), [("pad", "u1"), ("row", X.dtype, X.shape[1])])
    records["row"] = X
    return records["row"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda X: np.broadcast_to(X, X.shape),
    "unaligned": unaligned,
    "masked": lambda X: np.ma.array(np.nan_to_num(X), mask=np.isnan(X)),
    "lists": lambda X: [[None if np.isnan(x) else x for x in row] for row in X],
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_array,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(backend, layout):
    X, y = noisy(80, classes=0)
    X[abs(X) < 0.5], X[X > 1.5] = 0, np.nan
    model, expected = (
        seeded(FOREST, backend=backend).fit(LAYOUTS[layout](X), y),
        seeded(FOREST).fit(X, y),
    )
    assert model.fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(model.predict(LAYOUTS[layout](X)), expected.predict(X))


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS, ids=name_of)
def test_device_arrays_are_answered_in_kind(backends, estimator):
    X, y = noisy(100, classes=3)
    place = select_backend("cuda").asarray
    model = seeded(estimator, backend="cuda").fit(place(X), place(y))
    expected = seeded(estimator, backend="numpy").fit(X, y)
    assert model.fingerprint() == expected.fingerprint()
    for method in (answers, lambda fitted, rows: fitted.predict(rows)):
        assert on_device(method(model, place(X)))
        assert isinstance(method(model, X), np.ndarray)
        np.testing.assert_array_equal(to_host(method(model, place(X))), method(expected, X))
    assert model.score(place(X), place(y)) == expected.score(X, y)
    np.testing.assert_array_equal(expected.predict(place(X)), expected.predict(X))


def test_categories_of_a_device_array(backends):
    X = np.random.default_rng(0).choice([-1.0, 3.0, 8.0, np.nan], (90, 2))
    y, on_card = np.arange(90), select_backend("cuda").asarray(X)
    model = seeded(FOREST, categorical_features=[1], backend="cuda").fit(on_card, y)
    assert model.fingerprint() == fingerprint(X, y, categorical_features=[1], backend="numpy")
    np.testing.assert_array_equal(to_host(model.apply(on_card)), model.apply(X))
