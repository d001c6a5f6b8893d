"""An automatic fit, from the top."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gputrees.arrays import to_host
from gputrees.backends.scores import write_gradients
from gputrees.builder.auto.assembly import joined_model
from gputrees.builder.auto.blend import blend_weights, blended
from gputrees.builder.auto.feature_generation import ColumnSpec, FeatureGenerator
from gputrees.builder.auto.folds import Fold
from gputrees.builder.auto.members import FoldDataset, FoldFit, fit_booster, fit_forest
from gputrees.builder.auto.plan import EffortPlan
from gputrees.builder.auto.screening import Screen
from gputrees.builder.boosting.assembly import as_trees
from gputrees.builder.dataset import Dataset, LocalDataset
from gputrees.data.examples import Examples
from gputrees.machine import thread_count
from gputrees.model.record import Model
from gputrees.objectives.base import Objective
from gputrees.prediction.predict import sum_over_trees

_SMALL_CELLS = 2**22  # the folds of a table with no more run side by side
#: The mean of several boosters overfits later than each does, so they go on past their best round.
_ROUNDS_FACTOR = 1.1


@dataclass(frozen=True)
class Member:
    """One kind of model, fitted on every fold."""

    name: str
    fits: list[FoldFit]
    #: float64 (outputs, scored rows): what its trees add to the rows that they did not train on.
    scores: np.ndarray


class Outcome(NamedTuple):
    """A finished fit."""

    model: Model
    members: list[Member]
    weights: tuple[float, ...]
    #: The rows that some fold held out, and their (outputs, rows) scores before any tree.
    rows: np.ndarray
    start: np.ndarray
    #: float64 (columns,): each given and added column's share of the gains.
    importances: np.ndarray


def with_host_target(dataset: Dataset) -> LocalDataset:
    """The host chooses the folds and the columns, so it needs the targets."""
    rows = dataset.take()
    encoded, weights = to_host(rows.target.encoded), to_host(rows.target.sample_weight)
    target = replace(rows.target, encoded=encoded, sample_weight=weights)
    return LocalDataset(rows.table, target, rows.resources)


def n_steps(plan: EffortPlan, folds: Sequence[Fold]) -> int:
    """How often a fit reports progress."""
    return len(folds) * (1 + len(plan.shapes) + bool(plan.n_trees))


def train_auto(
    dataset: LocalDataset,
    objective: Objective,
    monotonic: np.ndarray,
    plan: EffortPlan,
    folds: list[Fold],
    progress: Callable[[int], object],
) -> Outcome:
    """Fit a pilot, add the columns that it lacked, fit the other members, and blend them all.

    The dataset's target is on the host.
    """
    generator = FeatureGenerator(dataset, monotonic, folds[0].groups)
    fitter = _FoldFitter(generator, objective, folds, progress)
    first = generator.first_specs()
    pilot = fitter.boosters("pilot", "medium", plan.pilot_rate, [first] * len(folds))
    params = pilot.fits[0].params
    assert params is not None
    bases = [fit.params.base for fit in pilot.fits if fit.params]
    start = fitter.out_of_fold([(base - params.base)[:, None] for base in bases])

    examples, derivatives = fitter.scored_examples(), np.empty((2, *start.shape))
    write_gradients(examples, params, start + pilot.scores, derivatives)
    residuals = derivatives[0, generator.labels] if len(start) > 1 else derivatives[0]
    screen = Screen(generator, fitter.rows, examples.weighted(residuals))
    specs = [
        first + screen.choose(fold, _gains_of_given(fit, len(dataset.schema)))
        for fold, fit in zip(folds, pilot.fits, strict=True)
    ]

    members = [
        fitter.boosters(f"{shape} trees", shape, plan.learning_rate, specs) for shape in plan.shapes
    ]
    usual = [0.0] + [1.0 / len(members)] * len(members)
    members.insert(0, pilot)
    if plan.n_trees:
        members.append(fitter.forests("extra trees", plan.n_trees, specs))
        usual.append(0.0)
    scores = [member.scores for member in members]
    weights = blend_weights(dataset.backend, examples, params, start, scores, usual)
    base = blended(np.zeros(len(start)), bases, fitter.shares)
    fits = [
        (fit, weight * share)
        for member, weight in zip(members, weights, strict=True)
        for fit, share in zip(member.fits, fitter.shares, strict=True)
    ]
    model, importances = joined_model(generator, fits, base, objective.link)
    return Outcome(model, members, weights, fitter.rows, start + params.base[:, None], importances)


class _FoldFitter:
    """Fits members on the folds, and gathers their scores of the held-out rows."""

    def __init__(
        self,
        generator: FeatureGenerator,
        objective: Objective,
        folds: list[Fold],
        progress: Callable[[int], object],
    ) -> None:
        self.generator, self.objective = generator, objective
        self.folds, self.progress = folds, progress
        times = np.bincount(np.concatenate([fold.held_out for fold in folds]))
        #: The rows that some fold holds out.
        self.rows = np.flatnonzero(times)
        self._times = times[self.rows]
        sizes = np.array([fold.is_training.sum() for fold in folds])
        #: Each fold's part in the model.
        self.shares: list[float] = (sizes / sizes.sum()).tolist()
        #: Set after Ctrl-C or an error, so that boosters on other threads stop too.
        self._cancelled = threading.Event()

    def scored_examples(self) -> Examples:
        """The targets of `rows`, with weights of at most one."""
        examples = self.generator.dataset.shard.examples.placed(lambda array: array[self.rows])
        if examples.weights is None:
            return examples
        return replace(examples, weights=examples.weights / examples.weights.max())

    def out_of_fold(self, by_fold: Sequence[np.ndarray]) -> np.ndarray:
        """(outputs, rows): each row's mean score in the folds that held it out."""
        total = np.zeros((len(by_fold[0]), len(self.rows)))
        for fold, scores in zip(self.folds, by_fold, strict=True):
            total[:, self.rows.searchsorted(fold.held_out)] += scores
        return total / self._times

    def boosters(self, name: str, shape: str, rate: float, specs: list[list[ColumnSpec]]) -> Member:
        """Every fold keeps the same number of rounds: its own best would flatter its score."""

        def fit(n_rounds: int | None, rows: FoldDataset) -> FoldFit:
            return fit_booster(rows, self.objective, shape, rate, n_rounds, self._cancelled)

        n_scored = sum(len(fold.held_out) > 0 for fold in self.folds)
        fits = self._each(partial(fit, None), range(n_scored), specs)
        length = max(len(each.losses) for each in fits)
        curves = [np.pad(each.losses, (0, length - len(each.losses)), "edge") for each in fits]
        n_rounds = max(int(np.argmin(sum(curves)) * _ROUNDS_FACTOR), 1)
        fits = [replace(each, forest=each.forest[:n_rounds]) for each in fits]
        fits += self._each(partial(fit, n_rounds), range(n_scored, len(self.folds)), specs)
        return self._member(name, fits)

    def forests(self, name: str, n_trees: int, specs: list[list[ColumnSpec]]) -> Member:
        """About so many trees in all."""
        n_own = -(-n_trees // len(self.folds))
        fit = partial(
            fit_forest, link=self.objective.link, n_trees=n_own, n_in_all=n_own * len(self.folds)
        )
        return self._member(name, self._each(fit, range(len(self.folds)), specs))

    def _each(
        self, fit: Callable[[FoldDataset], FoldFit], numbers: range, specs: list[list[ColumnSpec]]
    ) -> list[FoldFit]:
        """A fit on each numbered fold. Small ones share out the threads, which they use poorly."""
        dataset, resources = self.generator.dataset, self.generator.dataset.resources
        is_small = dataset.n_rows * len(dataset.schema) <= _SMALL_CELLS
        together = bool(numbers) and is_small and resources.memory_limit is None
        if together:
            n_threads = thread_count(resources.n_jobs)
            resources = resources._replace(n_jobs=max(n_threads // len(numbers), 1))

        def job(number: int) -> FoldFit:
            table = self.generator.fold_table(self.folds[number], specs[number])
            found = fit(FoldDataset(self.generator, self.folds[number], table, resources))
            self.progress(1)
            return found

        for number in numbers:
            self.generator.bin_shared(specs[number])
        try:
            return dataset.backend.map(job, numbers) if together else list(map(job, numbers))
        except BaseException:
            self._cancelled.set()
            raise

    def _member(self, name: str, fits: list[FoldFit]) -> Member:
        return Member(name, fits, self.out_of_fold(list(map(self._held_out_scores, fits))))

    def _held_out_scores(self, fit: FoldFit) -> np.ndarray:
        if not len(fit.held_out):
            return np.zeros((1, 0))
        backend, trees = self.generator.dataset.backend, as_trees(fit.forest, len(fit.features))
        values = backend.asarray(trees.leaf_values())
        return to_host(sum_over_trees(backend, trees, values, fit.held_out)).T


def _gains_of_given(fit: FoldFit, n_columns: int) -> np.ndarray:
    """A fit's gains on each given column, with those on the columns that are made of it."""
    columns = [each.sources[0] if isinstance(each, ColumnSpec) else each for each in fit.features]
    return np.bincount(columns, fit.gains, n_columns)
