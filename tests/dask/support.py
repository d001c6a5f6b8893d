"""What the tests on a cluster share."""

import os
from contextlib import ExitStack
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.base import clone

from tests.backends import cuda_backend

LOOPBACK = "127.0.0.1"
N_WORKERS = 3
UNEVEN = (0, 0, 3, 3, 110, 111, 300, 300)  # where partitions start and end


def from_parts(parts):
    """A Dask frame whose partitions are exactly these."""
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(pd.DataFrame.copy, parts, meta=parts[-1][:0], enforce_metadata=False)


def dask_frame(X, ends=UNEVEN):
    return from_parts([X[start:stop] for start, stop in pairwise(ends)])


def assert_same_fit(estimator, local_data, spread_data):
    """Returns the cluster's model, and the local one."""
    estimator = clone(estimator).set_params(random_state=0)
    local = estimator.to_local().fit(*local_data)
    model = estimator.fit(*spread_data)
    assert model.fingerprint() == local.fingerprint()
    assert model._model.schema == local._model.schema
    assert vars(model).keys() == vars(local).keys()
    for name in (
        *("oob_score_", "oob_decision_function_", "oob_prediction_"),
        *("train_score_", "validation_score_", "feature_gains_"),
    ):
        np.testing.assert_equal(vars(model).get(name), vars(local).get(name))
    np.testing.assert_equal(model._training.kept, local._training.kept)
    return model, local


_emulation = ExitStack()  # in a worker's process


def use_backend(name):
    """Make "auto" mean `name` on this worker, until the next call."""
    _emulation.close()
    if name == "cuda":
        _emulation.enter_context(cuda_backend())
    os.environ["GPUTREES_BACKEND"] = name


def arrivals(client):
    """For each worker, the keys that it has fetched from other workers."""

    def fetched(dask_worker):
        return [key for entry in dask_worker.transfer_incoming_log for key in entry["keys"]]

    found = client.run(fetched)
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
    return found
