"""What a fit asks of its workers, and what happens when it loses one or is interrupted."""

import os
import signal
import time
import tracemalloc
from collections import Counter

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Future, wait
from sklearn.base import clone

import gputrees.dask as gd
from gputrees.backends import Resources
from gputrees.dask import pool, tasks
from gputrees.dask.table import send_table
from gputrees.dask.worker import backend_name
from gputrees.data.table import read_training_table
from tests.dask.support import N_WORKERS, arrivals, assert_same_fit
from tests.files.models import numeric_data

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
WIDE = 150_000, 80


@pytest.fixture
def calls(monkeypatch):
    """Counts the client's calls to workers by their last step, and runs `before[step, count]`."""
    counts, start = Counter(), pool.Reply.__init__
    counts.before = {}

    def noted(self, handle, method, request):
        name = request.calls[-1][0].__name__
        counts[name] += 1
        counts.before.pop((name, counts[name]), int)()
        start(self, handle, method, request)

    monkeypatch.setattr(pool.Reply, "__init__", noted)
    return counts


def on_every_worker(client, rows, n_parts=2):
    """A Dask array with as many partitions on each worker."""
    placed = zip(np.split(rows, n_parts * N_WORKERS), [*client.nthreads()] * n_parts, strict=True)
    parts = [(client.scatter(part, [worker], hash=False), part.shape) for part, worker in placed]
    return da.concatenate([da.from_delayed(*part, rows.dtype) for part in parts])


@pytest.mark.parametrize(
    ("estimator", "moments"),
    [
        (
            gd.HistGradientBoostingClassifier(max_iter=3, early_stopping=True, subsample=0.7),
            [("_cut", 5), ("_init_root", 5 * N_WORKERS)],  # the second is in the middle of a round
        ),
        (gd.RandomForestClassifier(12, max_samples=300), [("_grow_sample", 5)]),
        (gd.RandomForestClassifier(12, oob_score=True), [("_grow_whole", 5)]),
    ],
    ids=["booster", "samples", "whole table"],
)
def test_a_killed_worker_changes_nothing(client, calls, estimator, moments):
    X, _ = numeric_data(2000)
    y = np.digitize(X[:, 0], [-0.5, 0.5])

    def kill():
        psutil.Process(max(client.run(os.getpid).values())).kill()

    calls.before.update(dict.fromkeys(moments, kill))
    assert_same_fit(estimator, (X, y), (da.from_array(X, (250, 5)), da.from_array(y, 300)))
    assert not calls.before
    assert calls["_introduce"] > len(moments) * (N_WORKERS - 1)


def test_a_worker_that_dies_just_after_its_actor_starts_changes_nothing(client, monkeypatch):
    start, killed = tasks.start_actor, []

    def start_and_kill(client, worker, *arguments):
        actor = start(client, worker, *arguments)
        if not killed:
            wait(actor)
            killed.extend(client.run(os.getpid, workers=[worker]).values())
            psutil.Process(killed[0]).kill()
        return actor

    monkeypatch.setattr(tasks, "start_actor", start_and_kill)
    X, y = numeric_data()
    estimator = gd.HistGradientBoostingClassifier(max_iter=2, backend="numpy")
    assert_same_fit(estimator, (X, y), (da.from_array(X, (50, 5)), y))
    assert killed


@pytest.mark.parametrize(
    ("estimator", "step"),
    [
        (gd.HistGradientBoostingClassifier(max_iter=2), "_build_histograms"),
        (gd.HistGradientBoostingClassifier(max_iter=2), "gputrees.dask.table.offsets_of"),
        (gd.RandomForestClassifier(6, max_samples=100), "_grow_sample"),
        (gd.RandomForestClassifier(6), "gputrees.dask.forest.concatenate"),
        (gd.RandomForestClassifier(6), "gputrees.estimators.independent.has_earlier_rows"),
    ],
    ids=["booster", "reading", "samples", "whole table", "between steps"],
)
def test_ctrl_c_frees_the_workers_though_its_traceback_lives(
    ctrl_c, client, calls, monkeypatch, estimator, step
):
    def interrupt(*_):
        signal.raise_signal(signal.SIGINT)

    def held(dask_worker):
        return {*dask_worker.data, *dask_worker.state.actors}

    X, y = (on_every_worker(client, rows) for rows in numeric_data(600))
    before, calls.before[step, 2] = client.run(held), interrupt  # another worker is then busy
    with monkeypatch.context() as patch:
        if step.startswith("gputrees"):
            patch.setattr(step, interrupt)
        with pytest.raises(KeyboardInterrupt) as traceback:
            estimator.fit(X + 1, y)  # the fit makes these partitions, and must drop them
    deadline = time.monotonic() + 60
    while any(keys - before[worker] for worker, keys in client.run(held).items()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert traceback.tb
    assert estimator.fit(X, y).n_features_in_ == X.shape[1]  # the input is still there


def test_a_worker_stops_waiting_for_a_peer_that_was_dismissed(client):
    def ask_for_ever(holding):
        while True:
            pool.Reply(holding.peers[1], "serve", backend_name).result()

    table = send_table(client, read_training_table(numeric_data()[0], None, np.asarray))
    workers = pool.WorkerPool(table, Resources("numpy", 1, None), [None] * len(table.parts))
    workers.uses_idle_workers = True
    assert workers.ask(lambda _: time.sleep(3)) == [None] * N_WORKERS  # slow is not lost
    asker, peer = (handle.actor for handle in workers.workers[:2])
    answer = asker.run(pool.Request([(ask_for_ever, ())]))
    client.cancel(Future(peer.key, client))
    with pytest.raises(pool.WorkerLostError):
        answer.result(60)


def test_a_tree_takes_a_round_trip_a_level_and_moves_no_rows(client, calls):
    X, y = (on_every_worker(client, rows) for rows in numeric_data(3000))
    arrivals(client)
    model = gd.HistGradientBoostingClassifier(max_iter=2, max_depth=4, max_leaf_nodes=12).fit(X, y)
    assert [tree.get_n_leaves() for tree in model] == [12, 12]
    assert (calls["_init_root"], calls["_build_histograms"]) == (2 * N_WORKERS, 2 * 3 * N_WORKERS)
    assert not any(arrivals(client).values())


@pytest.mark.parametrize(
    ("options", "n_more"),
    [({}, 1), ({"early_stopping": True}, 2), ({"loss": "absolute_error"}, 4)],
    ids=repr,
)
def test_other_round_trips_are_those_of_the_manual(client, calls, options, n_more):
    X, totals = numeric_data(600)[0], []
    spread = on_every_worker(client, X), X[:, 0]
    for n_rounds in (1, 2):
        calls.clear()
        gd.HistGradientBoostingRegressor(
            max_iter=n_rounds, max_depth=2, random_state=0, early_stopping=False
        ).set_params(**options).fit(*spread)
        totals.append(calls.total())
    assert totals[1] - totals[0] == N_WORKERS * (2 + n_more)


def test_the_client_holds_less_than_a_byte_a_row(client):
    X = da.random.default_rng(0).random((2_400_000, 2), np.float32, chunks=(400_000, 2))
    estimator = gd.HistGradientBoostingClassifier(max_iter=1, max_bins=16, class_weight="balanced")
    estimator.fit(X[:20_000], X[:20_000, 0] > 0.5, X[:20_000, 1])  # loads modules and kernels
    tracemalloc.start()
    try:
        estimator.fit(X, X[:, 0] > 0.5, X[:, 1])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(X)


@pytest.mark.parametrize(
    ("estimator", "shape", "n_parts"),
    [
        (gd.HistGradientBoostingRegressor(max_iter=2), WIDE, 2),
        (gd.HistGradientBoostingRegressor(max_iter=2), (1_200_000, 28), 4),
        (gd.HistGradientBoostingRegressor("absolute_error", max_iter=2), WIDE, 2),
        (gd.RandomForestRegressor(4, max_samples=20_000, max_depth=8, oob_score=True), WIDE, 2),
    ],
    ids=["booster", "narrow booster", "quantiles", "samples"],
)
def test_memory_limit_bounds_a_worker_on_a_table_that_is_larger(client, estimator, shape, n_parts):
    X = np.random.default_rng(0).standard_normal(shape, np.float32)
    y, limit = X[:, 0] * X[:, 1], 0.99 * X.size  # so a worker's own bins take a third of it
    spread = on_every_worker(client, X, n_parts), on_every_worker(client, y, n_parts)
    estimator = clone(estimator).set_params(backend="numba", max_bins=64, random_state=0)
    expected = estimator.fit(*spread).fingerprint()  # also loads the kernels
    client.run(tracemalloc.start)
    try:
        estimator.set_params(memory_limit=limit).fit(*spread)
        peaks = [peak for _, peak in client.run(tracemalloc.get_traced_memory).values()]
    finally:
        client.run(tracemalloc.stop)
    assert limit / 3 < max(peaks) < limit
    assert estimator.fingerprint() == expected
