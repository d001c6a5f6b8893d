"""What Dask adds to a boosted fit, with worker processes on this machine.

Run `python -m benchmarks.cluster`. A local fit has as many threads as the cluster has workers.
"""

import argparse
import importlib.util
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import psutil
from joblib import cpu_count

import gputrees
from benchmarks.measure import timed
from benchmarks.workloads import make
from gputrees.backends.session import histogram_bytes
from gputrees.optional import require

LOOPBACK = "127.0.0.1"
PARTITIONS_PER_WORKER = 4
WARMING_ROWS = 20_000
MESSAGE_BYTES = 2_000  # of one round trip with one worker, beside its histograms


@contextmanager
def local_cluster(n_workers: int, *, direct: bool = True) -> Iterator[Any]:
    """The client of a new cluster, whose workers have a thread each."""
    distributed = require("distributed", extra="dask")
    layout = {"n_workers": n_workers, "threads_per_worker": 1}
    cluster = distributed.LocalCluster(**layout, host=LOOPBACK, dashboard_address=None)
    with cluster, distributed.Client(cluster, direct_to_workers=direct) as client:
        yield client


def spread(client: Any, rows: np.ndarray) -> Any:
    """A Dask array that is already in the workers' memory."""
    da, workers = require("dask.array", extra="dask"), sorted(client.nthreads())
    parts = np.array_split(rows, PARTITIONS_PER_WORKER * len(workers))
    placed = zip(parts, workers * PARTITIONS_PER_WORKER, strict=True)
    futures = [(client.scatter(part, [worker], hash=False), part.shape) for part, worker in placed]
    return da.concatenate([da.from_delayed(*each, rows.dtype) for each in futures])


@contextmanager
def watching(owner: Any, name: str) -> Iterator[list[tuple[tuple, float, int]]]:
    """For each call of a function inside: its arguments, its seconds and the loopback's bytes."""
    calls, function = [], getattr(owner, name)

    def watched(*arguments: Any, **named: Any) -> Any:
        start, sent = time.perf_counter(), loopback_bytes()
        result = function(*arguments, **named)
        calls.append((arguments, time.perf_counter() - start, loopback_bytes() - sent))
        return result

    with mock.patch.object(owner, name, watched):
        yield calls


def loopback_bytes() -> int:
    """All that this machine has sent to itself, or zero where the system does not count that."""
    counters = psutil.net_io_counters(pernic=True).items()
    return sum(each.bytes_sent for name, each in counters if name in ("lo", "lo0"))


def report_booster(X: np.ndarray, y: np.ndarray, n_rounds: int, client: Any, peers: bool) -> None:
    """The times of the fits, and then a round's traffic beside the formula in docs/dask.md."""
    on_cluster, n_workers = require("gputrees.dask", extra="dask"), len(client.nthreads())
    module = require("gputrees.dask.session", extra="dask")
    session = module.ClusterSession
    options: dict[str, Any] = {"max_iter": n_rounds, "early_stopping": False, "random_state": 0}
    local = gputrees.HistGradientBoostingClassifier(**options, n_jobs=n_workers)
    model = on_cluster.HistGradientBoostingClassifier(**options)
    for each in (local, model):  # loads the kernels
        type(each)(max_iter=1).fit(X[:WARMING_ROWS], y[:WARMING_ROWS])

    times = {f"gputrees, {n_workers} threads": timed(local.fit, X, y)[0]}
    lazy = spread(client, X), spread(client, y)
    with (
        watching(module, "find_bins") as searches,
        watching(session, "boost") as rounds,
        mock.patch.object(
            session, "build_histograms", autospec=True, side_effect=session.build_histograms
        ) as count,
    ):
        times[f"gputrees.dask, {n_workers} workers"] = timed(model.fit, *lazy)[0]
    if model.fingerprint() != local.fingerprint():
        raise RuntimeError("The cluster's booster differs from the local one.")
    if peers and importlib.util.find_spec("xgboost"):
        times[f"xgboost.dask, {n_workers} workers"] = timed(xgboost_like(model).fit, *lazy)[0]

    print("\n| fit | seconds | × local |\n| --- | --- | --- |")
    for name, seconds in times.items():
        print(f"| {name} | {seconds:.2f} | {seconds / next(iter(times.values())):.2f} |")
    print(f"\nOn {model.backend_}, the search for edges took {searches[0][1]:.2f} s of that fit,")
    print(f"and the rounds {sum(seconds for _, seconds, _ in rounds):.2f} s.")

    counted = [call.args[1] for call in count.call_args_list]
    n_trips, n_nodes = len(counted) / n_rounds, sum(map(len, counted)) / n_rounds
    node_bytes = histogram_bytes(count.call_args.args[0].bins)
    formula = n_workers * (n_nodes * node_bytes + n_trips * MESSAGE_BYTES)
    measured = np.mean([n_bytes for _, _, n_bytes in rounds])
    print(f"A round has {n_trips:.1f} round trips, and {n_nodes:.1f} histograms of {node_bytes:,}")
    print(f"bytes. That is at most {formula:,.0f} bytes; {measured:,.0f} were sent.")


def xgboost_like(model: Any) -> Any:
    """XGBoost's Dask classifier, with the same rounds and leaves."""
    config = importlib.import_module("xgboost.collective").Config(tracker_host_ip=LOOPBACK)
    return importlib.import_module("xgboost.dask").DaskXGBClassifier(
        n_estimators=model.max_iter,
        learning_rate=model.learning_rate,
        max_leaves=model.max_leaf_nodes,
        max_depth=0,
        grow_policy="lossguide",
        coll_cfg=config,
    )


def main() -> None:
    """Print the table and the traffic."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--features", type=int, default=28)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--workers", type=int, default=cpu_count())
    parser.add_argument("--no-peers", action="store_true", help="leave out XGBoost")
    parser.add_argument("--via-scheduler", action="store_true", help="no direct_to_workers")
    options = parser.parse_args()
    X, y = make(options.rows, options.features, classes=2)
    print(f"{options.rounds} two-class rounds on {options.rows:,} × {options.features}.")
    with local_cluster(options.workers, direct=not options.via_scheduler) as client:
        report_booster(X, y, options.rounds, client, not options.no_peers)


if __name__ == "__main__":
    main()
