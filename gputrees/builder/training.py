"""What a fit keeps about its training rows. Predicting needs none of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gputrees.arithmetic.hashing import tree_keys
from gputrees.arrays import Array, spans, to_host
from gputrees.backends.protocol import Backend
from gputrees.builder.sampling import RowSampler
from gputrees.checks import check_finite, check_integers, expect
from gputrees.data.level_sums import N_FOLDS
from gputrees.data.ordering import NO_CODE, FoldCodes, orderable, with_fold_codes
from gputrees.data.table import Table
from gputrees.model.record import Model

_COUNTS_PER_BATCH = 2**22  # rows × members
_PRIME, _SCATTER = 2**31 - 1, 950_706_376

#: For quantiles: `explain.quantiles` describes the arrays.
KeptTargets = dict[str, np.ndarray]


class Lot(NamedTuple):
    """The members that one call of `fit` added, and how they drew their rows."""

    members: range
    rows: RowSampler


@dataclass(frozen=True)
class Training:
    """Samples are drawn again from their keys when they are needed, so none is stored."""

    #: With a member's number, it gives that member's key.
    seed: int
    #: Empty unless the members are independent.
    lots: tuple[Lot, ...] = ()
    #: Members before this one were fitted to other rows, so no row counts as out of their bag.
    first_scored: int = 0
    #: Tells the latest fit's rows from others. None in a model from before format version 2.
    digest: str | None = None
    #: The `target_checksum` of the latest fit, if it has out-of-bag tools. None before version 3.
    checksum: int | None = None
    kept: KeptTargets | None = None
    #: float64 (rows, outputs): the errors that `calibrate` measured, in units of the spread.
    calibration: np.ndarray | None = None
    #: What the latest fit's rows held in each column whose categories are in target order.
    fold_codes: FoldCodes = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A subclass that pickles its plain `vars` holds this record, perhaps by an older name."""
        if "first_judge" in state:
            state["first_scored"] = state.pop("first_judge")
        vars(self).update(state)

    @property
    def rows(self) -> RowSampler:
        """How the latest members drew their rows."""
        return self.lots[-1].rows

    def extended(
        self, members: range, rows: RowSampler, digest: str, *, is_same: bool
    ) -> "Training":
        """The record after a fit that adds `members`, to the same table as the last or another."""
        return replace(
            self,
            lots=(*self.lots, Lot(members, rows)) if members or not is_same else self.lots,
            first_scored=self.first_scored if is_same else members.start,
            digest=digest,
            calibration=None,
        )

    def as_trained(self, backend: Backend, table: Table) -> Table:
        """The training rows as the members saw them. Plain codes would leak each row's target."""
        if not self.fold_codes or len(table) != self.rows.n_rows:
            return table
        counted = to_host(self.rows.weights.counted)
        return with_fold_codes(table, self.fold_codes, self.seed, counted, backend.asarray)

    def samples(self, backend: Backend) -> Iterator[Array]:
        """The rows that each member drew, repeats included."""
        for members, rows in self.lots:
            for key in tree_keys(self.seed, members)[:, None]:
                yield rows.indices(backend, key)[0]

    def draws(self, backend: Backend, wanted: range | None = None) -> Iterator[tuple[range, Array]]:
        """Runs of the members that have out-of-bag rows, with their (members, rows) draw counts."""
        wanted = range(self.lots[-1].members.stop) if wanted is None else wanted
        for members, rows in self.lots:
            first = max(members.start, wanted.start, self.first_scored)
            scoring = range(first, min(members.stop, wanted.stop))
            for run in spans(len(scoring), _COUNTS_PER_BATCH // rows.n_rows):
                counts = rows.counts(backend, tree_keys(self.seed, scoring[run]))
                yield scoring[run], np.broadcast_to(counts, (len(scoring[run]), rows.n_rows))

    def masks(
        self, backend: Backend, wanted: range, *, weightless: bool = False
    ) -> Iterator[np.ndarray]:
        """For each wanted member, on the host: its out-of-bag rows.

        A row of weight zero is in no sample, and is no test either, unless `weightless` is set.
        """
        counted = None if weightless else to_host(self.rows.weights.counted)
        for _ in range(wanted.start, min(wanted.stop, self.first_scored)):
            yield np.zeros(self.rows.n_rows, bool)
        for _, counts in self.draws(backend, wanted):
            yield from to_host(counts == 0) & (True if counted is None else counted)

    def check(self, model: Model | None) -> None:
        """Raise a ValueError that names any part which does not suit the model."""
        expect(type(self.seed) is int and 0 <= self.seed < 2**64, "the seed is wrong")
        if model is None or not self.lots:
            return
        columns = model.schema.columns
        many = set(orderable(model.schema))
        ordered = {feature for feature in many if columns[feature].by_target}
        expect(ordered <= self.fold_codes.keys() <= many, "fold_codes does not match the columns")
        for feature, codes in self.fold_codes.items():
            size = len(columns[feature].levels)
            check_integers(codes, "fold_codes", (N_FOLDS, size), size - 1, least=NO_CODE)
        starts, stops = zip(*((each.start, each.stop) for each, _ in self.lots), strict=True)
        is_whole = (0, *stops) == (*starts, model.n_members) and list(stops) == sorted(stops)
        expect(is_whole, "lots does not match the members")
        is_start = type(self.first_scored) is int and self.first_scored in starts
        expect(is_start, "first_judge is wrong")  # its name in a file
        sizes = {rows.n_rows for members, rows in self.lots if members.stop > self.first_scored}
        expect(
            sizes <= {self.rows.n_rows},
            "n_rows differs among fits of the same rows",
        )
        if self.calibration is not None:
            check_finite(self.calibration, "calibration", (None, model.n_outputs))
        if self.kept is not None:
            _check_kept_targets(self.kept, model)


def target_checksum(backend: Backend, encoded: Array) -> int:
    """A number that tells these targets, in this order, from others. A cast to float32 keeps it."""
    with np.errstate(over="ignore"):
        bits = (encoded.astype(np.float32).ravel() + np.float32(0)).view(np.int32)  # −0 becomes 0
    factors = backend.xp.arange(1, len(bits) + 1, dtype=np.int64)
    factors = (factors * factors + _SCATTER) % _PRIME * factors % _PRIME
    return int((factors * bits % _PRIME).sum())


def _check_kept_targets(kept: KeptTargets, model: Model) -> None:
    n_rows = len(check_finite(kept["targets"], "targets", (None, model.n_outputs)))
    check_integers(kept["weights"], "weights", (n_rows,), np.iinfo(np.int64).max, least=1)
    members = check_integers(kept["members"], "members", (None,), n_rows - 1)
    n_leaves = len(model.trees.forest.leaf_rows)
    sizes = check_integers(kept["leaf_sizes"], "leaf_sizes", (n_leaves,), len(members), least=1)
    expect(sizes.sum() == len(members), "leaf_sizes does not add up to the members")
