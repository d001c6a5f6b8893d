"""Budgets for the bytes that cross each way, the launches and the waits. docs/cuda.md lists them.

The table is small, but one byte for each of its rows would break any budget of bytes.
"""

from unittest import mock

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.utils.validation import has_fit_parameter

import gputrees as gt
from gputrees.backends.cuda.boosting.records import PROGRESS
from gputrees.backends.cuda.tuning import Tuning
from tests.backends import ON_REAL_GPU, cuda_backend
from tests.emulator.card import CARD
from tests.emulator.kernels import RawKernel
from tests.support import BOOSTERS, CLASSIFIERS, REGRESSORS, name_of, noisy, seeded

pytestmark = [
    pytest.mark.skipif(ON_REAL_GPU, reason="reads the emulator's counters"),
    pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores"),
]

X, Y = noisy(4000, features=3)
N_TREES, MAX_BINS = 2, 4
WEIGHING = [
    gt.RandomForestClassifier(class_weight="balanced", max_samples=0.5),
    gt.RandomForestClassifier(class_weight="balanced_subsample"),
    gt.ExtraTreeClassifier(class_weight="balanced"),
    gt.ExtraTreeRegressor(),
]
SMALL_BYTES = 3500  # bins, keys and counters; less than a byte a row


@pytest.fixture
def cuda():
    with cuda_backend(Tuning()) as backend:
        yield backend


def forest(**options):
    return gt.RandomForestClassifier(
        N_TREES, max_bins=MAX_BINS, random_state=0, backend="cuda", **options
    )


def traffic_of(job):
    with CARD.counting() as traffic:
        job()
    return traffic


def test_a_fit_sends_the_table_once_and_fetches_nothing_by_the_row(cuda):
    model = forest()
    traffic = traffic_of(lambda: model.fit(X, Y))
    n_levels = 1 + max(tree.get_depth() for tree in model)
    assert traffic.bytes_in <= X.nbytes + Y.nbytes + SMALL_BYTES
    assert traffic.bytes_out <= SMALL_BYTES
    assert traffic.launches <= 25 + 10 * n_levels
    assert traffic.waits <= 20 + n_levels


def test_an_out_of_bag_score_sends_the_table_again_and_fetches_its_predictions(cuda):
    plain, scored = forest(), forest(oob_score=True)
    fit, traffic = traffic_of(lambda: plain.fit(X, Y)), traffic_of(lambda: scored.fit(X, Y))
    assert traffic.bytes_in - fit.bytes_in <= X.nbytes + SMALL_BYTES
    assert traffic.bytes_out - fit.bytes_out <= scored.oob_decision_function_.nbytes + SMALL_BYTES
    assert traffic.launches - fit.launches <= 30 + 4 * N_TREES
    assert traffic.waits - fit.waits <= 15


def test_importances_leave_the_forest_on_the_device(cuda):
    model = forest().set_params(max_bins=32).fit(X[:1000], Y[:1000])
    traffic = traffic_of(lambda: model.feature_importances_)
    assert traffic.bytes_in <= 100 * N_TREES
    assert traffic.bytes_out == 8 * X.shape[1]
    assert traffic.launches <= 90
    assert traffic.waits == 1


@pytest.mark.parametrize("on_host", [True, False])
def test_a_prediction_moves_only_its_rows_and_answers(cuda, on_host):
    model, rows = forest().fit(X, Y), X if on_host else cuda.asarray(X)
    model.predict_proba(X[:1])  # lays the trees out
    traffic = traffic_of(lambda: model.predict_proba(rows))
    assert traffic.bytes_in == X.nbytes * on_host
    assert traffic.bytes_out == 2 * 8 * len(X) * on_host
    assert traffic.launches <= 6
    assert traffic.waits == on_host


@pytest.mark.parametrize("estimator", [*CLASSIFIERS, *REGRESSORS, *WEIGHING], ids=name_of)
def test_device_targets_and_weights_never_visit_the_host(cuda, estimator):
    tree = gt.DecisionTreeClassifier if is_classifier(estimator) else gt.DecisionTreeRegressor
    small = {"max_depth": 1, "max_bins": MAX_BINS}
    small |= {"estimator": tree(**small), "n_estimators": 2, "max_iter": 2}
    names = small.keys() & estimator.get_params().keys()
    model = seeded(estimator, backend="cuda").set_params(**{name: small[name] for name in names})
    given = [X, Y if is_classifier(model) else X[:, 0].copy()]
    if has_fit_parameter(model, "sample_weight"):
        is_balanced = getattr(model, "class_weight", None) == "balanced"  # needs whole weights
        given.append(np.arange(len(X)) % 3 / (1 if is_balanced else 2))
    placed = [cuda.asarray(array) for array in given]
    traffic = traffic_of(lambda: model.fit(*placed))
    assert max(traffic.bytes_in, traffic.bytes_out) <= SMALL_BYTES


def test_balancing_each_sample_takes_no_launch_or_wait_for_each_tree(cuda):
    def extra(n_trees):
        models = (forest(max_depth=1, class_weight=each) for each in (None, "balanced_subsample"))
        plain, balanced = (
            traffic_of(lambda each=each: each.set_params(n_estimators=n_trees).fit(X[:99], Y[:99]))
            for each in models
        )
        return balanced.launches - plain.launches, balanced.waits - plain.waits

    assert extra(2) == extra(9)
    assert extra(9)[1] == 1


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_a_round_of_adaboost_r2_takes_few_launches_and_waits(cuda, loss):
    rows, values, weights = X[:300], X[:300, 0] * X[:300, 1], np.arange(300) % 4 / 3
    few, more = (
        seeded(gt.AdaBoostRegressor(n_estimators=n_rounds), loss=loss, backend="cuda")
        for n_rounds in (1, 4)
    )
    short, long = (traffic_of(lambda m=m: m.fit(rows, values, weights)) for m in (few, more))
    assert len(more) == 4
    assert long.launches - short.launches <= 3 * 40
    assert long.waits - short.waits <= 3 * 6
    expected = seeded(more, backend="numpy").fit(rows, values, weights)
    assert more.fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(more.estimator_errors_, expected.estimator_errors_)


def booster(estimator, **options):
    small = {"backend": "cuda", "max_bins": MAX_BINS, "max_depth": 2, "n_iter_no_change": 99}
    return seeded(estimator, **small | options)


@pytest.mark.parametrize(
    "estimator", [*BOOSTERS, seeded(BOOSTERS[1], loss="absolute_error")], ids=name_of
)
def test_a_boosters_traffic_does_not_grow_with_its_device_rows(cuda, estimator):
    # As on a large table: only a small one has folds, which are dealt on the host.
    model = booster(estimator, max_iter=1, early_stopping=is_classifier(estimator))
    given = [X, Y if is_classifier(model) else X[:, 0].copy(), np.arange(len(X)) % 3 / 2]
    few, many = ([cuda.asarray(array[:n_rows]) for array in given] for n_rows in (1024, 2048))
    less, more = traffic_of(lambda: model.fit(*few)), traffic_of(lambda: model.fit(*many))
    assert more.bytes_in == less.bytes_in <= SMALL_BYTES
    assert more.bytes_out == less.bytes_out


def test_a_booster_waits_once_in_many_rounds(cuda):
    n_more = cuda.device.tuning.rounds_at_once
    models = [booster(BOOSTERS[0], max_iter=n_rounds) for n_rounds in (1, 1 + n_more)]
    short, long = (traffic_of(lambda model=model: model.fit(X[:200], Y[:200])) for model in models)
    assert long.waits - short.waits == 4  # for the device, and then three copies from an idle one
    assert long.kernels.total() - short.kernels.total() == n_more * (5 + 4 * 2)
    assert long.array_calls - short.array_calls <= 2
    assert long.bytes_in - short.bytes_in <= PROGRESS.itemsize
    assert long.bytes_out - short.bytes_out <= PROGRESS.itemsize + n_more * (4096 + 24 + 7 * 136)


@pytest.mark.parametrize("stops", [False, True])
def test_refitted_leaves_add_launches_but_no_waits(cuda, stops):
    n_more, options = cuda.device.tuning.rounds_at_once, {"early_stopping": stops}
    options |= {"loss": "quantile", "quantile": 0.7, "learning_rate": 0.01}
    models = [booster(BOOSTERS[1], max_iter=n_rounds, **options) for n_rounds in (1, 1 + n_more)]
    short, long = (traffic_of(lambda each=each: each.fit(X[:200], X[:200, 0])) for each in models)
    assert long.waits - short.waits == 3 + stops
    assert long.kernels.total() - short.kernels.total() == n_more * (4 + stops + 4 * 2 + 9)
    assert long.array_calls - short.array_calls <= 2


@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize(
    "estimator", [*BOOSTERS, seeded(BOOSTERS[1], loss="absolute_error")], ids=name_of
)
def test_a_booster_on_host_targets_leaves_cupy_little_to_compile(cuda, estimator, stops):
    model = booster(estimator, max_iter=2, early_stopping=stops)
    y = Y[:200] if is_classifier(model) else X[:200, 0]
    traffic = traffic_of(lambda: model.fit(X[:200], y, np.arange(200) % 5 + 1))
    assert {name for name, *_ in traffic.functions} <= {"sort", "put", "fill", "copy"}
    assert len(traffic.functions) <= 6


def test_many_host_targets_are_prepared_on_the_device(cuda):
    few, many = (booster(BOOSTERS[0], max_iter=1) for _ in range(2))
    few.fit(X[:200], Y[:200])
    with mock.patch("gputrees.builder.dataset._MOST_HOST_TARGETS", 199):
        traffic = traffic_of(lambda: many.fit(X[:200], Y[:200]))
    assert ("add.at", "int64") in traffic.functions
    assert many.fingerprint() == few.fingerprint()


def test_every_boosted_tree_has_the_same_launches(cuda):
    launches, launch = set(), RawKernel.__call__

    def recorded(kernel, grid, block, arguments, *, shared_mem):
        if "bin" not in kernel.name and "runs" not in kernel.name:
            values = tuple(kernel._bytes_of(*numbered) for numbered in enumerate(arguments))
            launches.add((kernel.name, grid, block, shared_mem, values))
        launch(kernel, grid, block, arguments, shared_mem=shared_mem)

    model = booster(BOOSTERS[1], max_iter=4, max_depth=None, max_leaf_nodes=6, max_features=0.7)
    model.set_params(early_stopping=False)  # each fold is a fit of its own
    with mock.patch.object(RawKernel, "__call__", recorded):
        model.fit(X[:200], X[:200, 0] ** 3)
    names = [name for name, *_ in launches]
    assert len(names) == len(set(names)) >= 10


def test_validation_rows_cross_once(cuda):
    def sent(n_rounds):
        model = booster(BOOSTERS[0], max_iter=n_rounds)
        return traffic_of(lambda: model.fit(X[:99], Y[:99], X_val=X, y_val=Y)).bytes_in

    assert sent(2) - sent(1) <= SMALL_BYTES


def cost_of_rounds(n_rounds, **given):
    """The launches, waits and allocations that so many more rounds add to a fit of two."""

    def cost(max_iter):
        model = booster(BOOSTERS[0], max_iter=max_iter, learning_rate=0.01)
        with mock.patch.object(CARD.pool, "malloc", wraps=CARD.pool.malloc) as malloc:
            traffic = traffic_of(lambda: model.fit(X[:200], Y[:200], **given))
        assert len(model.history_["train"]["loss"]) == max_iter
        return np.array([traffic.launches, traffic.waits, malloc.call_count])

    return cost(2 + n_rounds) - cost(2)


def test_validation_rows_cost_few_launches_and_no_wait_or_allocation_in_each_round(cuda):
    given = {"X_val": X[200:300], "y_val": Y[200:300]}
    launches, waits, allocations = cost_of_rounds(8, **given) - cost_of_rounds(8)
    assert (launches, waits, allocations) == (8, 0, 0)
    n_rounds = cuda.device.tuning.rounds_at_once  # which takes one more batch
    launches, waits, _ = cost_of_rounds(n_rounds, **given) - cost_of_rounds(n_rounds)
    assert launches <= 2 * n_rounds
    assert waits == 1


def test_all_the_metrics_of_all_the_sets_wait_once_in_many_rounds(cuda):
    n_rounds = cuda.device.tuning.rounds_at_once
    sets = [(X[200:300], Y[200:300]), (X[300:400], Y[300:400], {"sample_weight": X[:100, 0] ** 2})]
    metrics = ["loss", "roc_auc", "average_precision", "accuracy", "neg_log_loss", "f1"]
    watched = cost_of_rounds(n_rounds, eval_set=sets, metrics=metrics, callbacks=[lambda _: None])
    _, waits, _ = watched - cost_of_rounds(n_rounds)
    assert waits == 1 <= n_rounds // 8
