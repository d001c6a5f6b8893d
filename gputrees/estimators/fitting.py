"""How every fit starts and ends, and how a method gets at the fitted model."""

import operator
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from tqdm.auto import tqdm

from gputrees.backends import device_of
from gputrees.builder.dataset import Dataset
from gputrees.builder.training import Training
from gputrees.data.schema import Schema
from gputrees.model.record import Model, Record, with_votes
from gputrees.storage.state import RECORDS, derived_attributes


@dataclass
class Start:
    """What a fit begins with: a seed and, in a warm start, all that earlier fits left."""

    training: Training
    model: Any
    #: Frees what a dataset holds outside this process, which Ctrl-C's traceback would keep.
    at_end: ExitStack

    @property
    def schema(self) -> Schema | None:
        return None if self.model is None else self.model.schema

    @property
    def n_rounds(self) -> int:
        """How many rounds the earlier model has. A forest's round is one tree."""
        return 0 if self.model is None else self.model.n_members // self.model.n_groups


@contextmanager
def fitting(estimator: Any, X: Any) -> Iterator[Start]:
    """Check the parameters and start a fit. A failure or Ctrl-C leaves the estimator as it was."""
    estimator._check_parameters()
    before = dict(vars(estimator))
    try:
        if getattr(estimator, "warm_start", False) and estimator.__sklearn_is_fitted__():
            training, model = estimator._training, fitted_record(estimator)
        else:
            for name in before:
                if name in RECORDS or (name.endswith("_") and name[0] != "_"):
                    delattr(estimator, name)
            training, model = Training(seed_from(estimator.random_state)), None
        with device_of(X), ExitStack() as at_end:
            yield Start(training, model, at_end)
    except BaseException:
        estimator.__dict__ = before
        raise


def check_same_outputs(dataset: Dataset, earlier: Record | None) -> Dataset:
    """The dataset, if its target suits any `earlier` members."""
    if earlier is not None and _outputs_of(earlier) != _outputs_of(dataset):
        raise ValueError("With warm_start, y must keep the classes and outputs of the first fit.")
    return dataset


def _outputs_of(known: Record | Dataset) -> tuple[int, list[Any]]:
    has_quantiles = isinstance(known, Record) and known.link == "sorted"
    return 1 if has_quantiles else known.n_outputs, [classes.tolist() for classes in known.classes]


def store(estimator: Any, learnt: Record | Schema, training: Training) -> None:
    """Make the estimator fitted, with a model or (for a transformer) only the columns."""
    name = "_model" if isinstance(learnt, Record) else "_schema"
    vars(estimator).update({name: learnt, "_training": training}, **derived_attributes(learnt))


def check_fitted(estimator: Any) -> None:
    """scikit-learn's `check_is_fitted`, which takes longer than predicting a row."""
    if not estimator.__sklearn_is_fitted__():
        raise NotFittedError(
            f"This {type(estimator).__name__} instance is not fitted yet. Call 'fit' with "
            "appropriate arguments before using this estimator."
        )


def fitted_record(estimator: Any) -> Record:
    """The fitted model, as the three things that a user may set after `fit` now have it."""
    check_fitted(estimator)
    model, changes = estimator._model, dict[str, Any]()
    if hasattr(estimator, "voting"):
        if estimator.voting not in ("soft", "hard"):
            raise ValueError(f"voting must be 'soft' or 'hard', not {estimator.voting!r}.")
        if (estimator.voting == "hard") != model.counts_votes:
            changes["combination"] = "vote" if estimator.voting == "hard" else "mean"
    if model.votes is not None:
        votes = np.asarray(estimator.estimator_weights_, np.float64)
        model = with_votes(model, votes[: model.n_members])
    if model.classes:
        by_output = estimator.classes_ if model.n_outputs > 1 else [estimator.classes_]
        if not all(map(operator.is_, by_output, model.classes)):
            changes["classes"] = tuple(map(np.asarray, by_output))
    return replace(model, **changes) if changes else model


def fitted_model(estimator: Any) -> Model:
    """`fitted_record`, for work that reads the trees."""
    model = fitted_record(estimator)
    if not isinstance(model, Model):
        raise ValueError(
            "Only ensembles of gputrees' own trees can be exported, but this one's estimator is "
            f"{estimator.estimator_!r}."
        )
    return model


def seed_from(random_state: Any) -> int:
    """The one number that all of a fit's randomness comes from."""
    return int(check_random_state(random_state).randint(2**64, dtype=np.uint64))


def progress_bar(
    estimator: Any, total: int, members: Iterable[Any] | None = None, unit: str = "member"
) -> tqdm:
    """A bar that counts members, shown if the estimator is `verbose`."""
    is_quiet = not getattr(estimator, "verbose", 0)
    return tqdm(members, type(estimator).__name__, total, unit=unit, disable=is_quiet)
