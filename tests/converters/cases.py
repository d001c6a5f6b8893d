"""Tables for the converters' tests, and what must hold of any converted model."""

import pickle

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

import gputrees as gt
from tests.exports.test_serving import run_by_columns
from tests.support import answers

ROWS = 600


def numbers(n_rows=ROWS):
    """Three columns, of which the last has no gaps, and values that depend on gaps and zeros."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 3)).round(2) * (rng.random((n_rows, 3)) > 0.3)
    y = X[:, 0] + X[:, 1] * X[:, 2] + X[:, 2] + 2 * (X[:, 1] == 0) + rng.normal(size=n_rows) / 4
    is_gap = rng.random((n_rows, 3)) < [0.15, 0.15, 0]
    return np.where(is_gap, np.nan, X), y + 3 * is_gap[:, 0]


def frame():
    """Categories of text and of numbers, few and many, in no sorted order and with gaps."""
    rng = np.random.default_rng(0)
    levels = {
        "town": ["York", "Bath", "never seen", "Leeds", "Ely", "Hull"],
        "floor": [3, 1, 2],
        "shop": [f"shop {each}" for each in rng.permutation(80)],
    }
    X = pd.DataFrame({"floor area": rng.normal(size=ROWS)})
    y = X["floor area"].to_numpy(copy=True)
    for name, categories in levels.items():
        codes = rng.integers(-1, len(categories), ROWS)
        codes[(codes == 2) & (name == "town")] = 0
        X[name] = pd.Categorical.from_codes(codes, categories)
        y += 2 * rng.normal(size=len(categories) + 1)[codes]
    return X, y


def codes(n_levels):
    """A column of codes with gaps beside one of numbers; and rows with codes that it lacks."""
    rng = np.random.default_rng(0)
    code = rng.integers(n_levels + 1, size=ROWS)
    X = np.column_stack([np.where(code < n_levels, 2 * code, np.nan), rng.normal(size=ROWS)])
    y = 2 * rng.normal(size=n_levels + 1)[code] + X[:, 1]
    later = X.copy()
    later[:300, 0] = rng.choice([1, 3, 2.5, -1, -7, 63, 64, 65, 999], 300)
    return X, y, later


def classes(y, count):
    return np.searchsorted(np.quantile(y, np.arange(1, count) / count), y)


def on_numpy(model):
    return model.set_params(backend="numpy")


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * np.abs(theirs).max())


def assert_same_answers(model, theirs, X):
    """`theirs` is a scikit-learn estimator."""
    assert_close(answers(on_numpy(model), X), answers(theirs, X))
    if is_classifier(theirs):
        np.testing.assert_array_equal(model.predict(X), theirs.predict(X))


def assert_same_shap(model, X, contributions):
    """`contributions` has each score's features and then its bias, as both libraries give them."""
    theirs = contributions.reshape(len(X), -1, X.shape[1] + 1).transpose(0, 2, 1)
    assert_close(on_numpy(model).shap_values(X), theirs[:, :-1].squeeze())
    np.testing.assert_allclose(model.expected_value_, theirs[0, -1].squeeze(), atol=1e-5)


def assert_travels(model, X, tmp_path):
    """A regressor predicts the same from a file, from a pickle, and as both ONNX graphs."""
    import onnxruntime

    expected = on_numpy(model).predict(X)
    model.save(tmp_path / "model.gputrees")
    for copy in gt.load(tmp_path / "model.gputrees"), pickle.loads(pickle.dumps(model)):
        assert copy._model.schema == model._model.schema
        np.testing.assert_array_equal(copy.predict(X), expected)
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert_close(session.run(None, {"X": np.asarray(model.encode(X))})[0], expected)

    feed, schema = {}, model._model.schema
    for name, column, (_, cells) in zip(
        schema.labels, schema.columns, pd.DataFrame(X).items(), strict=True
    ):
        cells = cells.astype(object)
        feed[name] = cells.fillna("").to_numpy() if column.kind == "text" else cells.to_numpy(float)
    assert_close(run_by_columns(model, feed)[0], expected)


def assert_boosts_on(model, X, y):
    """More rounds keep the first ones, start from their scores, and lower the loss."""
    before, n_rounds = on_numpy(model).predict(X), model.n_iter_
    model.set_params(warm_start=True, max_iter=n_rounds + 2).fit(X, y, metrics=["r2"])
    assert model.n_iter_ == n_rounds + 2
    np.testing.assert_array_equal(model.predict(X, n_iter=n_rounds), before)
    assert np.mean((model.predict(X) - y) ** 2) < np.mean((before - y) ** 2)
    assert abs(model.history_["train"]["r2"][-1] - model.score(X, y)) < 1e-6
