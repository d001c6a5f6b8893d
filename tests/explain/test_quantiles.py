"""Quantiles from the targets that a forest keeps."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gputrees as gt
from gputrees.arrays import on_device, to_host
from gputrees.backends import select_backend
from gputrees.explain import quantiles
from tests.explain_data import encoded, mixed_table

X, Y = mixed_table()
NEW_X, _ = mixed_table(40, seed=1)
LEVELS = [0.0, 0.0517, 0.4831, 0.9473, 1.0]  # none lies on a step, where rounding would decide


def forest(n_trees=6, **parameters):
    settings = {"min_samples_leaf": 4, "keep_targets": True, "random_state": 0} | parameters
    return gt.RandomForestRegressor(n_trees, **settings)


def brute_force(lessons):
    """The quantiles for `NEW_X`, from each tree's (tree, rows, targets, weights)."""
    targets, shares = [], []
    for tree, rows, y, weights in lessons:
        leaf = tree.apply(NEW_X)[:, None]
        met = (leaf == tree.apply(rows)) * weights
        say = np.count_nonzero(met, axis=1, keepdims=True) / tree.tree_.n_node_samples[leaf]
        targets.append(y)
        shares.append(say * met / met.sum(axis=1, keepdims=True))
    y = np.concatenate(targets)
    return [
        np.quantile(y[row > 0], LEVELS, weights=row[row > 0], method="inverted_cdf")
        for row in np.hstack(shares)
    ]


@pytest.mark.parametrize("weights", [np.ones(len(Y)), np.arange(len(Y)) % 4 * 0.7])
def test_quantiles_match_brute_force(backend, monkeypatch, weights):
    monkeypatch.setattr(quantiles, "_ENTRIES_PER_SORT", 300)
    model = forest(backend=backend).fit(X, Y, weights)
    expected = brute_force((tree, X, Y, weights) for tree in model)
    assert_array_equal(model.predict_quantiles(NEW_X, LEVELS), expected)


def test_a_level_on_a_step_takes_that_step():
    model = gt.ExtraTreesRegressor(3, keep_targets=True).fit(np.zeros((6, 1)), np.arange(6))
    assert_array_equal(model.predict_quantiles([[0]], np.arange(1, 7) / 6), [np.arange(6)])


def test_intervals_cover_and_widen_with_the_noise():
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 10, 8000)
    y = np.sin(x) + (0.1 + 0.1 * x) * generator.normal(size=len(x))
    model = forest(100, min_samples_leaf=20).fit(x[:4000, None], y[:4000])
    x, y = x[4000:], y[4000:]
    low, high = model.predict_quantiles(x[:, None], [0.05, 0.95]).T
    assert 0.87 <= np.mean((low <= y) & (y <= high)) <= 0.94
    widths = [np.mean((high - low)[x // 2 == band]) for band in range(5)]
    assert (np.diff(widths) > 0.4).all()  # the true rise is 0.66 a band


def test_shapes():
    both = forest().fit(X, np.column_stack([Y, 2 * Y]))
    quantiles = both.predict_quantiles(NEW_X)
    assert quantiles.shape == (40, 2, 3)
    assert_array_equal(quantiles[:, 1], 2 * quantiles[:, 0])
    assert_array_equal(both.predict_quantiles(NEW_X, 0.5), quantiles[:, :, 1])
    assert forest().fit(X, Y).predict_quantiles(NEW_X, 0.5).shape == (40,)


@pytest.mark.parametrize("kept_at_first", [True, False])
def test_a_warm_start_equals_one_fit(kept_at_first):
    grown = forest(2, warm_start=True, keep_targets=kept_at_first).fit(X, Y)
    grown.set_params(n_estimators=6, keep_targets=True).fit(X, Y)
    whole = forest().fit(X, Y)
    for name, kept in whole._training.kept.items():
        assert_array_equal(grown._training.kept[name], kept)
    with pytest.warns(UserWarning, match="without increasing"):
        grown.fit(X, Y)
    assert_array_equal(grown.predict_quantiles(NEW_X), whole.predict_quantiles(NEW_X))


def test_after_a_warm_start_each_tree_keeps_its_own_rows():
    other_X, other_y = mixed_table(60, seed=2)
    model = forest(2, warm_start=True).fit(X, Y)
    model.set_params(n_estimators=5).fit(other_X, other_y)
    lessons = [(tree, X, Y, 1) for tree in model[:2]]
    lessons += [(tree, other_X, other_y, 1) for tree in model[2:]]
    assert_array_equal(model.predict_quantiles(NEW_X, LEVELS), brute_force(lessons))

    late = forest(2, warm_start=True, keep_targets=False).fit(X, Y)
    with pytest.raises(ValueError, match="keep_targets was off"):
        late.set_params(n_estimators=3, keep_targets=True).fit(other_X[:9], other_y[:9])


def test_files_and_pickles_keep_the_targets(tmp_path):
    model = forest().fit(X, Y)
    model.save(tmp_path / "model")
    for copy in (gt.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_quantiles(NEW_X), model.predict_quantiles(NEW_X))


def test_device_rows_get_device_quantiles(backends):
    model = forest(2, backend="cuda").fit(encoded(X), Y)
    quantiles = model.predict_quantiles(select_backend("cuda").asarray(encoded(NEW_X)))
    assert on_device(quantiles)
    assert_array_equal(to_host(quantiles), model.predict_quantiles(encoded(NEW_X)))


def test_errors_name_their_cause():
    model = forest().fit(X, Y)
    for levels in (1.5, [0.5, np.nan], [], [[0.5]], "median"):
        with pytest.raises(ValueError, match=r"quantiles must be .* in \[0, 1\]"):
            model.predict_quantiles(X, levels)
    for plain in (gt.RandomForestRegressor(2), model.set_params(keep_targets=False)):
        with pytest.raises(ValueError, match="keep_targets=True"):
            plain.fit(X, Y).predict_quantiles(X)
