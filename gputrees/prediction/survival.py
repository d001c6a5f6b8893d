"""Survival curves: each row's chance of outliving some times, from its risk."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gputrees.arithmetic.elementary import exp, log
from gputrees.arithmetic.normal import NormalTail
from gputrees.arrays import Array, beside
from gputrees.objectives.regression import capped_exp

_LEAST_TIME, _MOST_TIME = 1e-300, 1e300  # `log` takes no zero, and no infinity

#: From (rows,) risks to (rows, times) probabilities, in the same memory.
Curves = Callable[[Array], Array]


def cox_curves(event_times: np.ndarray, log_hazards: np.ndarray, times: np.ndarray) -> Curves:
    """They fall in steps, where the log cumulative hazard rises at each of `event_times`."""
    n_passed = event_times.searchsorted(times, "right")
    return partial(_cox, np.append(-np.inf, log_hazards)[n_passed])


def log_normal_curves(location: float, scale: float, times: np.ndarray) -> Curves:
    """A row's log time is normal, with a mean of `location` less its risk."""
    log_times = np.where(times > 0, log(np.clip(times, _LEAST_TIME, _MOST_TIME)), -np.inf)
    return partial(_log_normal, log_times - location, scale)


def _cox(log_hazards: np.ndarray, risks: Array) -> Array:
    return exp(0.0 - capped_exp(risks[:, None] + beside(log_hazards, risks)))


def _log_normal(log_times: np.ndarray, scale: float, risks: Array) -> Array:
    z = (risks[:, None] + beside(log_times, risks)) / scale
    return exp(0.0 - NormalTail(risks).minus_log(z))
