"""A few of the booster's trees, worked out on paper."""

import numpy as np
import pytest

import gputrees as gt

X = np.arange(6.0)[:, None]
ONE_STUMP = {"max_iter": 1, "max_leaf_nodes": 2, "min_samples_leaf": 1, "learning_rate": 1.0}


def test_two_rounds_of_squared_error(backend):
    # The mean is 4, so the residuals are −3, −3, −1, −1, 2, 6. The cut after four rows gains
    # 8²/4 + 8²/2 = 48, and its leaves are −2 and 4. Half of each leaves −2, −2, 0, 0, 0, 4, whose
    # best cut is after five rows, with leaves of −0.8 and 4 and a gain of 4²/5 + 4² = 19.2.
    y, settings = [1, 1, 3, 3, 6, 10], ONE_STUMP | {"max_iter": 2, "learning_rate": 0.5}
    model = gt.HistGradientBoostingRegressor(backend=backend, **settings).fit(X, y)
    assert [tree.tree_.threshold[0] for tree in model] == pytest.approx([3.5, 4.5])
    assert model.predict(X) == pytest.approx([2.6, 2.6, 2.6, 2.6, 5.6, 8])
    assert model.feature_gains_ == pytest.approx([(48 + 19.2) / 2 / 6])


def test_a_penalised_newton_step_of_the_log_loss(backend):
    # A third are positive, so the start is log(½) and each hessian is 2/9. The four negative rows
    # have gradients of 1/3, and the others of −2/3: the leaves are −(4/3)/(8/9 + 1) and
    # (4/3)/(4/9 + 1).
    model = gt.HistGradientBoostingClassifier(backend=backend, l2_regularization=1.0, **ONE_STUMP)
    scores = model.fit(X, [0, 0, 0, 0, 1, 1]).decision_function(X)
    assert scores == pytest.approx(np.log(0.5) + np.repeat([-12 / 17, 12 / 13], [4, 2]))


def test_the_better_leaf_is_split_first(backend):
    # The root parts 0, 0, 2 from 20, 20, 30. The left could gain 8/3, and the right 200/3.
    model = gt.HistGradientBoostingRegressor(backend=backend, **ONE_STUMP | {"max_leaf_nodes": 3})
    model.fit(X, [0, 0, 2, 20, 20, 30])
    assert model.predict(X) == pytest.approx([2 / 3, 2 / 3, 2 / 3, 20, 20, 30])


def test_leaves_of_the_absolute_error_are_medians(backend):
    # The lower median is 3. The first three rows are not above it, and each side has its median.
    model = gt.HistGradientBoostingRegressor("absolute_error", backend=backend, **ONE_STUMP)
    model.set_params(min_samples_leaf=3).fit(X, [1, 2, 3, 10, 20, 900])
    assert model.predict(X) == pytest.approx([2, 2, 2, 20, 20, 20])


@pytest.mark.parametrize("weight", [1, 8])
@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        # The residuals are those of the first test. Each side's sum of 8 shrinks to 6.
        ("l1_regularization", 2, [2.5] * 4 + [7] * 2),
        ("l1_regularization", 8, [4] * 6),
        ("min_split_gain", 47.9, [2] * 4 + [8] * 2),
        ("min_split_gain", 48.1, [4] * 6),
        ("min_hessian_leaf", 2, [2] * 4 + [8] * 2),
        ("min_hessian_leaf", 2.5, [5 / 3] * 3 + [19 / 3] * 3),
    ],
)
def test_regularisers_are_in_units_of_the_weights(backend, name, value, expected, weight):
    model = gt.HistGradientBoostingRegressor(backend=backend, **ONE_STUMP, **{name: value * weight})
    model.fit(X, [1, 1, 3, 3, 6, 10], np.full(6, weight))
    assert model.predict(X) == pytest.approx(expected)


def test_each_tree_draws_its_share_of_the_features_that_can_split(backend):
    rows = np.random.default_rng(0).normal(size=(200, 8))
    rows[:, 4:] = 1.0
    model = gt.HistGradientBoostingRegressor(
        max_iter=8, max_features_per_tree=0.5, early_stopping=False, random_state=0, backend=backend
    )
    model.fit(rows, rows.sum(axis=1))
    used = [frozenset(tree.tree_.feature[tree.tree_.feature >= 0]) for tree in model]
    assert {len(features) for features in used} == {2}
    assert frozenset.union(*used) == {0, 1, 2, 3}
