"""A fit on a cluster of worker processes gives the model that a fit on one machine gives."""

import os
import pickle
from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from dask.utils import key_split
from distributed import WorkerPlugin
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.linear_model import Ridge

import gputrees as gt
import gputrees.dask as gd
from tests.dask.support import (
    LOOPBACK,
    arrivals,
    assert_same_fit,
    dask_frame,
    from_parts,
    use_backend,
)
from tests.estimators.test_many_categories import is_sorted, shops
from tests.files.models import mixed_frame, numeric_data

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")


def test_the_cluster_listens_only_on_the_loopback_address(client):
    processes = [psutil.Process(pid) for pid in [os.getpid(), *client.run(os.getpid).values()]]
    sockets = [each for process in processes for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {LOOPBACK}


@pytest.mark.parametrize(
    "estimator",
    [
        gd.RandomForestClassifier(7, class_weight={"low": 3.0}, oob_score=True, max_bins=16),
        gd.RandomForestClassifier(5, class_weight="balanced_subsample", voting="hard"),
        gd.RandomForestRegressor(14, oob_score=True, keep_targets=True, max_bins=16),
        gd.ExtraTreesClassifier(1, class_weight="balanced"),
        gd.ExtraTreesRegressor(3, max_leaf_nodes=20),
        gd.BaggingClassifier(n_estimators=5, max_features=4, oob_score=True),
        gd.BaggingRegressor(gt.DecisionTreeRegressor(max_depth=4, max_bins=300), 4),
    ],
    ids=repr,
)
def test_frames_with_every_kind_of_column_in_uneven_partitions(client, estimator):
    X, labels, values, weights = mixed_frame()
    y = pd.Series(labels if is_classifier(estimator) else values)
    spread = dask_frame(X), dd.from_pandas(y, 2), da.from_array(weights, 70)
    model, local = assert_same_fit(estimator, (X, y, weights), spread)
    np.testing.assert_array_equal(model.predict(spread[0]).compute(), local.predict(X))
    assert model.score(*spread) == local.score(X, y, weights)


def test_partitions_that_disagree_about_types_and_categories(client, tmp_path):
    X = pd.DataFrame(
        {
            "count": [1, 2, 3, None, 5, 6],
            "town": pd.Series([None, None, "b", "a", "c", None], dtype=object),
            "flag": pd.Series([True, False, None, None, None, True], dtype=object),
            "floor": [7, 7, 3, 3, 5, 3],
            "serial": [2**53 - 2, 2**53 - 1, 2**53, 2**53 + 1, 2**53 + 2, 2**53 + 3],
        }
    )
    parts = [X[:2].astype({"count": int}), X[2:4], X[4:]]
    spread = from_parts([part.astype({"floor": "category"}) for part in parts])
    y = np.arange(6.0)
    assert_same_fit(gd.ExtraTreesRegressor(9), (X.astype({"floor": "category"}), y), (spread, y))

    X.drop(columns="flag").to_csv(tmp_path / "table.csv", index=False)
    read = dd.read_csv(
        tmp_path / "table.csv", blocksize=60, dtype={"count": float, "town": "string"}
    )
    estimator = gd.ExtraTreesRegressor(9, categorical_features=["floor"])
    assert_same_fit(estimator, (read.compute(), y), (read, y))


def test_arrays_in_any_chunks_and_local_data(client):
    X, y = numeric_data(1000)
    X, estimator = X.astype(np.float32), gd.RandomForestClassifier(5)
    lazy = da.from_array(X, ((1, 0, 700, 299), (2, 3)))
    for spread in (lazy, lazy.persist(), lazy[lazy[:, 0] < np.inf], X, X.tolist()):
        local = np.array(spread) if isinstance(spread, list) else X
        assert_same_fit(estimator, (local, y), (spread, y))
    matrix = sparse.csr_array(X * (X > 0))
    assert_same_fit(estimator, (matrix, y), (matrix, y))
    frame, labels, _, _ = mixed_frame()
    assert_same_fit(gd.RandomForestClassifier(5, oob_score=True), (frame, labels), (frame, labels))


def test_workers_of_different_backends(client):
    X, labels, _, weights = mixed_frame()
    for worker, name in zip(client.nthreads(), ["cuda", "numba", "numpy"], strict=True):
        client.run(use_backend, name, workers=[worker])
    try:
        estimator = gd.RandomForestClassifier(3, oob_score=True)
        model, _ = assert_same_fit(
            estimator, (X, labels, weights), (dask_frame(X), labels, weights)
        )
    finally:
        client.run(use_backend, "")
    assert model.backend_ == "cuda+numba+numpy"


def test_warm_start(client):
    X, labels, _, _ = mixed_frame()
    model = gd.RandomForestClassifier(2, warm_start=True, random_state=0).fit(dask_frame(X), labels)
    model.set_params(n_estimators=4).fit(dask_frame(X[X.columns[::-1]]), labels)
    model.set_params(n_estimators=5).fit(X, labels)
    whole = gt.RandomForestClassifier(5, random_state=0).fit(X, labels)
    assert model.fingerprint() == whole.fingerprint()


def test_raw_rows_stay_on_their_workers(client):
    rows, y = numeric_data(3000)
    placed = zip(np.split(rows, 3), client.nthreads(), strict=True)
    parts = [client.scatter(part, workers=[worker]) for part, worker in placed]
    X = da.concatenate([da.from_delayed(part, (1000, 5), float) for part in parts])
    arrivals(client)
    gd.RandomForestClassifier(6, max_depth=2, oob_score=True).fit(X, y)
    assert not any(arrivals(client).values())


def test_prediction_is_lazy_and_sends_the_model_once(client, tmp_path):
    X, y = numeric_data(600)
    model = gd.RandomForestClassifier(5).fit(X, np.array(["no", "yes"])[y])

    def noted(block):
        (tmp_path / "read").touch()
        return block

    lazy = da.from_array(X, ((0, *[50] * 12), 5)).map_blocks(noted, meta=X[:0])
    arrivals(client)
    answers = {name: getattr(model, name)(lazy) for name in ("predict", "predict_proba")}
    assert not (tmp_path / "read").exists()
    for name, answer in answers.items():
        expected = getattr(model, name)(X)
        assert (answer.chunks[0], answer.dtype) == (lazy.chunks[0], expected.dtype)
        np.testing.assert_array_equal(answer.compute(), expected, strict=True)
    sent = [
        Counter(k for k in keys if key_split(k) == "sent") for keys in arrivals(client).values()
    ]
    assert len(sum(sent, Counter())) == 1
    assert all(count == 1 for counts in sent for count in counts.values())

    model.set_params(voting="hard")
    np.testing.assert_array_equal(model.predict_proba(lazy).compute(), model.predict_proba(X))


def test_several_outputs(client):
    X, y = numeric_data()
    Y, lazy = np.column_stack([y, X[:, 0].round()]), da.from_array(X, (80, 5))
    for estimator in (gd.RandomForestRegressor(3), gd.RandomForestClassifier(3, oob_score=True)):
        model, local = assert_same_fit(estimator, (X, Y), (lazy, da.from_array(Y)))
        np.testing.assert_array_equal(model.predict(lazy).compute(), local.predict(X))
    np.testing.assert_equal(
        dask.compute(*model.predict_log_proba(lazy)), local.predict_log_proba(X)
    )


def test_the_result_is_an_ordinary_model(client, tmp_path):
    X, y = numeric_data()
    model = gd.RandomForestClassifier(3).fit(da.from_array(X, (80, 5)), y)
    model.predict(da.from_array(X)).compute()
    model.save(tmp_path / "model")
    loaded = gt.load(tmp_path / "model")
    assert type(loaded) is type(model.to_local()) is gt.RandomForestClassifier
    assert b"dask" not in pickle.dumps(model.to_local())
    assert loaded.fingerprint() == pickle.loads(pickle.dumps(model)).fingerprint()
    assert model.to_onnx() == loaded.to_onnx()
    np.testing.assert_array_equal(model.to_sklearn().predict(X), loaded.predict(X))


def test_bad_input_is_named_and_leaves_the_estimator_as_it_was(client):
    X, y = numeric_data()
    lazy, frame = da.from_array(X, (80, 5)), pd.DataFrame(X, columns=list("abcde"))
    model = gd.BaggingRegressor(n_estimators=2).fit(lazy, y)
    before = model.fingerprint()
    ordered = dask_frame(frame, (0, 100, 200)).map_partitions(
        lambda part: part.assign(e=part["e"].astype(pd.CategoricalDtype(ordered=True)))
    )
    for bad, message in [
        (lazy[:150], "X has 150 rows, and y has 200"),
        (lazy[:0], "X is empty"),
        (lazy[:, 0], "2-D Dask array"),
        (ordered, "Column 'e' is an ordered categorical whose categories differ"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(bad, y)
    with pytest.raises(ValueError, match="expecting 5 features"):
        model.predict(lazy[:, :3]).compute()
    with pytest.raises(TypeError, match="Compute X first"):
        model.shap_values(lazy)
    with pytest.raises(ValueError, match=r"Ridge\(\) would need all the raw rows"):
        model.set_params(estimator=Ridge()).fit(lazy, y)
    assert model.fingerprint() == before


class KillOnce(WorkerPlugin):
    """Kills the first worker that starts its second task of one kind."""

    def __init__(self, task, marker):
        self.task, self.marker, self.n_started = task, marker, 0

    def transition(self, key, start, finish, **_):
        self.n_started += finish == "executing" and key_split(key) == self.task
        if self.n_started == 2 and not self.marker.exists():
            self.marker.touch()
            psutil.Process().kill()


def test_a_worker_killed_as_it_reads_rows_changes_nothing(client, tmp_path):
    X, y = numeric_data(2000)
    client.wait_for_workers(3)
    before = set(client.nthreads())
    client.register_plugin(KillOnce("encode", tmp_path / "killed"), name="kill")
    spread = da.from_array(X, (250, 5))
    assert_same_fit(gd.RandomForestClassifier(12, oob_score=True), (X, y), (spread, y))
    client.wait_for_workers(3)
    client.unregister_worker_plugin("kill")
    assert before - set(client.nthreads())


@pytest.mark.parametrize("kind", [gd.RandomForestRegressor, gd.BaggingClassifier])
def test_many_categories_get_the_same_order(client, kind):
    X, y = shops(300)
    y = y if kind is gd.RandomForestRegressor else np.digitize(y, [-1, 1])
    weights, estimator = np.arange(300) % 5 / 3, kind(n_estimators=3, oob_score=True)
    for spread in (dask_frame(X), X):
        model, _ = assert_same_fit(estimator, (X, y, weights), (spread, y, weights))
        assert not is_sorted(model)
