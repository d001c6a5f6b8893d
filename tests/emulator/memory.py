"""The accounts of device memory: what CUDA hands out, and CuPy's pool. No data is kept here."""

import threading
from collections.abc import Callable, Iterator
from types import SimpleNamespace

from tests.emulator.errors import OUT_OF_MEMORY, CUDARuntimeError, OutOfMemoryError

_UNIT = 512  # each allocation is rounded up to this

#: As CuPy's: takes a size, and gives a pointer whose `mem` is held until it is dropped.
Allocator = Callable[[int], SimpleNamespace]


def rounded(n_bytes: int) -> int:
    """What an allocation of this size takes."""
    return -(-n_bytes // _UNIT) * _UNIT


class Heap:
    """The card's memory, as `cudaMalloc` sees it."""

    def __init__(self, n_bytes: int) -> None:
        self.n_bytes = n_bytes
        self.taken_bytes = 0
        self.lock = threading.RLock()

    def malloc(self, n_bytes: int) -> SimpleNamespace:
        return SimpleNamespace(mem=Memory(self, rounded(n_bytes)))


class Memory:
    """As `cupy.cuda.Memory`: one block from CUDA."""

    size = 0

    def __init__(self, heap: Heap, size: int) -> None:
        self._heap = heap
        #: The parts that a pool has handed out: their sizes, by their offsets.
        self.parts: dict[int, int] = {}
        with heap.lock:
            if heap.taken_bytes + size > heap.n_bytes:
                raise CUDARuntimeError(OUT_OF_MEMORY)
            heap.taken_bytes += size
            self.size = size

    def __del__(self) -> None:
        with self._heap.lock:
            self._heap.taken_bytes -= self.size

    def gaps(self) -> Iterator[tuple[int, int]]:
        """The size and the offset of each stretch that is not handed out."""
        start = 0
        for offset, size in [*sorted(self.parts.copy().items()), (self.size, 0)]:
            yield offset - start, start
            start = offset + size


class PooledMemory:
    """As `cupy.cuda.memory.PooledMemory`: part of a block, which it keeps from being released."""

    def __init__(self, pool: "Pool", block: Memory, offset: int, size: int) -> None:
        self._pool, self._block, self._offset = pool, block, offset
        block.parts[offset] = size

    def __del__(self) -> None:
        del self._block.parts[self._offset]
        if not self._pool.caches:
            self._pool.blocks.discard(self._block)


class Pool:
    """As `cupy.cuda.MemoryPool`: it splits the free block that fits best, and releases whole ones.

    One that does not cache releases each block at once, so that tests do not affect each other.
    """

    def __init__(self, heap: Heap, *, caches: bool = True) -> None:
        self._heap, self.caches, self._limit = heap, caches, 0
        self.blocks: set[Memory] = set()

    def malloc(self, n_bytes: int) -> SimpleNamespace:
        size = rounded(n_bytes)
        if not size:
            return self._heap.malloc(0)
        with self._heap.lock:
            block, offset = self._best_fit(size) or (self._new_block(size), 0)
            return SimpleNamespace(mem=PooledMemory(self, block, offset, size))

    def free_all_blocks(self) -> None:
        with self._heap.lock:
            self.blocks -= {block for block in self.blocks.copy() if not block.parts}

    def total_bytes(self) -> int:
        return sum(block.size for block in self.blocks.copy())

    def free_bytes(self) -> int:
        return sum(size for block in self.blocks.copy() for size, _ in block.gaps())

    def used_bytes(self) -> int:
        return self.total_bytes() - self.free_bytes()

    def get_limit(self) -> int:
        return self._limit

    def set_limit(self, size: int) -> None:
        self._limit = size

    def _best_fit(self, size: int) -> tuple[Memory, int] | None:
        blocks = self.blocks.copy() if self.caches else ()
        fits = [(gap, block, at) for block in blocks for gap, at in block.gaps() if gap >= size]
        return min(fits, key=lambda fit: fit[0])[1:] if fits else None

    def _new_block(self, size: int) -> Memory:
        if not self._has_room(size):
            self.free_all_blocks()
        if not self._has_room(size):
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        block = Memory(self._heap, size)
        self.blocks.add(block)
        return block

    def _has_room(self, size: int) -> bool:
        is_allowed = not self._limit or self.total_bytes() + size <= self._limit
        return is_allowed and self._heap.taken_bytes + size <= self._heap.n_bytes
