"""A fitted model: one record that is enough to predict, explain, export and save."""

from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, Literal, get_args

import numpy as np

from gputrees.checks import PLAIN_KINDS, check_array, check_finite, check_integers, expect
from gputrees.data.schema import Schema
from gputrees.model.forest import FLAG_BITS, TEST_WORD, features_of
from gputrees.model.trees import Trees

#: How members' outputs become *scores*. "mean" and "sum" take them as they are. In a "vote" each
#: member names one class. A "weighted_vote" gives that class the member's `votes`, and takes as
#: much from the other classes. "median" is the median of the outputs, weighted by `votes`.
Combination = Literal["mean", "sum", "vote", "weighted_vote", "median"]
#: How scores become probabilities or values. "logistic" makes two classes of one score, and
#: "labels" does so for each of several outputs. "sorted" puts a row's quantiles in order.
Link = Literal["identity", "exp", "logistic", "softmax", "labels", "sorted"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """What a model is beside its members. `model.combining` has the arithmetic."""

    schema: Schema
    #: Each output's sorted classes; empty for regression.
    classes: tuple[np.ndarray, ...]
    n_outputs: int
    combination: Combination = "mean"
    #: float64 (members,): each one's weight, for a weighted vote or a median.
    votes: np.ndarray | None = None
    #: float64 (groups,): added to the scores. Member m scores for group m % groups, so a booster
    #: has a group for each class. Any other model has one group, of all its classes or outputs.
    base: np.ndarray = field(default_factory=lambda: np.zeros(1))
    link: Link = "identity"
    #: Whether a booster has one group, whose leaves hold a value for each item of `base`.
    shared_trees: bool = False
    #: Whether it was fitted with an offset for each row, and so needs one to predict.
    has_offset: bool = False
    #: Scores are divided by this on their way into the link.
    temperature: float = 1.0
    #: The ascending columns that each member takes, or None if every member takes them all.
    member_features: list[np.ndarray] | None = None

    @property
    def n_members(self) -> int:
        """How many trees or other estimators there are."""
        raise NotImplementedError

    @property
    def n_groups(self) -> int:
        """How many members it takes to score every class or output once."""
        return 1 if self.shared_trees else len(self.base)

    @property
    def counts_votes(self) -> bool:
        """Whether a member predicts its best class, rather than probabilities."""
        return self.combination in ("vote", "weighted_vote")

    @property
    def member_weights(self) -> np.ndarray:
        """Each member's weight, which is one unless it has `votes`."""
        return np.ones(self.n_members) if self.votes is None else self.votes

    @property
    def class_spans(self) -> list[slice]:
        """Each output's columns, in an array with a column for every class."""
        return [slice(*ends) for ends in pairwise(accumulate(map(len, self.classes), initial=0))]

    def features_of(self, member: int) -> np.ndarray | None:
        """The ascending columns that a member takes, or None if it takes them all."""
        if self.member_features is None:
            return None
        features = self.member_features[member]
        return None if np.array_equal(features, np.arange(len(self.schema))) else features


@dataclass(frozen=True, kw_only=True, eq=False)
class ForeignModel(Record):
    """A model whose members are another library's estimators."""

    estimators: list[Any]

    @property
    def n_members(self) -> int:
        return len(self.estimators)


@dataclass(frozen=True, kw_only=True, eq=False)
class Model(Record):
    """A model whose members are trees."""

    trees: Trees
    #: The name of the backend that grew them.
    backend: str

    @property
    def n_members(self) -> int:
        return self.trees.n_trees

    def fingerprint(self) -> str:
        """A digest of what the fit learnt: the trees, their votes and the base scores."""
        extras = [] if self.votes is None else [self.votes]
        return self.trees.fingerprint(*extras, *([self.base] if self.base.any() else []))

    def member(self, number: int) -> "Model":
        """One tree as a model of its own, on the columns that it takes. It shares the arrays."""
        forest, task = self.trees.forest[number : number + 1], self.trees.task
        schema, features = self.schema, self.features_of(number)
        if features is not None:
            splits, tested = forest.splits.copy(), features_of(forest.splits)
            splits[:, TEST_WORD] += (np.searchsorted(features, tested) - tested) << FLAG_BITS
            forest, schema = replace(forest, splits=splits), schema.select(features.tolist())
            task = replace(task, monotonic=task.monotonic[features])
        return Model(
            schema=schema,
            classes=self.classes if task.n_classes else (),
            n_outputs=task.n_outputs,
            trees=Trees(forest, task),
            backend=self.backend,
        )

    def check(self) -> None:
        """Raise a ValueError that names any part which does not suit the others."""
        task = self.trees.task
        expect(self.combination in get_args(Combination), "combination is unknown")
        expect(self.link in get_args(Link), "link is unknown")
        expect(isinstance(self.backend, str), "backend is wrong")
        expect(
            type(self.temperature) is float and abs(self.temperature) > 0, "temperature is wrong"
        )
        check_finite(self.base, "base", (None,))
        expect(self.n_groups and self.n_members % self.n_groups == 0, "base has the wrong length")
        flags = self.shared_trees, self.has_offset
        expect(all(type(flag) is bool for flag in flags), "shared_trees or has_offset is wrong")
        is_weighted = self.combination in ("weighted_vote", "median")
        expect(is_weighted == (self.votes is not None), "votes does not suit the combination")
        if is_weighted:
            expect(check_finite(self.votes, "votes", (self.n_members,), 0.0).any(), "votes is zero")
        expect(task.n_classes or not self.counts_votes, "the leaves have no classes to vote for")

        sizes = [len(check_array(c, "classes", f"{PLAIN_KINDS}O", (None,))) for c in self.classes]
        expect(
            type(self.n_outputs) is int and len(sizes) in (0, self.n_outputs), "n_outputs is wrong"
        )
        expect(self._suits_leaves(sizes), "classes or n_outputs does not match the leaves")
        if self.member_features is not None:
            self._check_member_features(self.member_features)

    def _suits_leaves(self, sizes: list[int]) -> bool:
        """Whether the trees give the scores that the link needs for classes of these sizes."""
        task = self.trees.task
        n_scores = self.n_groups * (sum(task.n_classes) or task.n_outputs)
        if len(self.base) not in (1, n_scores) or (self.shared_trees and len(self.base) < n_scores):
            return False
        if self.link in ("logistic", "labels"):
            return sizes == [2] * n_scores and (n_scores == 1) == (self.link == "logistic")
        fits = tuple(sizes) == task.n_classes if task.n_classes else len(sizes) <= 1
        return fits and n_scores == (sum(sizes) or self.n_outputs)

    def _check_member_features(self, member_features: list[np.ndarray]) -> None:
        expect(len(member_features) == self.n_members, "member_features lacks a member")
        for number, allowed in enumerate(member_features):
            check_integers(allowed, "member_features", (None,), len(self.schema) - 1)
            tested = features_of(self.trees.forest[number : number + 1].splits)
            expect(
                (allowed[:-1] <= allowed[1:]).all() and np.isin(tested, allowed).all(),
                "member_features does not match the trees",
            )


def with_votes(model: Record, votes: np.ndarray) -> Record:
    """The members as AdaBoost combines them: by a weighted vote, or a weighted median."""
    votes = votes if votes.any() else np.ones(len(votes))  # a lone member decides regardless
    if not model.classes:
        return replace(model, combination="median", votes=votes)
    n_rivals = max(len(model.classes[0]) - 1.0, 1.0)
    return replace(
        model, combination="weighted_vote", votes=votes, link="softmax", temperature=n_rivals
    )
