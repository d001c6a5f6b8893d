"""Newton steps from sums of derivatives: what a boosted node is worth, and what a split gains.

Each tree rounds its rows' gradients and hessians to whole multiples of two units, which are powers
of two, so sums are exact in any order. Everything here is in those units: sums are float64,
converted from integers, `l1` is that penalty divided by the gradient's unit, and `l2` is that one
divided by the hessian's.
"""

import math

from gputrees.arithmetic.criteria import quadratic_term
from gputrees.arithmetic.elementary import select
from gputrees.arrays import Array

GRADIENT_BITS = 26  # a row's gradient is at most 2²⁶ units either way
HESSIAN_BITS = 24  # and its hessian from 1 to 2²⁴, or 0 if the row is not counted
NARROW_BITS = 16  # of a gradient that needs few; its hessian has two fewer, as above
TOTAL_BITS = 61  # no sum is larger, even where light rows give both some extra bits
SQUARED_BITS = 15  # of a gradient that is squared, so that the squares of 2³¹ rows add up
SMALLEST_BOUND = 2.0**-400  # keeps the units, their inverses and their ratio normal numbers

#: A category's order is taken as if it had this many more typical rows, of no gradient.
CATEGORY_SMOOTHING = 10.0
#: A category with fewer rows in a node (and fewer than a leaf needs) goes with the missing values.
RARE_CATEGORY_ROWS = 5
#: What sorting and cutting pure noise gains for each category, in units of the gradients' variance.
CHANCE_GAIN = 2 / math.pi


def unit_for(bound: float, bits: int) -> float:
    """The least power of two of which `bound` is at most 2^`bits` times."""
    mantissa, exponent = math.frexp(max(bound, SMALLEST_BOUND))
    return math.ldexp(1.0, exponent - (mantissa == 0.5) - bits)


def spare_bits(n_rows: int) -> int:
    """The most extra bits that the derivatives of so many rows can have."""
    return TOTAL_BITS - GRADIENT_BITS - n_rows.bit_length()


def node_value(gradient: Array, hessian: Array, l2: float, low: Array, high: Array) -> Array:
    """The step that lowers a node's loss most, within its bounds."""
    step = (0.0 - gradient) / (hessian + l2)
    return select(step < low, low, select(step > high, high, step))


def shrunk(gradient: Array, l1: float) -> Array:
    """A gradient moved `l1` toward zero, and no further. Its `node_value` heeds that penalty."""
    return select(gradient > l1, gradient - l1, select(gradient < 0.0 - l1, gradient + l1, 0.0))


def split_penalty(gradient: float, hessian: float, l2: float) -> float:
    """What any split of a node loses by paying `l2` for two leaves rather than one."""
    return gradient * gradient * (1.0 / (hessian + l2) - 1.0 / (hessian + l2 + l2))


def free_gain(
    left_gradient: Array,
    right_gradient: Array,
    left_hessian: Array,
    right_hessian: Array,
    l2: float,
    penalty: float,
) -> Array:
    """Twice the fall in loss, if no step meets a bound. Equal steps cancel exactly in this form."""
    left, right = left_hessian + l2, right_hessian + l2
    term = quadratic_term(left_gradient, right_gradient, left, right)
    return term / (left * right * (left + right)) - penalty


def step_gain(gradient: Array, hessian: Array, l2: float, step: Array) -> Array:
    """Twice the fall in a node's loss when it takes any given step."""
    return (0.0 - step) * (gradient + gradient + (hessian + l2) * step)


def bounded_gain(
    gain: Array,
    left_gradient: Array,
    right_gradient: Array,
    left_hessian: Array,
    right_hessian: Array,
    l2: float,
    low: float,
    high: float,
    direction: Array,
    unsplit_gain: float,
) -> Array:
    """`free_gain` corrected for a node's bounds; zero if the steps go against `direction`.

    `unsplit_gain` is the `step_gain` of the node's own value.
    """
    left = node_value(left_gradient, left_hessian, l2, low, high)
    right = node_value(right_gradient, right_hessian, l2, low, high)
    held_gain = step_gain(left_gradient, left_hessian, l2, left)
    held_gain = held_gain + step_gain(right_gradient, right_hessian, l2, right) - unsplit_gain
    is_held = (left == low) | (left == high) | (right == low) | (right == high)
    gain = select(is_held, select(left == right, 0.0, held_gain), gain)
    return select((right - left) * direction < 0.0, 0.0, gain)


def l1_step_gain(gradient: Array, hessian: Array, l1: float, l2: float, step: Array) -> Array:
    """`step_gain`, less twice the penalty on the step's size."""
    size = select(step < 0.0, 0.0 - step, step)
    return step_gain(gradient, hessian, l2, step) - size * (l1 + l1)


def l1_gain(
    left_gradient: Array,
    right_gradient: Array,
    left_hessian: Array,
    right_hessian: Array,
    l1: float,
    l2: float,
    low: float,
    high: float,
    direction: Array,
    unsplit_gain: float,
) -> Array:
    """What stands for `bounded_gain` if `l1` is positive. `unsplit_gain` is an `l1_step_gain`."""
    left = node_value(shrunk(left_gradient, l1), left_hessian, l2, low, high)
    right = node_value(shrunk(right_gradient, l1), right_hessian, l2, low, high)
    gain = l1_step_gain(left_gradient, left_hessian, l1, l2, left)
    gain = gain + l1_step_gain(right_gradient, right_hessian, l1, l2, right) - unsplit_gain
    return select((left == right) | ((right - left) * direction < 0.0), 0.0, gain)


def gain_in_units(gain: float, gradient_unit: float, hessian_unit: float) -> float:
    """A gain that is given in units of the weighted loss."""
    return gain / gradient_unit * (hessian_unit / gradient_unit)


def category_order(gradient: Array, hessian: Array, mean: float, typical_hessian: float) -> Array:
    """The number by which a node's categories are sorted. `mean` is its gradient per hessian."""
    return (gradient - hessian * mean) / (hessian + CATEGORY_SMOOTHING * typical_hessian)


def squared_scale(extra_bits: int) -> float:
    """What a row's gradient is multiplied by before it is squared and rounded."""
    return math.ldexp(1.0, SQUARED_BITS - GRADIENT_BITS - extra_bits)


def level_charge(squares: float, hessian: float, scale: float) -> float:
    """What chance would gain for each category, from the root's sums and `squared_scale`."""
    return CHANCE_GAIN * (squares / (scale * scale) / hessian)


def charged_gain(gain: Array, n_levels: Array, charge: float) -> Array:
    """The gain of a split of `n_levels` categories into sets, less what choosing the sets gave it.

    One wild target or some heavy rows can make the root's charge far too high for another node, so
    a split always keeps its gain for each degree of freedom, which is small for noise.
    """
    choices = select(n_levels > 2.0, n_levels - 2.0, 0.0)
    charged, least = gain - charge * choices, gain / (choices + 1.0)
    return select(charged > least, charged, least)
