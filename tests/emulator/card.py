"""The emulated GPU's state: its memory, its streams, and counts for tests to assert on."""

import ctypes
import math
import mmap
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import numpy as np

POISON = 0xA5
_ALIGNMENT = 16
_POOL_UNIT = 512  # CuPy rounds each allocation up to this
_NO_ACCESS = 0
_UNBACKED = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class OutOfMemoryError(MemoryError):
    """As `cupy.cuda.memory.OutOfMemoryError`."""


class KernelError(RuntimeError):
    """A launch that a GPU would refuse, hang on, or get wrong."""


@dataclass
class Traffic:
    """What some work asked of the card."""

    bytes_in: int = 0
    bytes_out: int = 0
    #: How often the host waited for the device.
    waits: int = 0
    #: How often each of our kernels ran.
    kernels: Counter[str] = field(default_factory=Counter)
    #: Array functions, each of which CuPy runs as at least one kernel of its own.
    array_calls: int = 0

    @property
    def launches(self) -> int:
        return self.kernels.total() + self.array_calls


class Device(nullcontext):
    """As `cupy.cuda.Device`, for the one card."""

    id = 0

    @property
    def attributes(self) -> dict[str, int]:
        return CARD.attributes

    @property
    def mem_info(self) -> tuple[int, int]:
        return CARD.memory_bytes - CARD.used_bytes, CARD.memory_bytes

    def use(self) -> None:
        """There is no other card to switch from."""


class Stream:
    """As `cupy.cuda.Stream`: operations in order, of which the host knows only those it awaited."""

    def __init__(self, *, non_blocking: bool = False) -> None:
        #: Counts the operations. It also seeds each launch's order of threads.
        self.clock = 0
        #: The time of the last operation that is known to have finished.
        self.reached = 0
        self._unfinished: list[tuple[int, Callable[[], None]]] = []
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        CARD.chosen.stream = self

    def __exit__(self, *exception: object) -> None:
        del CARD.chosen.stream

    def enqueue(self, finish: Callable[[], None] | None = None) -> int:
        """Add an operation, and return its time. `finish` runs once it is awaited."""
        with self._lock:
            self.clock += 1
            if finish:
                self._unfinished.append((self.clock, finish))
            return self.clock

    def synchronize(self, until: float = math.inf) -> None:
        """The host waits for the stream to reach a time."""
        with self._lock:
            CARD.waits += 1
            self.reached = max(self.reached, int(min(until, self.clock)))
            while self._unfinished and self._unfinished[0][0] <= until:
                self._unfinished.pop(0)[1]()


class Card:
    """Kernels run at once, but copies to and from pinned memory finish only when waited for."""

    def __init__(self) -> None:
        self.attributes = {
            "MultiProcessorCount": 2,
            "MaxGridDimX": 3,  # so that every kernel has to stride over its work
            "MaxSharedMemoryPerMultiprocessor": 64 * 2**10,
            "MaxSharedMemoryPerBlockOptin": 64 * 2**10,
            "L2CacheSize": 4 * 2**10,
        }
        self.memory_bytes = 16 * 2**30
        self.used_bytes = self.peak_bytes = 0
        #: How often the host has waited for the device, and how often each kernel has run.
        self.waits = 0
        self.launches: Counter[str] = Counter()
        self.bytes_in = self.bytes_out = self.array_calls = 0
        self.default_stream = Stream()
        self.chosen = threading.local()
        self._tracked: set[int] = set()
        #: The pinned host buffers, by address.
        self.pinned: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()

    @contextmanager
    def capped(self, spare_bytes: int) -> Iterator[None]:
        """Let only so many more bytes be allocated."""
        before, self.memory_bytes = self.memory_bytes, self.used_bytes + spare_bytes
        try:
            yield
        finally:
            self.memory_bytes = before

    @contextmanager
    def counting(self) -> Iterator[Traffic]:
        """On exit, the `Traffic` holds what all threads asked for inside."""
        traffic, launched = Traffic(), self.launches.copy()
        names = ("bytes_in", "bytes_out", "waits", "array_calls")
        before = {name: getattr(self, name) for name in names}
        yield traffic
        traffic.kernels = self.launches - launched
        for name in names:
            setattr(traffic, name, getattr(self, name) - before[name])

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, *, poisoned: bool) -> np.ndarray:
        """An array that ends at a page which cannot be touched. Zeros take no memory until used."""
        n_bytes = math.prod(shape) * dtype.itemsize
        self._require(n_bytes)
        padded = -(-n_bytes // _ALIGNMENT) * _ALIGNMENT
        end = -(-padded // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = mmap.mmap(-1, end + mmap.PAGESIZE, flags=_UNBACKED)
        memory = np.frombuffer(pages, np.uint8, n_bytes, end - padded)
        _protect(memory.ctypes.data + padded, mmap.PAGESIZE, _NO_ACCESS)
        if poisoned:
            memory[:] = POISON
        return memory.view(dtype).reshape(shape)

    def track(self, array: np.ndarray) -> None:
        """Count the memory under an array as the device's, for as long as it lives."""
        while isinstance(array.base, np.ndarray):
            array = array.base
        with self._lock:
            if id(array) not in self._tracked:
                n_bytes = self._require(array.nbytes)
                self._tracked.add(id(array))
                self.used_bytes += n_bytes
                self.peak_bytes = max(self.peak_bytes, self.used_bytes)
                weakref.finalize(array, self._release, id(array), n_bytes)

    @property
    def stream(self) -> Stream:
        """This thread's current stream."""
        return getattr(self.chosen, "stream", self.default_stream)

    def _require(self, n_bytes: int) -> int:
        rounded = -(-n_bytes // _POOL_UNIT) * _POOL_UNIT
        if self.used_bytes + rounded > self.memory_bytes:
            raise OutOfMemoryError(f"Out of memory allocating {rounded:,} bytes")
        return rounded

    def _release(self, identity: int, n_bytes: int) -> None:
        with self._lock:
            self._tracked.discard(identity)
            self.used_bytes -= n_bytes


CARD = Card()
