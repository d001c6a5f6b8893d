"""Trees as compact arrays, and back. Kernels check no bounds, so every index is checked here."""

from functools import reduce
from typing import Any

import numpy as np

from gputrees.arithmetic.criteria import CRITERIA
from gputrees.arrays import spans
from gputrees.checks import check_array, check_finite, check_integers, expect
from gputrees.data.schema import Schema
from gputrees.data.table import MAX_ROWS
from gputrees.model.forest import (
    CATEGORICAL,
    FLAG_BITS,
    LEFT_SIZE_WORD,
    SPLIT_WORDS,
    TEST_WORD,
    Forest,
    categories_of,
    features_of,
    has_set,
    offsets_of,
    set_starts,
    with_own_sets,
)
from gputrees.model.sets import decode
from gputrees.model.task import Task
from gputrees.model.trees import Trees

_SPLITS_PER_PASS = 2**14  # few enough that a check's temporary arrays stay in the cache


def narrowed(counts: np.ndarray) -> np.ndarray:
    """Non-negative integers in the narrowest type that holds them all."""
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))


def weight_dtype(bits: Any) -> np.dtype:
    """The type that narrowed weights had, and that backends add them up in."""
    expect(bits in (32, 64), f"weights cannot have {bits!r} bits")
    return np.dtype(f"int{bits}")


def pack_trees(trees: Trees) -> dict[str, Any]:
    """Plain values and arrays. Most splits are near the leaves, so most counts are small."""
    forest, task = with_own_sets(trees.forest), trees.task
    return {
        "n_classes": list(task.n_classes),
        "n_outputs": task.n_outputs,
        "criterion": task.criterion,
        "monotonic": task.monotonic,
        "tree_sizes": narrowed(np.diff(forest.split_offsets)),
        "weight_units": forest.weight_units,
        "cuts": categories_of(forest.splits).copy(),
        "tests": narrowed(forest.splits[:, TEST_WORD]),
        "left_sizes": narrowed(forest.splits[:, LEFT_SIZE_WORD]),
        "sets": forest.sets,
        "leaf_rows": narrowed(forest.leaf_rows),
        "leaf_weights": narrowed(forest.leaf_weights),
        "weight_bits": 8 * forest.leaf_weights.itemsize,
        "leaf_moments": forest.leaf_moments,
    }


def unpack_trees(packed: dict[str, Any], schema: Schema) -> Trees:
    """The trees that `pack_trees` was given, over the columns of `schema`."""
    task = _unpack_task(packed, len(schema))
    cuts = check_array(packed["cuts"], "cuts", "u", (None,))
    sizes = check_integers(packed["tree_sizes"], "tree_sizes", (None,), len(cuts))
    offsets = offsets_of(sizes)
    expect(len(sizes) and offsets[-1] == len(cuts), "tree_sizes does not add up to the splits")
    units = check_finite(packed["weight_units"], "weight_units", sizes.shape, least=0.0)
    leaves = _unpack_leaves(packed, task, len(cuts) + len(sizes))
    splits = _unpack_splits(packed, cuts.astype(np.uint64, copy=False), offsets, schema)
    sets = _unpack_sets(packed.get("sets"), splits, schema)  # versions 1 and 2 have none
    return Trees(Forest(offsets, units.astype(np.float64), splits, *leaves, sets), task)


def _unpack_task(packed: dict[str, Any], n_features: int) -> Task:
    n_classes, n_outputs = tuple(packed["n_classes"]), packed["n_outputs"]
    are_counts = all(type(count) is int and count > 0 for count in (*n_classes, n_outputs))
    expect(are_counts and len(n_classes) in (0, n_outputs), "n_classes or n_outputs is wrong")
    monotonic = check_integers(packed["monotonic"], "monotonic", (n_features,), 1, least=-1)
    has_one_direction = n_outputs == 1 and sum(n_classes) <= 2
    expect(has_one_direction or not monotonic.any(), "monotonic does not suit the outputs")
    criterion = packed["criterion"]
    is_known = criterion in CRITERIA and CRITERIA[criterion].of_classes == bool(n_classes)
    expect(is_known, "criterion is unknown, or does not suit the outputs")
    return Task(n_classes, n_outputs, criterion, monotonic.astype(np.int8))


def _unpack_splits(
    packed: dict[str, Any], cuts: np.ndarray, offsets: np.ndarray, schema: Schema
) -> np.ndarray:
    tests = check_integers(packed["tests"], "tests", cuts.shape, (len(schema) << FLAG_BITS) - 1)
    is_subset = tests & CATEGORICAL != 0
    has_subsets = np.array([column.subset_levels > 0 for column in schema.columns])
    expect(
        has_subsets[tests[is_subset] >> FLAG_BITS].all(),
        "tests asks for the categories of a column that has none",
    )
    left_sizes = check_integers(packed["left_sizes"], "left_sizes", cuts.shape, len(cuts))
    n_trees = len(offsets) - 1
    for trees in spans(n_trees, _SPLITS_PER_PASS * n_trees // max(len(cuts), 1)):
        starts = offsets[trees.start : trees.stop + 1]
        are_trees = _subtrees_nest(left_sizes[starts[0] : starts[-1]], starts - starts[0])
        expect(are_trees, "left_sizes does not describe trees")

    splits = np.empty((len(cuts), SPLIT_WORDS), np.int32)
    categories_of(splits)[:] = cuts
    splits[:, TEST_WORD], splits[:, LEFT_SIZE_WORD] = tests, left_sizes
    return splits


def _unpack_sets(sets: Any, splits: np.ndarray, schema: Schema) -> np.ndarray | None:
    """The sets, if they follow one another in their splits' order and hold their columns' codes."""
    splits = splits[has_set(splits)]
    if sets is None:
        expect(not len(splits), "cuts has a threshold of NaN")
        return None
    sets = check_integers(sets, "sets", (None,), np.iinfo(np.uint32).max).astype(np.uint32)
    end = 0
    for start, feature in zip(set_starts(splits).tolist(), features_of(splits), strict=True):
        expect(start == end < len(sets), "cuts does not point to the start of a set")
        end = start + 1 + (int(sets[start]) >> 1)
        column, codes = schema.columns[feature], decode(sets, start)
        n_levels = len(column.categories or ()) + column.keeps_new
        expect(n_levels, "cuts asks for the categories of a column that has none")
        expect((np.diff(codes, append=n_levels) > 0).all(), "sets has a code that is out of place")
    expect(end == len(sets), "sets does not have the length that its headers claim")
    return sets


def _subtrees_nest(left_sizes: np.ndarray, offsets: np.ndarray) -> bool:
    """Whether every walk stays inside its tree, found in a few passes however deep the trees are.

    Read a split and its left subtree as a pair of brackets. The pairs nest exactly if none leaves
    more brackets open behind it than it found, and each tree must end with none open.
    """
    ends = np.arange(1, len(left_sizes) + 1)
    ends += left_sizes.astype(np.int64, copy=False)
    if ends.max(initial=0) > len(ends):
        return False
    n_open = 1 - np.bincount(ends, minlength=len(ends) + 1)
    n_open[0] = 0
    n_open.cumsum(out=n_open)
    return bool((n_open.take(ends) <= n_open[:-1]).all() and not n_open[offsets].any())


def _unpack_leaves(
    packed: dict[str, Any], task: Task, n_leaves: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows = check_integers(packed["leaf_rows"], "leaf_rows", (n_leaves,), MAX_ROWS, least=1)
    dtype, shape = weight_dtype(packed["weight_bits"]), (n_leaves, sum(task.n_classes) or 1)
    weights = check_integers(packed["leaf_weights"], "leaf_weights", shape, np.iinfo(dtype).max)
    of_first_output = weights.T[: (task.n_classes or (1,))[0]]
    expect(reduce(np.bitwise_or, of_first_output).all(), "leaf_weights has a leaf of no weight")

    shape = n_leaves, 0 if task.n_classes else task.n_outputs + 1
    moments = check_array(packed["leaf_moments"], "leaf_moments", "f", shape)
    check_finite(moments[:, :-1], "leaf_moments", (None, None))  # an impurity can overflow
    return (
        rows.astype(np.int32),
        weights.astype(dtype, order="C"),
        moments.astype(np.float64, order="C"),
    )
