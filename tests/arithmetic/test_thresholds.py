"""Thresholds stay in their gap, and clear of the values that rounding could carry across."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import gputrees as gt
from gputrees.arithmetic import thresholds
from tests.support import CLASSIFIERS, REGRESSORS, answers, fit_everywhere, name_of, noisy, seeded

ROUNDINGS = (
    lambda X: X.astype(np.float32),
    lambda X: X + 1e-13,
    lambda X: X - 1e-13,
)


def test_the_last_value_that_rounds_to_the_same_float32():
    generator = np.random.default_rng(0)
    spread = generator.normal(size=1000) * 10.0 ** generator.integers(-30, 30, 1000)
    near_powers = np.outer([1, -1], 2.0**24 + np.arange(-4, 6, 0.25)).ravel()  # with ties
    values = np.concatenate([spread, near_powers])
    last = thresholds.last_of_same_float32(values)
    np.testing.assert_array_equal(np.float32(last), np.float32(values))
    assert (np.float32(np.nextafter(last, np.inf)) > np.float32(values)).all()


def test_a_threshold_stays_in_its_gap_at_any_scale():
    sizes = [0.0, 5e-324, 1e-310, 1e-45, 1e-20, 1e-12, 1.0, 1 + 1e-7, 1.7e9, 1e39, 1.79e308]
    sizes = np.array([*sizes, *np.nextafter(sizes, np.inf), np.finfo(float).max])
    start, end = np.meshgrid(*[np.unique([sizes, -sizes]) + 0.0] * 2)
    start, end = start[start < end], end[start < end]
    for point in (start, thresholds.midpoint(start, end), np.nextafter(end, -np.inf), end):
        found = thresholds.within_gap(point, start, end)
        assert ((start <= found) & (found < end)).all()


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS, ids=name_of)
def test_rounding_changes_no_prediction(backends, estimator):
    X, y = noisy(400, classes=2)
    X = X.round(1)
    for model in fit_everywhere(seeded(estimator), backends, X[:100], y[:100]):
        for rounded in ROUNDINGS:
            np.testing.assert_array_equal(answers(model, rounded(X)), answers(model, X))


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("centre", "decimals"),
    [(0, 0), (0, 1), (0, 4), (0, 8), (-37, 3), (1, 6), (99_000, 2), (-16_000_000, 0)],
)
def test_every_value_of_a_decimal_grid_keeps_its_leaf(centre, decimals, dtype, splitter):
    grid = (centre + np.arange(-300, 301)[:, None] / 10**decimals).round(decimals)
    generator = np.random.default_rng(0)
    seen = np.vstack([grid[[299, 301]], generator.choice(np.delete(grid, 300, 0), 150)])
    tree = gt.DecisionTreeRegressor(splitter=splitter, random_state=0, backend="numpy")
    tree.fit(seen.astype(dtype), generator.normal(size=len(seen)))
    assert tree.get_n_leaves() == len(np.unique(seen))
    for rounded in ROUNDINGS:
        np.testing.assert_array_equal(tree.apply(rounded(grid)), tree.apply(grid))


@pytest.mark.parametrize("family", [gt.RandomForestRegressor, gt.ExtraTreesRegressor])
def test_scikit_learn_agrees_although_it_casts_to_float32(family):
    X, y = load_diabetes(return_X_y=True)
    forest = family(10, random_state=0, backend="numpy").fit(X[:331], y[:331])
    np.testing.assert_array_equal(forest.to_sklearn().predict(X), forest.predict(X))
