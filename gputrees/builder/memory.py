"""Fitting the work into a memory budget. The plan never changes the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from gputrees.backends.protocol import Backend
from gputrees.machine import free_host_bytes

T = TypeVar("T")

_SHARE_OF_FREE = 0.85


@dataclass(frozen=True)
class Budget:
    """The working memory that a fit may take, and how much of it is spoken for."""

    limit: int
    #: Whether the limit is the user's `memory_limit`, rather than what is free.
    is_chosen: bool
    taken: int = 0

    @classmethod
    def of(cls, backend: Backend, memory_limit: float | None) -> "Budget":
        """`memory_limit`, or most of the backend's free memory if that is less."""
        free = int(backend.free_bytes() * _SHARE_OF_FREE)
        is_chosen = memory_limit is not None and memory_limit < free
        return cls(int(memory_limit or 0) if is_chosen else free, is_chosen)

    @property
    def spare(self) -> int:
        """The bytes that are not spoken for."""
        return self.limit - self.taken

    def after(self, n_bytes: int, purpose: str) -> "Budget":
        """What is left once `n_bytes` are set aside; a `MemoryError` if they do not fit."""
        if n_bytes <= self.spare:
            return Budget(self.limit, self.is_chosen, self.taken + n_bytes)
        source, remedy = "under memory_limit", "Raise memory_limit"
        if not self.is_chosen:
            source, remedy = "on this machine, whatever memory_limit allows", "Free some memory"
        raise MemoryError(
            f"This fit needs {self.taken + n_bytes:,} bytes, {n_bytes:,} of them for {purpose}, "
            f"but {self.limit:,} bytes are free {source}. {remedy}, lower max_depth or a forest's "
            "max_samples, keep max_bins at 256 or less, or fit fewer rows or columns."
        )


def shrinking(attempt: Callable[[int], T], size: int, least: int = 1) -> T:
    """`attempt(size)`, with the size halved, down to `least`, each time that memory runs out.

    Memory that was free when a fit was planned may have gone to another fit or process since.
    """
    while size > least:
        try:
            return attempt(size)
        except MemoryError:
            size = max(size // 2, least)
    return attempt(size)


def check_model_fits(grown_bytes: int, n_grown: int, n_trees: int) -> None:
    """Raise a `MemoryError` if the first trees of a fit show that the host cannot hold them all."""
    model_bytes = grown_bytes * n_trees // n_grown
    needed = 2 * model_bytes - grown_bytes  # joining the batches copies them
    if needed > (free := free_host_bytes()):
        raise MemoryError(
            f"{n_trees:,} trees like the first {n_grown:,} take {model_bytes:,} bytes, and growing "
            f"them needs {needed:,} more, but {free:,} bytes are free. Lower n_estimators or "
            "max_depth, or raise min_samples_leaf. A classifier's leaves hold a weight for each "
            "class, so use a regressor if y holds values."
        )
