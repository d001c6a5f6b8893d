"""Ensembles of wholly random trees, which need no target."""

import math
import warnings
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import OutlierMixin, TransformerMixin

from gputrees.builder.dataset import LocalDataset
from gputrees.builder.forest.isolation import normality, outlier_offset, train_isolation_forest
from gputrees.builder.forest.train import with_random_target
from gputrees.builder.sampling import RowSampler, column_sampler
from gputrees.checks import expect
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.labels import Target, read_weights
from gputrees.estimators.exploring import check_input_features
from gputrees.estimators.fitting import Start
from gputrees.estimators.forest import TreeEnsemble
from gputrees.estimators.independent import Independent, OnSampledColumns
from gputrees.estimators.parameters import FLAG, OPTIONS, count, real, words
from gputrees.estimators.tree import DecisionTree, ExtraTreeRegressor
from gputrees.explain.leaves import one_hot_leaves
from gputrees.glossary import documented
from gputrees.loading import loadable

_USUAL_SAMPLE = 256  # rows for each isolation tree, as its authors advise
_ISOLATION_BINS = 4096  # outliers lie where rows are rare, and there a bin is wide
_USUAL_OFFSET = -0.5


def _with_noise(estimator: Independent, X: Any, sample_weight: Any, start: Start) -> LocalDataset:
    """The arguments of `fit`, checked and encoded, with noise in place of `y`."""
    backend = estimator._resources().select()
    table = estimator._reader(start.schema).table(X, backend.asarray)
    weights = read_weights(sample_weight, len(table), backend.asarray)
    return with_random_target(table, weights, start.training.seed, estimator._resources())


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class IsolationForest(OutlierMixin, OnSampledColumns):
    """An outlier detector: a row is unusual if random cuts part it from the others quickly.

    Rare categories, new categories and gaps in a column that seldom had any are unusual too.
    The model's own output, which its exports give, is the anomaly score of Liu, Ting and Zhou
    (2008): minus `score_samples`. Its SHAP values add up to a row's mean depth in the trees.
    """

    n_estimators: int = 100
    max_samples: int | float | str = "auto"
    contamination: float | str = "auto"
    max_features: int | float = 1.0
    bootstrap: bool = False
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0
    warm_start: bool = False
    categorical_features: Any = None
    backend: str | None = "auto"
    memory_limit: float | None = None

    _options = {  # noqa: RUF012
        "contamination": (words("auto"), real("(0, 0.5]")),
        "max_features": OPTIONS["max_features"][:2],
        "max_samples": (words("auto"), count(1), real("(0, 1]", or_int=False)),
    }

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow each tree on a small sample of `X`. `y` is ignored."""
        with self._fitting(X) as start:
            dataset = _with_noise(self, X, sample_weight, start)
            rows, self.estimator_ = self._row_sampler(dataset.target), self._template()
            self.estimator_.max_depth = math.ceil(math.log2(max(self.max_samples_, 2)))
            columns = column_sampler(self.max_features, len(dataset.schema))
            grow = partial(self._train, start=start, rows=rows, columns=columns)
            model = train_isolation_forest(dataset, rows, start.n_rounds, grow)
            self._store_members(model, dataset, start, rows)
            self.offset_ = _USUAL_OFFSET
            if self.contamination != "auto":
                self.offset_ = outlier_offset(dataset, model, float(self.contamination))
        return self

    def score_samples(self, X: Any) -> Any:
        """Minus each row's anomaly score, so the lower, the more unusual."""
        return self._ask(normality, X)

    def decision_function(self, X: Any) -> Any:
        """`score_samples` less `offset_`. It is negative for outliers."""
        return self._ask(lambda *read: normality(*read) - self.offset_, X)

    def predict(self, X: Any) -> Any:
        """1 for each usual row, and −1 for each outlier."""
        return self._ask(lambda *read: np.where(normality(*read) < self.offset_, -1, 1), X)

    def _row_sampler(self, target: Target) -> RowSampler:
        """It also sets `max_samples_`."""
        wanted, n_rows = self.max_samples, len(target)
        if isinstance(wanted, Integral) and int(wanted) > n_rows:
            warnings.warn(
                f"max_samples ({wanted}) is greater than the total number of samples ({n_rows}). "
                "max_samples will be set to n_samples for estimation.",
                UserWarning,
                stacklevel=3,
            )
        elif not isinstance(wanted, Integral):
            wanted = _USUAL_SAMPLE if wanted == "auto" else float(wanted) * n_rows
        weights = fixed_weights(target.sample_weight, n_rows)
        most = n_rows if self.bootstrap else weights.n_counted
        self.max_samples_ = min(max(int(wanted), 1), most)
        return RowSampler(weights, self.max_samples_, self.bootstrap)

    def _template(self) -> DecisionTree:
        return self._tree_like(ExtraTreeRegressor, max_features=1, max_bins=_ISOLATION_BINS)

    def _check_loaded(self) -> None:
        super()._check_loaded()
        expect(math.isfinite(self.offset_), "offset_ is wrong")


@documented
@loadable
@dataclass(repr=False, eq=False)
class RandomTreesEmbedding(TransformerMixin, TreeEnsemble):
    """A sparse code for each row: a column for every leaf of some random trees, one where it lands.

    Rows that are alike share most of their leaves, so a linear model can learn curves from it.
    """

    n_estimators: int = 100
    _: KW_ONLY
    max_depth: int | None = 5
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    sparse_output: bool = True
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0
    warm_start: bool = False
    categorical_features: Any = None
    max_bins: int = 256
    backend: str | None = "auto"
    memory_limit: float | None = None

    # scikit-learn's class has these two, although they are not parameters.
    criterion = "squared_error"
    max_features = 1

    _tree_kind = ExtraTreeRegressor
    _options = {"sparse_output": (FLAG,)}  # noqa: RUF012

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the trees on all of `X`. `y` is ignored."""
        with self._fitting(X) as start:
            self._choose_estimator()
            dataset = _with_noise(self, X, sample_weight, start)
            rows = RowSampler(fixed_weights(dataset.target.sample_weight, dataset.n_rows))
            self._store_members(self._train(dataset, start, rows), dataset, start, rows)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """`fit`, and then `transform` of the same rows."""
        return self.fit(X, y, sample_weight).transform(X)

    def transform(self, X: Any) -> sparse.csr_matrix | np.ndarray:
        """float64 (rows, leaves of all trees), on the host: one where a row is in the leaf."""
        coded = self._ask(one_hot_leaves, X)
        return coded if self.sparse_output else coded.toarray()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A name for each leaf, with the numbers of its tree and of its node."""
        model = self._fitted_model()
        check_input_features(self, input_features)
        tree = np.repeat(np.arange(len(self)), np.diff(model.trees.grown.leaf_offsets))
        leaves = zip(tree, model.trees.leaf_node_numbers(), strict=True)
        return np.array([f"randomtreesembedding_{tree}_{node}" for tree, node in leaves], object)

    def _template(self) -> DecisionTree:
        return self._tree_like(ExtraTreeRegressor, max_features=1)
