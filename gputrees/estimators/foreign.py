"""Any other scikit-learn estimator as an ensemble's member, fitted on the host."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import joblib
import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter, validate_data

from gputrees.arithmetic.hashing import tree_keys
from gputrees.arithmetic.reweighting import TOTAL_WEIGHT
from gputrees.arrays import to_host
from gputrees.backends import select_backend
from gputrees.builder.learners import member_key
from gputrees.builder.sampling import ColumnSampler, RowSampler
from gputrees.builder.training import Training
from gputrees.data.columns import Column
from gputrees.data.frames import as_frame
from gputrees.data.schema import Schema, matching_positions, warn_of_moved_labels
from gputrees.estimators.engine import TrainingSet, read_target
from gputrees.estimators.fitting import Start, progress_bar
from gputrees.model import combining
from gputrees.model.record import ForeignModel

_DIGEST_CELLS = 2**18


@dataclass(frozen=True)
class HostTable:
    """A frame or a matrix as the user gave it, which is how foreign members take it."""

    X: Any
    schema: Schema

    def __len__(self) -> int:
        return int(self.X.shape[0])


class ForeignEngine:
    """An `Engine` for clones of any `estimator`."""

    def __init__(self, owner: Any, estimator: Any) -> None:
        self.owner, self.estimator, self.backend = owner, estimator, select_backend("numpy")

    def require_trees(self) -> bool:
        member = type(self.estimator).__name__
        raise AttributeError(f"This needs gputrees' own trees, but the members are {member}.")

    def read_training(self, X: Any, y: Any, sample_weight: Any, start: Start) -> TrainingSet:
        if not isinstance(start.model, ForeignModel | None):
            raise ValueError("warm_start cannot mix gputrees' trees with other estimators.")
        table = self.read(start.model, X)
        target = read_target(self.owner, y, sample_weight, len(table), self.backend, start.model)
        return TrainingSet(table, target, start)

    def gathered(self, values: Any) -> Any:
        return to_host(values)

    def digest(self, table: HostTable) -> str:
        n_rows = min(max(_DIGEST_CELLS // len(table.schema), 64), len(table))
        few = take(table.X, np.linspace(0, len(table) - 1, n_rows).astype(np.int64))
        return joblib.hash(few if as_frame(few) is None else repr(nw.from_native(few).rows()))

    def recipe(
        self, data: TrainingSet, rows: RowSampler, columns: ColumnSampler
    ) -> tuple[RowSampler, ColumnSampler]:
        return rows, columns

    def train(
        self, recipe: tuple[RowSampler, ColumnSampler], data: TrainingSet, members: range
    ) -> ForeignModel:
        (rows, columns), earlier, y = recipe, data.start.model, _member_target(data)
        fitted = list(earlier.estimators) if isinstance(earlier, ForeignModel) else []
        features = columns.after(earlier, data.seed, members)
        model = ForeignModel(**data.outputs, member_features=features, estimators=fitted)
        jobs = (
            delayed(_fit_bagged)(self.estimator, key, rows, data.table.X, model.features_of(n), y)
            for n, key in zip(members, tree_keys(data.seed, members)[:, None], strict=True)
        )
        finished = Parallel(n_jobs=self.owner.n_jobs, return_as="generator")(jobs)
        fitted.extend(progress_bar(self.owner, len(members), finished))
        return model

    def learner(self, data: TrainingSet, sample_size: int) -> "ForeignLearner":
        return ForeignLearner(self.estimator, data)

    def boosted(self, learner: Any, data: TrainingSet, members: list[Any]) -> ForeignModel:
        return ForeignModel(**data.outputs, estimators=members)

    def read(self, model: ForeignModel | None, X: Any) -> HostTable:
        """A frame with its columns in their order at fit, or a matrix. No model: it is the fit."""
        frame, names = as_frame(X), list((model and model.schema.names) or ())
        owner, keys = type(self.owner).__name__, None
        checks: dict[str, Any] = {"skip_check_array": True}
        if frame is None:
            X = to_host(X)
            checks = {"accept_sparse": ("csr", "csc"), "dtype": None, "allow_nd": True}
            checks["ensure_all_finite"] = False
        elif names and set(names) <= set(frame.columns):
            X = nw.to_native(frame.select(names))
        else:
            keys = tuple(map(str, frame.columns))
            if model and (positions := matching_positions(model.schema, None, keys, owner)):
                X, keys = take(X, columns=np.array(positions)), None
        X = validate_data(self.owner, X, reset=model is None, **checks)
        if model is None:
            return HostTable(X, _schema_seen_by(self.owner, keys))
        warn_of_moved_labels(model.schema, keys, owner)
        return HostTable(X, model.schema)

    def answer(self, question: Callable[..., Any], model: ForeignModel, X: Any) -> Any:
        return question(self, model, self.read(model, X))

    def scores(self, model: ForeignModel, table: HostTable, finish: Callable[..., Any]) -> Any:
        return finish(model, combining.final_scores(model, self.member_answers(model, table)))

    def member_answers(self, model: ForeignModel, table: HostTable) -> Iterator[np.ndarray]:
        classes = model.classes[0] if model.classes else None
        for number, member in enumerate(model.estimators):
            X = take(table.X, columns=model.features_of(number))
            yield _answers(member, X, classes, hard=model.counts_votes)

    def out_of_bag_sums(
        self, model: ForeignModel, training: Training, table: HostTable
    ) -> tuple[Any, Any]:
        total, n_judges = 0.0, np.zeros(len(table), np.int64)
        masks = training.masks(self.backend, range(model.n_members), weightless=True)
        for answers, is_out in zip(self.member_answers(model, table), masks, strict=True):
            total, n_judges = total + answers * is_out[:, None], n_judges + is_out
        return total, n_judges

    def importances(self, model: ForeignModel) -> np.ndarray:
        importances = [member.feature_importances_ for member in model.estimators]
        return np.average(importances, axis=0, weights=model.says)


class ForeignLearner:
    """`builder.learners.Learner`, for any estimator."""

    def __init__(self, estimator: Any, data: TrainingSet) -> None:
        self.backend, self.seed = select_backend("numpy"), data.seed
        self.truth = data.target.encoded[:, 0]
        self._classes = data.target.classes[0] if data.target.classes else None
        self.n_classes = 0 if self._classes is None else len(self._classes)
        self._estimator, self._X, self._y = estimator, data.table.X, _member_target(data)

    def fit_weighted(self, number: int, weights: np.ndarray) -> Any:
        key, shares = member_key(self, number), weights / TOTAL_WEIGHT
        return _fit_clone(self._estimator, key, self._X, self._y, sample_weight=shares)

    def fit_sample(self, number: int, counts: np.ndarray) -> Any:
        return _fit_to_copies(self._estimator, member_key(self, number), self._X, self._y, counts)

    def predict(self, member: Any, *, hard: bool = False) -> np.ndarray:
        answers = _answers(member, self._X, self._classes, hard=hard)
        return answers[np.arange(len(answers)), self.truth if self.n_classes else 0]


def take(X: Any, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> Any:
    """Some rows and columns of a frame or a matrix; None means all. Columns may repeat."""
    frame = as_frame(X)
    if frame is None:
        X = X if rows is None else X[rows]
        return X if columns is None else X[:, columns]
    frame = frame if rows is None else frame[rows]
    if columns is None:
        return frame.to_native()
    if len(set(columns)) < len(columns):  # a frame cannot hold a column twice
        return frame.to_numpy()[:, columns]
    return nw.to_native(frame[:, columns.tolist()])


def _schema_seen_by(estimator: Any, keys: tuple[str, ...] | None) -> Schema:
    """The columns that `validate_data` has recorded. `keys` are a frame's labels, as text."""
    names = tuple(getattr(estimator, "feature_names_in_", ())) or None
    columns = (Column(),) * estimator.n_features_in_
    return Schema(columns, names, is_float32=False, keys=None if names else keys)


def _member_target(data: TrainingSet) -> np.ndarray:
    """What members are fitted to: the user's labels, so that their `class_weight` applies."""
    encoded, classes = data.target.encoded, data.target.classes
    if classes:
        return classes[0][encoded[:, 0]]
    return encoded if data.target.n_outputs > 1 else encoded[:, 0]


def _fit_bagged(
    estimator: Any, key: np.ndarray, rows: RowSampler, X: Any, columns: Any, y: np.ndarray
) -> Any:
    """As in scikit-learn, a member that takes weights gets its counts as weights."""
    X, counts = take(X, columns=columns), rows.counts(select_backend("numpy"), key)[0]
    if has_fit_parameter(estimator, "sample_weight"):
        return _fit_clone(estimator, key, X, y, sample_weight=counts)
    return _fit_to_copies(estimator, key, X, y, counts)


def _fit_to_copies(
    estimator: Any, key: np.ndarray, X: Any, y: np.ndarray, counts: np.ndarray
) -> Any:
    rows = np.repeat(np.arange(len(counts)), counts)
    return _fit_clone(estimator, key, take(X, rows), y[rows])


def _fit_clone(estimator: Any, key: np.ndarray, X: Any, y: np.ndarray, **weights: Any) -> Any:
    """A fitted clone, whose every `random_state` comes from the member's key."""
    member = clone(estimator)
    names = sorted(name for name in member.get_params() if name.split("__")[-1] == "random_state")
    seeds = np.random.SeedSequence(key.item()).generate_state(len(names)) >> 1
    member.set_params(**dict(zip(names, seeds.tolist(), strict=True)))
    member.fit(X, y, **weights)
    return member


def _answers(member: Any, X: Any, classes: np.ndarray | None, *, hard: bool) -> np.ndarray:
    """(rows, classes or outputs). A classifier without probabilities gives its vote."""
    if classes is None:
        values = np.asarray(member.predict(X), dtype=np.float64)
        return values.reshape(len(values), -1)
    if hard or not hasattr(member, "predict_proba"):
        return (np.asarray(member.predict(X))[:, None] == classes).astype(np.float64)
    known = member.predict_proba(X)
    answers = np.zeros((len(known), len(classes)))  # the member's sample may have lacked a class
    answers[:, np.searchsorted(classes, member.classes_)] = known
    return answers
