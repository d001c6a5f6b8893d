"""A GPU as the stages see it: arrays, and kernels to launch on them."""

import functools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple

import numpy as np

from gputrees.arrays import Array, on_device, to_host, working_on
from gputrees.backends.cuda.allocation import outside_pool
from gputrees.backends.cuda.arguments import to_argument
from gputrees.backends.cuda.driver import Driver, Event
from gputrees.backends.cuda.sources import OPTIONS, source_of
from gputrees.backends.cuda.transfer import Uploader, download
from gputrees.backends.cuda.tuning import Tuning

#: A stage's name, and what gives its seconds once the device has finished it.
_Timing = tuple[str, Callable[[], float]]
_timings: ContextVar[list[_Timing] | None] = ContextVar("timings", default=None)
_THREADS_PER_MULTIPROCESSOR = 1024  # every card holds at least these


@contextmanager
def stage_times() -> Iterator[dict[str, float]]:
    """Time this thread's work on the GPU. On exit the dict holds each stage's total seconds.

    A stage is a kernel, "upload" or "sort". Events time them, so the host waits no more often.
    """
    seconds: dict[str, float] = {}
    timings: list[_Timing] = []
    token = _timings.set(timings)
    try:
        yield seconds
    finally:
        _timings.reset(token)
    for stage, measure in timings:
        seconds[stage] = seconds.get(stage, 0.0) + measure()


class Device:
    """One GPU, with its compiled kernels and its pinned buffers."""

    def __init__(self, driver: Driver, tuning: Tuning | None = None) -> None:
        self.driver, self.xp, self.properties = driver, driver.xp, driver.properties
        self.tuning = tuning or Tuning()
        #: Held by the fit that is planning with this GPU's free memory, or using it.
        self.lock = threading.RLock()
        self._uploader = Uploader(driver, self.tuning.piece_bytes)
        self._modules: dict[tuple[str, ...], Kernels] = {}
        self.serve_downloads()
        working_on.register(self.xp.ndarray, driver.gpu_of)

    def serve_downloads(self) -> None:
        """Make `to_host` fetch CuPy's arrays, from whichever GPU, through pinned buffers."""
        fetch = functools.partial(download, driver=self.driver, piece_bytes=self.tuning.piece_bytes)
        to_host.register(self.xp.ndarray, fetch)

    def kernels(self, module: str, defines: tuple[str, ...] = ()) -> "Kernels":
        """The kernels of `kernels/<module>.cu`, compiled on first use with these `-D` options."""
        key = (module, *defines)
        if key not in self._modules:
            self._modules[key] = Kernels(self, source_of(module), defines)
        return self._modules[key]

    def asarray(self, array: Array, n_threads: int = 1) -> Array:
        """A host array, or any library's device array, on this device."""
        if on_device(array):
            return self.driver.adopt(array)
        with self.stage("upload"):
            return self._uploader.upload(np.asarray(array), n_threads)

    def persist(self, array: Array, n_threads: int = 1) -> Array:
        """`asarray`, outside the pool, and complete for every stream."""
        kept = outside_pool(self.driver, self.asarray(array, n_threads))
        self.driver.record().synchronize()
        return kept

    def stream(self, blocks: Iterable[Array], n_threads: int) -> Generator[Array, None, None]:
        """Each block on this device. While the caller works on one, a thread sends the next."""
        arrivals: list[Callable[[], Array]] = []
        try:
            with ThreadPoolExecutor(1) as courier:
                for block in blocks:
                    arrivals.append(self._send(block, courier, n_threads))
                    if len(arrivals) > 1:
                        yield arrivals.pop(0)()
                while arrivals:
                    yield arrivals.pop()()
        except BaseException as error:
            # A caller that stops at the last block leaves no copy in flight.
            if arrivals or not isinstance(error, GeneratorExit):
                self.driver.await_copies()  # before the pool gets back the memory that they write
            raise

    def _send(self, block: Array, courier: Executor, n_threads: int) -> Callable[[], Array]:
        """Set a block on its way. Work that is queued after calling the result finds it there."""
        if on_device(block) or self._uploader.is_small(block):
            return functools.partial(self.asarray, block)
        driver = self.driver
        # The pool may hand out memory that queued kernels still use, so the copy follows those.
        room, vacated = self._uploader.room_for(block), driver.record()

        def deliver() -> Event:
            with driver.beside_the_kernels():
                driver.follow(vacated)
                with self.stage("upload"):
                    self._uploader.copy(block, room, n_threads)
                return driver.record()

        delivery = courier.submit(copy_context().run, deliver)

        def arrive() -> Array:
            driver.follow(delivery.result())
            return room

        return arrive

    def contiguous(self, array: Array, dtype: Any = None) -> Array:
        """An array as kernels take it: on this device, in C order."""
        if not on_device(array):
            array = np.asarray(array, dtype)
        return self.xp.ascontiguousarray(self.asarray(array), dtype)

    def records(self, count: int, record_bytes: int) -> Array:
        """Room for C++ structs, whose contents only kernels read."""
        return self.xp.empty((count, record_bytes), np.uint8)

    def resident_blocks(self, n_items: int | None = None) -> int:
        """The blocks that fill the device, without shared memory; or fewer, a thread an item."""
        threads = self.tuning.threads
        most = self.properties.multiprocessors * groups_of(_THREADS_PER_MULTIPROCESSOR, threads)
        return most if n_items is None else min(groups_of(n_items, threads), most)

    def sequence(self, launches: "list[Launch]") -> Callable[[], None]:
        """One call that queues some launches in order. The caller must keep them alive."""

        def queue() -> None:
            for launch in launches:
                launch()

        is_timed = _timings.get() is not None  # which takes events between the kernels
        return self.driver.capture(queue) if self.tuning.graphs and not is_timed else queue

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Count the work queued inside toward `stage_times`, if that is on."""
        timings = _timings.get()
        if timings is None:
            yield
            return
        start = self.driver.record(timed=True)
        yield
        end = self.driver.record(timed=True)
        timings.append((name, functools.partial(self.driver.seconds_between, start, end)))


class Launch(NamedTuple):
    """A kernel with its shape and its arguments. Call it to queue it."""

    device: Device
    name: str
    start: Callable[[], None]
    arguments: tuple[Any, ...]  # only to keep their arrays alive

    def __call__(self) -> None:
        with self.device.stage(self.name):
            self.start()


class Kernels:
    """A compiled module. `arguments.py` says how Python values reach its kernels.

    Every kernel strides over its work, so a grid may be smaller than was asked for.
    """

    def __init__(self, device: Device, source: str, defines: tuple[str, ...]) -> None:
        self.device = device
        self._find = functools.cache(device.driver.compile(source, OPTIONS + defines))

    def launch(
        self, name: str, blocks: int, *arguments: Any, threads: int = 0, shared_bytes: int = 0
    ) -> None:
        """Queue a kernel, unless there are no blocks. `threads` defaults to the usual block."""
        if blocks:
            self.prepare(name, blocks, *arguments, threads=threads, shared_bytes=shared_bytes)()

    def prepare(
        self, name: str, blocks: int, *arguments: Any, threads: int = 0, shared_bytes: int = 0
    ) -> "Launch":
        """A launch of at least one block, which is cheap to queue again and again."""
        device = self.device
        blocks = min(max(int(blocks), 1), device.properties.max_blocks)
        shape = (blocks,), (threads or device.tuning.threads,)
        passed = tuple(map(to_argument, arguments))
        start = functools.partial(self._find(name), *shape, passed, shared_mem=shared_bytes)
        return Launch(device, name, start, arguments)

    def spread(self, name: str, n_threads: int, *arguments: Any) -> None:
        """Queue a kernel with at least `n_threads` threads in all."""
        self.launch(name, groups_of(n_threads, self.device.tuning.threads), *arguments)


def groups_of(count: int, size: int) -> int:
    """How many groups of `size` it takes to hold `count` items."""
    return -(-count // size)
