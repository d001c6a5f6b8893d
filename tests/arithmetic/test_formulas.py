"""The shared formulas: hashing, logarithms, thresholds and fixed point."""

import numpy as np
import pytest

from gputrees.arithmetic import elementary, hashing, thresholds
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.targets import DrawLimits, value_targets


def test_draw_is_splitmix64():
    first_outputs_from_zero = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    drawn = hashing.draw(np.uint64(0), np.arange(3, dtype=np.uint64))
    assert drawn.tolist() == first_outputs_from_zero


@pytest.mark.parametrize("limit", [1, 7, 10**8, 2**32 - 1])
def test_below_is_the_high_word_of_the_product(limit):
    bits = hashing.tree_keys(1, range(500))
    expected = [word * limit >> 64 for word in bits.tolist()]
    assert hashing.below(bits, np.uint64(limit)).tolist() == expected


def test_log_and_exp_are_within_roundoff():
    values = np.concatenate([np.geomspace(1e-300, 1e300, 5001), np.linspace(0.5, 2, 5001)])
    np.testing.assert_allclose(elementary.log(values), np.log(values), rtol=1e-15)
    powers = np.linspace(-700, 0, 5001)
    np.testing.assert_allclose(elementary.exp(powers), np.exp(powers), rtol=1e-15)
    assert elementary.log(1.0) == 0
    assert elementary.exp(0.0) == 1
    assert elementary.exp(-1e9) > 0


@pytest.mark.parametrize("low", [1.0, np.nextafter(1.0, 2), -5e-324, 5e-324, 1.7e308])
def test_midpoint_of_adjacent_floats_parts_them(low):
    assert thresholds.midpoint(low, np.nextafter(low, np.inf)) == low


def test_a_positive_weight_never_rounds_to_zero():
    weights = fixed_weights(np.array([1.5, 1e-300, 0.0]), 3)
    assert (weights.multiples > 0).tolist() == [True, True, False]
    assert weights.multiples[0] * weights.unit == 1.5


def test_an_outlier_leaves_the_other_targets_their_precision():
    values = np.append(np.linspace(0, 1, 100_000), 1e12)[:, None]
    targets = value_targets(values, fixed_weights(None, len(values)), None, centred=True)
    assert np.abs(targets.quantised * targets.unit + targets.centres - values)[:-1].max() < 1e-6


def test_no_sample_can_overflow_a_sum():
    values = np.array([[0.0], [1.0], [1e9]])
    draws = 2**31 - 1
    targets = value_targets(values, fixed_weights(None, 3), DrawLimits(draws), centred=True)
    assert 2**59 < int(np.abs(targets.quantised).max()) * draws < 2**62
