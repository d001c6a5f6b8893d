"""CSV files that have a space after their separators."""

import warnings

import numpy as np
import pytest
from sklearn.base import clone

import gputrees as gt
from tests.data.test_files import BOOSTER, HEADER, ROWS, fingerprint, write


@pytest.fixture(autouse=True)
def in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("separator", [", ", "; "])
def test_a_space_after_each_separator(separator):
    lines = [f"{HEADER},member", *(f"{row},{['yes', 'no'][len(row) % 2]}" for row in ROWS)]
    lines += ["3,,,1,no", '4,NA,"c",1,'] * 15
    clean = clone(BOOSTER).fit(write(lines, "clean.csv"), "y")
    write([line.replace(",", separator) for line in lines])
    with warnings.catch_warnings(action="error"):
        spaced = clone(BOOSTER).fit("table.csv", "y")
        np.testing.assert_array_equal(clean.encode("table.csv"), clean.encode("clean.csv"))
    assert spaced.category_codes() == clean.category_codes()
    assert spaced.fingerprint() == clean.fingerprint()


def test_a_space_after_only_some_separators():
    write([HEADER, *(row.replace(",", ", ") for row in ROWS)])
    with pytest.warns(UserWarning, match=r"table.csv.*\['kind'\] start with a space.*`sep`"):
        fingerprint("table.csv")
    with warnings.catch_warnings(action="error"):
        kept = clone(BOOSTER).fit(gt.Files("table.csv", sep=","), "y")
    assert list(kept.category_codes()["kind"]) == [" a", " b", " c"]


def test_one_row_without_spaces_is_not_lost():
    rows = [row.replace(",", ", ") for row in ROWS]
    write([HEADER.replace(",", ", "), *rows * 100, ROWS[0], *rows])
    files = gt.Files("table.csv", ignore_errors=True)
    with pytest.warns(UserWarning, match="start with a space|differ only in spaces"):
        model = gt.DecisionTreeClassifier(max_depth=1, backend="numpy").fit(files, "y")
    assert model.tree_.n_node_samples[0] == 101 * len(ROWS) + 1
