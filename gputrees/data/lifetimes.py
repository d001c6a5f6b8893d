"""Rows that were watched until an event, or until they were censored, in the order of time."""

from typing import NamedTuple

import numpy as np

from gputrees.arrays import Array, beside, to_host
from gputrees.data.examples import TRAINING, Examples


class Lifetimes(NamedTuple):
    """Some of a table's rows. A *place* counts them from the latest time to the earliest.

    A row is *at risk* at each time up to and including its own. The *times* are the distinct ones
    at which a row had its event, in ascending order.
    """

    #: int64 (places,): each place's row.
    rows: Array
    #: float64 (places,).
    weights: Array
    #: int64 (places,): at how many of the times each is at risk.
    n_times: Array
    #: int64 (events,): the places that ended in an event.
    events: Array
    #: float64 (times,).
    times: Array
    #: int64 (times,): the last place that is at risk at each time.
    last_at_risk: Array
    #: float64 (times,): the weight of the events at each time.
    event_weights: Array

    @classmethod
    def of(cls, examples: Examples) -> "Lifetimes":
        """The training rows, in the examples' memory."""
        examples, like = examples.placed(to_host), examples.targets
        rows = np.flatnonzero(examples.roles == TRAINING)
        rows = rows[np.argsort(-examples.targets[rows], kind="stable")]
        ends, weights = examples.targets[rows], examples.weighted(np.ones(len(examples)))[rows]
        events = np.flatnonzero(examples.extras["event"][rows])
        times, time_of_event = np.unique(ends[events], return_inverse=True)
        n_times = times.searchsorted(ends, "right")
        last_at_risk = (-ends).searchsorted(-times, "right") - 1
        event_weights = np.bincount(time_of_event, weights[events]).astype(np.float64)
        arrays = rows, weights, n_times, events, times, last_at_risk, event_weights
        return cls(*(beside(array, like) for array in arrays))
