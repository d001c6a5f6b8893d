"""Running kernels side by side. They release the GIL, so plain threads do."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from gputrees.arrays import spans

Item = TypeVar("Item")
Result = TypeVar("Result")


class Threads:
    """A pool that lasts for one `with` block, so none is left to break in a forked process."""

    def __init__(self, count: int) -> None:
        self.count = count
        #: Set when the block is left, as by Ctrl-C. Long jobs look at it now and then.
        self.stopping = threading.Event()
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Each item's result, in order. A lone job runs on the calling thread."""
        items = list(items)
        if self.count == 1 or len(items) == 1:
            return [job(item) for item in items]
        self._pool = self._pool or ThreadPoolExecutor(self.count)
        return list(self._pool.map(job, items))

    def shares(self, total: int, least: int) -> list[slice]:
        """`range(total)` in a part for each thread, or in fewer so that each has about `least`."""
        n_parts = min(max(total // max(least, 1), 1), self.count)
        return list(spans(total, -(-total // n_parts)))
