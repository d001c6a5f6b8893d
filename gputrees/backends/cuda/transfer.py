"""Copies between the host and the device.

The device reaches pinned memory several times faster than ordinary memory, but pinning is slow. So
large arrays cross through a few small pinned buffers: host threads fill or empty some while the
device works on the others.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from gputrees.arrays import Array, spans, to_host
from gputrees.backends.cuda.driver import Driver, Event

_RING_SIZE = 8
_HOST_BUFFERS = _RING_SIZE // 2  # buffers that host threads work on; the device has the rest


@dataclass
class _Buffer:
    pinned: np.ndarray
    drained: Event | None = None

    def fill(self, piece: np.ndarray, dtype: np.dtype) -> np.ndarray:
        used = self.pinned[: piece.nbytes]
        np.copyto(used.view(dtype).reshape(piece.shape), piece)
        return used


class Uploader:
    """Streams host arrays to one device. Any thread may call it."""

    def __init__(self, driver: Driver, piece_bytes: int) -> None:
        self._driver, self._piece_bytes = driver, piece_bytes
        self._ring: deque[_Buffer] = deque()
        self._lock = threading.Lock()

    def is_small(self, host: np.ndarray) -> bool:
        """Whether an array is best left to CuPy, which stages it through its own pinned pool."""
        return host.nbytes <= self._piece_bytes

    def upload(self, host: np.ndarray, n_threads: int) -> Array:
        """A contiguous copy on the device: in F order if the array is nearer that, or else in C."""
        if self.is_small(host):
            order: Literal["C", "F"] = "F" if _is_by_column(host) else "C"
            return self._driver.xp.asarray(np.asarray(host, host.dtype.newbyteorder("="), order))
        return self.copy(host, self.room_for(host), n_threads)

    def room_for(self, host: np.ndarray) -> Array:
        """An empty device array, laid out as `upload` would."""
        if _is_by_column(host):
            return self.room_for(host.T).T
        return self._driver.xp.empty(host.shape, host.dtype.newbyteorder("="))

    def copy(self, host: np.ndarray, room: Array, n_threads: int) -> Array:
        """Fill `room_for(host)`, and return it without waiting for the last pieces."""
        filling: deque[tuple[_Buffer, Future[np.ndarray], int]] = deque()

        def send_oldest() -> None:
            buffer, filled, start = filling.popleft()
            buffer.drained = self._driver.start_copy_in(filled.result(), room, start)

        with self._lock, ThreadPoolExecutor(min(n_threads, _HOST_BUFFERS)) as threads:
            offset = 0
            for piece in _pieces(host.T if _is_by_column(host) else host, self._piece_bytes):
                if len(filling) == _HOST_BUFFERS:
                    send_oldest()
                buffer = self._next_buffer()
                filling.append((buffer, threads.submit(buffer.fill, piece, room.dtype), offset))
                offset += piece.nbytes
            while filling:
                send_oldest()
        return room

    def _next_buffer(self) -> _Buffer:
        """The buffer that was used longest ago, once the device has finished reading it."""
        if len(self._ring) < _RING_SIZE:
            self._ring.append(_Buffer(self._driver.pinned(self._piece_bytes)))
        else:
            self._ring.rotate(-1)
        buffer = self._ring[-1]
        if buffer.drained is not None:
            buffer.drained.synchronize()
        return buffer


def download(array: Array, driver: Driver, piece_bytes: int) -> np.ndarray:
    """A copy on the host, from any GPU.

    Touching fresh host memory is the slowest step, so several threads share it.
    """
    gpu = driver.gpu_of(array)
    if _is_by_column(array):
        return download(array.T, driver, piece_bytes).T
    if array.nbytes <= piece_bytes:
        with gpu:  # or CuPy would copy on another GPU's stream, ahead of the array's own kernels
            return driver.xp.asnumpy(array)

    def land(place: slice, arrival: Callable[[], np.ndarray]) -> None:
        result[place] = arrival()

    result = np.empty(array.size, array.dtype)
    landing: deque[Future[None]] = deque()
    with gpu, ThreadPoolExecutor(_HOST_BUFFERS, initializer=gpu.use) as threads:
        flat = array.ravel()
        for place in spans(array.size, piece_bytes // array.itemsize):
            if len(landing) == _RING_SIZE:
                landing.popleft().result()
            landing.append(threads.submit(land, place, start_download(driver, flat[place])))
        for piece in landing:
            piece.result()
    return result.reshape(array.shape)


def download_each(results: Iterable[Array], driver: Driver, most_bytes: int) -> Iterator[Array]:
    """Each result on the host. The next one's kernels are queued before a copy is awaited.

    Results of up to `most_bytes` come in pinned memory, so the caller should not keep them.
    """
    arrivals: deque[Callable[[], Array]] = deque()
    try:
        for result in results:
            pins = isinstance(result, driver.xp.ndarray) and 0 < result.nbytes <= most_bytes
            arrivals.append(start_download(driver, result) if pins else partial(to_host, result))
            if len(arrivals) > 1:
                yield arrivals.popleft()()
        while arrivals:
            yield arrivals.popleft()()
    finally:
        for arrival in arrivals:  # pinned memory must not be reused while the device writes it
            arrival()


def start_download(driver: Driver, array: Array) -> Callable[[], np.ndarray]:
    """Start copying a small array. Calling the result waits for that copy alone.

    The copy is in CuPy's pool of pinned memory, and goes back there when it is dropped.
    """
    array = driver.xp.ascontiguousarray(array)
    pinned = driver.pinned(array.nbytes)
    copied = driver.start_copy_out(array, pinned)

    def finish() -> np.ndarray:
        copied.synchronize()
        return pinned.view(array.dtype).reshape(array.shape)

    return finish


def _is_by_column(array: Array) -> bool:
    """Whether it is a matrix that is nearer F order than C order."""
    return array.ndim == 2 and min(array.shape) > 1 and 0 < array.strides[0] < array.strides[1]


def _pieces(host: np.ndarray, most_bytes: int) -> Iterator[np.ndarray]:
    """Views of at most `most_bytes` that cover an array in C order."""
    row_bytes = host.nbytes // len(host)
    if row_bytes > most_bytes:
        for row in host:
            yield from _pieces(row, most_bytes)
    else:
        yield from (host[rows] for rows in spans(len(host), most_bytes // row_bytes))
