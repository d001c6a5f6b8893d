"""Sets of categories of any length, in every part that reads a model."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import gputrees as gt
from gputrees.arrays import to_host
from gputrees.backends import select_backend
from gputrees.model.forest import (
    LEFT_SIZE_WORD,
    Forest,
    concatenate,
    offsets_of,
    pack_splits,
    sets_of,
    with_sets,
)
from gputrees.model.layout import Layout
from gputrees.model.trees import Trees
from gputrees.storage.trees import pack_trees, unpack_trees
from tests.exports.test_exports import assert_agrees
from tests.files.models import shop_frame

LEVELS = 100_000
SHOP, FEW, NUMBER = range(3)  # the columns

SETS = [
    np.array([], int),
    np.array([0]),
    np.array([LEVELS - 1]),
    np.array([3, 64, 65, 4000, 70_000]),
    np.arange(0, LEVELS, 97),
    np.arange(0, LEVELS, 3),
    np.arange(31, 97),
    np.arange(LEVELS),
]
TESTED = [(codes, missing_left) for codes in SETS for missing_left in (False, True)]
MASK, CODE_THRESHOLD = 0b01101, 50_000.5


def tree_with(codes, missing_left, number):
    """A set over a mask and a threshold, both over leaves, on the same column as the set."""
    splits = pack_splits(
        feature=np.array([SHOP, FEW, SHOP]),
        threshold=np.array([0.0, 0.0, CODE_THRESHOLD]),
        categories=np.array([0, MASK, 0], np.uint64),
        is_categorical=np.array([False, True, False]),
        missing_left=np.array([missing_left, False, False]),
    )
    splits[0, LEFT_SIZE_WORD] = 1
    rows = np.arange(1, 5, dtype=np.int32)
    moments = np.column_stack([np.arange(4.0) * 2.0**number, np.zeros(4)])
    forest = Forest(offsets_of([3]), np.ones(1), splits, rows, rows[:, None], moments)
    return with_sets(forest, {0: codes})


def leaves_of(matrix):
    """(rows, trees): the leaves that `tree_with` means the rows to reach."""
    shop, few = matrix[:, SHOP], matrix[:, FEW]
    on_left, on_right = 1 - np.isin(few, [0, 2, 3]), 3 - (shop <= CODE_THRESHOLD)
    goes_left = [np.isin(shop, codes) != missing_left for codes, missing_left in TESTED]
    return np.where(goes_left, on_left, on_right).T


def with_forest(estimator, forest):
    changed = copy.copy(estimator)
    changed._model = replace(estimator._model, trees=Trees(forest, estimator._model.trees.task))
    return changed


@pytest.fixture(scope="module")
def forest():
    return concatenate([tree_with(*each, number) for number, each in enumerate(TESTED)])


@pytest.fixture(scope="module")
def table():
    """Its categories are their own codes."""
    shop = np.arange(LEVELS)
    return np.column_stack([shop, shop % 5, np.zeros(LEVELS)]).astype(float)


@pytest.fixture(scope="module")
def model(forest, table):
    """A fitted forest, for its columns, with the trees above in place of its own."""
    fitted = gt.RandomForestRegressor(
        len(TESTED), max_depth=1, categorical_features=[SHOP, FEW], many_categories="sorted"
    )
    with pytest.warns(UserWarning, match="categories|identifier"):
        fitted.set_params(backend="numpy").fit(table, table[:, FEW])
    return with_forest(fitted, forest)


@pytest.fixture(scope="module")
def rows(table):
    chosen = table[np.r_[:130, 3999:4002, 69_999:70_002, 500:LEVELS:997, LEVELS - 40 : LEVELS]]
    chosen[5::17, SHOP] = chosen[7::19, FEW] = np.nan
    return chosen


def on(backend, model):
    return copy.copy(model).set_params(backend=backend)


@pytest.mark.parametrize("form", [np.float64, np.float32, sparse.csr_array])
def test_rows_take_the_branches_of_their_sets(backend, model, rows, form, always_sparse):
    expected = (leaves_of(rows) * 2.0 ** np.arange(len(TESTED))).mean(axis=1)
    np.testing.assert_array_equal(on(backend, model).predict(form(rows)), expected)
    node_numbers = np.array([2, 3, 5, 6])[leaves_of(rows)]
    np.testing.assert_array_equal(on(backend, model).apply(form(rows)), node_numbers)


def test_values_that_are_no_codes_go_with_missing_values(backend, forest):
    backend = select_backend(backend)
    matrix = np.zeros((6, 3))
    matrix[:, SHOP] = [-1, LEVELS, LEVELS + 64, 2.0**32, 2.0**32 + 3, np.inf]
    matrix[:, FEW] = [np.inf, -np.inf, -1, 64, 2, 0]
    layout = Layout(forest.placed(backend.asarray))
    found = to_host(backend.apply(layout[3:], backend.asarray(matrix)))
    np.testing.assert_array_equal(found, leaves_of(matrix)[:, 3:])


def test_shap_values_add_up_to_the_prediction(backend, model, rows):
    values = on(backend, model).shap_values(rows[::5])
    np.testing.assert_allclose(values.sum(axis=1) + model.expected_value_, model.predict(rows[::5]))
    assert not values[:, NUMBER].any()


def test_runs_of_trees_keep_their_sets(model, forest):
    rejoined = concatenate([forest[:3], forest[3:4], forest[4:]])
    assert with_forest(model, rejoined).fingerprint() == model.fingerprint()
    alone, in_run = tree_with(*TESTED[9], 9), forest[9:10]
    assert with_forest(model, alone).fingerprint() == with_forest(model, in_run).fingerprint()
    other = tree_with(TESTED[9][0] + 1, TESTED[9][1], 9)
    assert with_forest(model, other).fingerprint() != with_forest(model, alone).fingerprint()
    np.testing.assert_equal(list(sets_of(forest.group(1, 2)).values()), SETS)


def test_tree_arrays_show_the_sets(model, rows):
    codes = rows[~np.isnan(rows[:, SHOP]), SHOP].astype(int).tolist()
    for member, (listed, missing_left), leaves in zip(
        model.estimators_, TESTED, leaves_of(rows).T, strict=True
    ):
        tree = member.tree_
        assert tree.is_categorical.tolist() == [True, True] + [False] * 5
        assert tree.left_categories[1] == MASK
        bits = [tree.left_categories[0] >> code & 1 for code in codes]
        np.testing.assert_array_equal(bits, np.isin(codes, listed) != missing_left)
        np.testing.assert_array_equal(tree.apply(rows), np.array([2, 3, 5, 6])[leaves])


def test_text_names_a_few_levels_of_a_set(model):
    few, many = (gt.export_text(model.estimators_[n], feature_names=list("sfx")) for n in (7, 10))
    assert "s not in {3, 64, 65, 4000, 70000} or missing" in few
    assert "s in {3, 64, 65, 4000, 70000}  [" in few
    assert "s in {0, 3, 6 and 33,331 more levels}" in many
    assert "is not missing" in gt.export_graphviz(model.estimators_[14])


@pytest.mark.parametrize("target", ["onnx", "treelite"])
def test_exports_have_the_sets(model, rows, target):
    assert_agrees(model, target, rows)


def test_scikit_learn_cannot_take_sets(model, forest):
    only_a_set = forest[6:7].splits.copy()
    only_a_set[1] = only_a_set[2]
    with pytest.raises(ValueError, match="column 0 is split into subsets"):
        with_forest(model.estimators_[6], replace(forest[6:7], splits=only_a_set)).to_sklearn()


def test_files_and_pickles_keep_the_sets(model, rows, tmp_path):
    for estimator in model, model.estimators_[9]:
        estimator.save(tmp_path / "model")
        for opened in gt.load(tmp_path / "model"), pickle.loads(pickle.dumps(estimator)):
            assert opened.fingerprint() == estimator.fingerprint()
            np.testing.assert_array_equal(opened.predict(rows), estimator.predict(rows))


@pytest.mark.parametrize("codes", SETS)
def test_a_set_takes_at_most_a_word_a_code_and_a_bit_a_level(codes):
    assert len(tree_with(codes, False, 0).sets) <= 1 + min(len(codes), LEVELS / 32)


@pytest.mark.parametrize(
    ("entry", "change", "fault"),
    [
        ("sets", lambda sets: None, "threshold of NaN"),
        ("sets", lambda sets: sets[:-1], "length"),
        ("sets", lambda sets: sets[:0], "start of a set"),
        ("sets", lambda sets: np.append(sets, sets[:1]), "length"),
        ("sets", lambda sets: sets[[0, 2, 1, 3, 4, 5]], "out of place"),
        ("sets", lambda sets: np.append(sets[:-1], LEVELS), "out of place"),
        ("sets", lambda sets: sets.astype(float), "wrong type"),
        ("cuts", lambda cuts: cuts + np.uint64(1), "start of a set"),
        ("cuts", lambda cuts: cuts | np.uint64(2**63), "start of a set"),
        ("tests", lambda tests: np.append(4 * NUMBER, tests[1:]), "column that has none"),
    ],
)
def test_unsound_sets_are_refused(model, entry, change, fault):
    packed = pack_trees(model.estimators_[6]._model.trees)
    with pytest.raises(ValueError, match=fault):
        unpack_trees(packed | {entry: change(packed[entry])}, model._model.schema)


def test_a_fitted_boosters_sets_serve_everywhere(backends, tmp_path):
    X, y = shop_frame()
    estimator = gt.HistGradientBoostingClassifier(max_iter=2, max_depth=3, early_stopping=False)
    model = estimator.set_params(backend="numpy").fit(X, np.digitize(y, [-0.5, 0.5]))
    assert sets_of(model._model.trees.forest)
    X, shap_values = X[:150], model.shap_values(X[:9])
    totals = shap_values.sum(axis=1) + model.expected_value_
    np.testing.assert_allclose(totals, model.decision_function(X[:9]), atol=1e-12)
    for target in ("onnx", "treelite"):
        assert_agrees(model, target, X, model.encode(X))
    model.save(tmp_path / "model")
    for backend in backends:
        opened = gt.load(tmp_path / "model").set_params(backend=backend)
        np.testing.assert_array_equal(opened.predict_proba(X), model.predict_proba(X))
        np.testing.assert_allclose(opened.shap_values(X[:9]), shap_values, atol=1e-12)
