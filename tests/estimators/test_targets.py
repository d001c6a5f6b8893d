"""Targets and weights at their extremes."""

import os
import threading
import tracemalloc

import numpy as np
import pytest

import gputrees as gt
from tests.support import noisy


@pytest.mark.parametrize("weights", [None, np.linspace(0.1, 1, 200)], ids=["plain", "weighted"])
def test_one_huge_target_gives_a_warning_with_the_range(backend, weights):
    X, y = noisy(classes=0)
    y[0] = 1e20
    with pytest.warns(UserWarning, match=r"y ranges from -\d.* to 1e\+20"):
        gt.DecisionTreeRegressor(max_depth=2, backend=backend).fit(X, y, weights)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("outlier", [1e6, 1e12])
def test_a_lesser_one_costs_the_other_rows_nothing(outlier):
    X, y = noisy(classes=0)
    X[0], plain = 99.0, gt.DecisionTreeRegressor(max_depth=4, random_state=0, backend="numpy")
    expected = plain.fit(X[1:], y[1:]).predict(X[1:])
    y[0] = outlier
    found = plain.set_params(max_depth=5).fit(X, y).predict(X[1:])
    assert np.mean((found - y[1:]) ** 2) < 1.05 * np.mean((expected - y[1:]) ** 2)


@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_labels_of_many_classes_need_no_matrix_of_probabilities(name):
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    model = gt.RandomForestClassifier(2, max_depth=3, backend=name, n_jobs=1)
    model.fit(X[:2000], np.arange(2000) % 1000).predict(X[:5])
    tracemalloc.start()
    labels = model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * 1000 * 8 / 2
    np.testing.assert_array_equal(labels[:99], model.predict_proba(X[:99]).argmax(axis=1))


def test_an_integer_too_large_for_a_float_is_named():
    with pytest.raises(ValueError, match="needs numbers in y"):
        gt.DecisionTreeRegressor().fit([[0], [1]], [1, 10**400])
    with pytest.raises(ValueError, match="sample_weight"):
        gt.DecisionTreeRegressor().fit([[0], [1]], [1, 2], [1, 10**400])


def test_votes_that_round_to_a_tie_are_exported_as_they_are():
    X, y, weights = np.zeros((3, 1)), [0, 1, 1], [0.3, 0.1, 0.2]
    forest = gt.ExtraTreesClassifier(1, voting="hard", backend="numpy").fit(X, y, weights)
    np.testing.assert_array_equal(forest.to_sklearn().predict_proba(X), forest.predict_proba(X))


def test_saving_to_a_pipe_writes_through_it(tmp_path):
    model, pipe = gt.DecisionTreeClassifier(backend="numpy").fit(*noisy()), tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: (tmp_path / "copy").write_bytes(pipe.read_bytes()))
    reader.start()
    model.save(pipe)
    reader.join()
    assert pipe.is_fifo()
    assert gt.load(tmp_path / "copy").fingerprint() == model.fingerprint()
