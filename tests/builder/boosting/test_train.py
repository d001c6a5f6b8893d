"""`train` is the whole of a booster's fit, so it needs no estimator."""

import numpy as np

import gputrees as gt
from gputrees.backends import Resources
from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting.callbacks import StoppingRule
from gputrees.builder.boosting.cross_validation import CrossValidation
from gputrees.builder.boosting.train import train
from gputrees.builder.dataset import LocalDataset
from gputrees.data.reading import Reader
from gputrees.estimators.fitting import seed_from
from gputrees.objectives.regression import SquaredError
from tests.support import noisy


def test_folds_choose_the_rounds_within_train():
    X, y = noisy(classes=0)
    expected = gt.HistGradientBoostingRegressor(
        learning_rate=0.3, max_iter=20, n_iter_no_change=2, random_state=0, backend="numpy"
    ).fit(X, y)

    reader = Reader("train")
    table, target = reader.table(X, np.asarray), reader.target(y, None, len(y), np.asarray)
    dataset = LocalDataset(table, target, Resources("numpy", None))
    unconstrained = np.zeros(X.shape[1], np.int8), np.zeros((X.shape[1], 0), np.uint64)
    params = BoosterParams(seed_from(0), *unconstrained, n_rounds=20, learning_rate=0.3)
    folds = CrossValidation(dataset, params, StoppingRule("loss", None, patience=2, tol=1e-7))
    booster = train(dataset, SquaredError(), params, [folds])

    assert 1 < booster.n_rounds < 20
    assert booster.model().fingerprint() == expected.fingerprint()
    scores = np.array(booster.history["validation", "loss"], np.float64)
    np.testing.assert_array_equal(scores, expected.validation_score_)
