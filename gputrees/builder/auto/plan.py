"""What a fit trains, which follows from its effort and from the size of its table."""

import math
from typing import NamedTuple

#: The boosters' shapes: their most leaves, a leaf's least rows, a node's share of features, and L2.
SHAPES = {
    "small": (8, 5, 0.3, 1.0),
    "medium": (31, 10, 0.5, 1.0),
    "large": (127, 4, 0.25, 3.0),
}

_PLAIN_RATE_ROWS = 25_000  # beyond these the rate rises, or the rounds would grow with the rows
_MOST_RATE = 0.3
_MANY_ROWS, _VERY_MANY_ROWS = 50_000, 250_000


class EffortPlan(NamedTuple):
    """The work of one fit."""

    #: The rows are cut into so many parts, of which the first `n_folds` are held out in turn.
    n_parts: int
    n_folds: int
    pilot_rate: float
    learning_rate: float
    #: The shapes of the boosters that follow the pilot.
    shapes: tuple[str, ...]
    #: The forest's trees, in all the folds together.
    n_trees: int


EFFORTS = {
    "fast": EffortPlan(5, 3, 0.3, 0.15, ("medium",), 0),
    "normal": EffortPlan(5, 5, 0.2, 0.05, ("medium",), 150),
    "best": EffortPlan(8, 8, 0.15, 0.03, ("small", "medium", "large"), 320),
}


def plan_for(effort: str, n_rows: int) -> EffortPlan:
    """A large table can spare a smaller share of its rows, and gains less from many folds."""
    plan = EFFORTS[effort]
    if n_rows > _MANY_ROWS:
        share = 0.4 if n_rows > _VERY_MANY_ROWS else 0.6
        plan = plan._replace(n_parts=10, n_folds=round(plan.n_folds * share))
    haste = math.sqrt(math.sqrt(max(n_rows / _PLAIN_RATE_ROWS, 1.0)))  # `pow` differs by machine
    return plan._replace(
        pilot_rate=min(plan.pilot_rate * haste, _MOST_RATE),
        learning_rate=min(plan.learning_rate * haste, _MOST_RATE),
    )
