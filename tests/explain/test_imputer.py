"""`ForestImputer`."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

import gputrees as gt
from gputrees.arrays import on_device, to_host
from gputrees.backends import select_backend
from tests.explain_data import encoded, mixed_table

SIDE = np.arange(40) % 2
GAPS = np.arange(40) % 7 == 3

#: The two values of a column of each type.
PAIRS = {
    "float32": pd.array([0.5, 1.5], "float32"),
    "integer": pd.array([-3, 7], "Int16"),
    "huge integer": pd.array([2**60, 2**60 + 1], "Int64"),
    "flag": pd.array([False, True], "boolean"),
    "text": pd.array(["low", "high"], "string"),
    "category": pd.Categorical(["low", "high"]),
    "ordered": pd.Categorical(["low", "high"], ["low", "high"], ordered=True),
    "numbered category": pd.Categorical([10, 5]),
    "time": pd.to_datetime(["2024-01-01 08:30:00.25", "2025-06-01 00:00:00.00"]),
    "zoned time": pd.to_datetime(["2024-01-01", "2025-06-01"]).tz_localize("Asia/Tokyo"),
    "duration": pd.to_timedelta([1, 90], "min"),
    "day": np.array([datetime.date(2024, 1, 1), datetime.date(2025, 6, 1)]),
    "decimal": np.array([Decimal("0.10"), Decimal("2.35")]),
    "boxed flag": np.array([False, True], object),
}
LIBRARIES = {"pandas": pd.DataFrame.copy, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


def imputer(**parameters):
    return gt.ForestImputer(**{"n_estimators": 5, "random_state": 0} | parameters)


def related_table(n_rows, seed):
    generator = np.random.default_rng(seed)
    angle, noise = generator.uniform(0, 6, n_rows), 0.1 * generator.normal(size=(2, n_rows))
    whole = pd.DataFrame({"angle": angle, "sine": np.sin(angle) + noise[0]})
    whole["cosine"] = np.cos(angle) + noise[1]
    whole["sector"] = np.array(["north", "east", "south", "west"])[(angle / 1.5).astype(int)]
    return whole, whole.mask(generator.random(whole.shape) < 0.1)


@parametrize_with_checks([imputer(n_estimators=2, max_iter=2)])
def test_estimator_check(estimator, check):
    check(estimator)


def test_it_beats_the_median_and_the_mode_on_old_and_new_rows():
    tables = related_table(1000, 0), related_table(500, 1)
    model = imputer(n_estimators=20).fit(tables[0][1])
    for whole, gapped in tables:
        filled = model.transform(gapped)
        assert_frame_equal(filled.mask(gapped.isna()), gapped)
        for name in ("angle", "sine", "cosine"):
            by_median = gapped[name].fillna(gapped[name].median())
            errors = [((each - whole[name]) ** 2).sum() for each in (filled[name], by_median)]
            assert errors[0] < 0.25 * errors[1]
        assert (filled.sector == whole.sector)[gapped.sector.isna()].mean() > 0.85


@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_a_frame_keeps_its_kind_and_types(pair, convert):
    whole = pd.DataFrame({"value": pair[SIDE], "side": SIDE})
    gapped = convert(whole.assign(value=whole["value"].mask(GAPS)))
    model = imputer(n_estimators=1)
    filled = model.fit_transform(gapped)
    assert type(filled) is type(gapped)
    assert filled.equals(convert(whole))
    assert not gapped.equals(filled)

    lone_row = model.transform(convert(pd.DataFrame({"side": [1], "value": [None]})))
    assert len(lone_row) == 1
    assert not pd.isna(np.asarray(lone_row["value"])[0])


ARROW_COLUMNS = {
    "seconds": pa.array([0, 100, None, 1], pa.timestamp("s")),
    "zoned milliseconds": pa.array([0, 100, None, 1], pa.timestamp("ms", "Asia/Tokyo")),
    "duration": pa.array([0, 100, None, 1], pa.duration("s")),
    "text view": pa.array(["low", "high", None, "low"], pa.string_view()),
    "ordered text": pa.DictionaryArray.from_arrays([1, 0, None, 1], ["low", "high"], ordered=True),
    "numbered category": pa.DictionaryArray.from_arrays([1, 0, None, 1], [10, 5]),
}


@pytest.mark.parametrize("in_pandas", [False, True])
@pytest.mark.parametrize("column", ARROW_COLUMNS.values(), ids=ARROW_COLUMNS)
def test_arrow_columns_keep_their_units_and_levels(column, in_pandas):
    table = pa.table({"value": column, "row": range(4)})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype).set_axis([7, 7, 0, 1])
    filled = imputer().fit_transform(frame if in_pandas else table)["value"]
    filled = pa.array(filled) if in_pandas else filled.combine_chunks()
    assert (filled.type, filled.null_count) == (column.type, 0)
    assert filled[:2].equals(column[:2])
    assert getattr(filled, "dictionary", None) == getattr(column, "dictionary", None)


def test_new_rows_may_have_other_categories_and_keep_their_index():
    whole = pd.DataFrame({"value": PAIRS["category"][SIDE], "side": SIDE})
    new = pd.DataFrame({"value": pd.Categorical(["new", None]), "side": [0, 1]}, index=[9, 9])
    with pytest.warns(UserWarning, match="fit did not see"):
        filled = imputer().fit(whole).transform(new)
    assert filled["value"].tolist() == ["new", "high"]
    assert filled.index.tolist() == [9, 9]


def test_arrays_of_numbers_and_of_objects():
    numbers = np.column_stack([SIDE * 2.5, SIDE]).astype(np.float32)
    objects = np.column_stack([np.array(["low", "high"], object)[SIDE], SIDE])
    for whole, gap, marks in ((numbers, np.nan, None), (objects, None, [0])):
        gapped = whole.copy()
        gapped[GAPS, 0] = gap
        filled = imputer(categorical_features=marks).fit_transform(gapped)
        assert_array_equal(filled, whole, strict=True)


def test_columns_without_a_forest():
    whole = pd.DataFrame({"value": SIDE * 2.0, "side": SIDE, "empty": np.nan})
    with pytest.warns(UserWarning, match="'empty' has no value"):
        model = imputer(skip_complete=True).fit(whole)
    assert not model.estimators_
    filled = model.transform(whole.assign(value=np.nan))
    assert (filled["value"] == 1.0).all()
    assert filled["empty"].isna().all()
    assert_array_equal(imputer().fit_transform([[1.0], [np.nan], [5.0], [6.0]])[1], [5.0])


def test_only_common_categories_fill_gaps():
    gapped = related_table(200, 0)[1]
    filled = imputer(max_categories=2).fit_transform(gapped)
    common = gapped["sector"].value_counts().index[:2]
    assert set(filled["sector"][gapped["sector"].isna()]) == set(common)


def test_backends_agree_exactly(backends):
    X = encoded(mixed_table(80)[0])
    settings = {"n_estimators": 2, "max_iter": 2, "categorical_features": [2]}
    first, *others = (imputer(backend=name, **settings).fit_transform(X) for name in backends)
    assert_array_equal(others, [first, first])
    placed = imputer(backend="cuda", **settings).fit_transform(select_backend("cuda").asarray(X))
    assert on_device(placed)
    assert_array_equal(to_host(placed), first)


def test_a_saved_imputer_fills_the_same(tmp_path):
    X = mixed_table()[0]
    model = imputer().fit(X)
    model.save(tmp_path / "imputer")
    assert_frame_equal(gt.load(tmp_path / "imputer").transform(X), model.transform(X))
    assert model.get_feature_names_out().tolist() == list(X.columns)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="max_iter"):
        imputer(max_iter=0).fit([[0.0]])


def test_a_number_among_the_column_names():
    X = pd.DataFrame({"side": SIDE, 2024: np.where(np.arange(40) == 3, np.nan, SIDE)})
    imputer = gt.ForestImputer(random_state=0).fit(X)
    assert_frame_equal(imputer.transform(X.iloc[:, ::-1]), imputer.transform(X))


def test_arrow_dates_counted_in_milliseconds():
    day = datetime.date(2024, 5, 17)
    table = pa.table({"day": pa.array([day, None, day], pa.date64()), "x": [1.0, 2.0, 3.0]})
    filled = gt.ForestImputer(n_estimators=2, random_state=0).fit_transform(table)
    assert filled.schema == table.schema
    assert filled["day"].to_pylist() == [day] * 3


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_fill_is_of_the_kind_that_fit_saw_alone_or_in_a_table(library):
    generator = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(generator.integers(0, 99, 60), "D")
    columns = {
        "size": generator.normal(size=60).tolist(),
        "flag": [None, *(generator.random(59) < 0.5).tolist()],
        "rooms": [None, *generator.integers(1, 9, 59).astype(float).tolist()],
        "day": [None, *days[1:].to_pydatetime()],
    }
    imputer = gt.ForestImputer(5, random_state=0, backend="numpy").fit(library(columns))
    alone = {name: cells[:1] for name, cells in columns.items()}
    tables = (columns, alone, alone | {"flag": [np.nan], "rooms": [np.nan]})
    rows = [pa.table(imputer.transform(library(each))).to_pylist()[0] for each in tables]
    assert rows[0] == rows[1] == rows[2]
    assert all(type(row["flag"]) is bool for row in rows)
    assert rows[0]["rooms"] % 1 == rows[0]["day"].hour == rows[0]["day"].second == 0


def test_a_sparse_pandas_column_stays_sparse():
    X = pd.DataFrame({"a": [0.5, np.nan, 1.5, 2.5], "b": [1.0, 2.0, 3.0, 4.0]})
    imputer = gt.ForestImputer(3, random_state=0, backend="numpy")
    filled = imputer.fit_transform(X.astype("Sparse[float]"))
    pd.testing.assert_frame_equal(filled, imputer.fit_transform(X).astype("Sparse[float]"))


@pytest.mark.parametrize(
    ("seen", "later", "expected"),
    [
        (["1", "2", "2", "4A"], [1, None], [1, 2]),
        (["1", "4A", "4A", "2"], [1, None], ["1", "4A"]),
        ([1, 2, 2, 3], ["1", None], ["1", "2"]),
    ],
)
def test_a_category_is_filled_in_a_batch_of_another_type(seen, later, expected):
    imputer = gt.ForestImputer(categorical_features=[0]).fit(pd.DataFrame({"code": seen}))
    assert imputer.transform(pd.DataFrame({"code": later}))["code"].tolist() == expected


@pytest.mark.parametrize(
    "zone",
    [
        "Europe/Oslo",
        "America/New_York",
        "dateutil/Australia/Sydney",
        datetime.timezone(datetime.timedelta(hours=5, minutes=30)),
    ],
    ids=str,
)
def test_midnights_in_a_time_zone_are_filled_with_midnights(zone, tmp_path):
    days = pd.Series(pd.date_range("2024-01-01", periods=40, freq="9D", tz=zone))
    X = pd.DataFrame({"number": np.arange(40.0), "day": days.mask(GAPS)})
    tables = [X, X.astype({"day": object})]
    if "dateutil" not in str(zone):
        tables += [pa.Table.from_pandas(X)]
    if zone == "Europe/Oslo":
        tables += [pl.from_pandas(X), X.to_dict("records")]
    for table in tables:
        gt.ForestImputer(5, random_state=0, backend="numpy").fit(table).save(tmp_path / "imputer")
        filled = gt.load(tmp_path / "imputer").transform(X)["day"]
        assert (filled == filled.dt.normalize()).all()
        assert (filled - days).abs().max() < pd.Timedelta(days=45)
