"""The emulator catches the mistakes that it is trusted to catch."""

import numpy as np
import pytest

from gputrees.arrays import in_kind, on_device, to_host
from gputrees.backends.cuda.arguments import Int64, Struct
from gputrees.backends.cuda.device import Device, Kernels
from gputrees.backends.cuda.driver import Driver
from tests.emulator.card import CARD
from tests.emulator.cupy import CUPY
from tests.emulator.errors import KernelError

FAULTY = """
#define KERNEL extern "C" __global__
extern __shared__ __align__(16) unsigned char shared_bytes[];

struct Pair {
  int count;
  long long offset;
};

KERNEL void take_pair(Pair pair, int* out) { out[0] = pair.count; }
KERNEL void write_at(int* out, int index) { out[index] = 1; }
KERNEL void write_shared(int* out, int index) { shared_bytes[index] = 1; }
KERNEL void square(int* out, int value) { out[0] = value * value; }

KERNEL void misalign(int* out, int index) {
  *reinterpret_cast<long long*>(out + index) = 1;
}

KERNEL void skip_barrier(int* out, int limit) {
  if (threadIdx.x < limit) __syncthreads();
}

KERNEL void read_neighbour(int* out, int with_barrier) {
  __shared__ int values[64];
  values[threadIdx.x] = 1;
  if (with_barrier) __syncthreads();
  out[threadIdx.x] = values[threadIdx.x ^ 1];
}
"""


@pytest.fixture(scope="module")
def device():
    return Device(Driver(CUPY))


@pytest.fixture
def launch(device):
    """Runs a faulty kernel on a block of 64 threads, and returns what it wrote."""

    def run(name, *arguments, dtype=np.int32, first=()):
        out = CUPY.zeros(64, dtype)
        Kernels(device, FAULTY, ()).launch(name, 1, *first, out, *arguments, threads=64)
        return to_host(out)

    return run


@pytest.mark.parametrize(
    ("kernel", "harmless", "harmful", "message"),
    [
        ("write_at", 63, 64, "illegal memory access"),
        ("square", 2**15, 2**16, "overflow"),
        ("misalign", 2, 1, "misaligned"),
        ("skip_barrier", 64, 32, "deadlock"),
        ("skip_barrier", 0, 5, "deadlock"),
    ],
)
def test_faults_end_a_launch_and_the_next_one_works(launch, kernel, harmless, harmful, message):
    with pytest.raises(KernelError, match=message):
        launch(kernel, harmful)
    launch(kernel, harmless)


def test_a_write_past_dynamic_shared_memory_is_caught(launch):
    with pytest.raises(KernelError, match="shared memory"):
        launch("write_shared", 0)


def test_a_missing_barrier_reads_poison(launch):
    assert (launch("read_neighbour", True) == 1).all()
    assert set(launch("read_neighbour", False).view(np.uint32)) == {1, 0xA5A5A5A5}


def test_arguments_must_match_the_signature(launch):
    assert launch("take_pair", first=[Struct(count=7, offset=Int64(0))])[0] == 7
    for wrong in (Struct(count=7, offset=0), Struct(size=7, offset=Int64(0))):
        with pytest.raises(KernelError, match="parameter 0"):
            launch("take_pair", first=[wrong])
    with pytest.raises(KernelError, match="parameter 1"):
        launch("write_at", Int64(0))
    with pytest.raises(KernelError, match="parameter 0"):
        launch("write_at", 0, dtype=np.int64)
    with pytest.raises(KernelError, match="1 arguments"):
        launch("write_at")
    with pytest.raises(OverflowError):
        launch("write_at", 2**31)
    with pytest.raises(TypeError, match="C order"):
        launch("write_at", CUPY.zeros(4)[::2])


def test_a_struct_must_come_as_plain_bytes():
    kernel = CUPY.RawModule(code=FAULTY).get_function("take_pair")
    record = Struct(count=7, offset=Int64(0)).record.reshape(1)
    with pytest.raises(KernelError, match="slow"):
        kernel((1,), (32,), (record, CUPY.zeros(1, np.int32)))


def test_an_atomic_maximum_of_float64_rounds_to_float32():
    greatest = CUPY.zeros(3)
    CUPY.maximum.at(greatest, CUPY.arange(3), CUPY.asarray([0.1, 1e40, 1e-40]))
    assert greatest.tolist() == [float(np.float32(0.1)), np.inf, 0.0]


def test_pinned_memory_is_busy_until_its_copy_is_awaited(device):
    driver, array = device.driver, CUPY.zeros(8, np.uint8)
    pinned = driver.pinned(8)
    copied = driver.start_copy_out(array, pinned)
    assert pinned.all()
    copied.synchronize()
    assert not pinned.any()

    copied = driver.start_copy_in(pinned, array, 0)
    pinned[0] = 1
    with pytest.raises(KernelError, match="reused"):
        copied.synchronize()


def test_another_streams_copy_must_wait_and_be_awaited(device):
    driver, pinned = device.driver, device.driver.pinned(8)
    array = CUPY.zeros(8, np.uint8)
    earlier_work = driver.record()
    with driver.beside_the_kernels():
        with pytest.raises(KernelError, match="Another stream"):
            driver.start_copy_in(pinned, array, 0)
        driver.follow(earlier_work)
        copied = driver.start_copy_in(pinned, array, 0)

    with pytest.raises(KernelError, match="Another stream"):
        array.all()
    driver.follow(copied)
    assert array.all()


def test_arrays_are_used_only_on_their_own_device():
    with CUPY.cuda.Device(1):
        array = CUPY.arange(3)
    with pytest.raises(ValueError, match="GPU 1"):
        array.sum()
    assert (array[1:].device.id, int(CUPY.asarray(array).sum())) == (1, 3)


def test_float32_subnormals_are_moved_but_read_as_zero():
    array = CUPY.asarray(np.float32([1e-44, 1.0]))
    assert np.concatenate([array[::-1].copy(), array]).tolist()[1] > 0
    assert array.astype(np.float64).tolist() == (array * 1).tolist() == [0, 1]
    assert (array > 0).tolist() == [False, True]


def test_a_sort_takes_workspace():
    array = CUPY.zeros(1000)
    with CARD.capped(4000), pytest.raises(MemoryError, match="bad_alloc"):
        array.sort()


def test_a_small_array_ties_up_the_block_that_it_was_split_from():
    with CARD.pooling() as pool:
        CUPY.zeros(2**20, np.uint8)
        small = CUPY.zeros(512, np.uint8)
        pool.free_all_blocks()
        assert (pool.used_bytes(), pool.total_bytes()) == (small.nbytes, 2**20)


@pytest.mark.parametrize(
    "mistake",
    [
        np.asarray,
        lambda array: array + np.ones(3),
        lambda array: np.ones(3) * array,
        lambda array: np.concatenate([array, np.ones(3)]),
        lambda array: np.insert(array, 0, 1),
        lambda array: CUPY.where(np.ones(3, bool), array, 0),
        lambda array: array.__setitem__(slice(None), np.ones(3)),
        lambda array: np.ones(3)[array.astype(int)],
    ],
)
def test_host_and_device_arrays_do_not_mix(mistake):
    with pytest.raises((TypeError, IndexError)):
        mistake(CUPY.zeros(3))


def test_results_stay_on_the_device_until_they_are_asked_for():
    array, before = CUPY.arange(4), CARD.waits
    total = np.where(np.float64(1) < array, np.uint8(2) * array, 0).sum()
    assert on_device(total)
    assert on_device(in_kind(total, array))
    assert CARD.waits == before
    assert int(total) == 10
    assert CARD.waits == before + 1


def test_copies_launches_and_waits_are_counted(device, launch):
    with CARD.counting() as traffic:
        array = device.asarray(np.arange(10))
        to_host((array.reshape(2, 5).T + 1)[:2])
        launch("write_at", 0)
    assert (traffic.bytes_in, traffic.bytes_out) == (80, 32 + 256)
    assert (traffic.kernels, traffic.launches, traffic.waits) == ({"write_at": 1}, 2, 2)
