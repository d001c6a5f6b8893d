"""What a fit starts from."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gputrees.builder.dataset import Dataset
from gputrees.builder.training import Training
from gputrees.data.schema import Schema
from gputrees.model.record import Model, Record


@dataclass
class Start:
    """What a fit begins with: a seed and, in a warm start, all that earlier fits left."""

    training: Training
    model: Record | None
    #: Frees what a dataset holds outside this process, which Ctrl-C's traceback would keep.
    at_end: ExitStack

    @property
    def tree_model(self) -> Model | None:
        """`model`, for an estimator whose members are our own trees."""
        return self.model if isinstance(self.model, Model) else None

    @property
    def schema(self) -> Schema | None:
        return None if self.model is None else self.model.schema

    @property
    def n_rounds(self) -> int:
        """How many rounds the earlier model has. A forest's round is one tree."""
        return 0 if self.model is None else self.model.n_members // self.model.n_groups


def check_same_outputs(dataset: Dataset, earlier: Record | None) -> Dataset:
    """The dataset, if its target suits any `earlier` members."""
    if earlier is not None and _outputs_of(earlier) != _outputs_of(dataset):
        raise ValueError("With warm_start, y must keep the classes and outputs of the first fit.")
    return dataset


def _outputs_of(known: Record | Dataset) -> tuple[int, list[Any]]:
    has_quantiles = isinstance(known, Record) and known.link == "sorted"
    return 1 if has_quantiles else known.n_outputs, [classes.tolist() for classes in known.classes]


def seed_from(random_state: Any) -> int:
    """The one number that all of a fit's randomness comes from."""
    return int(check_random_state(random_state).randint(2**64, dtype=np.uint64))
