"""Trees that fetch only the rows they drew equal those that are grown on the whole table."""

import dask.array as da
import numpy as np
import pytest
from sklearn.base import is_classifier

import gputrees as gt
import gputrees.dask as gd
from gputrees.dask.worker import RecodedTable
from gputrees.data.ordering import Part, learn_ordering
from gputrees.data.table import read_training_table
from tests.dask.support import assert_same_fit, dask_frame
from tests.estimators.test_many_categories import is_sorted, shops
from tests.files.models import mixed_frame, numeric_data

pytestmark = pytest.mark.filterwarnings(
    "ignore:Some inputs do not have OOB scores", "ignore:With bootstrap=False"
)

WEIGHED_TREE = gt.DecisionTreeClassifier(class_weight={"low": 0.3}, min_samples_leaf=0.01)


@pytest.mark.parametrize(
    "estimator",
    [
        gd.RandomForestClassifier(30, class_weight="balanced_subsample", oob_score=True),
        gd.RandomForestRegressor(5, oob_score=True, keep_targets=True, max_leaf_nodes=9),
        gd.BaggingClassifier(WEIGHED_TREE, 4, max_features=4, bootstrap=False),
    ],
    ids=repr,
)
def test_samples_of_weighted_rows(client, estimator):
    X, labels, values, weights = mixed_frame()
    y = labels if is_classifier(estimator) else values
    estimator.set_params(max_samples=60)
    assert_same_fit(estimator, (X, y, weights), (dask_frame(X), y, weights))


def test_many_categories(client):
    X, y = shops(300)
    weights = np.arange(300) % 5 / 3
    estimator = gd.ExtraTreesRegressor(4, bootstrap=True, max_samples=100, oob_score=True)
    model, _ = assert_same_fit(estimator, (X, y, weights), (dask_frame(X), y, weights))
    assert not is_sorted(model)


def test_fold_codes_copy_no_part():
    X, y = shops(300)
    part = Part(read_training_table(X, None, np.asarray), y[:, None], np.arange(300) % 5, 1000)
    ordering = learn_ordering(
        lambda step, *more: [step(part, *more)], part.table.schema, (), seed=0
    )
    lazy = RecodedTable(part.table.matrix, ordering.schema, part, ordering)
    expected = ordering.training_table(part).matrix
    assert lazy.matrix is part.table.matrix is not expected
    np.testing.assert_array_equal(lazy.block(slice(7, 90), slice(0, 1)), expected[7:90, :1])
    np.testing.assert_array_equal(lazy.take(np.arange(3, 300, 7)).matrix, expected[3::7])


def test_a_warm_start_on_one_partition(client):
    X, y = numeric_data()
    estimator = gd.RandomForestClassifier(3, oob_score=True, warm_start=True)
    model, local = assert_same_fit(estimator, (X, y), (da.from_array(X), y))
    model.set_params(n_estimators=7, max_samples=0.3).fit(da.from_array(X), y)
    local.set_params(n_estimators=7, max_samples=0.3).fit(X, y)
    assert model.fingerprint() == local.fingerprint()
    np.testing.assert_array_equal(model.oob_decision_function_, local.oob_decision_function_)


def test_a_table_that_does_not_fit_names_both_ways_out(client):
    X, y = numeric_data(2000)
    with pytest.raises(MemoryError, match=r"set max_samples, or use gputrees\.dask\.HistGradient"):
        gd.RandomForestClassifier(memory_limit=9000).fit(da.from_array(X, (500, 5)), y)


def test_out_of_bag_tools_take_local_rows(client):
    X, y = numeric_data()
    model, local = assert_same_fit(gd.RandomForestClassifier(20, max_samples=100), (X, y), (X, y))
    found, expected = (each.oob_permutation_importance(X, y) for each in (model, local))
    np.testing.assert_array_equal(found.importances, expected.importances)
