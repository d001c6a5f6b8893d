"""Tables that a reader misread, and later batches whose types have drifted."""

import decimal
import io
import warnings
from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

import gputrees as gt
from gputrees.data import frames
from gputrees.data.sketch import learn_schema, sketch
from gputrees.data.table import read_table, read_training_table

pytestmark = pytest.mark.filterwarnings("error")

AMOUNTS = np.random.default_rng(0).uniform(0, 5000, 100)
DAYS = pd.date_range("2024-01-01", periods=100)
LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}


def learn(X, marks=None):
    return read_training_table(X, marks, np.asarray)


def encoded(X, schema):
    return read_table(X, schema, np.asarray, "the model").matrix


def frame(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def spelled(pattern, values=AMOUNTS):
    return [pattern.format(value) for value in values]


MISREAD = {
    r"numbers.*\['\?'\].*na_values": [*spelled("{:.2f}"), "?"],
    r"numbers.*\['-'\]": [*spelled("{}", range(1, 6)), "-"],
    r"numbers.*\['12O'\]": [*spelled("{:.0f}"), "12O"],
    r"numbers.*\['#DIV/0!'\]": [*spelled("{:.1e}"), "#DIV/0!"],
    r"numbers.*\d,\d\d'.*decimal": [text.replace(".", ",") for text in spelled("{:.2f}")],
    r"numbers.*\d,\d{3}'.*thousands": spelled("{:,.0f}"),
    r"numbers.*\$": spelled("${:,.2f}"),
    "numbers.*€": spelled("{:.0f} €"),
    "numbers.*%": spelled("{:.1f}%"),
    "numbers.*kg": spelled("{:.1f} kg"),
    "numbers.*−": spelled("−{:.1f}"),
    r"numbers.*\['refused'\]": [*spelled("{}", range(1, 6)), "refused"],
    "numbers.*Rs": spelled("Rs {:.0f}"),
    "numbers.*CNY": spelled("CNY {:.2f}"),
    "numbers.*฿": spelled("฿{:.0f}"),
    "numbers.*<": [*spelled("{:.1f}", AMOUNTS[:60]), *spelled("<{:.1f}", AMOUNTS[60:])],
    r"numbers.*\*": [*spelled("{:.1f}", AMOUNTS[:60]), *spelled("{:.1f}*", AMOUNTS[60:])],
    r"numbers.*\d[KM]'": [*spelled("{:.1f}K", AMOUNTS[:60]), *spelled("{:.1f}M", AMOUNTS[60:])],
    r"dates.*'01/2024'": spelled("{:%m/%Y}", DAYS),
    r"dates.*'2024/01'": spelled("{:%Y/%m}", DAYS),
    "dates.*2024-Apr": spelled("{:%Y-%b-%d}", DAYS),
    "dates.*00:00:00 2024": spelled("{:%a %b %d %H:%M:%S %Y}", DAYS),
    "dates.*/2024:00": spelled("{:%d/%b/%Y:%H:%M:%S} +0000", DAYS),
    r"dates.*00\.00\.00": spelled("{:%d-%b-%y %H.%M.%S}", DAYS),
    "dates.*Europe/Paris": spelled("{:%Y-%m-%d %H:%M:%S} Europe/Paris", DAYS),
    "dates.*März": spelled("{}. März 2024", range(1, 30)),
    "dates.*2024-01-01.*parse_dates": spelled("{:%Y-%m-%d}", DAYS),
    "dates.*T00.*soon": [*spelled("{:%Y-%m-%dT%H:%M:%S}+01:00", DAYS), "soon"],
    r"dates.*01\.01\.2024": spelled("{:%d.%m.%Y}", DAYS),
    "dates.*01/01/24": spelled("{:%m/%d/%y %I:%M %p}", DAYS),
    "dates.*Apr": spelled("{:%b %d, %Y}", DAYS),
    r"numbers.*'ask'": [*spelled("{:.1f}", AMOUNTS[:20]), "ask", "see note", "sold", "too low"],
    r"numbers.*'not asked'": ["1.5", "2", "2.5", "not asked", "don't know"],
    "numbers.*lb": [*spelled("{:.0f} kg", AMOUNTS[:50]), *spelled("{:.0f} lb", AMOUNTS[50:])],
    "numbers.*m2": spelled("{:.0f} m2"),
    "numbers.*sq ft": spelled("{:.0f} sq ft"),
    "numbers.*/mo": spelled("${:.0f}/mo"),
    "numbers.*b'": spelled("b'{:.1f}'"),
    r"numbers.*\d\]": spelled("[{:.1f}]"),
    "dates.*'20240101'": spelled("{:%Y%m%d}", DAYS),
    "dates.*'01-Apr'": spelled("{:%d-%b}", DAYS),
    "dates.*2024-W01": spelled("{:%Y-W%V}", DAYS),
    "dates.*0000 UTC": spelled("{:%Y-%m-%d %H:%M:%S} +0000 UTC", DAYS),
    "dates.* at 12": spelled("{:%m/%d/%Y at %I:%M %p}", DAYS),
    r"Unicode form.*u0308": ["Z\xfcrich", "Zu\u0308rich", "Lima"],
    r"spaces or case.*xa0": ["New York", "New\xa0York", "Lima"],
    "spaces or case.*'New york'": ["New York", "New york", "Lima"],
    r"spaces or case.*' 7A'": ["7A", " 7A", "B"],
    r"marks.*'Oslo\.'": ["Oslo", "Oslo.", "Lima"],
    "marks.*<b>": ["Oslo", "<b>Oslo</b>", "Lima"],
    "spaces or case.*'no '": ["yes", "no", "no "],
    "spaces or case.*'Oslo'": ["Oslo", "oslo", "Lima"],
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("cause", MISREAD)
def test_a_misread_column_gives_one_warning(cause, library):
    X = LIBRARIES[library]({"x": MISREAD[cause] * 3})
    with pytest.warns(UserWarning, match=f"Column 'x' .*{cause}") as caught:
        schema = learn(X).schema
    assert len(caught) == 1
    assert schema.columns[0].categories == tuple(sorted(set(MISREAD[cause])))
    learn(X, ["x"])
    encoded(X, schema)


@pytest.mark.parametrize("estimator", [gt.BaggingRegressor(), gt.ForestImputer(2)])
def test_an_identifier_gives_one_warning_for_each_fit(estimator):
    X = pd.DataFrame({"id": spelled("u{}", range(100)), "amount": AMOUNTS})
    with pytest.warns(UserWarning, match="'id' has 100 different values.*drop") as caught:
        estimator.set_params(backend="numpy").fit(X, AMOUNTS)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "levels",
    [
        spelled("{:05}", range(0, 90_000, 300)),
        [*spelled("{:05}", range(0, 90_000, 300)), "unknown"],
        spelled("{}", range(200)),
        spelled("10115-{:04}", range(200)),
        spelled("SW{} 1AA", range(50)),
        spelled("store {}", range(200)),
        [f"{row}{seat}" for row in range(1, 30) for seat in "ABC"],
        ["1", "2", "3", "4A"],
        ["0", "1", "2", "3+"],
        ["0", "1", "2", "3", "4", "5+"],
        ["<=50K", ">50K"],
        spelled("SKU {}", range(200)),
        ["a", "A", "?", "may", "jun"],
        [*spelled("{}", range(2, 11)), *"JQKA"],
        [f"{row}{seat}" for row in range(1, 30) for seat in "AB"],
        [f"{area} {street}" for area in range(1011, 1040) for street in ("AB", "CK", "DE", "XA")],
        ["A", "A+", "A-", "A*", "C", "C++", "C#", "*", "**", "***"],
        ["E1 1AA", "E11 1AA", "zone 1 11", "zone 11 1"],
    ],
)
def test_ordinary_codes_give_no_warning(levels):
    learn(frame(levels * 3))


@pytest.mark.parametrize(
    ("text", "cause"), [("a;b\n1;2\n", "separator"), (",a\n0,5\n1,7\n", "index_col")]
)
def test_a_misread_header(text, cause):
    with pytest.warns(UserWarning, match=cause):
        learn(pd.read_csv(io.StringIO(text)))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_row_of_totals(library):
    amounts = [None, *AMOUNTS.round(2).tolist()]
    with pytest.warns(UserWarning, match="totals: in column 'x'.*skipfooter"):
        learn(LIBRARIES[library]({"x": [*amounts, round(sum(amounts[1:]), 2)]}))
    for innocent in ([*amounts, 1e6], [0, 1, 1, 1, 0, 3], [5], [1e308] * 20):
        learn(LIBRARIES[library]({"x": innocent}))


@pytest.mark.parametrize(
    ("seen", "later", "codes"),
    [
        (frame(["1", "2", "3", "4A"]), frame([2, 1]), [1, 0]),
        (frame(["1", "2", "3", "4A"]), frame([3.0, None]), [2, np.nan]),
        (frame(["1", "2", "3", "4A"]), frame(["2.0", 3, "4A"]), [1, 2, 3]),
        (frame(["007", "010", "X"]), pl.DataFrame({"x": [10, 7]}), [1, 0]),
        (frame(["0.1", "0.2", "X"]), frame([0.2], "f4"), [1]),
        (frame(["1", "False", "True"]), frame([True, False]), [2, 1]),
        (frame([False, True]), frame(["TRUE", "false"]), [1, 0]),
        (frame([1, 2, 3]), pa.table({"x": ["3", "02", "1.0"]}), [2, 1, 0]),
        (frame([1, 2, "02", "A3"]), frame([2, 1]), [0, 1]),
        (frame([0.1, 0.2]), frame([0.2, 0.1], "f4"), [1, 0]),
        (frame([0.1, 0.2]), frame([0.2, 0.1], "f4").astype(float), [1, 0]),
        (frame([0.1, 0.2], "f4"), frame([0.2, 0.1]), [1, 0]),
        (frame(pd.Categorical(np.float32([0.1, 0.2]), ordered=True)), frame([0.2, 0.1]), [1, 0]),
        (frame([2**60, 2**60 + 1]), frame([2**60 + 1], "u8"), [1]),
        (frame([2**60, 2**60 + 1]), frame([str(2**60 + 1)]), [1]),
        (frame([2**60, 2**60 + 1]), frame([decimal.Decimal(2**60 + 1)]), [1]),
        (frame([1, 2**60 + 1]), frame([float(2**60 + 1)]), [1]),
        (frame([-1, 2**63, 2**63 + 1], object), frame([2**63 + 1], "u8"), [2]),
        (frame([10**30, 10**30 + 1, 10**400], object), frame([10**30 + 1], object), [1]),
    ],
)
def test_a_category_is_the_same_in_any_type(seen, later, codes):
    np.testing.assert_array_equal(encoded(later, learn(seen, ["x"]).schema)[:, 0], codes)


@pytest.mark.parametrize(
    ("seen", "later"),
    [
        (frame(["01", "1", "X"]), frame([1])),
        (frame([2**60, 2**60 + 1]), frame([2.0**60])),
        (frame([2**24, 2**24 + 1]), frame([2**24], "f4")),
    ],
)
def test_a_value_that_could_be_two_categories_is_refused(seen, later):
    with pytest.raises(ValueError, match=r"Column 'x' holds .* could be any"):
        encoded(later, learn(seen, ["x"]).schema)


@pytest.mark.parametrize("later", [frame([3]), frame(["A3"]), frame([2**24 + 1]), frame([1.5])])
def test_a_near_miss_is_unseen(later):
    with pytest.warns(UserWarning, match="did not see"):
        assert np.isnan(encoded(later, learn(frame([1.0, 2.0**24]), ["x"]).schema)).all()


def test_a_late_odd_cell_among_numbers():
    X = frame([1, 2, "2", "A3"])  # a reader guesses the type of each chunk of a long file
    assert learn(X, ["x"]).matrix[:, 0].tolist() == [0, 1, 1, 2]
    with pytest.raises(ValueError, match=r"'x' cannot be used.*\['A3'\].*categorical_features"):
        learn(X)
    with pytest.raises(ValueError, match=r"'x' held number.*\['A3'\].*na_values"):
        encoded(frame(["2", "A3"]), learn(frame([1, 2])).schema)


@pytest.mark.parametrize("dtype", ["f8", object, "Int64", "category", "M8[s]"])
@pytest.mark.parametrize("later", [["a"], [1.5], DAYS[:1], [[1, 2]]])
def test_a_column_that_was_empty_is_ignored(dtype, later):
    assert np.isnan(encoded(frame(later), learn(frame([None, None], dtype)).schema)).all()


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.table, lambda X: X.astype("O")])
def test_a_time_zone_cannot_be_gained_or_lost(form):
    naive, zoned = frame(DAYS), frame(DAYS.tz_localize("Asia/Tokyo"))
    for seen, later in ((naive, zoned), (zoned, naive)):
        with pytest.raises(ValueError, match=r"Column 'x' had (a|no) time zone"):
            encoded(form(later), learn(form(seen)).schema)
    table = learn(form(zoned))
    elsewhere = form(frame(zoned.x.dt.tz_convert("America/Lima")))
    np.testing.assert_array_equal(encoded(elsewhere, table.schema), table.matrix)
    with pytest.raises(ValueError, match="some of its dates have a time zone"):
        learn(frame([naive.x[0], zoned.x[0]], object))


@pytest.mark.parametrize(
    "names", [pd.MultiIndex.from_product([["a", "b"], [1, 2]]), [2021, 2022, 2023, 2024], None]
)
def test_names_that_are_not_text_undo_a_change_of_order(names):
    X = pd.DataFrame(AMOUNTS.reshape(-1, 4), columns=names)
    np.testing.assert_array_equal(encoded(X.iloc[:, ::-1], learn(X).schema), X)


def test_names_match_after_a_file_has_made_them_text():
    numbered = pd.DataFrame(AMOUNTS.reshape(-1, 2), columns=[2021, 2022])
    for seen, later in permutations([numbered, numbered.rename(columns=str)]):
        np.testing.assert_array_equal(encoded(later.iloc[:, ::-1], learn(seen).schema), numbered)
    with pytest.raises(ValueError, match="two columns whose names both read '2021'"):
        learn(numbered.set_axis([2021, "2021"], axis=1))


def test_years_that_became_floats_match_and_years_that_moved_give_a_warning():
    X = pd.DataFrame(AMOUNTS.reshape(-1, 2), columns=[2021, 2022])
    schema = learn(X).schema
    np.testing.assert_array_equal(encoded(X.rename(columns=float).iloc[:, ::-1], schema), X)
    np.testing.assert_array_equal(encoded(X.set_axis([0, 1], axis=1), schema), X)
    with pytest.warns(UserWarning, match="column 2022 where the model was fitted with column 2021"):
        np.testing.assert_array_equal(encoded(X.set_axis([2022, 2023], axis=1), schema), X)


def test_the_blanks_of_a_sparse_matrix_are_the_category_that_spells_zero():
    schema = learn(np.array([["-1"], ["0"], ["1"], ["A"]]), [0]).schema
    table = read_table(csr_array([[1], [0]]), schema, np.asarray, "the model")
    assert table.block().tolist() == [[2], [1]]


def test_an_integer_beyond_float64_is_named():
    rows = [[1.0, 10**400], [2.0, 3]]
    schema = learn(np.eye(2)).schema
    for X in (rows, np.array(rows, object), pd.DataFrame(rows, dtype=object)):
        with pytest.raises(ValueError, match=r"Column 1 cannot be used.*too large"):
            learn(X)
        with pytest.raises(ValueError, match=r"Column 1 cannot be used.*too large"):
            encoded(X, schema)


def test_sparse_pandas_columns():
    X = pd.DataFrame({"a": [0, 1.5, np.nan], "b": [0, 0, 3], "c": ["u", None, "v"]})
    sparse = X.astype({"a": "Sparse[float]", "b": "Sparse[int]", "c": pd.SparseDtype(object)})
    np.testing.assert_array_equal(learn(sparse).matrix, learn(X).matrix)


@pytest.mark.parametrize("library", LIBRARIES)
def test_numbers_are_not_read_a_column_at_a_time(library, monkeypatch):
    cells = {f"c{index}": [index / 4, None if index % 3 else 0.5] for index in range(30)}
    X = LIBRARIES[library](cells)
    table = learn(X)
    monkeypatch.delattr(frames, "read_series")
    np.testing.assert_array_equal(encoded(X, table.schema), np.array([*cells.values()], float).T)


@pytest.mark.parametrize(
    "form",
    [pd.DataFrame, pl.from_pandas, pa.table, lambda X: X.astype("O"), pd.DataFrame.convert_dtypes],
)
def test_nor_are_the_text_and_codes_of_a_few_rows(form, monkeypatch):
    X = pd.DataFrame({"a": ["v", None, "u"], "b": [0.1, None, 7], "c": pd.Categorical([*"zyz"])})
    X["d"] = pd.Categorical([2**60 + 1, 5, 2**60])
    schema = learn(X).schema
    monkeypatch.delattr(frames, "read_series")
    expected = [[1, 0.1, 1, 2], [np.nan, np.nan, 0, 0], [0, 7, 1, 1]]
    np.testing.assert_array_equal(encoded(form(X), schema), expected)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("seen", [["a"], [1.5], pd.Categorical([1])])
@pytest.mark.parametrize("later", [[[1, 2], [3, 4]], np.ones(2, "M8[ns]"), np.ones(2, "m8[ns]")])
def test_a_few_rows_of_another_kind_are_refused_by_name(library, seen, later):
    with pytest.raises(ValueError, match=r"Column 'x' (cannot be used|held)"):
        encoded(LIBRARIES[library]({"x": later}), learn(frame(seen)).schema)


@pytest.mark.parametrize(
    ("parts", "marks"),
    [
        ([frame([1, 2]), frame(["2", "A3"])], ["x"]),
        ([frame([2**60, 2**60 + 1]), frame([0.5])], ["x"]),
        ([frame([np.nan]), frame(["a", "b"])], None),
        ([frame([np.nan, 1.0]), frame([np.nan])], None),
        ([frame(spelled("u{}", range(50))), frame(spelled("v{}", range(50)))], None),
        ([frame(spelled("u{}", range(50)) * 2)] * 2, None),
        ([frame(["1.5", "2.5"]), frame(["?"])], None),
    ],
)
def test_partitions_give_the_schema_and_the_warnings_of_the_whole(parts, marks):
    with warnings.catch_warnings(record=True, action="always") as expected:
        schema = learn(pd.concat([part.astype(object) for part in parts]), marks).schema
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert learn_schema([sketch(part, marks) for part in parts], marks) == schema
    assert [str(each.message) for each in caught] == [str(each.message) for each in expected]
