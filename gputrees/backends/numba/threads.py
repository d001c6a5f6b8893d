"""Running kernels side by side. They release the GIL, so plain threads do."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from gputrees.arrays import spans

Item = TypeVar("Item")
Result = TypeVar("Result")


class Threads:
    """A pool for one `with` block or one boosted fit, so none is left to break after a fork."""

    def __init__(self, count: int) -> None:
        self.count = count
        #: Set when the block is left, as by Ctrl-C. Long jobs look at it now and then.
        self.is_stopping = False
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self.is_stopping = True
        if self._pool is not None:
            # A job may be compiling for seconds more, and Ctrl-C should not wait for it.
            self._pool.shutdown(wait=error_type is not KeyboardInterrupt, cancel_futures=True)

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Each item's result, in order. A lone job runs on the calling thread."""
        items = list(items)
        if self.count == 1 or len(items) <= 1:
            return [job(item) for item in items]
        self._pool = self._pool or ThreadPoolExecutor(self.count)
        return list(self._pool.map(job, items))

    def chunks(self, total: int, least: int) -> list[slice]:
        """`range(total)` in a part for each thread, or in fewer so that each has about `least`."""
        n_parts = min(max(total // max(least, 1), 1), self.count)
        return list(spans(total, -(-total // n_parts)))


def sheltered(job: Callable[..., Result], *arguments: object) -> Result:
    """Run a job that Ctrl-C must not break off: the caller is interrupted, and the job goes on.

    Numba does not recover from an import or a compilation that stops halfway. Python interrupts
    only the main thread, so the job gets another.
    """
    if threading.current_thread() is not threading.main_thread():
        return job(*arguments)
    pool = ThreadPoolExecutor(1)
    try:
        future = pool.submit(job, *arguments)
    except RuntimeError:  # no thread can start, as when Python is exiting
        return job(*arguments)
    pool.shutdown(wait=False)
    return future.result()
