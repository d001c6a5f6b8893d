import pytest
from distributed import Client, LocalCluster

from tests.dask.support import LOOPBACK, N_WORKERS


@pytest.fixture(scope="package")
def cluster():
    """Worker processes are slow to start, so every test shares these."""
    layout = {"n_workers": N_WORKERS, "threads_per_worker": 1}
    with LocalCluster(**layout, host=LOOPBACK, dashboard_address=None) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(N_WORKERS)
        yield client
