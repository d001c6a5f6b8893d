"""The samples that the ensembles draw, for use on their own."""

from typing import Any

import numpy as np

from gputrees.arithmetic.hashing import tree_keys
from gputrees.arrays import in_kind
from gputrees.backends import device_of, select_backend
from gputrees.builder.sampling import RowSampler
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.labels import read_weights
from gputrees.data.table import MAX_ROWS
from gputrees.estimators.fitting import seed_from
from gputrees.estimators.parameters import NONE, OPTIONS, check_parameters, count

_OPTIONS = {
    "n_rows": (count(1, MAX_ROWS),),
    "n_samples": (count(1),),
    "n_draws": (count(1, MAX_ROWS), NONE),
    "random_state": OPTIONS["random_state"],
}


def bootstrap_indices(
    n_rows: int,
    n_samples: int = 1,
    n_draws: int | None = None,
    *,
    weights: Any = None,
    random_state: Any = None,
    backend: str = "auto",
) -> Any:
    """Draw `n_samples` samples of `n_draws` rows each (by default `n_rows`), with replacement.

    A row's chance is in proportion to its weight. Sample i is the one that member i of a forest
    or a bagging ensemble draws with the same `random_state`, on any backend.

    Returns
    -------
    int64 array of shape (n_samples, n_draws), on the device if `weights` is.
    """
    sampler, keys = _plan("bootstrap_indices", n_rows, n_samples, n_draws, weights, random_state)
    with device_of(None):
        return in_kind(sampler.indices(select_backend(backend), keys), weights)


def bootstrap_counts(
    n_rows: int,
    n_samples: int = 1,
    n_draws: int | None = None,
    *,
    weights: Any = None,
    random_state: Any = None,
    backend: str = "auto",
) -> Any:
    """How often each row appears in each sample of `bootstrap_indices`.

    Returns
    -------
    int32 array of shape (n_samples, n_rows), on the device if `weights` is.
    """
    sampler, keys = _plan("bootstrap_counts", n_rows, n_samples, n_draws, weights, random_state)
    with device_of(None):
        return in_kind(sampler.counts(select_backend(backend), keys), weights)


def _plan(
    caller: str, n_rows: int, n_samples: int, n_draws: int | None, weights: Any, random_state: Any
) -> tuple[RowSampler, np.ndarray]:
    arguments = dict(zip(_OPTIONS, (n_rows, n_samples, n_draws, random_state), strict=True))
    check_parameters(arguments, _OPTIONS, caller)
    multiples = fixed_weights(read_weights(weights, n_rows), n_rows)
    sampler = RowSampler(multiples, int(n_draws or n_rows))
    return sampler, tree_keys(seed_from(random_state), range(n_samples))
