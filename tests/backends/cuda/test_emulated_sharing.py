"""A card that is shared: with other processes, allocators, fits, streams and cards."""

import gc
import multiprocessing
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.utils.validation import has_fit_parameter

import gputrees as gt
from gputrees.arrays import as_float64, to_host
from gputrees.backends import device_of, select_backend
from gputrees.backends.cuda import binning
from gputrees.backends.cuda.forest import grow
from tests.backends import ON_REAL_GPU, cuda_backend
from tests.emulator.card import CARD
from tests.emulator.cupy import CUPY
from tests.emulator.memory import Pool
from tests.support import BOOSTERS, CLASSIFIERS, REGRESSORS, answers, name_of, noisy, seeded

pytestmark = pytest.mark.skipif(ON_REAL_GPU, reason="sets up the emulator's memory")

MIB = 2**20
X, Y = noisy(300, classes=2)


@pytest.fixture
def cuda():
    gc.collect()
    with cuda_backend() as backend:
        yield backend


def forest(n_trees=3, backend="cuda"):
    return gt.RandomForestClassifier(
        n_trees, max_depth=3, max_bins=16, random_state=0, backend=backend
    )


def in_forked_child(job):
    """What a job returns there, or the error that it raises."""

    def report():
        try:
            with warnings.catch_warnings(action="ignore"):
                sender.send(job())
        except Exception as error:
            sender.send(f"{type(error).__name__}: {error}")

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=report)
    child.start()
    sender.close()
    result = receiver.recv()
    child.join()
    return result


def test_a_forked_child_chooses_the_cpu(cuda):
    assert select_backend().name == "cuda"
    assert in_forked_child(lambda: select_backend().name) == "numba"
    assert "spawn" in in_forked_child(lambda: select_backend("cuda"))


def test_a_forked_child_predicts_only_from_trees_on_the_host(cuda):
    model = forest().fit(X, Y)
    expected = model.predict_proba(X)
    model.set_params(backend="numpy")
    refusal = in_forked_child(lambda: model.predict_proba(X))
    assert "spawn" in refusal
    assert "save the model" in refusal

    model.fingerprint()  # fetches the trees
    np.testing.assert_array_equal(in_forked_child(lambda: model.predict_proba(X)), expected)


def test_a_forked_child_is_told_why_it_cannot_read_a_models_weights(cuda):
    model = forest().fit(X, Y, 1.0 + Y)
    model.set_params(backend="numpy").fingerprint()
    assert "spawn" in in_forked_child(lambda: model.estimators_samples_)


def test_split_blocks_are_not_counted_as_free(cuda):
    with CARD.pooling(), CARD.capped(10 * MIB):
        CUPY.zeros(6 * MIB, np.uint8)
        assert cuda.free_bytes() == 10 * MIB
        CUPY.zeros(6 * MIB, np.uint8)
        held = CUPY.zeros(512, np.uint8)
        assert cuda.free_bytes() == 4 * MIB
        assert not held.any()


def test_free_memory_is_within_the_pools_limit(cuda):
    with CARD.pooling() as pool:
        pool.set_limit(3 * MIB)
        held = CUPY.zeros(MIB, np.uint8)
        assert cuda.free_bytes() == 3 * MIB - held.nbytes


def test_a_pool_with_plenty_of_room_keeps_its_blocks(cuda):
    with CARD.pooling() as pool:
        CUPY.zeros(MIB, np.uint8)
        cuda.free_bytes()
        assert pool.free_bytes() == MIB


def test_another_allocators_pool_is_found_without_growing_it(cuda):
    other = Pool(CARD.heap)
    other.malloc(cuda.free_bytes() - 4096)
    held = other.total_bytes()
    with mock.patch.object(CARD, "other_allocator", other.malloc):
        assert 0.75 * held < cuda.free_bytes() <= held
        found = forest().fit(X, Y).fingerprint()
    assert other.total_bytes() == held
    gc.collect()
    other.free_all_blocks()
    assert found == forest(backend="numpy").fit(X, Y).fingerprint()


def test_a_kept_array_is_outside_the_pool_and_is_copied_once(cuda):
    with CARD.pooling() as pool:
        kept = cuda.persist(np.arange(5))
        assert pool.used_bytes() == 0
        assert cuda.persist(kept) is kept
        with CARD.capped(0):  # the block that the pool has cached is all there is
            held = CUPY.arange(3)
            assert cuda.persist(held).tolist() == [0, 1, 2]


def test_fits_at_the_same_time_take_turns(cuda):
    expected = forest(12, "numpy").fit(X, Y).fingerprint()
    with CARD.capped(400_000), ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda _: forest(12).fit(X, Y).fingerprint(), range(4))
        assert set(found) == {expected}


def test_no_other_thread_plans_during_a_turn(cuda):
    with ThreadPoolExecutor(1) as other, cuda.device_lock():
        assert not other.submit(cuda.device.lock.acquire, blocking=False).result()


@pytest.mark.parametrize(
    ("stage", "room"), [((grow, "grow"), 150_000), ((binning, "sort"), 60_000)]
)
def test_a_fit_shrinks_its_work_when_memory_goes_elsewhere(cuda, stage, room):
    rows, labels = noisy(1500, features=8, classes=2)
    expected = forest(8, "numpy").fit(rows, labels).fingerprint()
    run, failures = getattr(*stage), []

    def squeezed(*arguments):
        with CARD.capped(room):
            failures.append(True)
            result = run(*arguments)
            failures.pop()
            return result

    with mock.patch.object(*stage, squeezed):
        assert forest(8).fit(rows, labels).fingerprint() == expected
    assert failures


def test_a_sort_without_room_for_its_workspace_is_explained(cuda):
    block = cuda.asarray(np.zeros((1000, 4), np.float32))
    explained = pytest.raises(MemoryError, match=r"GPU.*bad_alloc.*memory_limit")
    with CARD.capped(40_000), explained, device_of(block):
        cuda.sort(block)


@pytest.mark.parametrize(
    ("shape", "dtype", "limit"),
    [((90, 400), "f8", 600_000), ((3000, 30), "f4", 1_000_000), ((4000, 2), "f4", 950_000)],
)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.filterwarnings("ignore:With bootstrap=False")
def test_memory_limit_covers_the_workspace_of_sorts(cuda, shape, dtype, limit, weighted):
    rows = np.random.default_rng(0).random(shape).astype(dtype)
    tree = gt.DecisionTreeClassifier(max_depth=1, max_bins=4, memory_limit=limit)
    model = gt.BaggingClassifier(tree, 2, max_samples=80, bootstrap=False, backend="cuda")
    CARD.peak_bytes = before = CARD.used_bytes
    model.fit(rows, rows[:, 0] > 0.5, np.arange(len(rows)) % 50 if weighted else None)
    assert CARD.peak_bytes - before <= limit


def test_the_inputs_gpu_is_selected(cuda):
    with CUPY.cuda.Device(1):
        rows = CUPY.asarray(X)
    with device_of(rows):
        assert select_backend("cuda").place == ("cuda", 1)
    with device_of(X):
        assert select_backend("cuda").place == ("cuda", 0)


def fitted(estimator, backend, place=np.asarray):
    """A small fit with uneven weights, if it takes them."""
    given = [X[:60], Y[:60] if is_classifier(estimator) else X[:60, 0]]
    if has_fit_parameter(estimator, "sample_weight"):
        given.append(1.0 + np.arange(60) % 3)
    return seeded(estimator, backend=backend).fit(*map(place, given))


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS + BOOSTERS, ids=name_of)
def test_a_model_is_outside_the_pool_and_works_on_any_stream_and_gpu(cuda, estimator):
    reference = fitted(estimator, "numpy")
    expected = answers(reference, X[:9])
    with CARD.pooling() as pool:
        with CUPY.cuda.Device(1), CUPY.cuda.Stream(non_blocking=True):
            model = fitted(estimator, "cuda")
            answers(model, X[:9])
        gc.collect()
        assert pool.used_bytes() == 0

    np.testing.assert_array_equal(answers(model, X[:9]), expected)
    with CUPY.cuda.Device(1):
        rows = CUPY.asarray(X[:9])
    found = answers(model, rows)
    assert found.device.id == 1
    np.testing.assert_array_equal(to_host(found), expected)
    assert model.fingerprint() == reference.fingerprint()


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS + BOOSTERS, ids=name_of)
def test_a_model_is_complete_for_other_streams_once_fit_returns(cuda, estimator):
    with CUPY.cuda.Stream(non_blocking=True):
        model = fitted(estimator, "cuda")
    assert model.fingerprint() == fitted(estimator, "numpy").fingerprint()


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_other_work_follows_its_input_to_a_second_gpu(cuda):
    expected = forest(4, "numpy").set_params(oob_score=True).fit(X, Y, 1.0 + Y)
    with CUPY.cuda.Device(1):
        rows, labels, weights = map(CUPY.asarray, (X, Y, 1.0 + Y))
    model = forest(2).set_params(warm_start=True).fit(X, Y, 1.0 + Y)
    model.set_params(n_estimators=4, oob_score=True).fit(rows, labels, weights)
    assert model.oob_score_ == expected.oob_score_
    np.testing.assert_array_equal(model.feature_importances_, expected.feature_importances_)
    np.testing.assert_array_equal(model.estimators_samples_, expected.estimators_samples_)
    np.testing.assert_array_equal(to_host(model.apply(rows)), expected.apply(X))
    np.testing.assert_array_equal(to_host(model.predict(rows)), expected.predict(X))
    found = to_host(model.shap_values(rows[:3]))
    np.testing.assert_allclose(found, expected.shap_values(X[:3]), atol=1e-12)


@pytest.mark.parametrize("is_strided", [False, True])
def test_a_target_may_come_from_another_gpu_and_its_stream(cuda, is_strided):
    rows = CUPY.asarray(X)
    with CUPY.cuda.Device(1), CUPY.cuda.Stream(non_blocking=True):
        labels = CUPY.asarray(np.column_stack([Y, Y]))[:, 0] if is_strided else CUPY.asarray(Y)
        found = forest().fit(rows, labels).fingerprint()
    assert found == forest(backend="numpy").fit(X, Y).fingerprint()


@pytest.mark.parametrize("size", [3, 3000])
def test_a_copy_to_the_host_follows_the_stream_of_the_arrays_gpu(cuda, size):
    with CUPY.cuda.Device(1), CUPY.cuda.Stream(non_blocking=True):
        array = CUPY.arange(size)
        with CUPY.cuda.Device(0):
            np.testing.assert_array_equal(to_host(array), np.arange(size))


@pytest.mark.parametrize("options", [{}, {"categorical_features": [1]}])
def test_float32_subnormals_on_the_device_give_the_same_model(cuda, options):
    steps = np.arange(60)
    rows = np.column_stack([steps * 1e-44, steps % 3]).astype(np.float32)
    given = (
        rows,
        (steps >= 30) * np.float32(1e-42),
        np.float32(1e-43) * (1 + steps % 2).astype("f4"),
    )
    tree = gt.DecisionTreeRegressor(random_state=0, **options)
    expected = seeded(tree, backend="numpy").fit(*given)
    model = seeded(tree, backend="cuda").fit(*map(cuda.asarray, given))
    assert model.fingerprint() == expected.fingerprint()
    found = to_host(model.predict(cuda.asarray(rows)))
    np.testing.assert_array_equal(found, expected.predict(rows))


def test_float32_is_widened_exactly(cuda):
    values = np.float32([0.0, -0.0, 1e-45, -1e-40, 1.2e-38, 3.5, np.nan, -np.inf])
    assert to_host(as_float64(cuda.asarray(values))).tobytes() == values.astype(float).tobytes()
