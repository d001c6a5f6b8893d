"""What forests offer beside growing: votes, out-of-bag scores, warm starts and members."""

import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, r2_score

import gputrees as gt
from gputrees.backends.numba.forest import grow as numba_grow
from tests.support import CLASSIFIERS, REGRESSORS, answers, name_of, noisy, seeded


def test_soft_and_hard_voting(backend):
    X, y = noisy(classes=3)
    soft = gt.RandomForestClassifier(7, max_depth=2, random_state=0, backend=backend).fit(X, y)
    hard = seeded(soft, voting="hard").fit(X, y)
    probabilities = np.mean([tree.predict_proba(X) for tree in soft], axis=0)
    votes = np.mean([tree.predict(X)[:, None] == soft.classes_ for tree in hard], axis=0)
    np.testing.assert_allclose(soft.predict_proba(X), probabilities)
    np.testing.assert_allclose(np.exp(soft.predict_log_proba(X)), probabilities)
    np.testing.assert_allclose(hard.predict_proba(X), votes)
    np.testing.assert_array_equal(hard.predict(X), votes.argmax(axis=1))
    assert (hard.predict(X) != soft.predict(X)).any()


@pytest.mark.parametrize("classes", [0, 3])
def test_out_of_bag_values_by_brute_force(monkeypatch, classes):
    monkeypatch.setattr(
        "gputrees.prediction.leaves._LEAVES_PER_PASS", 700
    )  # several passes over the trees
    X, y = noisy(classes=classes)
    kind = gt.RandomForestClassifier if classes else gt.RandomForestRegressor
    forest = kind(30, oob_score=True, random_state=0).fit(X, y)
    is_out = [~np.isin(np.arange(len(y)), rows) for rows in forest.estimators_samples_]
    members = np.array([answers(tree, X).reshape(len(y), -1) for tree in forest])
    expected = np.einsum("tr,trc->rc", is_out, members) / np.sum(is_out, axis=0)[:, None]
    if classes:
        np.testing.assert_allclose(forest.oob_decision_function_, expected)
        assert forest.oob_score_ == (expected.argmax(axis=1) == y).mean()
        forest.set_params(oob_score=balanced_accuracy_score).fit(X, y)
        assert forest.oob_score_ == balanced_accuracy_score(y, expected.argmax(axis=1))
    else:
        np.testing.assert_allclose(forest.oob_prediction_, expected[:, 0])
        assert forest.oob_score_ == pytest.approx(r2_score(y, expected))
    assert not hasattr(forest.set_params(oob_score=False).fit(X, y), "oob_score_")


def test_too_few_trees_for_out_of_bag_scores_is_a_warning():
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        gt.RandomForestClassifier(2, oob_score=True).fit(*noisy())


@pytest.mark.parametrize(
    "estimator",
    [
        gt.RandomForestClassifier(),
        gt.ExtraTreesRegressor(),
        gt.BaggingRegressor(max_features=0.6),
    ],
    ids=name_of,
)
def test_a_warm_start_gives_the_same_forest(backend, estimator):
    X, y = noisy(100, classes=3)
    warm = seeded(estimator, n_estimators=2, warm_start=True, backend=backend).fit(X, y)
    warm = pickle.loads(pickle.dumps(warm)).set_params(n_estimators=5).fit(X, y)
    assert warm.fingerprint() == seeded(estimator, n_estimators=5).fit(X, y).fingerprint()
    with pytest.raises(ValueError, match="must be larger or equal"):
        warm.set_params(n_estimators=4).fit(X, y)


def test_a_warm_start_refuses_other_classes():
    X, y = noisy()
    forest = gt.RandomForestClassifier(2, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="must keep the classes"):
        forest.set_params(n_estimators=3).fit(X, y + 1)
    assert forest.classes_.tolist() == [0, 1]


def test_members_are_the_trees_of_their_samples():
    X, y = noisy(classes=0)
    forest = gt.RandomForestRegressor(3, max_depth=3, min_samples_leaf=5, random_state=0).fit(X, y)
    indicator, offsets = forest.decision_path(X)
    for number, (tree, rows) in enumerate(zip(forest, forest.estimators_samples_, strict=True)):
        alone = gt.DecisionTreeRegressor(max_depth=3, min_samples_leaf=5)
        alone.fit(X, y, np.bincount(rows, minlength=len(y)))
        np.testing.assert_allclose(tree.tree_.value, alone.tree_.value)
        np.testing.assert_array_equal(forest.apply(X)[:, number], tree.apply(X))
        own = indicator[:, offsets[number] : offsets[number + 1]]
        assert (own != tree.decision_path(X)).nnz == 0
    mean = np.mean([tree.feature_importances_ for tree in forest], axis=0)
    np.testing.assert_allclose(forest.feature_importances_, mean)


def test_outputs_with_different_classes(backend):
    X, y = noisy(classes=3)
    Y = np.column_stack([y, X[:, 1] > 0])
    forest = gt.ExtraTreesClassifier(2, backend=backend).fit(X, Y)
    assert [part.shape for part in forest.predict_proba(X)] == [(200, 3), (200, 2)]
    np.testing.assert_array_equal(forest.predict(X), Y)


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS, ids=name_of)
def test_pickling(estimator):
    X, y = noisy()
    model = seeded(estimator).fit(X, y)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.fingerprint() == model.fingerprint()
    np.testing.assert_array_equal(answers(copy, X), answers(model, X))


def test_verbose_shows_a_progress_bar(capsys):
    gt.RandomForestClassifier(4).fit(*noisy())
    assert not capsys.readouterr().err
    gt.RandomForestClassifier(4, verbose=1).fit(*noisy())
    assert "4/4" in capsys.readouterr().err


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_in_mid_tree_and_leaves_the_estimator_as_it_was(ctrl_c, monkeypatch, n_jobs):
    forest = gt.RandomForestClassifier(50, n_jobs=n_jobs, backend="numba").fit(*noisy(50, 3))
    before, steps = dict(vars(forest)), []
    grow_pending = numba_grow.subtree.grow_pending

    def interrupting(*arguments):
        steps.append(None)
        if len(steps) == 20:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return grow_pending(*arguments)

    monkeypatch.setattr(numba_grow, "_CELLS_PER_CALL", 1)  # a node a step: 30,000 or so in all
    monkeypatch.setattr(numba_grow.subtree, "grow_pending", interrupting)
    with pytest.raises(KeyboardInterrupt):
        forest.fit(*noisy(2000, classes=3))
    assert len(steps) < 10_000
    assert vars(forest).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(forest).items())


def test_predicting_from_several_threads(backend):
    X, y = noisy(classes=3)
    forest = gt.RandomForestClassifier(5, random_state=0, backend=backend).fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(forest.predict_proba, np.split(X, 20)))
    np.testing.assert_array_equal(np.vstack(parts), seeded(forest).fit(X, y).predict_proba(X))


@pytest.mark.parametrize("change", [{"criterion": "poisson"}, {"monotonic_cst": {0: -1}}])
def test_a_warm_start_refuses_what_would_change_the_earlier_trees(change):
    X, y = noisy()
    forest = gt.RandomForestRegressor(2, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="criterion and monotonic_cst must stay"):
        forest.set_params(n_estimators=3, **change).fit(X, y)


def test_numpy_scalars_as_parameters():
    X, y = noisy()
    for kind, name, value in [
        (gt.RandomForestRegressor, "min_impurity_decrease", np.float32(2**-40)),
        (gt.AdaBoostRegressor, "n_estimators", np.uint64(3)),
    ]:
        typed, plain = (kind(random_state=0, **{name: v}) for v in (value, value.item()))
        assert typed.fit(X, y / 2**16).fingerprint() == plain.fit(X, y / 2**16).fingerprint()
