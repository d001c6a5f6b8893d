"""No kernel has a race in shared memory, which would fail `ci/gpu` under racecheck."""

import functools

import numpy as np
import pytest

from gputrees.backends.cuda import device
from gputrees.backends.cuda.driver import Driver
from tests import backends, every_kernel
from tests.emulator.build import FIND_RACES
from tests.emulator.cupy import CUPY
from tests.emulator.errors import KernelError

pytestmark = pytest.mark.skipif(backends.ON_REAL_GPU, reason="needs the emulator's compiler")

MEETING = """
#define KERNEL extern "C" __global__

KERNEL void meet(int* out, int second, int reads, int barrier) {
  __shared__ int flag;
  if (threadIdx.x == 0) flag = 1;
  if (barrier == 1) __syncwarp();
  if (barrier == 2) __syncthreads();
  if (threadIdx.x == second && reads) out[0] = flag;
  if (threadIdx.x == second && !reads) flag = 1;
}
"""
NO_BARRIER, WARP_BARRIER, BLOCK_BARRIER = range(3)


@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize(
    ("second", "too_weak", "enough"),
    [(1, NO_BARRIER, WARP_BARRIER), (32, WARP_BARRIER, BLOCK_BARRIER)],
)
def test_the_emulator_finds_a_race(second, too_weak, enough, reads):
    kernels = device.Kernels(device.Device(Driver(CUPY)), MEETING, (FIND_RACES,))
    arguments = CUPY.zeros(1, np.int32), second, reads
    with pytest.raises(KernelError, match="race"):
        kernels.launch("meet", 1, *arguments, too_weak, threads=64)
    kernels.launch("meet", 2, *arguments, enough, threads=64)


def test_no_kernel_has_a_race(monkeypatch):
    monkeypatch.setattr(device, "OPTIONS", (*device.OPTIONS, FIND_RACES))
    monkeypatch.setattr(backends, "_device", functools.cache(backends._device.__wrapped__))
    assert "split_nodes" in every_kernel.launch_all()
