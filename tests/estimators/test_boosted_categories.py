"""The booster splits any number of categories into sets, and sees the rare ones in target order."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import average_precision_score, root_mean_squared_error

import gputrees as gt
from gputrees.backends import select_backend
from gputrees.model.forest import features_of, has_set
from tests.support import fit_everywhere, seeded

Classifier, Regressor = gt.HistGradientBoostingClassifier, gt.HistGradientBoostingRegressor
SMALL = Regressor(
    learning_rate=0.6, max_iter=3, max_leaf_nodes=8, early_stopping=False, random_state=0
)

pytestmark = pytest.mark.filterwarnings("ignore:Column ")


def shops(n_rows, n_levels, rule, seed=0):
    effects = np.random.default_rng(n_levels).normal(size=n_levels)
    rng = np.random.default_rng(seed)
    codes, x = rng.integers(n_levels, size=n_rows), rng.choice([-1.0, 1.0], n_rows)
    y = 5 * x + effects[codes] if rule == "sum" else x * effects[codes]
    return pd.DataFrame({"x": x, "shop": pd.Categorical(codes)}), y + rng.normal(size=n_rows) / 10


def long_tail(n_rows=1500, seed=0):
    """A number, and a column with 70 common categories, many rare ones and some gaps."""
    rng = np.random.default_rng(seed)
    codes = np.where(rng.random(n_rows) < 0.6, *rng.integers([[70], [200]], size=(2, n_rows)))
    x = rng.normal(size=n_rows)
    y = np.where(codes < 70, 2, 4) * np.sin(codes) + 2 * x * np.cos(3 * codes) + x
    return np.column_stack([x, np.where(rng.random(n_rows) < 0.03, np.nan, codes)]), y


def has_both_views(model, column=1):
    splits = model._model.trees.forest.splits
    return set(has_set(splits[features_of(splits) == column])) == {False, True}


@pytest.mark.parametrize("rule", ["sum", "product"])
@pytest.mark.parametrize(
    ("n_levels", "most"), [(64, 0.11), (65, 0.11), (200, 0.11), (257, 0.11), (1000, 0.13)]
)
def test_every_shop_is_learnt_beside_a_strong_column(rule, n_levels, most):
    model = Regressor(random_state=0).fit(*shops(30_000, n_levels, rule))
    X, y = shops(5000, n_levels, rule, seed=1)
    assert root_mean_squared_error(y, model.predict(X)) < most


def test_more_shops_than_a_cell_can_number_are_learnt():
    codes = np.arange(70_000).repeat(2)
    y = np.random.default_rng(0).integers(2, size=70_000)[codes].astype(float)
    model = seeded(SMALL, categorical_features=[0], min_samples_leaf=2, learning_rate=1.0)
    model.set_params(max_iter=1)
    assert model.fit(codes[:, None], y).score(codes[:, None], y) > 0.99


@pytest.mark.parametrize(
    "estimator", [Classifier(), gt.RandomForestClassifier(20, min_samples_leaf=200)], ids=str
)
def test_risky_merchants_are_found_for_a_rare_class(estimator):
    rng = np.random.default_rng(0)
    codes = rng.integers(1000, size=400_000)
    risk = 0.0015 * np.where(rng.random(1000) < 0.05, 15, 1)[codes]
    X, y = np.column_stack([codes, rng.normal(size=len(codes))]), rng.random(len(codes)) < risk
    model = seeded(estimator, categorical_features=[0]).fit(X[::2], y[::2])
    found = average_precision_score(y[1::2], model.predict_proba(X[1::2])[:, 1])
    assert found > 0.7 * average_precision_score(y[1::2], risk[1::2]) > 2 * y.mean()


@pytest.mark.parametrize(
    "estimator", [Regressor(), gt.RandomForestRegressor(30), gt.ExtraTreesRegressor(30)], ids=str
)
@pytest.mark.parametrize("n_repeated", [0, 100])
def test_text_that_differs_in_every_row_does_no_harm(estimator, n_repeated):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(6000, 3))).add_prefix("x")
    moments = rng.permutation(np.append(np.arange(6000 - n_repeated), np.arange(n_repeated) * 50))
    y = X.x0 + moments / 2000 + rng.normal(size=6000) / 2
    tables = X, X.assign(moment=[f"t{moment:04}" for moment in moments])
    without, with_text = (
        seeded(estimator).fit(each[:4000], y[:4000]).score(each[4000:], y[4000:]) for each in tables
    )
    assert with_text > without - 0.01


def test_sets_of_noise_are_not_worth_their_charge():
    X = shops(24_000, 500, "sum")[0].assign(x=np.random.default_rng(1).normal(size=24_000))
    y = np.sin(3 * X.x) + np.random.default_rng(2).normal(size=24_000)
    without, with_shops = (
        Regressor(random_state=0).fit(each[:16_000], y[:16_000]).score(each[16_000:], y[16_000:])
        for each in (X[["x"]], X)
    )
    assert with_shops > without - 0.01


def test_a_wild_target_does_not_price_out_the_sets():
    X, y = shops(5000, 30, "sum")
    y[0] = 1e5
    model = Regressor(early_stopping=False).fit(X, y)
    assert np.median(abs(model.predict(X) - y)) < 0.2


@pytest.mark.parametrize(
    "options",
    [
        {"early_stopping": True, "subsample": 0.8},
        {"loss": "absolute_error", "monotonic_cst": [1, 0]},
        {"max_features": 0.6, "max_leaf_nodes": None, "max_depth": 3},
    ],
    ids=str,
)
def test_every_backend_gives_the_same_sets(backends, options):
    model = seeded(SMALL, categorical_features=[1], **options)
    assert has_both_views(fit_everywhere(model, backends, *long_tail())[0])


def test_sparse_and_device_input_give_the_same_sets(backends, always_sparse):
    (X, y), model = long_tail(), seeded(SMALL, categorical_features=[1])
    expected = model.fit(X, y).fingerprint()
    on_card = map(select_backend("cuda").asarray, (X, y))
    assert seeded(model, backend="cuda").fit(*on_card).fingerprint() == expected
    assert fit_everywhere(model, backends, sparse.csr_array(X), y)[0].fingerprint() == expected


@pytest.mark.parametrize("most_levels", [2**16 - 1, 30])
def test_held_out_rows_go_where_predictions_do(most_levels, monkeypatch):
    monkeypatch.setattr("gputrees.data.views.MOST_SET_LEVELS", most_levels)
    model = seeded(SMALL, categorical_features=[1], early_stopping=True, max_iter=10)
    by_loss = seeded(model).fit(*long_tail())
    by_predicting = seeded(model, scoring="neg_mean_squared_error").fit(*long_tail())
    assert has_both_views(by_loss)
    np.testing.assert_allclose(by_loss.validation_score_, by_predicting.validation_score_ / 2, 1e-6)


def test_a_warm_start_goes_on_as_one_fit_would():
    model = seeded(SMALL, categorical_features=[1], warm_start=True).fit(*long_tail())
    assert has_both_views(model)
    whole = seeded(model, max_iter=6).fit(*long_tail())
    assert model.set_params(max_iter=6).fit(*long_tail()).fingerprint() == whole.fingerprint()
    X, y = long_tail(seed=1)
    assert model.set_params(max_iter=30).fit(X, y).score(X, y) > whole.score(X, y) + 0.05


def test_both_views_keep_the_constraints_of_their_column():
    X, y = long_tail()
    grid = np.array([[x, code] for code in range(100) for x in (-1.0, 0.0, 1.0)])
    model = seeded(SMALL, categorical_features=[1], max_iter=30)
    rising = seeded(model, monotonic_cst=[1, 0]).fit(X, y)
    apart = seeded(model, interaction_cst="no_interactions").fit(X, y)
    assert has_both_views(rising)
    assert has_both_views(apart)
    assert np.diff(rising.predict(grid).reshape(-1, 3)).min() >= 0
    assert np.ptp(np.diff(apart.predict(grid).reshape(-1, 3)), axis=0).max() < 1e-12
