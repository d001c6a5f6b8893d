"""The kernels that turn sums into answers give the reference's bits, in few launches."""

import copy

import numpy as np
import pytest

import gputrees as gt
from tests.backends import ON_REAL_GPU
from tests.emulator.card import CARD
from tests.support import noisy, seeded

pytestmark = pytest.mark.usefixtures("backends")

CLASSIFIER = gt.HistGradientBoostingClassifier(max_iter=4, early_stopping=False)
REGRESSOR = gt.HistGradientBoostingRegressor(max_iter=4, early_stopping=False)
CASES = {
    "logistic": (CLASSIFIER, 2),
    "saturated": (seeded(CLASSIFIER, learning_rate=900.0, max_iter=1), 2),
    "softmax": (CLASSIFIER, 5),
    "identity": (REGRESSOR, 9),
    "exp": (seeded(REGRESSOR, loss="poisson"), 9),
    "temperature": (gt.AdaBoostClassifier(n_estimators=4), 4),
    "tied votes": (gt.RandomForestClassifier(2), 3),
}


@pytest.fixture(params=CASES)
def fitted(request):
    """A model on `numpy`, the same on `cuda`, its rows, and its ways to answer."""
    estimator, n_classes = CASES[request.param]
    X, y = noisy(classes=n_classes)
    reference = seeded(estimator, backend="numpy").fit(X, y)
    methods = [name for name in ("predict", "predict_proba") if hasattr(reference, name)]
    return reference, copy.copy(reference).set_params(backend="cuda"), X, methods


def test_answers_have_the_same_bits(fitted):
    reference, model, X, methods = fitted
    for name in methods:
        found, expected = getattr(model, name)(X), getattr(reference, name)(X)
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.skipif(ON_REAL_GPU, reason="reads the emulator's counters")
def test_one_row_takes_three_kernels_and_no_array_function(fitted):
    _, model, X, methods = fitted
    model.predict(X[:1])  # lays the trees out
    for name in methods:
        with CARD.counting() as traffic:
            getattr(model, name)(X[:1])
        assert traffic.kernels.total() <= 3
        assert traffic.launches <= 4  # with the clearing of the sums
        assert traffic.bytes_in == X[:1].nbytes


@pytest.mark.skipif(ON_REAL_GPU, reason="reads the emulator's counters")
@pytest.mark.parametrize("fitted", ["logistic", "softmax", "exp"], indirect=True)
def test_a_boosters_first_prediction_has_cupy_compile_only_copies(fitted):
    _, model, X, methods = fitted
    with CARD.counting() as traffic:
        for name in methods:
            getattr(model, name)(X)
    assert {name for name, *_ in traffic.functions} <= {"copy", "zeros"}
