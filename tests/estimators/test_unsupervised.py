"""The isolation forest and the random trees embedding."""

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.metrics import roc_auc_score

import gputrees as gt
from tests.files.models import mixed_frame
from tests.support import noisy


def with_outliers():
    generator = np.random.default_rng(0)
    centres = np.repeat([[-3.0], [3.0]], 500, axis=0)
    X = np.vstack([centres + generator.normal(size=(1000, 4)), generator.uniform(-7, 7, (40, 4))])
    return X, np.arange(len(X)) >= 1000


def test_isolation_finds_what_scikit_learn_finds():
    X, is_outlier = with_outliers()
    ours = gt.IsolationForest(random_state=0, backend="numpy").fit(X).score_samples(X)
    theirs = ensemble.IsolationForest(random_state=0).fit(X).score_samples(X)
    assert roc_auc_score(is_outlier, -ours) > roc_auc_score(is_outlier, -theirs) - 0.02
    assert abs(ours - theirs).mean() < 0.02


def test_isolation_scores_by_hand():
    model = gt.IsolationForest(n_estimators=3, backend="numpy").fit([[1.0], [1.0], [2.0]])
    usual = 2 * (np.log(2) + np.euler_gamma) - 4 / 3
    expected = -(2.0 ** (-np.array([2.0, 1.0]) / usual))
    np.testing.assert_allclose(model.score_samples([[1.0], [2.0]]), expected)
    lone = gt.IsolationForest(n_estimators=2, backend="numpy").fit([[1.0]])
    np.testing.assert_allclose(lone.score_samples([[5.0]]), [-0.5])


def test_contamination_sets_the_share_of_outliers():
    X, _ = with_outliers()
    model = gt.IsolationForest(n_estimators=20, contamination=0.05, backend="numpy")
    labels = model.fit_predict(X)
    assert (labels == -1).sum() == 52
    np.testing.assert_array_equal(labels < 0, model.decision_function(X) < 0)


@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (gt.IsolationForest(n_estimators=3, max_features=0.6, max_samples=40), "score_samples"),
        (gt.RandomTreesEmbedding(3, max_depth=3, sparse_output=False), "transform"),
    ],
    ids=["isolation", "embedding"],
)
def test_a_raw_frame_gives_one_model_everywhere_and_it_saves(estimator, method, backends, tmp_path):
    X, _, _, weights = mixed_frame(80)
    answers = []
    for backend in backends:
        model = estimator.set_params(random_state=0, backend=backend).fit(X, None, weights)
        model.save(tmp_path / "model")
        loaded = gt.load(tmp_path / "model")
        answers.append((loaded.fingerprint(), getattr(loaded, method)(X)))
        np.testing.assert_equal(answers[-1], (model.fingerprint(), getattr(model, method)(X)))
        np.testing.assert_equal(answers[-1], answers[0])


def test_a_warm_start_gives_the_model_of_one_fit():
    X, _ = noisy()
    whole = gt.IsolationForest(n_estimators=6, random_state=0, backend="numpy").fit(X)
    grown = gt.IsolationForest(n_estimators=2, random_state=0, backend="numpy", warm_start=True)
    assert grown.fit(X).set_params(n_estimators=6).fit(X).fingerprint() == whole.fingerprint()


def test_the_embedding_marks_one_named_leaf_in_each_tree():
    X, _ = noisy()
    model = gt.RandomTreesEmbedding(4, max_depth=2, random_state=0, backend="numpy")
    coded, names = model.fit_transform(X), model.get_feature_names_out()
    assert coded.shape == (len(X), sum(tree.get_n_leaves() for tree in model))
    expected = [f"randomtreesembedding_{n}_{leaf}" for n, leaf in enumerate(model.apply(X)[0])]
    assert names[coded[[0]].indices].tolist() == expected


def test_the_modules_have_scikit_learns_names():
    from sklearn import tree

    assert set(gt.tree.__all__) == set(tree.__all__)
    assert set(gt.ensemble.__all__) <= set(ensemble.__all__)
    for module in (gt.tree, gt.ensemble):
        for name in set(module.__all__) - {"BaseDecisionTree", "BaseEnsemble"}:
            assert getattr(module, name) is getattr(gt, name)


def test_a_trees_arrays_answer_as_the_tree_does():
    X, y = noisy(classes=3)
    X[::5, 0] = np.nan
    model = gt.ExtraTreeClassifier(random_state=0, backend="numpy").fit(X, y)
    np.testing.assert_array_equal(model.tree_.apply(X), model.apply(X))
    np.testing.assert_array_equal(model.tree_.predict(X), model.predict_proba(X))
    assert (model.tree_.decision_path(X) != model.decision_path(X)).nnz == 0
    np.testing.assert_allclose(
        model.tree_.compute_feature_importances(), model.feature_importances_
    )
    assert model.tree_.compute_node_depths().max() == model.get_depth() + 1
