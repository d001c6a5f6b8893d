"""What a regression leaf records beside its weight."""

import numpy as np

from gputrees.arithmetic.criteria import LEAF_IMPURITY_SCALE, loss_bound, loss_fraction
from gputrees.backends.numpy.forest.level import FIRST_CHANNEL, WEIGHT, Level, value_ranges
from gputrees.data.targets import Targets


@np.errstate(all="ignore")  # pure leaves divide by a range of zero, and are left out afterwards
def moments(leaves: Level, targets: Targets, formula: int) -> np.ndarray:
    """float64 (leaves, outputs + 1): the means, then the impurity averaged over the outputs."""
    if targets.n_classes:
        return np.empty((len(leaves), 0))
    entries, weight = leaves.entries, leaves.sums[WEIGHT].astype(float)
    smallest, largest = value_ranges(leaves, targets)
    means = targets.centres[:, None] + leaves.sums[FIRST_CHANNEL:] / weight * targets.unit
    means = np.clip(means, smallest, largest)  # so a pure leaf predicts its value exactly

    # Each row's loss is a fraction of a bound that the leaf's range gives, added as an integer.
    impurity = np.zeros(len(leaves))
    share = entries.weight / weight[entries.node]
    for output, values in enumerate(targets.values[entries.row].T):
        spread = largest[output] - smallest[output]
        mean, row_spread = means[output, entries.node], spread[entries.node]
        fraction = loss_fraction(formula, values, mean, row_spread)
        parts = np.where(row_spread > 0, share * fraction * LEAF_IMPURITY_SCALE, 0)
        total = np.zeros(len(leaves), np.int64)
        np.add.at(total, entries.node, np.clip(parts, 0, LEAF_IMPURITY_SCALE).astype(np.int64))
        impurity += total / LEAF_IMPURITY_SCALE * loss_bound(formula, spread)
    return np.column_stack([*means, impurity / targets.n_outputs])
