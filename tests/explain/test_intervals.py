"""Prediction intervals cover what they claim."""

import numpy as np
import pytest

import gputrees as gt


def widening_noise(n_rows, seed):
    generator = np.random.default_rng(seed)
    X = generator.uniform(size=(n_rows, 3))
    return X, 1e6 + X[:, 1] + X[:, 0] * generator.exponential(size=n_rows)


def coverage(intervals, y):
    return np.mean((intervals[..., 0] <= y) & (y <= intervals[..., 1]))


X, Y = widening_noise(3000, 0)
NEW_X, NEW_Y = widening_noise(5000, 1)


def test_out_of_bag_rows_calibrate_the_intervals():
    forest = gt.RandomForestRegressor(60, keep_targets=True, random_state=0).fit(X, Y)
    for wanted in (0.5, 0.9):
        intervals = forest.predict_interval(NEW_X, wanted)
        assert coverage(intervals, NEW_Y) == pytest.approx(wanted, abs=0.02)
    widths = np.diff(intervals)[:, 0]
    assert widths[NEW_X[:, 0] > 0.8].mean() > 3 * widths[NEW_X[:, 0] < 0.2].mean()


def test_held_out_rows_calibrate_extra_trees_and_are_saved(tmp_path):
    both = np.column_stack([Y, -Y])
    forest = gt.ExtraTreesRegressor(20, keep_targets=True, random_state=0).fit(
        X[:1000], both[:1000]
    )
    with pytest.raises(ValueError, match=r"no out-of-bag rows.*calibrate\(X, y\)"):
        forest.predict_interval(NEW_X)
    forest.calibrate(X[1000:], both[1000:]).save(tmp_path / "model")
    intervals = gt.load(tmp_path / "model").predict_interval(NEW_X, coverage=0.8)
    assert coverage(intervals, np.column_stack([NEW_Y, -NEW_Y])) == pytest.approx(0.8, abs=0.02)


def test_every_backend_gives_the_same_intervals(backends):
    forest = gt.RandomForestRegressor(20, max_depth=3, keep_targets=True, backend="numpy")
    forest.fit(X[:60], Y[:60], np.arange(60) % 3 > 0)
    first, *others = (forest.set_params(backend=name).predict_interval(X[:9]) for name in backends)
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_what_cannot_be_promised_is_said():
    forest = gt.RandomForestRegressor(20, random_state=0, backend="numpy").fit(X[:20], Y[:20])
    with pytest.raises(ValueError, match="keep_targets=True"):
        forest.predict_interval(X)
    forest.set_params(keep_targets=True).fit(X[:20], Y[:20])
    with pytest.raises(ValueError, match="'coverage'"):
        forest.predict_interval(X, 90)
    with pytest.warns(UserWarning, match="too few to promise"):
        forest.predict_interval(X, 0.99)
