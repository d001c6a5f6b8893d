"""Parquet files, CSV files and relations as `X`: the model is that of the frame DuckDB returns."""

import tracemalloc
import warnings
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import get_scorer

import gputrees as gt
from gputrees.backends import select_backend
from gputrees.builder.binning import bin_table
from gputrees.builder.memory import Budget
from gputrees.data import files, sketch, spill
from gputrees.data.reading import Reader
from tests.support import name_of, seeded

SMALL = {"max_iter": 2, "max_leaf_nodes": 5, "random_state": 0, "backend": "numpy"}
BOOSTER = gt.HistGradientBoostingClassifier(early_stopping=False, **SMALL)
ROWS = [f"{row},{row % 7}.5,{'abc'[row % 3]},{row % 7 // 4}" for row in range(60)]
HEADER = "n,x,kind,y"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, tmp_path):
    """Even these tables come in several batches, and stay on the disk."""
    monkeypatch.setattr(files, "_BATCH_CELLS", 0)
    monkeypatch.setattr(files, "_LEAST_BATCH_ROWS", 128)
    monkeypatch.setattr(spill, "SMALL_BYTES", 8192)
    monkeypatch.setattr(sketch, "_PILE", 1)
    monkeypatch.chdir(tmp_path)


def sales(n_rows=500):
    random = np.random.default_rng(0)
    shop, price = random.integers(0, 80, n_rows), random.normal(size=n_rows)
    frame = pd.DataFrame(
        {
            "price": np.where(np.arange(n_rows) < 150, np.nan, price),
            "shop": [f"s{each}" for each in shop],
            'it\'s "a".b; --': random.choice(["north", "south", "east"], n_rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(shop % 9, "D"),
            "serial": 2**60 + random.integers(0, 9, n_rows),
            "weight": random.integers(1, 4, n_rows),
        }
    )
    return frame.assign(churned=np.where(price + 2 * (shop % 2) > 1, "left", "stayed"))


def save_parts(frame, suffix="parquet"):
    for name, part in {"b": frame[150:], "a": frame[:150]}.items():
        getattr(part, f"to_{suffix}")(f"{name}.{suffix}", index=False)
    return f"*.{suffix}"


def write(lines, name="table.csv", encoding="utf-8"):
    Path(name).write_text("\n".join(lines) + "\n", encoding=encoding)
    return name


def fingerprint(X, y="y"):
    return clone(BOOSTER).fit(X, y).fingerprint()


@pytest.mark.parametrize(
    "estimator",
    [BOOSTER, gt.RandomForestClassifier(2, max_depth=3, oob_score=True)],
    ids=name_of,
)
@pytest.mark.filterwarnings("ignore:.*oob_score_")
def test_files_give_the_model_of_their_frame(estimator, backend):
    pattern = save_parts(sales())
    X = duckdb.read_parquet(["a.parquet", "b.parquet"]).df()
    y, weights = X.pop("churned"), X.pop("weight")
    expected = seeded(estimator, backend="numpy").fit(X, y, weights)
    model = seeded(estimator, backend=backend).fit(pattern, "churned", "weight")
    assert model.fingerprint() == expected.fingerprint()
    assert model._model.schema == expected._model.schema
    assert model._model.schema.columns[1].by_target
    assert getattr(model, "oob_score_", None) == getattr(expected, "oob_score_", None)
    np.testing.assert_array_equal(model.predict_proba(pattern), expected.predict_proba(X))
    assert model.score(pattern, "churned", "weight") == expected.score(X, y, weights)


def test_csv_files_with_cross_validated_rounds():
    pattern = save_parts(sales(), "csv")
    X = duckdb.read_csv(["a.csv", "b.csv"], dtype={"price": "DOUBLE"}).df()
    y, booster = X.pop("churned"), seeded(BOOSTER, early_stopping="auto")
    expected = clone(booster).fit(X, y)
    assert len(expected.validation_score_)
    for given in [(pattern, "churned"), (gt.Files(pattern, drop="churned"), y)]:
        assert clone(booster).fit(*given).fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(
        expected.shap_values(Path("a.csv")), expected.shap_values(X[:150])
    )


def test_a_relation_of_every_type():
    rows = duckdb.sql(
        """SELECT (i / 8)::DECIMAL(9, 2) AS price, (i % 5)::HUGEINT AS total, i::FLOAT AS small,
        ['low', 'high', 'mid'][i % 3 + 1]::ENUM('low', 'mid', 'high') AS grade, NULL::INT AS gap,
        to_minutes(i % 11) AS wait, CASE WHEN i % 9 > 0 THEN i % 2 = 0 END AS flag,
        DATE '2024-01-01' + (i % 13)::INT AS day, to_timestamp(i * 7 % 17) AS moment,
        i % 3 + i % 11 AS y, i % 13 AS z FROM range(300) AS t(i)"""
    )
    frame = rows.df()
    forest = gt.RandomForestRegressor(2, max_depth=4, random_state=0, backend="numpy")
    expected = clone(forest).fit(frame.drop(columns=["y", "z"]), frame[["y", "z"]])
    assert forest.fit(rows, ["y", "z"]).fingerprint() == expected.fingerprint()
    assert forest._model.schema == expected._model.schema
    np.testing.assert_array_equal(forest.predict(rows), expected.predict(frame))


@pytest.mark.parametrize("scoring", ["loss", get_scorer("neg_log_loss")])
def test_validation_rows_and_watched_sets(scoring):
    frame = sales()
    save_parts(frame)
    booster = seeded(BOOSTER, early_stopping=True, scoring=scoring)
    X, y = frame.drop(columns="churned"), frame["churned"]
    other = {"X_val": X[:150], "y_val": y[:150], "eval_set": [(X, y)]}
    expected = clone(booster).fit(X[150:], y[150:], **other)
    other = {"X_val": "a.parquet", "y_val": "churned", "eval_set": [("*.parquet", "churned")]}
    np.testing.assert_equal(
        booster.fit("b.parquet", "churned", **other).history_, expected.history_
    )


def test_auto_trees_with_groups_and_added_columns():
    frame = sales().drop(columns="price")
    X, y = frame.drop(columns=["churned", "serial"]), frame["churned"]
    auto = gt.AutoTreesClassifier("fast", cv=2, random_state=0, backend="numba")
    expected = clone(auto).fit(X, y, groups=frame["serial"])
    auto.fit(pattern := save_parts(frame), "churned", groups="serial")
    assert auto.added_features_
    assert auto.fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(auto.predict_proba(pattern), expected.predict_proba(X))


def test_names_with_underscores_for_spaces():
    model = clone(BOOSTER).fit(write(["n,x_1,the_kind,y", *ROWS]), "y")
    expected = model.predict_proba("table.csv")
    model._model = replace(model._model, schema=replace(model._model.schema, is_underscored=True))
    np.testing.assert_array_equal(model.predict_proba(write(["n,x 1,the kind,y", *ROWS])), expected)


@pytest.mark.parametrize(
    ("kind", "argument", "column"),
    [
        (gt.HistGradientBoostingRanker, "qid", "shop"),
        (gt.HistGradientBoostingSurvival, "event", "left"),
    ],
)
def test_queries_and_events_name_a_column(kind, argument, column):
    X = sales().assign(left=lambda frame: frame["churned"] == "left")
    pattern, named = save_parts(X), {argument: column}
    y, given = X.pop("weight"), {argument: X.pop(column)}
    expected, model = kind(**SMALL, early_stopping=False), kind(**SMALL, early_stopping=False)
    expected.fit(X, y, **given, eval_set=[(X, y, given)])
    model.fit(pattern, "weight", **named, eval_set=[(pattern, "weight", named)])
    assert model.fingerprint() == expected.fingerprint()
    np.testing.assert_equal(model.history_, expected.history_)
    assert model.score(pattern, "weight", **named) == expected.score(X, y, **given)


def test_offsets_name_a_column():
    frame = sales().drop(columns="price")
    X, y, offset = frame.drop(columns=["day", "weight"]), frame["weight"], frame["weight"] % 2
    frame.assign(base=offset).drop(columns="day").to_parquet("a.parquet")
    booster = gt.HistGradientBoostingRegressor(**SMALL)
    expected = clone(booster).fit(X, y, offset=offset)
    assert booster.fit("a.parquet", "weight", offset="base").fingerprint() == expected.fingerprint()
    wanted = expected.predict(X, offset=offset)
    np.testing.assert_array_equal(booster.predict("a.parquet", offset="base"), wanted)
    np.testing.assert_array_equal([*booster.staged_predict("a.parquet", offset="base")][-1], wanted)
    assert booster.score("a.parquet", "weight", offset="base") == expected.score(
        X, y, offset=offset
    )


def test_the_raw_table_is_never_in_memory(monkeypatch):
    monkeypatch.setattr(files, "_LEAST_BATCH_ROWS", 2048)
    monkeypatch.setattr("gputrees.backends.protocol.Backend.block_bytes", 2**18)
    X = np.random.default_rng(0).normal(size=(30_000, 40))
    pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] > 0).to_parquet("wide.parquet")
    backend = select_backend("numpy")
    tracemalloc.start()
    try:
        table, _ = Reader("a test").opened("wide.parquet", "y")
        bin_table(backend, table, 256, None, Budget.of(backend, None))
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "lines",
    [
        ["Sales, by day", "", HEADER, *ROWS],
        [HEADER, "", *ROWS[:9], ",,,", *ROWS[9:], ",,,"],
        [line.replace(",", ";") for line in (HEADER, *ROWS)],
        [f"{line},," for line in (HEADER, *ROWS)],
        [f"\ufeff{HEADER}", *ROWS],
    ],
    ids=["title", "empty rows", "semicolons", "empty columns", "byte-order mark"],
)
def test_saved_files_give_the_clean_model(lines):
    assert fingerprint(write(lines, "it's [1].csv")) == fingerprint(write([HEADER, *ROWS]))


@pytest.mark.parametrize("mark", ["NA", "N/A", "#N/A", "null", "NaN", "None"])
def test_marks_for_gaps(mark):
    marked = write([HEADER, *ROWS, *[f"3,{mark},{mark},1"] * 30], "marked.csv")
    assert fingerprint(marked) == fingerprint(write([HEADER, *ROWS, *["3,,,1"] * 30]))


def test_options_cure_what_messages_name():
    clean = fingerprint(write([HEADER, *ROWS], "clean.csv"))
    lines = [line.replace(",", ";").replace(".", ",") for line in (HEADER, *ROWS)]
    with pytest.warns(UserWarning, match="'x' looks like numbers.*`decimal`"):
        fingerprint(write(lines))
    assert fingerprint(gt.Files("table.csv", decimal=",")) == clean
    for encoding in ("cp1252", "utf-16"):
        write([HEADER, *(row.replace("c", "é") for row in ROWS)], encoding=encoding)
        with pytest.raises(ValueError, match=r"table.csv: It is not UTF-8.*`encoding`"):
            fingerprint("table.csv")
        assert fingerprint(gt.Files("table.csv", encoding=encoding)) == clean
    Path("table.csv").write_bytes("\n".join([f"{HEADER}\r", *ROWS]).encode())
    with pytest.raises(ValueError, match=r"line end.*`strict_mode`"):
        fingerprint("table.csv")
    assert fingerprint(gt.Files("table.csv", strict_mode=False)) == clean
    write(["Sales,,,", HEADER, *ROWS])
    with pytest.raises(ValueError, match=r"lacks the columns \['y'\].*`skiprows`"):
        fingerprint("table.csv")
    assert fingerprint(gt.Files("table.csv", skiprows=1)) == clean


@pytest.mark.parametrize("date", ["01/02/2024", "13/02/24"])
def test_dates_that_read_two_ways(date):
    write([f"{HEADER},day", *(f"{row},{date}" for row in ROWS)])
    with pytest.raises(ValueError, match=f"'day' has dates such as '{date}'.*`date_format`"):
        fingerprint("table.csv")
    given = gt.Files("table.csv", date_format="%d/%m/%Y" if "2024" in date else "%d/%m/%y")
    seconds = clone(BOOSTER).fit(given, "y").encode(given)[0, -1]
    assert pd.Timestamp(seconds, unit="s") == pd.Timestamp(2024, 2, int(date[:2]))


def test_no_cell_is_guessed_away(monkeypatch):
    monkeypatch.setattr(files, "_LEAST_BATCH_ROWS", 2**14)
    write(["tag,n,y", "#a,0,0", "'tis,0,0", *["b,1,1"] * 30_000, "boys',1.5,0"])
    model = gt.DecisionTreeClassifier(max_depth=1, backend="numpy").fit("table.csv", "y")
    assert list(model.category_codes()["tag"]) == ["#a", "'tis", "b", "boys'"]
    assert model.encode("table.csv")[-1, 1] == 1.5


def test_a_csv_file_that_needs_more_memory_to_open(monkeypatch):
    expected = fingerprint(write([HEADER, *ROWS]))
    monkeypatch.setattr("gputrees.data.csv_files._MEMORY_LIMIT", "1MiB")
    assert fingerprint("table.csv") == expected


def test_later_files_keep_the_text_of_fit():
    X = pd.DataFrame({"answer": ["yes", "no", "maybe"] * 9, "code": ["1.10", "1.1", "A"] * 9})
    model = gt.DecisionTreeClassifier(backend="numpy").fit(X, X["answer"])
    write(["y,code,answer", "yes,1.10,yes", "no,1.1,no"])
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(model.encode("table.csv"), model.encode(X[:2]))
        assert model.score("table.csv", "y") == 1


@pytest.mark.parametrize("row", ["1,2", "1,2,a,0,5"])
@pytest.mark.parametrize("line", [3, 30, 62])
def test_a_damaged_row(row, line):
    lines = [HEADER, *ROWS]
    lines.insert(line - 1, row)
    write([HEADER, *ROWS], "a.csv"), write(lines, "b.csv")
    with pytest.raises(ValueError, match=f"b.csv: Line {line} is damaged"):
        fingerprint("*.csv")
    assert fingerprint(gt.Files("b.csv", ignore_errors=True)) == fingerprint("a.csv")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="day"), r"differ from those of a.parquet.*\['day'\]"),
        (lambda frame: frame.assign(more=1), r"differ from those of a.parquet.*\['more'\]"),
        (lambda frame: frame.assign(day=1), "'day' holds numbers here, but times in a.parquet"),
        (lambda frame: frame.assign(churned=None), "'churned' needs a value in every row"),
    ],
)
def test_files_that_disagree(change, message):
    save_parts(frame := sales())
    change(frame).to_parquet("b.parquet")
    with pytest.raises(ValueError, match=f"b.parquet.*{message}"):
        fingerprint("*.parquet", "churned")


def test_columns_go_by_name():
    expected = fingerprint(save_parts(frame := sales()), "churned")
    frame.iloc[150:, ::-1].astype({"weight": float}).to_parquet("b.parquet")
    assert fingerprint("*.parquet", "churned") == expected


def test_a_file_that_changes_as_it_is_read(monkeypatch):
    def append_and_sketch(*arguments):
        write([HEADER, *ROWS, ROWS[0]])
        return sketch.sketch(*arguments)

    monkeypatch.setattr("gputrees.data.streaming.sketch", append_and_sketch)
    with pytest.raises(ValueError, match=r"table\.csv: it changed while it was being read"):
        fingerprint(write([HEADER, *ROWS]))


def test_files_with_nothing_to_read():
    save_parts(sales())
    Path("b.parquet").write_bytes(Path("b.parquet").read_bytes()[:-99])
    with pytest.raises(ValueError, match=r"Cannot read b\.parquet"):
        fingerprint("*.parquet", "churned")
    with pytest.raises(ValueError, match=r"table\.csv.*no rows"):
        fingerprint(write([HEADER]))
    with pytest.raises(ValueError, match=r"lacks the columns \['id'\]"):
        fingerprint(gt.Files(write([HEADER, *ROWS]), drop=["id"]))
    with pytest.raises(IsADirectoryError, match=r"\*\.parquet"):
        fingerprint(".")


def test_duckdb_gets_only_local_files_and_no_extensions(monkeypatch):
    settings, connect = [], duckdb.connect
    monkeypatch.setattr(
        duckdb, "connect", lambda config: settings.append(config) or connect(config=config)
    )
    with pytest.raises(FileNotFoundError, match="No file on this machine"):
        fingerprint("scheme://nowhere/table.csv")
    assert not settings[0]["autoinstall_known_extensions"]
    assert not settings[0]["autoload_known_extensions"]


@pytest.mark.parametrize("marked", [None, ["member"]])
def test_a_model_of_a_csv_file_takes_yes_and_no_as_text(marked):
    frame = pd.DataFrame({"member": ["Yes", "no", None] * 4, "y": [1, 2, 3] * 4})
    frame.to_csv("table.csv", index=False)
    frame.to_parquet("table.parquet")
    model = gt.DecisionTreeClassifier(categorical_features=marked, backend="numpy")
    model.fit("table.csv", "y")
    for X in ("table.csv", "table.parquet", frame):
        assert model.predict(X).tolist() == frame["y"].tolist()
    assert model.predict({"member": "yes"}).tolist() == [1]


def test_the_index_that_pandas_saves_is_no_feature():
    frame = sales().sort_values("churned", ignore_index=True).sample(frac=1, random_state=0)
    frame.to_parquet("indexed.parquet")
    frame.to_parquet("clean.parquet", index=False)
    found, clean = (clone(BOOSTER).fit(f"{n}.parquet", "churned") for n in ("indexed", "clean"))
    assert found.feature_names_in_.tolist() == clean.feature_names_in_.tolist()
    assert found.fingerprint() == clean.fingerprint()


def test_a_list_of_paths_is_read_as_a_glob_is():
    globbed = clone(BOOSTER).fit(save_parts(sales()), "churned")
    listed = clone(BOOSTER).fit(["a.parquet", Path("b.parquet")], "churned")
    assert listed.fingerprint() == globbed.fingerprint()
