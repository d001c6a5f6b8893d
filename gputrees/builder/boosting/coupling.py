"""Objectives under which a row's gradient depends on the other rows of its *group*.

A shard derives the groups that it holds whole. The rows of a group that is *split* between shards
send their scores to this process, which derives them with the same code, and so to the same bits.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gputrees.arrays import Array, beside, to_host
from gputrees.backends.protocol import Backend
from gputrees.builder.dataset import Dataset
from gputrees.builder.shards import Shard, total
from gputrees.data.examples import IGNORED, TRAINING, Examples
from gputrees.objectives.base import Objective, TargetSummary


class PreparedObjective(Objective):
    """An objective that sorts or transforms its training rows once, and not in every round."""

    has_start = False
    #: Whether each round's gradients are those of the `refitted` objective.
    refits: bool = False

    def base_score(self, targets: TargetSummary) -> np.ndarray:
        return np.zeros(1)

    def groups(self, examples: Examples) -> Array | None:
        """int64 (rows,), on the host: each row's group, or None if every row stands alone."""
        return None

    def prepare(self, examples: Examples) -> Any:
        """What `derive` needs to know of some whole groups, in the examples' memory."""
        raise NotImplementedError

    def derive(self, backend: Backend, prepared: Any, raw: Array) -> tuple[Array, Array]:
        """The gradients and hessians at a weight of one. Only the training rows' are used."""
        raise NotImplementedError

    def summary(self, examples: Examples, prepared: Any, raw: Array) -> np.ndarray:
        """Integers on the host, about one shard's scores, whose sum `refitted` takes."""
        raise NotImplementedError

    def refitted(self, summary: np.ndarray) -> Self:
        """The same objective, with the parameters that suit the scores so far."""
        raise NotImplementedError


class Coupling:
    """Hands every session of a fit the gradients of a `PreparedObjective`."""

    def __init__(self, dataset: Dataset, objective: PreparedObjective, base: float) -> None:
        self.dataset, self.objective, self.base = dataset, objective, base
        found = np.concatenate(dataset.each(_distinct_groups, objective))
        groups, n_shards = np.unique(found, return_counts=True)
        self.split = groups[n_shards > 1]
        if len(self.split):
            parts = dataset.each(_split_examples, objective, self.split)
            self.backend = dataset.resources.on_host().select()
            self.prepared = objective.prepare(joined(parts))
            self.first_rows = [part.first_row for part in parts]
            self.ends = np.cumsum([len(part) for part in parts])

    def hand_gradients(self) -> None:
        """Write the gradients of the scores as they are now."""
        objective, known = self.objective, (self.split, self.base)
        if objective.refits:
            objective = objective.refitted(total(self.dataset, _summary, objective, *known))
        scores = self.dataset.each(_derive_whole_groups, objective, *known)
        if len(self.split):
            derivatives = objective.derive(self.backend, self.prepared, np.concatenate(scores))
            parts = np.split(np.stack(derivatives), self.ends[:-1], axis=1)
            self.dataset.each(_write_split_groups, dict(zip(self.first_rows, parts, strict=True)))


def joined(parts: Sequence[Examples]) -> Examples:
    """The shards' rows of one output, on the host, as one run."""
    weights: list[Any] = [part.weights for part in parts]
    return Examples(
        np.concatenate([part.targets for part in parts]),
        None if weights[0] is None else np.concatenate(weights),
        np.concatenate([part.roles for part in parts]),
        extras={
            name: np.concatenate([part.extras[name] for part in parts]) for name in parts[0].extras
        },
    )


def _distinct_groups(shard: Shard, objective: PreparedObjective) -> np.ndarray:
    groups = objective.groups(shard.examples)
    if groups is None:
        return np.zeros(0, np.int64)
    return np.unique(groups[to_host(shard.examples.roles) == TRAINING])


def _is_split(examples: Examples, objective: PreparedObjective, split: np.ndarray) -> np.ndarray:
    groups: Array = objective.groups(examples)
    return np.isin(groups, split) & (to_host(examples.roles) == TRAINING)


def _split_examples(shard: Shard, objective: PreparedObjective, split: np.ndarray) -> Examples:
    is_split = _is_split(shard.examples, objective, split)
    return shard.examples.placed(lambda array: to_host(array)[is_split])


def _prepared(shard: Shard, objective: PreparedObjective, split: np.ndarray) -> tuple[Any, Array]:
    """What is prepared of a shard's whole groups, and its rows in split ones, where there are any.

    It is made on first use, since a worker that takes over replays none of the rounds' steps.
    """
    if shard.prepared is None:
        examples, rows = shard.examples, None
        if len(split):
            rows = beside(np.flatnonzero(_is_split(examples, objective, split)), examples.roles)
            examples = replace(examples, roles=examples.roles.copy())
            examples.roles[rows] = IGNORED
        has_work = objective.refits or (examples.roles == TRAINING).any()
        shard.prepared = objective.prepare(examples) if has_work else None, rows
    return shard.prepared


def _summary(
    shard: Shard, objective: PreparedObjective, split: np.ndarray, base: float
) -> np.ndarray:
    prepared, _ = _prepared(shard, objective, split)
    return objective.summary(shard.examples, prepared, shard.session.raw_predictions[0] + base)


def _derive_whole_groups(
    shard: Shard, objective: PreparedObjective, split: np.ndarray, base: float
) -> Array:
    """Returns the scores of the shard's rows in split groups, if the fit has any such group."""
    session, (prepared, rows) = shard.session, _prepared(shard, objective, split)
    raw = session.raw_predictions[0] + base
    if prepared is None:
        session.gradients[...] = 0.0
    else:
        derivatives = objective.derive(shard.backend, prepared, raw)
        session.gradients[0, 0], session.gradients[1, 0] = derivatives
    return None if rows is None else to_host(raw[rows])


def _write_split_groups(shard: Shard, derivatives: dict[int, np.ndarray]) -> None:
    _, rows = shard.prepared
    for out, own in zip(shard.session.gradients, derivatives[shard.first_row], strict=True):
        out[0][rows] = beside(own, out)
