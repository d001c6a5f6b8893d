"""The emulated GPU's state: its memory, its streams, and counts for tests to assert on."""

import ctypes
import math
import mmap
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tests.emulator.errors import NOT_INITIALISED, CUDARuntimeError, KernelError
from tests.emulator.memory import Allocator, Heap, Pool, rounded

N_DEVICES = 2
POISON = 0xA5
_ALIGNMENT = 16
_NO_ACCESS = 0
_UNBACKED = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


@dataclass
class Traffic:
    """What some work asked of the card."""

    bytes_in: int = 0
    bytes_out: int = 0
    #: How often the host waited for the device.
    waits: int = 0
    #: How often each of our kernels ran.
    kernels: Counter[str] = field(default_factory=Counter)
    #: How often each array function ran, by its name and its operands' types. For each of these,
    #: CuPy compiles and launches at least one kernel of its own.
    functions: Counter[tuple[str, ...]] = field(default_factory=Counter)
    #: Atomic additions to shared memory that waited for another lane's in the same bank.
    bank_conflicts: int = 0

    @property
    def array_calls(self) -> int:
        return self.functions.total()

    @property
    def launches(self) -> int:
        return self.kernels.total() + self.array_calls


class Device:
    """As `cupy.cuda.Device`. The devices draw on one heap, and share a default stream."""

    def __init__(self, number: int | None = None) -> None:
        self.id = CARD.device if number is None else number
        self._outer = threading.local()

    def __enter__(self) -> None:
        self._outer.number = CARD.device
        self.use()

    def __exit__(self, *exception: object) -> None:
        CARD.chosen.device = self._outer.number

    @property
    def attributes(self) -> dict[str, int]:
        return CARD.attributes

    @property
    def mem_info(self) -> tuple[int, int]:
        return CARD.heap.n_bytes - CARD.heap.taken_bytes, CARD.heap.n_bytes

    def use(self) -> None:
        CARD.start()
        CARD.chosen.device = self.id


class Stream:
    """As `cupy.cuda.Stream`: operations in order, of which the host knows only those it awaited."""

    def __init__(self, *, non_blocking: bool = False, null: bool = False) -> None:
        #: A stream is current only while its GPU is. The default one serves them all.
        self.device_id = -1 if null else CARD.device
        #: Counts the operations. It also seeds each launch's order of threads.
        self.clock = 0
        #: The time of the last operation that is known to have finished.
        self.reached = 0
        #: For other streams, the time that this one's next operation will wait for.
        self.follows: dict[Stream, int] = {}
        self._unfinished: list[tuple[int, Callable[[], None]]] = []
        self._lock = _TIMELINE
        #: The launches that are being recorded for a graph, rather than run.
        self.captured: list[Callable[[], None]] | None = None

    def __enter__(self) -> "Stream":
        if self.device_id not in (-1, CARD.device):
            raise RuntimeError(
                f"The stream is GPU {self.device_id}'s, but {CARD.device} is current."
            )
        CARD.chosen.streams = (self, *getattr(CARD.chosen, "streams", ()))
        return self

    def __exit__(self, *exception: object) -> None:
        CARD.chosen.streams = CARD.chosen.streams[1:]

    def begin_capture(self) -> None:
        if self is CARD.default_stream:
            raise RuntimeError("The default stream cannot be captured.")
        self.captured = []

    def end_capture(self) -> "Graph":
        graph, self.captured = Graph(self.captured), None
        return graph

    def enqueue(self, finish: Callable[[], None] | None = None) -> int:
        """Add an operation, and return its time. `finish` runs once it is awaited."""
        CARD.start()
        if self.captured is not None:
            raise KernelError("Only launches of our kernels may be captured.")
        with self._lock:
            self.clock += 1
            if finish:
                self._unfinished.append((self.clock, finish))
            return self.clock

    def wait_event(self, event: Any) -> None:
        """Later operations wait for the event; the host does not."""
        self.follows[event.stream] = max(self.follows.get(event.stream, 0), event.time)
        self.enqueue(lambda: event.stream.reach(event.time))

    def synchronize(self, until: float = math.inf) -> None:
        """The host waits for the stream to reach a time."""
        CARD.start()
        with self._lock:
            CARD.waits += 1
            self.reach(until)

    def reach(self, time: float) -> None:
        """Finish the operations up to a time."""
        self.reached = max(self.reached, int(min(time, self.clock)))
        while self._unfinished and self._unfinished[0][0] <= time:
            self._unfinished.pop(0)[1]()


@dataclass
class Graph:
    """As `cupy.cuda.Graph`."""

    launches: list[Callable[[], None]]

    def launch(self) -> None:
        for launch in self.launches:
            launch()


@dataclass
class Allocation:
    """The memory under an array and its views."""

    mem: Any
    device: int
    #: The stream that made it, or last copied host memory into it, and when.
    stream: Stream
    time: int

    def require_ready(self) -> None:
        """Refuse a use that nothing orders after the array's making."""
        current = CARD.stream
        known = max(self.stream.reached, current.follows.get(self.stream, 0))
        if current is not self.stream and known < self.time:
            raise KernelError("Another stream may still be writing this memory.")

    def require_usable(self) -> None:
        """`require_ready`, and refuse a use on another device."""
        if self.device != CARD.device:
            raise ValueError(f"The array is on GPU {self.device}, but {CARD.device} is current.")
        self.require_ready()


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
        self.heap = Heap(16 * 2**30)
        self.pool = Pool(self.heap, caches=False)
        #: What `set_allocator` was given, if not the pool.
        self.other_allocator: Allocator | None = None
        #: The bytes under live arrays, and the most that they and any workspace have taken.
        self.used_bytes = self.peak_bytes = 0
        #: How often the host has waited for the device, and how often each kernel has run.
        self.waits = 0
        self.launches: Counter[str] = Counter()
        self.functions: Counter[tuple[str, ...]] = Counter()
        self.bytes_in = self.bytes_out = self.bank_conflicts = 0
        self.default_stream = Stream(null=True)
        self.chosen = threading.local()
        self._tracked: dict[int, Allocation] = {}
        self._process: int | None = None
        #: The pinned host buffers, by address.
        self.pinned: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
        self._lock = self.heap.lock

    def start(self) -> None:
        """CUDA starts on first use, and fails in any process that is forked after that."""
        self._process = self._process or os.getpid()
        if self._process != os.getpid():
            raise CUDARuntimeError(NOT_INITIALISED)

    @contextmanager
    def capped(self, spare_bytes: int) -> Iterator[None]:
        """Let only so many more bytes be allocated."""
        before, self.heap.n_bytes = self.heap.n_bytes, self.heap.taken_bytes + spare_bytes
        try:
            yield
        finally:
            self.heap.n_bytes = before

    @contextmanager
    def pooling(self) -> Iterator[Pool]:
        """Inside, the default pool is a fresh one that keeps and splits blocks, as CuPy's does."""
        before, self.pool = self.pool, Pool(self.heap)
        try:
            yield self.pool
        finally:
            self.pool = before

    @contextmanager
    def counting(self) -> Iterator[Traffic]:
        """On exit, the `Traffic` holds what all threads asked for inside."""
        traffic, launched, called = Traffic(), self.launches.copy(), self.functions.copy()
        names = ("bytes_in", "bytes_out", "waits", "bank_conflicts")
        before = {name: getattr(self, name) for name in names}
        yield traffic
        traffic.kernels, traffic.functions = self.launches - launched, self.functions - called
        for name in names:
            setattr(traffic, name, getattr(self, name) - before[name])

    def count_call(self, name: str, *operands: Any) -> None:
        """Note an array function that CuPy would run as a kernel."""
        types = (str(each.dtype) for each in operands if hasattr(each, "dtype"))
        self.functions[name, *types] += 1

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, *, poisoned: bool) -> np.ndarray:
        """An array that ends at a page which cannot be touched. Zeros take no memory until used."""
        n_bytes = math.prod(shape) * dtype.itemsize
        self.allocator(n_bytes)  # fails before the host's memory is touched
        padded = -(-n_bytes // _ALIGNMENT) * _ALIGNMENT
        end = -(-padded // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = mmap.mmap(-1, end + mmap.PAGESIZE, flags=_UNBACKED)
        memory = np.frombuffer(pages, np.uint8, n_bytes, end - padded)
        _protect(memory.ctypes.data + padded, mmap.PAGESIZE, _NO_ACCESS)
        if poisoned:
            memory[:] = POISON
        return memory.view(dtype).reshape(shape)

    def track(self, array: np.ndarray) -> Allocation:
        """Count the memory under an array as the device's, for as long as it lives."""
        while isinstance(array.base, np.ndarray):
            array = array.base
        if id(array) not in self._tracked:
            n_bytes, made = rounded(array.nbytes), (self.device, self.stream, self.stream.enqueue())
            self._tracked[id(array)] = Allocation(self.allocator(n_bytes).mem, *made)
            with self._lock:
                self.used_bytes += n_bytes
                self.peak_bytes = max(self.peak_bytes, self.used_bytes)
            weakref.finalize(array, self._release, id(array), n_bytes)
        return self._tracked[id(array)]

    def borrow(self, n_bytes: int) -> None:
        """Take workspace, and give it back. Thrust reports a lack of it as C++ does."""
        try:
            self.allocator(n_bytes)
        except MemoryError:
            raise MemoryError("std::bad_alloc") from None
        self.peak_bytes = max(self.peak_bytes, self.used_bytes + rounded(n_bytes))

    @property
    def stream(self) -> Stream:
        """This thread's current stream on its current device."""
        entered = getattr(self.chosen, "streams", ())
        ours = (stream for stream in entered if stream.device_id in (-1, self.device))
        return next(ours, self.default_stream)

    @property
    def device(self) -> int:
        """This thread's current device."""
        self.start()
        return getattr(self.chosen, "device", 0)

    @property
    def allocator(self) -> Allocator:
        """This thread's current allocator."""
        return getattr(self.chosen, "allocator", None) or self.other_allocator or self.pool.malloc

    def _release(self, identity: int, n_bytes: int) -> None:
        with self._lock:
            del self._tracked[identity]
            self.used_bytes -= n_bytes


_TIMELINE = threading.RLock()  # one lock for all streams, since they finish each other's work
CARD = Card()
