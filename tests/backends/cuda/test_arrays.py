"""Device arrays go in and come back in kind. On a card, the libraries are the real ones."""

import importlib
import sys

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.utils.validation import has_fit_parameter

import gputrees as gt
from gputrees.arrays import on_device, to_host
from gputrees.explain.outliers import _group_sizes
from tests.backends import ON_REAL_GPU, cuda_backend
from tests.emulator.libraries import JAX_NUMPY, TORCH
from tests.support import BOOSTERS, CLASSIFIERS, REGRESSORS, fit_everywhere, name_of, noisy, seeded

#: Whether an installed library can use the card. The last two also come in builds for CPUs only.
HAS_CUDA = {
    "cupy": lambda cupy: True,
    "torch": lambda torch: torch.cuda.is_available(),
    "jax": lambda jax: jax.default_backend() == "gpu",
}


@pytest.fixture
def cuda():
    with cuda_backend() as backend:
        yield backend


@pytest.fixture(params=HAS_CUDA)
def place(request, cuda, monkeypatch):
    """Puts a host array on the device, as one library's. Tensors of floats record gradients."""
    if not ON_REAL_GPU:
        monkeypatch.setitem(sys.modules, "torch", TORCH)
        monkeypatch.setitem(sys.modules, "jax.numpy", JAX_NUMPY)
    elif not HAS_CUDA[request.param](pytest.importorskip(request.param)):
        pytest.skip(f"this build of {request.param} cannot use the card")

    def placed(host):
        array = cuda.asarray(host)
        if request.param == "jax":
            return importlib.import_module("jax.numpy").from_dlpack(array)
        if request.param == "torch":
            tensor = importlib.import_module("torch").from_dlpack(array)
            return tensor.requires_grad_() if host.dtype.kind == "f" else tensor
        return array

    return placed


def small_table(classes):
    """32-bit, because JAX narrows anything wider."""
    X, y = noisy(80, classes=classes)
    X[:, 2], X[::7, 1] = X[:, 2].round(), np.nan
    return X.astype(np.float32), y.astype(np.int32 if classes else np.float32)


def assert_in_kind(found, question, expected):
    assert type(found) is type(question)
    assert on_device(found)
    found = to_host(found)
    np.testing.assert_array_equal(found, expected.astype(found.dtype))


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS + BOOSTERS, ids=name_of)
def test_every_estimator_answers_in_kind(place, estimator):
    X, y = small_table(classes=3 * is_classifier(estimator))
    given = [y]
    if has_fit_parameter(estimator, "sample_weight"):
        given.append(np.arange(len(X), dtype=np.float32) % 3)
    expected = seeded(estimator, backend="numpy").fit(X, *given)
    rows = place(X)
    model = seeded(estimator, backend="cuda").fit(rows, *map(place, given))
    assert model.fingerprint() == expected.fingerprint()
    assert_in_kind(model.predict(rows), rows, expected.predict(X))
    if is_classifier(estimator):
        assert_in_kind(model.predict_proba(rows), rows, expected.predict_proba(X))


def test_strided_answers_reach_every_library(place):
    X, y = small_table(classes=3)
    y, rows = np.column_stack([y, y[::-1]]), place(X)
    forest = gt.RandomForestClassifier(2, categorical_features=[2])
    expected = seeded(forest, backend="numpy").fit(X, y)
    model = seeded(forest, backend="cuda").fit(rows, y)
    for found, shares in zip(model.predict_proba(rows), expected.predict_proba(X), strict=True):
        assert_in_kind(found, rows, shares)
    assert_in_kind(model.apply(rows), rows, expected.apply(X))


def test_rows_are_counted_in_millions_of_groups(cuda):
    group = np.random.default_rng(0).integers(0, 2**21, 2**17)
    sizes = to_host(_group_sizes(cuda, cuda.asarray(group), 2**21))
    np.testing.assert_array_equal(sizes, np.bincount(group)[group], strict=True)


@pytest.mark.parametrize(
    ("estimator", "classes"),
    [
        (gt.RandomForestClassifier(8), 2),
        (gt.RandomForestClassifier(2, max_depth=10), 60),
        (gt.RandomForestRegressor(4), 0),
        (gt.AdaBoostClassifier(n_estimators=10), 2),
        (gt.HistGradientBoostingClassifier(max_iter=40 if ON_REAL_GPU else 2), 3),
        (gt.HistGradientBoostingRegressor(max_iter=2, max_leaf_nodes=None, max_depth=12), 0),
    ],
)
def test_blocks_that_run_together_grow_the_same_trees(cuda, estimator, classes):
    """On a card: enough rows to fill it, and to stream them through the pinned buffers."""
    X, y = noisy(400_000 if ON_REAL_GPU else 150, features=28, classes=classes)
    host = "numba" if ON_REAL_GPU else "numpy"
    fit_everywhere(seeded(estimator), [host, "cuda"], X.astype(np.float32), y)
