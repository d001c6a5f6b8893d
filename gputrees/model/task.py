"""What a forest's leaves mean."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np


@dataclass(frozen=True)
class Task:
    """The kind of target that trees were fitted to, and how they measure impurity."""

    #: The number of classes in each output; empty for regression.
    n_classes: tuple[int, ...]
    n_outputs: int
    #: A key of `CRITERIA`.
    criterion: str
    #: int8 (features,): +1 or −1 where the value, or the second class's share, must rise or fall.
    monotonic: np.ndarray

    @property
    def class_spans(self) -> list[slice]:
        """Each output's columns, in an array with a column for every class."""
        return [slice(*ends) for ends in pairwise(accumulate(self.n_classes, initial=0))]
