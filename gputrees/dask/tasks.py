"""Placing tasks on a cluster so that raw rows stay where they are, and a lost worker loses nothing.

Every placement is a preference, and every value has a task that makes it. So when a worker dies,
the scheduler runs its part again somewhere else.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask
from distributed import Client, Future, wait

_LARGE_ON_PURPOSE = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
_MOST_LOAD = 1.1  # times an even load: the rows that a worker keeps because they happen to be there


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
    calls = zip(_workers_of(client, parts), parts, *others, strict=False)
    return [submit(client, worker, task, *arguments) for worker, *arguments in calls]


def release(futures: Iterable[Future]) -> None:
    """Let workers drop some values. `Client.cancel` fails if a dependent's future is gone."""
    for future in futures:
        future.release()


def start_actor(client: Client, worker: str, kind: type, *arguments: Any) -> Future:
    """An actor on just this worker. One made again elsewhere would lack its state."""
    with dask.config.set(_LARGE_ON_PURPOSE):
        return client.submit(kind, *arguments, actor=True, pure=False, workers=[worker])


def deal(client: Client, parts: Sequence[Future], sizes: Sequence[int]) -> dict[str, list[int]]:
    """The numbers of each worker's parts. A part stays where it is, unless that is unfair."""
    client.wait_for_workers(1)
    wait(parts)
    copies, loads = client.who_has(parts), dict.fromkeys(client.nthreads(), 0)
    most = _MOST_LOAD * sum(sizes) / len(loads)
    dealt: dict[str, list[int]] = {worker: [] for worker in loads}

    def give(worker: str, number: int) -> None:
        dealt[worker].append(number)
        loads[worker] += sizes[number]

    moved = []
    for number, part in enumerate(parts):
        hosts = loads.keys() & copies.get(part.key, ())
        host = min(hosts, key=loads.__getitem__, default=None)
        if host and (not loads[host] or loads[host] + sizes[number] <= most):
            give(host, number)
        else:
            moved.append(number)
    for number in moved:
        give(min(loads, key=loads.__getitem__), number)
    return {worker: sorted(numbers) for worker, numbers in dealt.items()}


def _workers_of(client: Client, parts: Sequence[Future]) -> list[str | None]:
    wait(parts)
    copies = client.who_has(parts)
    return [next(iter(copies.get(part.key, ())), None) for part in parts]
