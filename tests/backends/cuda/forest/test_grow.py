"""The `cuda` backend grows the reference's trees, bit for bit, by every path."""

from dataclasses import replace

import numpy as np
import pytest

from gputrees.arrays import on_device, spans
from gputrees.backends.cuda import stage_times
from gputrees.backends.cuda.tuning import Tuning
from gputrees.model.forest import CATEGORICAL, concatenate, has_flag, thresholds_of
from tests.backends import SMALL_SIZES, cuda_backend
from tests.cuda_cases import REFERENCE, assert_same_forest, make_case, some_trees

HUGE_KERNELS = {"count_chunks", "choose_splits", "partition_chunks", "queue_children"}
SPILLED_KERNELS = HUGE_KERNELS - {"count_chunks"} | {"count_chunks_spilled", "split_nodes"}
NEVER = 10**6

# Sizes that send a fit of a few hundred rows down one path, with the kernels that show it.
PATHS = {
    "all": (SMALL_SIZES, HUGE_KERNELS | {"split_nodes", "grow_subtrees"}),
    "full-warps": (replace(SMALL_SIZES, tiny_rows=32, small_rows=40), {"grow_subtrees"}),
    "blocks": (replace(SMALL_SIZES, tiny_rows=1, large_rows=(NEVER, NEVER)), {"split_nodes"}),
    "huge": (
        replace(SMALL_SIZES, tiny_rows=2, small_rows=3, medium_rows=4, large_rows=(6, 6)),
        HUGE_KERNELS,
    ),
    "spilled": (replace(SMALL_SIZES, spill_bytes=0), SPILLED_KERNELS),
}

TASKS = {
    "two-classes": {},
    "seven-classes": {"classes": (7,)},
    "three-outputs": {"classes": (3, 2, 5)},
    "one-value": {"n_values": 1},
    "two-values": {"n_values": 2},
}

RULES = {
    "plain": {},
    "every-feature": {"max_features": 6},
    "logarithmic": {"logarithmic": True},
    "real-weights": {"weights": "real", "min_leaf_weight": 0.0001},
    "missing": {"missing": 0.3},
    "categories": {"columns": "categories", "missing": 0.15},
    "random-cuts": {"random_cuts": True, "columns": "categories", "missing": 0.15, "max_bins": 65},
    "stand-ins": {"columns": "sparse", "n_features": 14, "max_features": 1},
    "ties": {"columns": "tied", "weights": "ones", "n_allowed": 9, "max_features": 7},
    "leaf-limits": {"min_leaf_rows": 3, "min_split_rows": 7, "max_bins": 16, "missing": 0.1},
    "monotonic": {"monotonic": True, "missing": 0.1},
}


def check(case, tuning=SMALL_SIZES):
    """Compare the backends, and return the forest and the stages that ran."""
    with cuda_backend(tuning) as cuda, stage_times() as stages:
        found = case.grow(cuda)
    expected = case.grow(REFERENCE)
    assert on_device(found.splits)
    assert_same_forest(found, expected)
    return expected, set(stages)


@pytest.mark.parametrize("params", RULES)
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("path", PATHS)
def test_every_path_grows_the_reference_trees(path, task, params):
    tuning, kernels = PATHS[path]
    case = make_case(n_rows=160, n_trees=2, **TASKS[task], **RULES[params])
    forest, stages = check(case, tuning)
    assert len(forest.splits) > 6
    assert kernels <= stages
    assert ("subtract_siblings" in stages) == (params == "every-feature" and path != "blocks")


@pytest.mark.parametrize("seed", range(60))
def test_random_combinations_of_params(seed):
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    n_features = pick(1, 2, 5, 9, 40)
    case = make_case(
        seed,
        **pick(*TASKS.values()),
        n_rows=pick(90, 200, 400),
        n_features=n_features,
        n_trees=pick(1, 2),
        weights=pick("bootstrap", "ones", "real"),
        max_bins=pick(65, 256, 1000),
        columns=pick("real", "tied", "sparse", "categories"),
        missing=pick(0.0, 0.1, 0.9),
        monotonic=pick(False, False, True),
        logarithmic=pick(False, True),
        max_features=pick(1, (n_features + 1) // 2, n_features),
        max_depth=pick(3, 7, 100),
        min_leaf_rows=pick(1, 1, 4),
        min_leaf_weight=pick(0.0, 0.0, 0.02),
        random_cuts=pick(False, True),
    )
    check(case, pick(*PATHS.values())[0])


@pytest.mark.parametrize("n_rows", [1, 2, 31, 32, 33, 127, 128, 129, 256, 257, 511, 512, 513])
@pytest.mark.parametrize("task", ["two-classes", "one-value"])
def test_sizes_around_warps_and_blocks(task, n_rows):
    forest, _ = check(make_case(n_rows=n_rows, n_trees=2, weights="ones", **TASKS[task]), Tuning())
    assert len(forest.splits) >= n_rows // 8


@pytest.mark.parametrize("n_rows", [2048, 2049, 4096, 4097, 9000])
def test_the_sizes_that_users_get(n_rows):
    case = make_case(n_rows=n_rows, n_trees=1, weights="ones", max_features=6, max_depth=4)
    forest, stages = check(case, replace(Tuning(), large_rows=(4096, 4096)))
    assert len(forest.splits) > 10
    assert ("subtract_siblings" in stages) == (n_rows > 4096)


@pytest.mark.parametrize("logarithmic", [False, True])
def test_a_thousand_classes_in_tiny_nodes(logarithmic):
    case = make_case(n_rows=40, n_trees=4, classes=(1000,), logarithmic=logarithmic)
    forest, stages = check(case, PATHS["full-warps"][0])
    assert len(forest.splits) > 80
    assert "grow_subtrees" in stages


@pytest.mark.parametrize("logarithmic", [False, True])
def test_a_thousand_classes_in_global_memory(logarithmic):
    case = make_case(n_rows=1200, n_trees=1, classes=(1000,), max_bins=32, logarithmic=logarithmic)
    case = replace(
        case, params=case.params._replace(max_depth=6, min_leaf_rows=15, min_split_rows=30)
    )
    forest, stages = check(case, replace(SMALL_SIZES, large_rows=(720, 720), tiny_rows=32))
    assert len(forest.splits) > 5
    assert stages >= SPILLED_KERNELS


@pytest.mark.parametrize("weights", ["bootstrap", "real"])
@pytest.mark.parametrize("task", TASKS)
def test_two_byte_cells(task, weights):
    case = make_case(n_rows=600, n_trees=1, max_bins=500, weights=weights, **TASKS[task])
    assert case.data.cells.dtype == np.uint16
    assert len(check(case)[0].splits) > 50


@pytest.mark.parametrize("path", ["full-warps", "blocks", "huge"])
def test_drawing_more_features_than_a_warp_has_lanes(path):
    case = make_case(n_rows=70, n_trees=1, n_features=90, max_features=75, max_bins=8)
    assert len(check(case, PATHS[path][0])[0].splits) > 3


def test_a_tree_is_the_same_in_any_batch():
    case = make_case(n_trees=7, n_rows=130)
    with cuda_backend(SMALL_SIZES) as cuda:
        for size in (1, 3, 7):
            batches = [some_trees(case.batch, run) for run in spans(7, size)]
            parts = [replace(case, batch=batch).grow(cuda) for batch in batches]
            assert_same_forest(concatenate(parts), case.grow(REFERENCE))


@pytest.mark.parametrize("path", PATHS)
def test_limits_on_depth_and_gain(path):
    case = make_case()
    limits = [{}, {"max_depth": 5}, {"min_gain": 0.01}, {"max_depth": 1}, {"min_gain": 9.0}]
    cases = [replace(case, params=case.params._replace(**limit)) for limit in limits]
    full, shallow, strict, stumps, none = (len(check(c, PATHS[path][0])[0].splits) for c in cases)
    assert full > max(shallow, strict)
    assert min(shallow, strict) > stumps == 3
    assert none == 0


@pytest.mark.parametrize("path", PATHS)
def test_subsets_and_cuts_between_missing_and_present_are_reached(path):
    case = make_case(columns="categories", missing=0.4)
    splits = check(case, PATHS[path][0])[0].splits
    is_subset = has_flag(splits, CATEGORICAL)
    assert is_subset.any()
    assert np.isinf(thresholds_of(splits)[~is_subset]).any()


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("obstacle", ["one class", "identical rows"])
def test_a_root_that_cannot_split_is_a_leaf(path, obstacle):
    case = make_case()
    (case.targets.labels if obstacle == "one class" else case.data.cells)[:] = 1
    assert len(check(case, PATHS[path][0])[0].splits) == 0


def test_counts_that_nearly_fill_32_bits():
    case = make_case(n_rows=200, weights="ones", classes=(3,))
    weights = np.full_like(case.batch.weights, (2**31 - 1) // 200)
    forest, _ = check(replace(case, batch=replace(case.batch, weights=weights)))
    assert forest.leaf_weights.dtype == np.int32
    assert len(forest.splits) > 50
