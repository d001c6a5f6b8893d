"""Converted models of several outputs, of ranking, of survival and with losses of their own."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from sklearn.base import clone

import gputrees as gt
from tests.converters import cases
from tests.converters.cases import assert_close, on_numpy

pytestmark = pytest.mark.filterwarnings(
    "ignore:These parameters of", "ignore:X does not have valid"
)
SMALL = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}
X, Y = cases.numbers()
TIMES, EVENTS = np.exp(Y / 3), np.arange(len(Y)) % 4 > 0


def converted(theirs):
    is_xgboost = isinstance(theirs, xgb.XGBModel | xgb.Booster)
    return on_numpy((gt.from_xgboost if is_xgboost else gt.from_lightgbm)(theirs))


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.gputrees")
    return gt.load(tmp_path / "model.gputrees")


def boosted_on(model, y, **arguments):
    n_rounds = model.n_iter_
    model.set_params(warm_start=True, max_iter=n_rounds + 1).fit(X, y, **arguments)
    assert model.n_iter_ == n_rounds + 1
    return model


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_several_values_and_labels(strategy, tmp_path):
    y = np.column_stack([Y, X[:, 2], 5 - Y])
    theirs = xgb.XGBRegressor(multi_strategy=strategy, **SMALL)
    assert converted(theirs).shared_trees == ("auto" if strategy.startswith("one") else True)
    model = reloaded(converted(theirs.fit(X, y)), tmp_path)
    assert_close(model.predict(X), theirs.predict(X))
    assert boosted_on(model, y).score(X, y) > theirs.score(X, y)

    labels = (y > 0.5).astype(int)
    theirs = xgb.XGBClassifier(multi_strategy=strategy, **SMALL).fit(X, labels)
    model = reloaded(converted(theirs), tmp_path)
    assert_close(model.decision_function(X), theirs.predict(X, output_margin=True))
    np.testing.assert_array_equal(model.predict(X), theirs.predict(X))
    boosted_on(model, labels)


def test_quantiles_cross_as_they_did_until_the_model_is_fitted_further():
    theirs = xgb.XGBRegressor(
        objective="reg:quantileerror", quantile_alpha=[0.4, 0.5, 0.6], **SMALL
    )
    assert converted(theirs).quantile == [0.4, 0.5, 0.6]
    expected = theirs.fit(X, Y).predict(X)
    assert (np.diff(expected) < 0).any()
    for model in converted(theirs), converted(theirs.get_booster()):
        assert_close(model.predict(X), expected)
        assert 0 < model.score(X, Y) < 1
        assert (np.diff(boosted_on(model, Y).predict(X)) >= 0).all()


def squared_error(y, raw):
    return raw - y, np.ones(len(y))


@pytest.mark.parametrize(
    "theirs", [xgb.XGBRegressor(**SMALL), lgb.LGBMRegressor(verbose=-1, **SMALL)]
)
def test_a_loss_of_ones_own_is_kept(theirs, tmp_path):
    theirs = clone(theirs).set_params(objective=squared_error)
    assert converted(theirs).loss is squared_error
    model = converted(theirs.fit(X, Y))
    assert model.loss is squared_error
    assert_close(reloaded(model, tmp_path).predict(X), theirs.predict(X))
    assert boosted_on(model, Y).score(X, Y) > theirs.score(X, Y)


def test_offsets():
    offset = np.linspace(0, 1, len(Y))
    theirs = xgb.XGBRegressor(objective="count:poisson", **SMALL).fit(X, TIMES, base_margin=offset)
    model = on_numpy(gt.from_xgboost(theirs, has_offset=True))
    assert_close(model.predict(X, offset=offset), theirs.predict(X, base_margin=offset))
    boosted_on(model, TIMES, offset=offset)

    theirs = lgb.LGBMRegressor(objective="poisson", verbose=-1, **SMALL)
    model = on_numpy(gt.from_lightgbm(theirs.fit(X, TIMES, init_score=offset), has_offset=True))
    assert_close(model.predict(X, offset=offset), theirs.predict(X) * np.exp(offset))
    with pytest.raises(ValueError, match="offset"):
        model.predict(X)
    boosted_on(model, TIMES, offset=offset)


@pytest.mark.parametrize(
    "theirs",
    [
        xgb.XGBRanker(**SMALL),
        xgb.XGBRanker(objective="rank:pairwise", **SMALL),
        lgb.LGBMRanker(verbose=-1, **SMALL),
        lgb.LGBMRanker(objective="rank_xendcg", verbose=-1, **SMALL),
    ],
)
def test_rankers(theirs, tmp_path):
    grades, qid = cases.classes(Y, 4), np.arange(len(Y)) // 20
    assert type(converted(clone(theirs))) is gt.HistGradientBoostingRanker
    theirs = clone(theirs).fit(X, grades, group=np.bincount(qid))
    model = reloaded(converted(theirs), tmp_path)
    assert_close(model.predict(X), theirs.predict(X))
    boosted_on(model, grades, qid=qid)


def test_cox(tmp_path):
    theirs = xgb.XGBRegressor(objective="survival:cox", **SMALL)
    assert type(converted(theirs)) is gt.HistGradientBoostingSurvival
    theirs.fit(X, np.where(EVENTS, TIMES, -TIMES))
    with pytest.warns(UserWarning, match=r"exp\(risk\)"):
        model = reloaded(converted(theirs), tmp_path)
    assert_close(np.exp(model.predict(X)), theirs.predict(X))
    with pytest.raises(ValueError, match="no baseline"):
        model.predict_survival(X, [1.0])
    model.set_params(warm_start=True).fit(X, TIMES, event=EVENTS)  # no new round
    assert_close(np.exp(model.predict(X)), theirs.predict(X))
    assert 0.1 < model.predict_survival(X, np.median(TIMES)).mean() < 0.9


def test_accelerated_failure_time(tmp_path):
    rows = xgb.DMatrix(
        X, label_lower_bound=TIMES, label_upper_bound=np.where(EVENTS, TIMES, np.inf)
    )
    parameters = {"objective": "survival:aft", "aft_loss_distribution_scale": 0.7, "nthread": 1}
    booster = xgb.train(parameters, rows, 4)
    with pytest.warns(UserWarning, match=r"exp\(-risk\)"):
        model = reloaded(converted(booster), tmp_path)
    medians = booster.predict(rows)
    assert model.scale_ == 0.7
    assert_close(np.exp(-model.predict(X)), medians)
    assert_close(model.predict_survival(X[:5], medians[:5]).diagonal(), np.full(5, 0.5))
    boosted_on(model, TIMES, event=EVENTS)
    with pytest.raises(ValueError, match="'logistic', and ours is always normal"):
        converted(xgb.train(parameters | {"aft_loss_distribution": "logistic"}, rows, 1))
