"""Which rows and columns each member of an ensemble sees. A sample depends only on its key."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from gputrees.arithmetic.hashing import COLUMN_SAMPLE, tree_keys
from gputrees.arithmetic.sampling import draw_distinct_rows, draw_rows
from gputrees.arrays import Array, on_device, spans
from gputrees.backends.protocol import Backend
from gputrees.callers import caller_level
from gputrees.data.fixed_point import Weights
from gputrees.data.pairwise import pairwise_sum
from gputrees.data.table import MAX_ROWS
from gputrees.data.targets import DrawLimits
from gputrees.model.record import Record

_COLUMNS_PER_PASS = 2**16  # members × columns: bounds the temporary arrays of drawing them
_COUNT_MARGIN = 64  # a count passes twice its mean plus this with a chance under e⁻⁶⁴


@dataclass(frozen=True)
class RowSampler:
    """Rows drawn in proportion to their weights or, with no `n_draws`, taken with them."""

    weights: Weights
    n_draws: int | None = None
    replace: bool = True

    @property
    def n_rows(self) -> int:
        """How many rows there are to draw from."""
        return self.weights.n_rows

    @property
    def weight_unit(self) -> float:
        """The real weight of one unit of `counts`."""
        return self.weights.unit if self.n_draws is None else 1.0

    def kept(self, persist: Callable[[Array], Array]) -> "RowSampler":
        """The same sampler for a model to hold on to, with `persist` applied to device weights."""
        if not on_device(self.weights.multiples):
            return self
        weights = dataclasses.replace(self.weights, multiples=persist(self.weights.multiples))
        return dataclasses.replace(self, weights=weights)

    def limits(self) -> DrawLimits | None:
        """Bounds on the counts of any sample, or None if rows are not drawn."""
        if self.n_draws is None:
            return None
        if self.weights.multiples is None:
            most = math.ceil(2 * (self.n_draws / self.n_rows)) + _COUNT_MARGIN
            return DrawLimits(self.n_draws, most if self.replace else 1)
        multiples = self.weights.multiples[:, None]
        if not self.replace:
            return DrawLimits(self.n_draws, (multiples > 0).astype(np.int64))
        expected = multiples * (self.n_draws / float(multiples.sum(dtype=np.int64)))
        return DrawLimits(self.n_draws, np.ceil(2 * expected).astype(np.int64) + _COUNT_MARGIN)

    def indices(self, backend: Backend, keys: np.ndarray) -> Array:
        """int64 (keys, draws): the rows of each sample, in the order drawn."""
        xp, weights = backend.xp, self._uneven_weights(backend)
        if self.n_draws is None:
            return xp.tile(xp.arange(self.n_rows), (len(keys), 1))
        if not self.replace:
            return draw_distinct_rows(xp, keys, self.n_rows, self.n_draws, weights)
        return draw_rows(xp, keys, self.n_rows, self.n_draws, cumulative_weights(weights))

    def counts(self, backend: Backend, keys: np.ndarray) -> Array:
        """(keys, rows): each row's weight in each sample; just (1, rows) if none are drawn."""
        if self.n_draws is None and self.weights.multiples is None:
            return backend.xp.broadcast_to(backend.xp.ones(1, np.int32), (1, self.n_rows))
        if self.n_draws is None:
            return backend.asarray(self.weights.multiples)[None]
        if self.replace:
            cumulative = cumulative_weights(self._uneven_weights(backend))
            return backend.draw_counts(keys, self.n_rows, self.n_draws, cumulative)
        counts = backend.xp.zeros((len(keys), self.n_rows), np.int32)
        for member, key in enumerate(keys[:, None]):
            counts[member, self.indices(backend, key)[0]] = 1
        return counts

    def _uneven_weights(self, backend: Backend) -> Array | None:
        multiples = self.weights.uneven
        return None if multiples is None else backend.asarray(multiples)


@dataclass(frozen=True)
class ColumnSampler:
    """The columns that a member may use: `n_draws` of them or, with None, all."""

    n_columns: int
    n_draws: int | None = None
    replace: bool = False

    @property
    def size(self) -> int:
        """How many columns a member gets."""
        return self.n_draws or self.n_columns

    def indices(self, keys: np.ndarray) -> np.ndarray:
        """int32 (keys, size), on the host, each row ascending."""
        if self.n_draws is None:
            every_column = np.arange(self.n_columns, dtype=np.int32)
            return np.broadcast_to(every_column, (len(keys), self.n_columns))
        sample = draw_rows if self.replace else draw_distinct_rows
        drawn = np.empty((len(keys), self.n_draws), np.int32)
        for run in spans(len(keys), _COLUMNS_PER_PASS // max(self.n_columns, self.n_draws)):
            drawn[run] = sample(np, keys[run], self.n_columns, self.n_draws, None, COLUMN_SAMPLE)
        drawn.sort()
        return drawn

    def after(self, earlier: Record | None, seed: int, members: range) -> list[np.ndarray] | None:
        """A model's `member_features`, once the numbered members join the `earlier` ones."""
        listed = earlier and earlier.member_features
        if self.n_draws is None and listed is None:
            return None
        listed = listed or [np.arange(self.n_columns, dtype=np.int32)] * members.start
        return [*listed, *self.indices(tree_keys(seed, members))]


def cumulative_weights(weights: Array | None) -> Array | None:
    """The int64 running sum that weighted draws search."""
    return None if weights is None else weights.cumsum(dtype=np.int64)


def feature_count(wanted: Any, n_features: int) -> int:
    """How many of `n_features` a `max_features` parameter asks for."""
    if isinstance(wanted, str):
        wanted = int(math.sqrt(n_features) if wanted == "sqrt" else math.log2(n_features))
    elif not isinstance(wanted, Integral):
        wanted = int(n_features * (1 if wanted is None else wanted))
    return min(max(int(wanted), 1), n_features)


def column_sampler(max_features: Any, n_features: int, *, replace: bool = False) -> ColumnSampler:
    """How members that each get `max_features` of the columns draw them."""
    if isinstance(max_features, Integral) and int(max_features) > n_features:
        raise ValueError(
            f"max_features is {max_features}, but X has {n_features} features: "
            "max_features must be <= n_features."
        )
    size = feature_count(max_features, n_features)
    return ColumnSampler(n_features, size if replace or size < n_features else None, replace)


def draw_count(max_samples: Any, n_rows: int, weights: Array | None) -> int:
    """How many rows a `max_samples` parameter asks for. A fraction is of the total weight."""
    n_draws = n_rows if max_samples is None else max_samples
    if not isinstance(n_draws, Integral):
        total = n_rows if weights is None else pairwise_sum(weights)
        n_draws = max(int(max_samples * total), 1)
        if n_draws < max(10, n_rows ** (1 / 3)):
            warnings.warn(
                f"Using the fractional value {max_samples=} when the total sum of sample weights "
                f"is {total} results in a low number ({n_draws}) of bootstrap samples. We "
                "recommend passing `max_samples` as an integer.",
                UserWarning,
                stacklevel=caller_level(),
            )
    if int(n_draws) > MAX_ROWS:
        raise ValueError(f"max_samples asks for {n_draws:,} draws; the limit is {MAX_ROWS:,}.")
    return int(n_draws)
