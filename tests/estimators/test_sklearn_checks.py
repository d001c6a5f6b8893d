"""scikit-learn's own estimator checks, on every estimator."""

from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import gputrees as gt
from gputrees.estimators.auto import AutoTrees
from gputrees.estimators.gradient_boosting import HistGradientBoosting

AVERAGES = "Mean decision values and mean probabilities need not rank rows alike."
RESAMPLES = "A bootstrap of weighted rows is not the bootstrap of repeated rows."
COUNTS_ROWS = "min_samples_leaf counts rows, whatever they weigh."
FOLDS_ROWS = "The copies of a repeated row fall into different folds, and a weighted row into one."
# scikit-learn's classes of the same names fail these too.
EXPECTED_FAILURES = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    RESAMPLES,
)
RESAMPLING = (
    gt.RandomForestClassifier,
    gt.RandomForestRegressor,
    gt.BaggingClassifier,
    gt.BaggingRegressor,
    gt.AdaBoostRegressor,
    gt.IsolationForest,
)

ESTIMATORS = [
    gt.AutoTreesClassifier("fast", cv=2),
    gt.AutoTreesRegressor("fast", cv=2),
    gt.DecisionTreeClassifier(),
    gt.DecisionTreeRegressor(),
    gt.ExtraTreeClassifier(),
    gt.ExtraTreeRegressor(),
    gt.IsolationForest(n_estimators=5),
    gt.RandomTreesEmbedding(5),
    gt.RandomForestClassifier(5),
    gt.RandomForestRegressor(5),
    gt.ExtraTreesClassifier(5),
    gt.ExtraTreesRegressor(5),
    gt.BaggingClassifier(n_estimators=5),
    gt.BaggingRegressor(n_estimators=5),
    gt.BaggingClassifier(LogisticRegression(), n_estimators=3, random_state=0),
    gt.BaggingRegressor(Ridge(), n_estimators=3),
    gt.AdaBoostClassifier(n_estimators=5),
    gt.AdaBoostRegressor(n_estimators=5),
    gt.HardExampleBoostingClassifier(n_estimators=5),
    gt.HardExampleBoostingRegressor(n_estimators=5),
    gt.HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=5),
    gt.HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=5),
]


def expected_failures(estimator):
    if hasattr(estimator, "decision_function") and isinstance(estimator, gt.BaggingClassifier):
        return EXPECTED_FAILURES | {"check_decision_proba_consistency": AVERAGES}
    if isinstance(estimator, AutoTrees):
        return dict.fromkeys(EXPECTED_FAILURES, FOLDS_ROWS)
    if isinstance(estimator, HistGradientBoosting):
        return dict.fromkeys(EXPECTED_FAILURES, COUNTS_ROWS)
    return EXPECTED_FAILURES if isinstance(estimator, RESAMPLING) else {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_check(estimator, check):
    check(estimator)
