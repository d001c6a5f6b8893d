"""The same data and seed give the same model on every backend, however the work is shared."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gputrees as gt
from gputrees.backends.numba.forest import grow as numba_grow
from gputrees.builder.forest.trainer import Trainer
from tests.support import CLASSIFIERS, REGRESSORS, fit_everywhere, name_of, noisy, seeded


def mixed_table(generator, rows, missing):
    """Continuous, tied, binary, constant and categorical columns."""
    columns = [
        generator.normal(size=rows),
        generator.normal(size=rows).round(1),
        generator.integers(0, 2, rows),
        np.ones(rows),
        generator.integers(0, 6, rows),
        generator.integers(0, 64, rows),
    ]
    X = np.column_stack(columns)
    signal = X[:, 0] + X[:, 4] % 2 + generator.normal(size=rows)
    X[generator.random(X.shape) < missing] = np.nan
    return X, signal


OPTIONS = {
    "max_depth": [2, 6],
    "min_samples_split": [7],
    "min_samples_leaf": [3],
    "min_weight_fraction_leaf": [0.05],
    "min_impurity_decrease": [0.002],
    "max_features": [1, 2, 5, None],
    "max_leaf_nodes": [9],
    "max_bins": [4, 40, 400],
    "ccp_alpha": [0.005],
    "categorical_features": [[4, 5]],
    "bootstrap": [False, True],
}


@settings(max_examples=150)
@given(seed=st.integers(0, 2**32 - 1))
def test_random_forests_are_equal(backends, seed):
    generator = np.random.default_rng(seed)

    def pick(choices):
        return choices[generator.integers(len(choices))]

    rows = pick([2, 15, 16, 17, 33, 48, 49, 130, 330])
    X, signal = mixed_table(generator, rows, missing=pick([0, 0, 0.2]))
    signal = np.column_stack([signal, signal[::-1]]) if generator.random() < 0.2 else signal
    chosen = {name: pick(values) for name, values in OPTIONS.items() if generator.random() < 0.25}
    criterion = pick(["gini", "gini", "entropy", "squared_error", "squared_error", "poisson"])
    if criterion in ("gini", "entropy"):
        y = np.floor(signal * pick([0.1, 1, 4]))
        kind = pick([gt.RandomForestClassifier] * 2 + [gt.ExtraTreesClassifier])
        chosen["class_weight"] = pick([None, None, None, "balanced_subsample"])
    else:
        y = np.floor(np.exp(signal)) + (rows == 2) if criterion == "poisson" else signal
        kind = pick([gt.RandomForestRegressor] * 2 + [gt.ExtraTreesRegressor])
    is_ordered = y.ndim == 1 and (criterion not in ("gini", "entropy") or len(set(y)) == 2)
    if is_ordered and generator.random() < 0.3:
        chosen["monotonic_cst"] = [1, -1, 0, 0, 0, 0]
    weights = pick([None, generator.integers(0, 4, rows), 10 ** generator.uniform(-9, 0, rows)])
    if weights is not None:
        weights[0] = 1
    forest = kind(2, criterion=criterion, random_state=seed, **chosen)
    X = X.astype(pick(["f4", "f8"]))
    # A few rows under tight limits, or under one dominant weight, can leave nothing to split.
    must_split = rows > 17 and weights is None
    fit_everywhere(forest, backends, X, y, must_split=must_split, sample_weight=weights)


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS, ids=name_of)
def test_every_estimator_is_equal(backends, estimator):
    X, signal = mixed_table(np.random.default_rng(0), 200, missing=0.1)
    y = signal if estimator in REGRESSORS else np.digitize(signal, [0, 1])
    first, *_ = fit_everywhere(seeded(estimator), backends, X, y)
    assert first._model.trees.forest.split_offsets[-1] >= 5


@pytest.mark.parametrize("kind", [gt.RandomForestClassifier, gt.RandomForestRegressor])
def test_derived_values_are_equal(backends, kind):
    X, y = noisy(classes=3 if kind is gt.RandomForestClassifier else 0)
    first, *others = fit_everywhere(kind(25, oob_score=True, random_state=0), backends, X, y)
    name = "oob_decision_function_" if kind is gt.RandomForestClassifier else "oob_prediction_"
    for other in others:
        np.testing.assert_array_equal(getattr(other, name), getattr(first, name))
        np.testing.assert_array_equal(other.feature_importances_, first.feature_importances_)
        np.testing.assert_array_equal(other.apply(X), first.apply(X))


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS, ids=name_of)
@pytest.mark.parametrize("n_jobs", [1, 3, 8])
def test_thread_count_changes_nothing(monkeypatch, estimator, n_jobs):
    monkeypatch.setattr(numba_grow, "SHARED_ROWS", 20)  # so that threads share single trees
    X, signal = mixed_table(np.random.default_rng(0), 600, missing=0.1)
    y = signal if estimator in REGRESSORS else np.digitize(signal, [0, 1])
    model = seeded(estimator)
    if "n_jobs" in model.get_params():
        model.set_params(n_jobs=n_jobs)
    else:
        model.set_params(estimator=model._template().set_params(n_jobs=n_jobs))
    fit_everywhere(model, ["numpy", "numba"], X, y)


@pytest.mark.parametrize(
    "estimator", [gt.DecisionTreeRegressor(max_depth=7), gt.AdaBoostClassifier(n_estimators=4)]
)
def test_large_shared_nodes_are_equal(estimator):
    X, y = noisy(70_000, classes=3)
    fit_everywhere(seeded(estimator), ["numpy", "numba"], X, y)


@pytest.mark.parametrize("batch_size", [1, 3])
def test_batch_size_changes_nothing(monkeypatch, backend, batch_size):
    X, y = noisy(classes=0)
    forest = gt.RandomForestRegressor(7, max_leaf_nodes=40, random_state=0, backend=backend)
    expected = forest.fit(X, y).fingerprint()
    monkeypatch.setattr(
        Trainer, "batch_size", property(lambda _: batch_size, lambda *_: None), False
    )
    assert forest.fit(X, y).fingerprint() == expected


def test_the_fingerprint_tells_models_apart():
    X, y = noisy(classes=0)
    tree = gt.DecisionTreeRegressor(random_state=0)
    variants = [(X, y), (X + 1, y), (X, y + 1), (X[:, ::-1], y)]
    assert len({tree.fit(*data).fingerprint() for data in variants}) == 4
    assert len(bytes.fromhex(tree.fingerprint())) == 32
