"""What trains an estimator's members and asks them for answers, and that for our own trees."""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import get_tags

from gputrees.arithmetic.criteria import SYNONYMS
from gputrees.arrays import Array, in_kind, to_host
from gputrees.backends import device_of, select_backend
from gputrees.backends.protocol import Backend
from gputrees.builder import scores
from gputrees.builder.importances import feature_importances
from gputrees.builder.learners import Learner, TreeLearner
from gputrees.builder.predict import sum_out_of_bag
from gputrees.builder.pruning import Pruning
from gputrees.builder.sampling import ColumnSampler, RowSampler
from gputrees.builder.trainer import Recipe, Trainer
from gputrees.builder.training import Training
from gputrees.data import labels, ordering
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.labels import Target
from gputrees.data.schema import Schema
from gputrees.data.table import Table, read_table, read_training_table
from gputrees.data.targets import DrawLimits
from gputrees.estimators import growth
from gputrees.estimators.fitting import Start, progress_bar
from gputrees.explain.leaves import leaf_matrix
from gputrees.model.forest import Forest, concatenate
from gputrees.model.record import Model, Record
from gputrees.model.task import Task
from gputrees.model.trees import Trees

_DIGEST_ROWS = 64


class TrainingSet(NamedTuple):
    """A fit's input, checked and encoded, with what the fit starts from."""

    #: A `Table`, or what another engine has in its place. It has a length and a `schema`.
    table: Any
    target: Target
    start: Start

    @property
    def seed(self) -> int:
        """The number that all of the fit's randomness comes from."""
        return self.start.training.seed

    @property
    def outputs(self) -> dict[str, Any]:
        """The fields of a `Record` that the input decides."""
        classes, n_outputs = self.target.classes, self.target.n_outputs
        return {"schema": self.table.schema, "classes": classes, "n_outputs": n_outputs}


class Engine(Protocol):
    """Runs one kind of member: `TreeEngine`, or `ForeignEngine` for any other estimator."""

    @property
    def backend(self) -> Backend:
        """Where the per-row arrays are."""

    def require_trees(self) -> bool:
        """True, or an AttributeError that says why methods which read trees are absent."""

    def read_training(self, X: Any, y: Any, sample_weight: Any, start: Start) -> TrainingSet:
        """Check and encode the arguments of `fit`."""

    def gathered(self, values: Any) -> Any:
        """A user's per-row array, or None, on the host."""

    def digest(self, table: Any) -> str:
        """A mark that tells these rows, in this order, from others."""

    def recipe(self, data: TrainingSet, rows: RowSampler, columns: ColumnSampler) -> Any:
        """All that decides independent members, beside the table."""

    def train(self, recipe: Any, data: TrainingSet, members: range) -> Record:
        """The model of any earlier members and these numbered ones."""

    def learner(self, data: TrainingSet, sample_size: int) -> Learner:
        """The base estimator, ready to be boosted on samples of at most this size."""

    def boosted(self, learner: Any, data: TrainingSet, members: list[Any]) -> Record:
        """The model of a learner's members."""

    def read(self, model: Any, X: Any) -> Any:
        """`X` as the members take it."""

    def answer(self, question: Callable[..., Any], model: Any, X: Any) -> Any:
        """`question(engine, model, table)`, in the kind of array that `X` is."""

    def scores(self, model: Any, table: Any, finish: Callable[[Any, Array], Array]) -> Array:
        """`finish(model, scores)`, where the table is."""

    def member_answers(self, model: Any, table: Any) -> Iterator[Array]:
        """Each member's (rows, classes or outputs) answers in turn, where the table is."""

    def out_of_bag_sums(self, model: Any, training: Training, table: Any) -> tuple[Array, Array]:
        """Each row's summed answers by the members that left it out, and how many those are."""

    def importances(self, model: Any) -> np.ndarray:
        """Each feature's share of the fall in impurity, averaged over the members by their say."""


class TreeEngine:
    """An `Engine` for our trees, on one backend. `tree` has the parameters that they grow by."""

    def __init__(self, owner: Any, tree: Any) -> None:
        self.owner, self.tree = owner, tree
        self.backend_name: str = owner.backend or tree.backend or "auto"
        self.n_jobs: int | None = getattr(owner, "n_jobs", None) or tree.n_jobs

    @cached_property
    def backend(self) -> Backend:
        return select_backend(self.backend_name, self.n_jobs)

    def require_trees(self) -> bool:
        return True

    def read_training(self, X: Any, y: Any, sample_weight: Any, start: Start) -> TrainingSet:
        table = self.read_training_table(X, start.model.schema if start.model else None)
        backend = self.target_backend(y, sample_weight, len(table))
        target = read_target(self.owner, y, sample_weight, len(table), backend, start.model)
        data = TrainingSet(table, target, start)
        return data if isinstance(X, Table) else self.in_target_order(data)

    def target_backend(self, y: Any, sample_weight: Any, n_rows: int) -> Backend:
        """Where the targets and weights are checked and encoded."""
        return self.backend

    def in_target_order(self, data: TrainingSet) -> TrainingSet:
        """The same input, with its columns of many categories as `many_categories` asks."""
        (table, target, start), is_warm = data, data.start.model is not None
        if self.tree.many_categories == "sorted":
            ordering.warn_of_shared_bins(table.schema, self.tree.max_bins)
        if ordering.stays_sorted(table.schema, self.tree.many_categories):
            return data
        whole = ordering.Part(table, to_host(target.encoded), to_host(target.sample_weight))
        n_classes = tuple(map(len, target.classes))
        table, found = self.learn_order(whole, n_classes, data.seed, keep_order=is_warm)
        training = replace(start.training, fold_codes=found.fold_codes)
        return TrainingSet(table, target, start._replace(training=training))

    def learn_order(
        self, whole: ordering.Part, n_classes: tuple[int, ...], seed: int, *, keep_order: bool
    ) -> tuple[Any, ordering.Ordering]:
        """The table that trees are grown on, and the ordering that made it."""
        schema = whole.table.schema
        found = ordering.learn_ordering(whole.each, schema, n_classes, seed, keep_order=keep_order)
        return found.training_table(whole, self.backend.asarray), found

    def read_training_table(self, X: Any, schema: Schema | None) -> Any:
        """Encode `X`, by an earlier fit's schema if there is one."""
        if schema is None:
            return read_training_table(X, categorical_marks(self.tree), self.backend.asarray)
        return read_table(X, schema, self.backend.asarray, type(self.owner).__name__)

    def gathered(self, values: Any) -> Any:
        return to_host(values)

    def digest(self, table: Any) -> str:
        cells = table.take(digest_rows(len(table))).differences_from_zero()
        listed = np.vstack([*cells.coords, cells.data])
        return hashlib.sha256(listed.tobytes()).hexdigest()[:16]

    def recipe(
        self,
        data: TrainingSet,
        rows: RowSampler,
        columns: ColumnSampler | None = None,
        limits: DrawLimits | None = None,
    ) -> Recipe:
        """By default trees take every column. `limits` is for samples that `rows` does not draw."""
        tree, schema = self.tree, data.table.schema
        columns = columns or ColumnSampler(len(schema))
        criterion = SYNONYMS.get(tree.criterion, tree.criterion)
        targets = growth.fixed_targets(data.target, criterion, rows, limits)
        monotonic = growth.monotonic_directions(tree.monotonic_cst, schema, data.target)
        task = Task(targets.n_classes, targets.n_outputs, criterion, monotonic)
        rules = growth.growth_rules(tree, task, targets, rows.n_rows, columns.size)
        pruning = Pruning(getattr(tree, "chi2_alpha", None), tree.ccp_alpha)
        recipe = Recipe(data.seed, task, targets, rules, pruning, rows, columns, int(tree.max_bins))
        # A lone tree's class weights are already among its rows' weights.
        class_weight = None if tree is self.owner else getattr(tree, "class_weight", None)
        return replace(recipe, row_factors=growth.class_factors(class_weight, data.target))

    def train(self, recipe: Recipe, data: TrainingSet, members: range) -> Model:
        earlier = data.start.model
        if earlier is not None:
            earlier = _resumable(earlier, recipe.task)
            if not members:
                return earlier
        with progress_bar(self.owner, len(members)) as bar:
            grown, backend = self.grow(recipe, data.table, members, bar.update)
        forest = concatenate([earlier.trees.grown, grown] if earlier else [grown])
        features = recipe.columns.after(earlier, data.seed, members)
        trees = Trees(forest.placed(self.keep), recipe.task)
        return Model(**data.outputs, member_features=features, trees=trees, backend=backend)

    def grow(
        self, recipe: Recipe, table: Any, members: range, progress: Callable[[int], object]
    ) -> tuple[Forest, str]:
        """The numbered trees, and the name of the backend that grew them."""
        trainer = Trainer.from_table(self.backend, recipe, table, self.tree.memory_limit)
        return trainer.grow(members, progress), self.backend.name

    def keep(self, array: Array) -> Array:
        """An array for a model to hold on to. One that is on the host stays there."""
        return array if isinstance(array, np.ndarray) else self.backend.keep(array)

    def learner(self, data: TrainingSet, sample_size: int) -> TreeLearner:
        rows = RowSampler(fixed_weights(data.target.sample_weight, len(data.table)))
        recipe = self.recipe(data, rows, limits=DrawLimits(sample_size))
        limit = self.tree.memory_limit
        return TreeLearner(Trainer.from_table(self.backend, recipe, data.table, limit))

    def boosted(self, learner: TreeLearner, data: TrainingSet, members: list[Forest]) -> Model:
        trees = Trees(concatenate(members).placed(self.keep), learner.trainer.recipe.task)
        return Model(**data.outputs, trees=trees, backend=self.backend.name)

    def read(self, model: Model, X: Any) -> Table:
        return read_table(X, model.schema, self.backend.asarray, type(self.owner).__name__)

    def answer(self, question: Callable[..., Any], model: Model, X: Any) -> Any:
        with device_of(X):
            return in_kind(question(self, model, self.read(model, X)), X)

    def scores(self, model: Model, table: Table, finish: scores.Finish) -> Array:
        return scores.scores(self.backend, model, table, finish)

    def member_answers(self, model: Model, table: Table) -> Iterator[Array]:
        return scores.member_answers(self.backend, model, table)

    def out_of_bag_sums(self, model: Model, training: Training, table: Any) -> tuple[Array, Array]:
        values, draws = scores.member_leaves(self.backend, model), training.draws(self.backend)
        return sum_out_of_bag(self.backend, model.trees, values, table, draws)

    def importances(self, model: Model) -> np.ndarray:
        key = "importances", scores.combination_key(model)
        with device_of(None):
            return model.trees.cached(
                key, lambda: feature_importances(self.backend, model.trees, model.votes)
            ).copy()

    def training_leaves(self, trees: Trees, table: Any) -> np.ndarray:
        """int32 (rows, trees), on the host: the leaf of each training row."""
        return leaf_matrix(self.backend, trees, table)


def digest_rows(n_rows: int) -> np.ndarray:
    """The few rows that a digest reads."""
    return np.linspace(0, n_rows - 1, min(n_rows, _DIGEST_ROWS)).astype(np.int64)


def categorical_marks(estimator: Any) -> Any:
    """The columns that `categorical_features` marks. "from_dtype" marks none beyond the usual."""
    marks = estimator.categorical_features
    return None if isinstance(marks, str) else marks


def read_target(
    owner: Any, y: Any, sample_weight: Any, n_rows: int, backend: Backend, earlier: Record | None
) -> Target:
    """The target in the backend's memory, if it suits its `owner` and any `earlier` members."""
    y = labels.read_target(y, n_rows, type(owner).__name__, backend.asarray)
    if y.shape[1:] == (1,) and hasattr(owner, "estimator_"):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples,), for example using ravel().",
            DataConversionWarning,
            stacklevel=4,
        )
    if y.shape[1:] > (1,) and not get_tags(owner).target_tags.multi_output:
        raise ValueError(f"y should be a 1d array, got an array of shape {y.shape} instead.")
    target = Target.of(y, sample_weight, backend.asarray, of_classes=is_classifier(owner))
    if earlier is not None and _outputs_of(earlier) != _outputs_of(target):
        raise ValueError("With warm_start, y must keep the classes and outputs of the first fit.")
    return target


def _outputs_of(known: Record | Target) -> tuple[int, list[Any]]:
    return known.n_outputs, [classes.tolist() for classes in known.classes]


def _resumable(earlier: Record, task: Task) -> Model:
    """`earlier`, if its trees keep their values and impurities in a model of the new task."""
    if not isinstance(earlier, Model):
        raise ValueError("warm_start cannot mix gputrees' trees with other estimators.")
    old = earlier.trees.task
    if old.criterion != task.criterion or not np.array_equal(old.monotonic, task.monotonic):
        raise ValueError(
            "With warm_start, criterion and monotonic_cst must stay those of the first fit."
        )
    return earlier
