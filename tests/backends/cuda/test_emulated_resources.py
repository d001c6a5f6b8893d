"""Memory, waiting and wide indices, which the emulator can count and a real card cannot."""

import gc
import itertools
import threading
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import gputrees as gt
from gputrees import RandomForestClassifier
from gputrees.arithmetic.hashing import tree_keys
from gputrees.arithmetic.sampling import draw_rows
from gputrees.arrays import to_host
from gputrees.backends import device_of
from gputrees.backends.cuda import binning
from gputrees.backends.cuda.arguments import Struct
from gputrees.backends.cuda.backend import CudaBackend
from gputrees.backends.cuda.device import Device, Kernels
from gputrees.backends.cuda.driver import Driver
from gputrees.backends.cuda.forest import grow
from gputrees.backends.cuda.forest.plan import ForestPlan
from gputrees.backends.cuda.tuning import Tuning
from gputrees.data.bins import BinnedRows, join_bins, make_bins
from gputrees.model.layout import Layout
from tests.backends import ON_REAL_GPU, SMALL_SIZES, cuda_backend
from tests.cuda_cases import REFERENCE, assert_same_forest, make_case
from tests.emulator.card import CARD
from tests.emulator.card import Device as EmulatedDevice
from tests.emulator.cupy import CUPY
from tests.emulator.errors import OutOfMemoryError
from tests.support import name_of, noisy, seeded

pytestmark = pytest.mark.skipif(ON_REAL_GPU, reason="reads the emulator's counters")

GIB = 2**30


@pytest.fixture
def cuda():
    gc.collect()
    with cuda_backend() as backend:
        yield backend


@pytest.fixture
def roomy_cuda(cuda):
    with CARD.capped(1024 * GIB):
        yield cuda


def depth_of(forest):
    """The depth of the deepest leaf."""

    def below(first, n_splits):
        if not n_splits:
            return 0
        left = forest.splits[first, 3]
        return 1 + max(below(first + 1, left), below(first + 1 + left, n_splits - 1 - left))

    return max(map(below, forest.split_offsets, np.diff(forest.split_offsets)))


def test_the_host_waits_once_a_level(cuda):
    case = make_case(n_rows=500, n_trees=8, max_depth=6, max_bins=32)
    arguments, before = case.arguments(cuda), CARD.waits
    forest = cuda.grow(*arguments)
    waits = CARD.waits - before
    assert depth_of(forest.placed(to_host)) == 6
    # Between the levels; and for the trees' rows, the roots' queues and the trees' sizes.
    assert waits == 5 + 3


def test_predicting_device_rows_waits_for_no_block(cuda):
    case = make_case(n_rows=100)
    forest = RandomForestClassifier(2, backend="cuda").fit(case.values, case.targets.labels[:, 0])
    rows = cuda.asarray(case.values)
    forest.predict_proba(rows[:1])  # what the model keeps is awaited once
    before = CARD.waits
    with mock.patch.object(CudaBackend, "block_bytes", rows.nbytes // 5):
        forest.predict_proba(rows)
    assert CARD.waits == before


def test_the_next_block_is_sent_while_one_is_in_use(cuda):
    driver, blocks = cuda.device.driver, [np.full((1000, 2), 1.0), np.full((1000, 2), 2.0)]
    second_is_sent, start_copy_in = threading.Event(), driver.start_copy_in

    def watched(pinned, *place):
        assert CARD.stream is not CARD.default_stream
        if pinned.view(float)[0] == 2:
            second_is_sent.set()
        return start_copy_in(pinned, *place)

    with mock.patch.object(driver, "start_copy_in", watched):
        stream = cuda.stream(blocks)
        assert float(next(stream).sum()) == 2000
        assert second_is_sent.wait(60)
        assert float(next(stream).sum()) == 4000


def test_an_abandoned_stream_leaves_nothing_behind(cuda):
    before = CARD.used_bytes, threading.active_count()
    stream = cuda.stream(np.ones((5, 4000, 2)))
    next(stream)
    del stream
    assert (CARD.used_bytes, threading.active_count()) == before


@pytest.mark.parametrize(("n_taken", "n_waits"), [(1, 1), (2, 0)])
def test_a_closed_stream_waits_only_for_a_copy_in_flight(cuda, n_taken, n_waits):
    driver, stream = cuda.device.driver, cuda.stream(np.ones((2, 4000, 2)))
    with mock.patch.object(driver, "await_copies", wraps=driver.await_copies) as wait:
        blocks = [next(stream) for _ in range(n_taken)]
        stream.close()
    assert wait.call_count == n_waits
    assert float(blocks[-1].sum()) == 8000


def test_a_kept_error_does_not_keep_the_stream(cuda, monkeypatch):
    X = np.random.default_rng(0).random((4000, 48), np.float32)
    monkeypatch.setattr("gputrees.builder.binning.find_bounds", lambda *_: 1 / 0)
    forest = RandomForestClassifier(1, backend="cuda", max_depth=2, memory_limit=900_000)
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError) as caught:
        forest.fit(X, X[:, 1] > 0.5)
    assert caught.value.__traceback__ is not None
    assert not [each for each in set(threading.enumerate()) - before if not each.daemon]


def test_worker_threads_never_switch_back_to_the_first_gpu(cuda):
    switched = set()

    def leave(*_):
        switched.add(threading.current_thread())

    with mock.patch.object(EmulatedDevice, "__exit__", leave):
        for block in cuda.stream(np.ones((2, 4000, 2))):
            to_host(block)
    assert switched == {threading.current_thread()}


def test_a_block_that_does_not_fit_is_explained(cuda):
    before = CARD.used_bytes
    with (
        CARD.capped(100_000),
        pytest.raises(MemoryError, match=r"GPU.*memory_limit"),
        device_of(None),
    ):
        next(cuda.stream(np.ones((5, 4000, 2))))
    assert CARD.used_bytes == before


def test_a_large_answer_comes_back_through_pinned_memory(cuda):
    array = cuda.asarray(np.arange(50_000))
    with mock.patch.object(CUPY.ndarray, "get", side_effect=AssertionError("not pinned")):
        np.testing.assert_array_equal(to_host(array), np.arange(50_000))


def test_boosting_waits_no_more_for_more_rounds(cuda):
    waits = []
    for n_rounds in (2, 20):
        case = make_case(n_trees=n_rounds, weights="real", max_depth=1, max_features=6, max_bins=32)
        arguments, before = case.arguments(cuda), CARD.waits
        cuda.boost_stumps(*arguments, 1.0)
        waits.append(CARD.waits - before)
    assert waits[0] == waits[1]


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "ones"},
        {"weights": "real", "classes": (40,)},
        {"weights": "ones", "n_values": 2, "max_features": 6},
        {"weights": "ones", "n_values": 1, "max_features": 6, "max_depth": 3},
    ],
)
@pytest.mark.parametrize("tuning", [SMALL_SIZES, replace(Tuning(), large_rows=(4096, 4096))])
def test_the_workspace_bounds_the_peak(tuning, options):
    n_rows = 600 if tuning is SMALL_SIZES else 4200
    case = make_case(n_rows=n_rows, n_trees=2, max_bins=16, **options)
    gc.collect()
    with cuda_backend(tuning) as cuda:
        arguments = case.arguments(cuda)
        workspace = cuda.workspace(
            case.data.binned_shape._replace(n_rows=n_rows), case.targets, case.params
        )
        CARD.peak_bytes = before = CARD.used_bytes
        cuda.grow(*arguments)
    estimate = workspace.fixed_bytes + 2 * workspace.bytes_per_tree
    assert estimate / 4 < CARD.peak_bytes - before <= estimate


def test_the_workspace_bounds_boosting_on_wide_rows(cuda):
    case = make_case(n_features=100, classes=(9,), weights="real", max_depth=1, max_features=100)
    arguments = case.arguments(cuda)
    workspace = cuda.workspace(case.data.binned_shape, case.targets, case.params)
    CARD.peak_bytes = before = CARD.used_bytes
    cuda.boost_stumps(*arguments, 1.0)
    assert CARD.peak_bytes - before <= workspace.fixed_bytes + workspace.bytes_per_tree


@pytest.mark.parametrize(("n_rows", "budget"), [(10**7, 4 * GIB), (10**8, 74 * GIB)])
@pytest.mark.parametrize("task", [{}, {"n_values": 1, "max_features": 28}])
def test_deep_trees_on_many_rows_fit_a_budget(task, n_rows, budget):
    case = make_case(n_rows=300, n_features=28, max_depth=16, **task)
    cuda = CudaBackend(Device(Driver(CUPY)))
    workspace = cuda.workspace(
        case.data.binned_shape._replace(n_rows=n_rows), case.targets, case.params
    )
    cells_targets_and_weights = n_rows * (28 + 16 + 8)
    assert cells_targets_and_weights + workspace.fixed_bytes + 2 * workspace.bytes_per_tree < budget


def test_running_out_of_memory_is_explained_and_leaves_nothing_behind(cuda):
    case = make_case(n_rows=2000, max_depth=2)
    arguments, before = case.arguments(cuda), CARD.used_bytes
    explained = pytest.raises(MemoryError, match=r"GPU.*memory_limit")
    with CARD.capped(100_000), explained as caught, device_of(None):
        cuda.grow(*arguments)
    assert caught.value.__traceback__ is not None  # still held, as by a notebook
    assert CARD.used_bytes == before
    assert_same_forest(cuda.grow(*arguments), case.grow(REFERENCE))


def failures_of(job):
    """What `job` raises when the first allocation fails, when the fifth does, and so on."""
    allocate = CARD.pool.malloc
    for doomed in itertools.count(step=4):
        numbers = itertools.count()

        def malloc(n_bytes, doomed=doomed, numbers=numbers):
            if next(numbers) == doomed:
                raise OutOfMemoryError("Out of memory allocating")
            return allocate(n_bytes)

        try:
            with mock.patch.object(CARD.pool, "malloc", malloc):
                job()
        except MemoryError as error:
            yield error
        if next(numbers) <= doomed:
            return


@pytest.mark.parametrize(
    "model",
    [
        gt.HistGradientBoostingClassifier(max_iter=1, max_depth=1, early_stopping=True),
        gt.HistGradientBoostingRegressor("absolute_error", max_iter=1, max_depth=1),
        gt.RandomForestClassifier(1, max_depth=1, class_weight="balanced_subsample"),
        gt.AdaBoostRegressor(n_estimators=1),
    ],
    ids=name_of,
)
def test_running_out_of_memory_at_any_stage_is_explained(cuda, model):
    X, y = map(cuda.asarray, noisy(40, features=2))
    model = seeded(model, backend="cuda")
    errors = list(failures_of(lambda: (model.fit(X, y).predict(X), model.feature_importances_)))
    assert len(errors) > 12
    assert [error for error in errors if "memory_limit" not in str(error)] == []


@pytest.mark.parametrize(
    "question",
    [
        lambda model, X: model.fingerprint(),
        lambda model, X: model.expected_value_,
        lambda model, X: model.predict_interval(X),
        lambda model, X: model.shap_values(X),
    ],
)
def test_running_out_of_memory_after_the_fit_is_explained(cuda, question):
    X, y = noisy(40, classes=0)
    model = gt.RandomForestRegressor(2, max_depth=2, keep_targets=True, backend="cuda").fit(X, y)
    with CARD.capped(0), pytest.raises(MemoryError, match=r"GPU.*memory_limit"):
        question(model, X)


@pytest.mark.parametrize("draw", [gt.bootstrap_counts, gt.bootstrap_indices])
def test_running_out_of_memory_for_a_bootstrap_is_explained(cuda, draw):
    with CARD.capped(0), pytest.raises(MemoryError, match="The GPU ran out of memory"):
        draw(1000, backend="cuda")


def test_a_fit_plans_its_batches_within_what_is_free(cuda):
    case = make_case(n_rows=400)
    X, y = case.values, case.targets.labels[:, 0]
    forest = RandomForestClassifier(24, max_depth=3, max_bins=16, random_state=0)
    before = CARD.launches["init_roots"]
    with CARD.capped(500_000):
        assert cuda.free_bytes() == 500_000
        found = forest.set_params(backend="cuda").fit(X, y).fingerprint()
    assert CARD.launches["init_roots"] - before > 1
    assert found == forest.set_params(backend="numpy").fit(X, y).fingerprint()


def test_an_interrupt_between_levels_leaves_the_backend_usable(cuda):
    case = make_case()
    interrupt = mock.patch(
        "gputrees.backends.cuda.forest.grow.start_download", side_effect=KeyboardInterrupt
    )
    with interrupt, pytest.raises(KeyboardInterrupt):
        case.grow(cuda)
    assert_same_forest(case.grow(cuda), case.grow(REFERENCE))


def test_a_new_shape_of_data_compiles_nothing(cuda):
    make_case(n_rows=20, classes=(3,)).grow(cuda)
    with mock.patch.object(Kernels, "__init__", side_effect=AssertionError("compiled")):
        forest = make_case(n_rows=300, n_features=11, classes=(9, 2), max_features=4).grow(cuda)
    assert len(forest.splits) > 100


@pytest.mark.parametrize("task", [{}, {"classes": (10,)}, {"n_values": 1}])
def test_launch_shapes_for_a_large_card(task):
    hopper = {
        "MultiProcessorCount": 132,
        "MaxGridDimX": 2**31 - 1,
        "MaxSharedMemoryPerMultiprocessor": 228 * 2**10,
        "MaxSharedMemoryPerBlockOptin": 227 * 2**10,
    }
    case = make_case(n_rows=7000, n_trees=1, n_features=28, max_features=28, max_depth=3, **task)
    with mock.patch.dict(CARD.attributes, hopper):
        forest = case.grow(CudaBackend(Device(Driver(CUPY))))
    assert len(forest.splits) == 7
    assert_same_forest(forest, case.grow(REFERENCE))


def test_a_histogram_too_large_to_index_is_refused(cuda):
    case = make_case()
    bins = replace(case.data.bins, counts=np.full(6, 2**16, np.int32))
    with pytest.raises(MemoryError, match="max_bins"):
        ForestPlan(cuda.device, bins, replace(case.targets, n_classes=(40_000,)), case.params, 4)


# The arrays below are many gigabytes of zeros, of which only a few pages are ever touched. The
# emulator also traps any signed overflow.


def test_cells_past_2_to_the_32(roomy_cuda):
    cuda = roomy_cuda
    case = make_case(n_rows=150, n_trees=1, max_bins=8, weights="ones")
    n_rows, n_features, bins = 2**17 + 200, 2**15, case.data.bins
    wide = join_bins([bins, make_bins(*np.zeros((2, n_features - 6, 1)), [0] * (n_features - 6))])
    cells = cuda.xp.zeros((n_rows, n_features), np.uint8)
    cells[-150:, :6] = cuda.asarray(case.data.cells)
    assert (n_rows - 150) * n_features > 2**32

    def padded(array):
        return cuda.asarray(np.pad(array, ((n_rows - 150, 0), (0, 0))))

    batch = replace(case.batch, weights=padded(case.batch.weights.T).T)
    forest = cuda.grow(BinnedRows(cells, wide), case.targets.placed(padded), batch, case.params)
    assert_same_forest(forest, case.grow(REFERENCE))


def test_raw_values_past_2_to_the_32(roomy_cuda):
    cuda = roomy_cuda
    case = make_case(n_rows=40, max_bins=8)
    values = case.values.astype(np.float32)
    block = cuda.xp.zeros((40, 2**27), np.float32)[:, :6]
    cells = cuda.xp.zeros((40, 2**27), np.uint8)[:, :6]
    block[...] = cuda.asarray(values)
    expected = np.empty((40, 6), np.uint8)
    REFERENCE.bin(values, case.data.bins, expected)
    binning.bin_block(cuda.device, block, case.data.bins, cells)
    np.testing.assert_array_equal(to_host(cells), expected)
    every = np.arange(6), np.tile(np.arange(40), (6, 1))
    np.testing.assert_array_equal(cuda.sort(block).values_at(*every), np.sort(values.T))


def test_predicted_rows_past_2_to_the_32(roomy_cuda):
    cuda = roomy_cuda
    case = make_case(n_rows=40)
    forest, values = case.grow(REFERENCE), case.values.astype(np.float32)
    rows = cuda.xp.zeros((40, 2**27), np.float32)
    rows[:, :6] = cuda.asarray(values)
    leaves = cuda.apply(Layout(forest.placed(cuda.asarray)), rows)
    np.testing.assert_array_equal(to_host(leaves), REFERENCE.apply(Layout(forest), values))


def test_drawn_counts_past_2_to_the_32(roomy_cuda):
    cuda = roomy_cuda
    keys, n_rows = tree_keys(0, range(5)), 2**30
    counts = cuda.draw_counts(keys, n_rows, 3, None)
    drawn = counts[np.arange(5)[:, None], draw_rows(np, keys, n_rows, 3)]
    assert to_host(drawn).tolist() == [[1, 1, 1]] * 5


def test_entry_positions_past_2_to_the_32(roomy_cuda):
    """Grows a batch as if billions of other trees' entries came before it."""
    cuda, skipped = roomy_cuda, 2**32 + 5
    case = make_case(n_values=1, max_features=6)
    grow_levels = grow._Levels.grow

    def grow_far_out(levels, keys):
        near, n_entries = levels._growth, len(levels._growth["ancestry"])
        names = [name for name in near.record.dtype.names if name != "gains"]
        far = {
            n: cuda.xp.zeros((skipped + n_entries, *near[n].shape[1:]), near[n].dtype)
            for n in names
        }
        far["even_entries"][skipped:] = near["even_entries"]
        levels._growth = Struct(**far, gains=near["gains"])
        levels._tree_starts = levels._tree_starts + skipped
        grow_levels(levels, keys)
        for name in names:
            near[name][...] = far[name][skipped:]

    with mock.patch.object(grow._Levels, "grow", grow_far_out):
        assert_same_forest(case.grow(cuda), case.grow(REFERENCE))
