"""The search for bin edges gives exactly those of one machine, in few rounds."""

from contextlib import closing

import dask.array as da
import numpy as np
import pytest

import gputrees.dask as gd
from gputrees.backends import Resources, select_backend
from gputrees.builder import binning
from gputrees.dask import bins, forest
from gputrees.dask.pool import WorkerPool
from gputrees.dask.table import read_collection
from gputrees.data.reading import Reader
from gputrees.data.table import read_training_table
from tests.dask.support import assert_same_fit
from tests.estimators.test_infinities import ratios


def found_bins(table, max_bins, counted=None, memory_limit=None):
    resources = Resources("numpy", 1, memory_limit)
    with closing(WorkerPool(table, resources, [None] * len(table.parts))) as pool:
        pool.uses_idle_workers = True
        pool.tell(forest._choose_rows, counted)
        return bins.find_bins(pool, table.schema, max_bins)


@pytest.mark.parametrize("max_bins", [3, 10, 256])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bin_edges_are_exact(client, dtype, max_bins):
    rng, limits, n_rows = np.random.default_rng(max_bins), np.finfo(dtype), 600
    any_bits = np.frombuffer(rng.bytes(n_rows * limits.bits // 8), dtype)
    tiny, neighbours = limits.smallest_subnormal, 1 + limits.eps * np.arange(n_rows)
    columns = [
        np.where(np.isfinite(any_bits), any_bits, np.nan),
        rng.choice([-np.inf, limits.min, *neighbours[:20], limits.max, np.inf, np.nan], n_rows),
        rng.choice([-np.inf, np.inf], n_rows),
        rng.choice([limits.min, -tiny, -0.0, 0.0, tiny, limits.max, np.nan], n_rows),
        np.where(rng.random(n_rows) < 0.5, 1.0, neighbours),
        np.full(n_rows, np.nan),
    ]
    X = np.column_stack(columns).astype(dtype)
    counted = None if max_bins == 256 else (rng.random(n_rows) < 0.7) & (np.arange(n_rows) >= 140)

    table = read_training_table(X, None, np.asarray)
    expected = binning.find_bins(select_backend("numpy"), table, max_bins, counted, 2**30)
    spread = read_collection(client, da.from_array(X, (140, -1)), Reader("test"))
    found = found_bins(spread, max_bins, counted, memory_limit=2e5)
    for name in ("lower", "upper", "counts", "categorical"):
        assert getattr(found, name).tobytes() == getattr(expected, name).tobytes()


def test_ties_tails_and_sorted_rows(client):
    rng = np.random.default_rng(0)
    normal = rng.standard_normal(20_000)
    columns = [np.sort(normal), np.exp(30 * normal), (normal * 60).round(), np.maximum(normal, 1)]
    X, y = np.column_stack([*columns, 1.7e9 + normal * 1e-4]), rng.random(20_000)
    assert_same_fit(gd.ExtraTreesRegressor(2), (X, y), (da.from_array(X, (3000, 5)), y))


def test_smooth_columns_take_few_rounds(client, monkeypatch):
    X = da.random.default_rng(0).standard_normal((200_000, 10), chunks=(50_000, 10))
    rounds, ask = [], WorkerPool.ask
    monkeypatch.setattr(
        WorkerPool, "ask", lambda *args, **named: rounds.append(1) or ask(*args, **named)
    )
    found_bins(read_collection(client, X, Reader("test")), 256)
    assert len(rounds) <= 11


@pytest.mark.parametrize("kind", [gd.ExtraTreesRegressor, gd.HistGradientBoostingRegressor])
def test_infinities_are_binned_as_on_one_machine(client, kind):
    X, y = ratios()
    small = {"n_estimators": 2} if kind is gd.ExtraTreesRegressor else {"max_iter": 2}
    assert_same_fit(kind(max_bins=32, **small), (X, y), (da.from_array(X, (40, -1)), y))
