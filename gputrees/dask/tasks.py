"""Placing tasks on a cluster so that raw rows stay where they are, and a lost worker loses nothing.

Every placement is a preference, and every value has a task that makes it. So when a worker dies,
the scheduler runs its part again somewhere else.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask
from distributed import Client, Future, wait

_LARGE_ON_PURPOSE = {"distributed.admin.large-graph-warning-threshold": "1 PB"}


def send(client: Client, value: Any) -> Future:
    """`value` on the cluster. Unlike `Client.scatter`, the scheduler keeps a copy to send again."""
    return submit(client, None, sent, value)


def sent(value: Any) -> Any:
    """The task that holds a value from the client."""
    return value


def submit(client: Client, worker: str | None, task: Callable[..., Any], *arguments: Any) -> Future:
    """Run a task, on `worker` if one is given and it lives. Its arguments are not hashed."""
    place = {} if worker is None else {"workers": [worker], "allow_other_workers": True}
    with dask.config.set(_LARGE_ON_PURPOSE):
        return client.submit(task, *arguments, pure=False, **place)


def map_in_place(
    client: Client, task: Callable[..., Any], parts: Sequence[Future], *others: Iterable[Any]
) -> list[Future]:
    """Like `map`, with each task on the worker that holds its part."""
    calls = zip(_holders(client, parts), parts, *others, strict=False)
    return [submit(client, worker, task, *arguments) for worker, *arguments in calls]


def ask_workers(
    client: Client, task: Callable[..., Any], parts: Sequence[Future], *question: Any
) -> list[Any]:
    """Each worker's answer to `task(its parts, *question)`."""
    held: dict[str | None, list[Future]] = defaultdict(list)
    for worker, part in zip(_holders(client, parts), parts, strict=True):
        held[worker].append(part)
    # Parts that were lost a moment ago must not all be brought to one worker.
    groups = [(None, [part]) for part in held.pop(None, [])] + list(held.items())
    return client.gather([submit(client, who, task, group, *question) for who, group in groups])


def slots(client: Client) -> list[str]:
    """A worker's address for each task that the cluster can run at once, workers alternating."""
    client.wait_for_workers(1)
    threads = client.nthreads()
    turns = range(max(threads.values()))
    return [worker for turn in turns for worker in threads if turn < threads[worker]]


def _holders(client: Client, parts: Sequence[Future]) -> list[str | None]:
    wait(parts)
    copies = client.who_has(parts)
    return [next(iter(copies.get(part.key, ())), None) for part in parts]
