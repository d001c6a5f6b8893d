"""Offsets, several outputs, shared trees and custom losses give the local model on a cluster."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import gputrees.dask as gd
from tests.dask.support import dask_frame
from tests.estimators.test_losses import CASES, COUNTS, OFFSET, SMALL, WEIGHTS, X, case_of


@pytest.mark.parametrize("name", CASES)
def test_partitions_that_do_not_line_up(client, name):
    local, y, given = case_of(name, max_iter=2)
    model = getattr(gd, type(local).__name__)(**local.get_params())
    spread = {key: da.from_array(values, 70) for key, values in given.items()}
    model.fit(da.from_array(X, (110, 5)), da.from_array(y, 130), WEIGHTS, **spread)
    assert model.fingerprint() == local.fit(X, y, WEIGHTS, **given).fingerprint()
    np.testing.assert_array_equal(model.validation_score_, local.validation_score_)
    predicted = model.predict(da.from_array(X, (90, 5)), **spread)
    np.testing.assert_array_equal(predicted.compute(), local.predict(X, **given))


def test_a_frame_is_predicted_with_any_kind_of_offset(client):
    frame = pd.DataFrame(X).add_prefix("x")
    spread, series = dask_frame(frame), dd.from_pandas(pd.Series(OFFSET), 2)
    model = gd.HistGradientBoostingRegressor("poisson", **SMALL).fit(spread, COUNTS, offset=series)
    for offset, values in ((series, OFFSET), (OFFSET, OFFSET), (0, 0)):
        expected = model.to_local().predict(frame, offset=values)
        np.testing.assert_array_equal(model.predict(spread, offset=offset).compute(), expected)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(spread)
