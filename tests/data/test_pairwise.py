"""Sums of weights that stay on the device."""

import numpy as np
import pytest

from gputrees.data.pairwise import pairwise_sum
from tests.backends import cuda_backend


@pytest.mark.parametrize("size", [1, 7, 8, 13, 128, 129, 263, 1000, 8191])
def test_a_pairwise_sum_has_numpys_bits(size):
    with cuda_backend() as cuda:
        for values in np.random.default_rng(size).lognormal(0, 3, (10, size)):
            assert pairwise_sum(values) == pairwise_sum(cuda.asarray(values)) == values.sum()
