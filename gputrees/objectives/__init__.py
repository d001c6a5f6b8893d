"""The losses that gradient boosting lowers, each as one class.

A row has a *score* for each output, which is a raw prediction before the link. Scores are float64
(rows,) or, with several outputs, (rows, outputs), and targets are values or class numbers. Formulas
use only + − × ÷, `select` and the project's own `log` and `exp`, so they give the same bits on
NumPy's arrays, on CuPy's and in Numba's kernels.
"""

from gputrees.objectives.base import (
    GAMMA,
    HANDED,
    HUBER,
    LOGISTIC,
    PINBALL,
    POISSON,
    SOFTMAX,
    SQUARED,
    TWEEDIE,
    Objective,
    TargetSummary,
)
from gputrees.objectives.classification import Logistic, Softmax
from gputrees.objectives.regression import (
    REGRESSION_OBJECTIVES,
    AbsoluteError,
    Gamma,
    Huber,
    Poisson,
    Quantile,
    SquaredError,
    Tweedie,
    capped_exp,
    without_cancellation,
)

__all__ = [
    "GAMMA",
    "HANDED",
    "HUBER",
    "LOGISTIC",
    "PINBALL",
    "POISSON",
    "REGRESSION_OBJECTIVES",
    "SOFTMAX",
    "SQUARED",
    "TWEEDIE",
    "AbsoluteError",
    "Gamma",
    "Huber",
    "Logistic",
    "Objective",
    "Poisson",
    "Quantile",
    "Softmax",
    "SquaredError",
    "TargetSummary",
    "Tweedie",
    "capped_exp",
    "without_cancellation",
]
