"""An isolation forest finds rare, new and newly missing values, and respects weights."""

import pickle

import numpy as np
import pandas as pd
import pytest
import shap
import treelite
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gputrees as gt
from tests.exports.test_serving import run_by_columns

pytestmark = pytest.mark.filterwarnings("ignore:Column .* has categories that fit did not see")


def fitted(X, weights=None, **parameters):
    model = gt.IsolationForest(**{"random_state": 0, "backend": "numpy"} | parameters)
    return model.fit(X, sample_weight=weights)


def shops(n_shops, n_numbers=2, n_repeats=60):
    """A table in which the middle shop is 30 times rarer than the others."""
    generator, counts = np.random.default_rng(0), np.full(n_shops, n_repeats)
    counts[n_shops // 2] //= 30
    codes = generator.permutation(np.arange(n_shops).repeat(counts))
    X = pd.DataFrame(generator.normal(size=(len(codes), n_numbers))).add_prefix("x")
    return X.assign(shop=[f"s{code:04}" for code in codes])


def variants(X, column, values):
    """The same ordinary row, with each of the values in one column."""
    row = X[:1].assign(**dict.fromkeys(X.filter(like="x"), 0.3))
    return row.loc[[0] * len(values)].assign(**{column: values}).reset_index(drop=True)


@pytest.mark.parametrize("n_numbers", [0, 3, 20])
@pytest.mark.parametrize("n_shops", [3, 40, 63, 64, 100, 700])
def test_rare_new_and_missing_categories_score_below_every_common_one(n_shops, n_numbers):
    X = shops(n_shops, n_numbers)
    later = variants(X, "shop", [*sorted(set(X["shop"])), "new", None])
    scores = fitted(X).score_samples(later)
    odd = [n_shops // 2, n_shops, n_shops + 1]
    assert scores[odd].max() < np.delete(scores, odd).min()
    assert n_numbers > 3 or scores[odd].max() < -0.5


@pytest.mark.parametrize("n_shops", [5, 100])
@pytest.mark.parametrize("is_ordered", [False, True])
def test_a_new_category_is_not_taken_for_a_common_gap(n_shops, is_ordered):
    X = shops(n_shops)
    names = sorted(set(X["shop"]))
    X["shop"] = pd.Categorical(X["shop"].mask(X.index % 4 == 0), names, ordered=is_ordered)
    scores = fitted(X).score_samples(variants(X, "shop", [*names, None, "new"]))
    odd = [n_shops // 2, n_shops + 1]
    assert scores[odd].max() < np.delete(scores, odd).min()


@pytest.mark.parametrize("n_gaps", [0, 1])
@pytest.mark.parametrize("n_values", [1, 2, 50])
@pytest.mark.parametrize("n_numbers", [0, 3, 20])
def test_a_gap_where_there_were_hardly_any_scores_below_every_value(n_gaps, n_values, n_numbers):
    X = shops(40, n_numbers).drop(columns="shop")
    X["size"] = (X.index % n_values).to_numpy(float)
    X.loc[X.index[X.index >= len(X) - n_gaps], "size"] = np.nan
    scores = fitted(X).score_samples(variants(X, "size", [*range(n_values), np.nan]))
    assert scores[-1] < scores[:-1].min()


@pytest.mark.parametrize("n_shops", [8, 100])
def test_a_categorys_name_plays_no_part(n_shops):
    X = shops(n_shops)
    names = sorted(set(X["shop"]))
    others = np.random.default_rng(0).permutation(names)
    renamed = X.assign(shop=X["shop"].map(dict(zip(names, others, strict=True))))
    assert_array_equal(fitted(renamed).score_samples(renamed), fitted(X).score_samples(X))


def test_a_value_can_be_unusual_only_for_its_category():
    generator = np.random.default_rng(0)
    is_large = generator.random(2000) < 0.5
    X = pd.DataFrame({"kind": np.where(is_large, "lorry", "car")})
    X["tons"] = 10 * is_large + generator.normal(size=2000)
    later = pd.DataFrame({"kind": ["car", "lorry"] * 2, "tons": [0.0, 10.0, 10.0, 0.0]})
    scores = fitted(X).score_samples(later)
    assert scores[2:].max() < scores[:2].min() - 0.05


def test_a_column_of_ids_does_not_make_every_later_row_an_outlier():
    X = shops(40).assign(shop=lambda X: pd.Categorical(X.index))
    model = fitted(X)
    assert_array_equal(model.score_samples(X.assign(shop=-1)), model.score_samples(X))


def test_a_sparse_matrix_gives_the_model_of_a_dense_one(always_sparse):
    X = np.random.default_rng(0).poisson(0.6, (400, 3)) + np.array([0.0, 0.0, 1.0])
    X[7, 0] = np.nan
    later = np.array([[0, 0, 1], [0, 0, 0], [0, 99, 1], [np.nan, 0, 1]])
    dense, thin = (fitted(each, categorical_features=[1, 2]) for each in (X, sparse.csr_array(X)))
    scores = thin.score_samples(sparse.csr_array(later))
    assert_array_equal(scores, dense.score_samples(later))
    assert scores[1:].max() < scores[0]


@pytest.fixture(scope="module")
def mixed():
    """A table with gaps in two columns, and later rows with each kind of odd value."""
    X = shops(70, n_repeats=30)
    X["shop"] = X["shop"].mask(X.index % 5 == 1)
    X["colour"] = np.array(["red", "blue", "grey"])[X.index % 3]
    X["floor"] = pd.Categorical(np.where(X.index % 4 == 1, np.nan, X.index % 7))
    later = X[:12].astype({"floor": float})
    later.loc[:2, "shop"] = ["new", "s0035", None]
    later.loc[3:4, "colour"] = ["pink", None]
    later.loc[5:6, "floor"] = [99.0, np.nan]
    later.loc[7, "x0"] = np.nan
    return X, later


def test_every_backend_gives_one_model_and_it_saves(mixed, backends, tmp_path):
    X, later = mixed
    expected = fitted(X, n_estimators=8, max_samples=40, max_features=4)
    for backend in backends:
        model = fitted(X, n_estimators=8, max_samples=40, max_features=4, backend=backend)
        model.save(tmp_path / "model")
        for copy in (model, gt.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert copy.fingerprint() == expected.fingerprint()
            assert_array_equal(copy.score_samples(later), expected.score_samples(later))
        assert_allclose(model.shap_values(later), expected.shap_values(later), atol=1e-12)


def test_explanations_and_exports_agree_with_the_scores(mixed):
    X, later = mixed
    model = fitted(X, n_estimators=16)
    anomaly, values = -model.score_samples(later), model.shap_values(later)
    usual = 2 * (np.log(255) + np.euler_gamma) - 2 * 255 / 256
    assert_allclose(2 ** -((model.expected_value_ + values.sum(axis=1)) / usual), anomaly)
    assert X.columns[values.argmin(axis=1)[[0, 3, 5, 7]]].tolist() == [
        "shop",
        "colour",
        "floor",
        "x0",
    ]
    explained = model.explain(later)
    assert isinstance(explained, shap.Explanation)
    assert explained[:, "shop"].display_data[:3].tolist() == ["(new)", "s0035", "missing"]
    assert "(new)" in "".join(gt.export_text(tree) for tree in model)

    matrix = model.encode(later)
    assert_array_equal(-model.score_samples(matrix), anomaly)
    assert_allclose(treelite.gtil.predict(model.to_treelite(), matrix).ravel(), anomaly)
    feed = {name: later[name].to_numpy() for name in later}
    feed |= {name: later[name].fillna("").to_numpy(object) for name in ("shop", "colour")}
    assert_allclose(run_by_columns(model, feed)[0], anomaly)


def test_a_warm_start_keeps_the_checks_of_one_fit(mixed):
    X, later = mixed
    grown = fitted(X, n_estimators=3, warm_start=True).set_params(n_estimators=8).fit(X)
    assert grown.fingerprint() == fitted(X, n_estimators=8).fingerprint()
    assert len(grown.set_params(n_estimators=9).fit(later)) == 9


@pytest.mark.parametrize("far_weight", [0.0, 1e-6])
def test_contamination_is_a_share_of_the_weight(far_weight):
    X = np.random.default_rng(0).normal(size=(2000, 3))
    X[:200] += 50
    weights = np.where(np.arange(2000) < 200, far_weight, 1.0)
    flagged = fitted(X, weights, contamination=0.05).predict(X[200:]) == -1
    assert flagged.mean() == pytest.approx(0.05, abs=0.001)


@pytest.mark.parametrize("parameters", [{}, {"bootstrap": True}, {"contamination": 0.1}])
@pytest.mark.parametrize("n_rows", [1, 2, 7, 100, 1000])
def test_identical_rows_are_no_outliers(n_rows, parameters):
    X = pd.DataFrame({"size": [3.0] * n_rows, "shop": "a", "gap": np.nan})
    model = fitted(X, **parameters)
    assert (model.predict(X) == 1).all()
    assert (model.decision_function(X) >= 0).all()
