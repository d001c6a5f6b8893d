"""`ForestEmbedding`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from scipy.stats import spearmanr
from sklearn.base import is_classifier
from sklearn.datasets import load_digits, make_blobs
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import gputrees as gt
from tests.explain_data import classes_of, mixed_table

X, Y = mixed_table()
TARGETS = {"labels": classes_of(Y), "values": Y, "none": None}


def embedding(**parameters):
    return gt.ForestEmbedding(**{"n_estimators": 20, "random_state": 0} | parameters)


@parametrize_with_checks([embedding(n_estimators=3)])
def test_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_rows", [30, 150])
@pytest.mark.parametrize("y", TARGETS.values(), ids=TARGETS)
def test_coordinates_match_a_dense_eigenproblem(y, n_rows):
    model = embedding().fit(X[:n_rows], None if y is None else y[:n_rows])
    leaves = model.forest_.apply(X)
    meetings = (leaves[:, None] == leaves[:n_rows]).sum(axis=2)
    graph = meetings[:n_rows]
    values, vectors = linalg.eigh(graph, np.diag(graph.sum(axis=1)))
    leading = vectors[:, [-2, -3]] * np.sqrt(graph.sum())
    expected = meetings @ leading / meetings.sum(axis=1, keepdims=True)

    found = model.transform(X)  # with 30 rows, most of these are new
    assert_allclose(model.eigenvalues_, values[[-2, -3]], atol=1e-9)
    assert_allclose(found, expected * np.sign((found * expected).sum(axis=0)), atol=1e-4)


def test_two_dimensions_classify_held_out_digits():
    train, test, known, unknown = train_test_split(*load_digits(return_X_y=True), random_state=0)
    pipeline = make_pipeline(gt.ForestEmbedding(random_state=0), KNeighborsClassifier(5))
    assert pipeline.fit(train, known).score(test, unknown) >= 0.80


def test_a_float_target_is_continuous_even_when_whole():
    rows = np.random.default_rng(0).uniform(size=(600, 4))
    y = np.round(20 * rows[:, 2])
    model = embedding().fit(rows, y)
    assert not is_classifier(model.forest_)
    assert abs(spearmanr(model.transform(rows)[:, 0], y).statistic) > 0.95


@pytest.mark.parametrize("is_labelled", [False, True])
def test_planted_clusters_come_apart(is_labelled):
    rows, cluster = make_blobs(300, 6, centers=3, random_state=0)
    places = embedding().fit_transform(rows, cluster if is_labelled else None)
    centres = np.array([places[cluster == each].mean(axis=0) for each in range(3)])
    nearest = np.linalg.norm(places[:, None] - centres, axis=2).argmin(axis=1)
    assert_array_equal(nearest, cluster)


def test_a_forest_without_splits_puts_every_row_at_the_origin():
    assert_allclose(embedding().fit_transform(np.zeros((100, 2)), np.ones(100)), 0, atol=1e-6)


@pytest.mark.parametrize("y", TARGETS.values(), ids=TARGETS)
def test_backends_agree(backends, y):
    first, *others = (embedding(n_estimators=5, backend=b).fit_transform(X, y) for b in backends)
    assert first.std() > 0.1
    assert_allclose(others, [first, first], rtol=0, atol=1e-9)


def test_saving_and_frames_out(tmp_path):
    model = embedding().fit(X)
    model.save(tmp_path / "embedding")
    places = gt.load(tmp_path / "embedding").set_output(transform="pandas").transform(X)
    assert list(places.columns) == ["forestembedding0", "forestembedding1"]
    assert_array_equal(places, model.transform(X))


def test_bad_input_is_named():
    for n_components in (0, len(X)):
        with pytest.raises(ValueError, match="n_components"):
            embedding(n_components=n_components).fit(X)
