"""Copies between the host and the device.

The device reads pinned memory several times faster than ordinary memory, but pinning is slow. So
input goes through a small ring of pinned buffers: host threads fill some while the device drains
others, and the caller goes on to queue kernels without waiting for the last copies.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from gputrees.arrays import Array, spans
from gputrees.backends.cuda.driver import Driver, Event

_RING_SIZE = 8
_BEING_FILLED = _RING_SIZE // 2  # the other half are being drained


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

    def upload(self, host: np.ndarray, n_threads: int) -> Array:
        """A contiguous copy on the device: in F order if the array is nearer that, or else in C."""
        if host.ndim == 2 and min(host.shape) > 1 and 0 < host.strides[0] < host.strides[1]:
            return self.upload(host.T, n_threads).T
        dtype = host.dtype.newbyteorder("=")
        if host.nbytes <= self._piece_bytes:  # CuPy stages these through its own pinned pool
            return self._driver.xp.asarray(np.asarray(host, dtype, order="C"))

        result = self._driver.xp.empty(host.shape, dtype)
        filling: deque[tuple[_Buffer, Future[np.ndarray], int]] = deque()

        def send_oldest() -> None:
            buffer, filled, start = filling.popleft()
            buffer.drained = self._driver.start_copy_in(filled.result(), result, start)

        with self._lock, ThreadPoolExecutor(min(n_threads, _BEING_FILLED)) as threads:
            offset = 0
            for piece in _pieces(host, self._piece_bytes):
                if len(filling) == _BEING_FILLED:
                    send_oldest()
                buffer = self._next_buffer()
                filling.append((buffer, threads.submit(buffer.fill, piece, dtype), offset))
                offset += piece.nbytes
            while filling:
                send_oldest()
        return result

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


def start_download(driver: Driver, array: Array) -> Callable[[], np.ndarray]:
    """Start copying a small contiguous array. Calling the result waits for that copy alone."""
    pinned = driver.pinned(array.nbytes)
    copied = driver.start_copy_out(array, pinned)

    def finish() -> np.ndarray:
        copied.synchronize()
        return pinned.view(array.dtype).reshape(array.shape).copy()

    return finish


def _pieces(host: np.ndarray, most_bytes: int) -> Iterator[np.ndarray]:
    """Views of at most `most_bytes` that cover an array in C order."""
    row_bytes = host.nbytes // len(host)
    if row_bytes > most_bytes:
        for row in host:
            yield from _pieces(row, most_bytes)
    else:
        yield from (host[rows] for rows in spans(len(host), most_bytes // row_bytes))
