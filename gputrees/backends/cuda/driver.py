"""One GPU's modules, streams, events and copies, through CuPy.

All work goes to CuPy's current stream, so copies, kernels and the pool's reuse of memory happen
in the order in which they were asked for. The one exception is `Driver.beside_the_kernels`.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from gputrees.arrays import Array, detached

FORK_ADVICE = (
    'Start processes with "spawn", as in multiprocessing.get_context("spawn"), or save the model '
    "and load it in the new process."
)

#: Marks a point in the stream; `synchronize()` waits until the device has reached it.
Event: TypeAlias = Any


@dataclass(frozen=True)
class Properties:
    """What launch shapes are derived from."""

    multiprocessors: int
    max_blocks: int
    shared_bytes_per_multiprocessor: int
    shared_bytes_per_block: int
    cache_bytes: int
    memory_bytes: int


class Driver:
    """The GPU that was current when this was made."""

    def __init__(self, cupy: ModuleType) -> None:
        self.xp, self._process = cupy, os.getpid()
        self._device = cupy.cuda.Device()
        self.number: int = self._device.id
        self._copy_stream = cupy.cuda.Stream(non_blocking=True)
        attributes = self._device.attributes
        self.properties = Properties(
            multiprocessors=attributes["MultiProcessorCount"],
            max_blocks=attributes["MaxGridDimX"],
            shared_bytes_per_multiprocessor=attributes["MaxSharedMemoryPerMultiprocessor"],
            shared_bytes_per_block=attributes["MaxSharedMemoryPerBlockOptin"],
            cache_bytes=attributes["L2CacheSize"],
            memory_bytes=self._device.mem_info[1],
        )

    def compile(self, source: str, options: Sequence[str]) -> Callable[[str], Any]:
        """Compile a module, or load it from CuPy's disk cache. The result finds a `RawKernel`."""
        module = self.xp.RawModule(code=source, options=tuple(options))
        module.compile()

        def find(name: str) -> Any:
            kernel = module.get_function(name)
            # A kernel gets more than 48 KiB of shared memory only if it asks.
            most = self.properties.shared_bytes_per_block - kernel.shared_size_bytes
            kernel.max_dynamic_shared_size_bytes = most
            return kernel

        return find

    def gpu_of(self, array: Array) -> Any:
        """The CuPy `Device` that holds an array. A forked process cannot use it."""
        if self._process != os.getpid():
            problem = "This model or array is on a GPU, which a forked process cannot use."
            raise RuntimeError(f"{problem} {FORK_ADVICE}")
        return array.device

    def unclaimed_bytes(self) -> int:
        """The device memory that no pool or process holds."""
        return self._device.mem_info[0]

    def adopt(self, array: Array) -> Array:
        """Any library's device array as CuPy's; a copy only if it is on another GPU."""
        if not isinstance(array, self.xp.ndarray):
            array = self.xp.from_dlpack(detached(array))
        if (holder := self.gpu_of(array)).id == self.xp.cuda.runtime.getDevice():
            return array
        # Between GPUs, CuPy copies only contiguous arrays, and neither stream waits for the other.
        with holder:
            whole = array if array.flags.c_contiguous or array.flags.f_contiguous else array.copy()
            self.record().synchronize()
        moved = self.xp.asarray(whole)
        self.record().synchronize()
        return moved

    def pinned(self, n_bytes: int) -> np.ndarray:
        """Host bytes that the device can copy to and from while the host runs on."""
        return np.frombuffer(self.xp.cuda.alloc_pinned_memory(n_bytes), np.uint8, n_bytes)

    def start_copy_in(self, pinned: np.ndarray, array: Array, byte_offset: int) -> Event:
        """Copy pinned bytes into a contiguous array. They must not change until the event."""
        (array.data + byte_offset).copy_from_host_async(pinned.ctypes.data, pinned.nbytes)
        return self.record()

    def start_copy_out(self, array: Array, pinned: np.ndarray) -> Event:
        """Copy a contiguous array to pinned bytes, which can be read after the event."""
        array.data.copy_to_host_async(pinned.ctypes.data, array.nbytes)
        return self.record()

    @contextmanager
    def beside_the_kernels(self) -> Iterator[None]:
        """Inside, a worker thread's copies go to a stream of their own."""
        # Not `with`: going back to GPU 0, where a new thread starts, would open a context there.
        self._device.use()
        with self._copy_stream:
            yield

    def capture(self, queue: Callable[[], None]) -> Callable[[], None]:
        """The launches that `queue` makes, as a graph. Calling it queues them all at once."""
        stream = self.xp.cuda.Stream(non_blocking=True)  # the default one cannot be captured
        with stream:
            stream.begin_capture()
            try:
                queue()
            finally:
                graph = stream.end_capture()
        return graph.launch

    def follow(self, event: Event) -> None:
        """Later work on the current stream waits for another stream's event. The host does not."""
        self.xp.cuda.get_current_stream().wait_event(event)

    def await_copies(self) -> None:
        """Wait for every copy that was started `beside_the_kernels`."""
        self._copy_stream.synchronize()

    def record(self, *, timed: bool = False) -> Event:
        """An event after all the work asked for so far."""
        event = self.xp.cuda.Event(disable_timing=not timed)
        event.record()
        return event

    def seconds_between(self, start: Event, end: Event) -> float:
        """The device's time from one timed event to another. It waits for the second."""
        end.synchronize()
        return self.xp.cuda.get_elapsed_time(start, end) / 1000
