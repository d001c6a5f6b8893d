"""An actor on each worker, which keeps that worker's partitions for the length of a fit.

A call of an actor skips the scheduler's task graph, so it is quick, but Dask cannot repeat it. The
client therefore keeps the *history* of the calls that made the workers' state. When a worker is
lost, it deals the partitions out again and replays that history. No answer depends on who holds
which rows, so the fit then goes on as if nothing had happened.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from distributed import Actor, Future, get_client, get_worker, wait

from gputrees.arrays import spans
from gputrees.backends import Resources, device_of
from gputrees.dask import tasks
from gputrees.dask.table import ClusterTable
from gputrees.dask.worker import Partition, WorkerState
from gputrees.data.table import Table

#: A step, and its arguments after the `WorkerState`.
Call = tuple[Callable[..., Any], tuple[Any, ...]]
#: Makes one answer of several, as a sum does.
Combine = Callable[[list[Any]], Any]
Job = TypeVar("Job")

FAN_IN = 8  # nobody combines the answers of more workers than this
_PATIENCE_SECONDS = 1.0  # before asking whether a silent worker still lives
_GLANCE_SECONDS = 0.005
_REPLACEMENT_SECONDS = 20  # for a lost worker to be restarted, before the others take its rows
_MOST_LOSSES = 3  # in a row, with no answer between them


class WorkerLostError(ConnectionError):
    """A worker left the cluster, and took its part of a fit with it."""


class WorkerHandle(NamedTuple):
    """The way to one worker's `WorkerActor`."""

    actor: Actor
    address: str
    #: The rows of each of its partitions.
    rows: list[slice]


class Request(NamedTuple):
    """Calls for a worker. As one record, they are pickled once; Dask would take a list apart."""

    calls: list[Call]
    #: The numbers of the peers that it passes them on to, and how it combines their answers.
    followers: range = range(0)
    combine: Combine | None = None


class Reply:
    """The answer that a call of a handle's method will give."""

    def __init__(self, handle: WorkerHandle, method: str, *arguments: Any) -> None:
        self._handle, self._last_seen = handle, time.monotonic()
        try:
            self._future = getattr(handle.actor, method)(*arguments)
        except RuntimeError as error:  # Dask already knows that the actor is gone
            raise WorkerLostError(handle.address) from error

    def is_ready(self) -> bool:
        """Whether it has come. None will if the actor has died or been dismissed: that is an error.

        Dask says nothing of it, and a worker that waited on would block its actors in later fits.
        """
        if not self._future.done() and time.monotonic() > self._last_seen + _PATIENCE_SECONDS:
            actor, address, _ = self._handle
            if actor.key not in get_client().has_what([address])[address]:
                raise WorkerLostError(address)
            self._last_seen = time.monotonic()
        return bool(self._future.done())

    def result(self) -> Any:
        while not self.is_ready():
            with suppress(Exception):  # the step's own error is raised again below
                return self._future.result(_PATIENCE_SECONDS)
        return self._future.result()


class WorkerActor:
    """The actor. It runs steps on its `WorkerState`."""

    def __init__(
        self, resources: Resources, tables: list[Table], first_rows: list[int], given: list[Any]
    ) -> None:
        worker = get_worker()
        self.state = WorkerState(resources, worker.address, worker.state.nthreads)
        for table, first_row, own in zip(tables, first_rows, given, strict=True):
            self.state.partitions.append(Partition(self.state.backend, table, first_row))
            self.state.partitions[-1].given = own

    def run(self, request: Request) -> Any:
        """The answer to the last call, combined with those of the followers."""
        calls, followers, combine = request
        replies = _relay(self.state.peers, followers, calls, combine)
        with device_of(None):  # for its advice, if a GPU's memory runs out
            for step, arguments in calls:
                answer = step(self.state, *arguments)
        return combine([answer, *map(Reply.result, replies)]) if combine and replies else answer

    async def serve(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """A quick step for a peer. As a coroutine, it does not wait for `run` to finish."""
        return step(self.state, *arguments)


class WorkerPool:
    """The client's side. Close it, and the workers drop all that the steps have made."""

    #: Whether workers that hold no partition take part.
    uses_idle_workers = False

    def __init__(self, table: ClusterTable, resources: Resources, given: list[Any]) -> None:
        """`given` has a value or a future for each partition."""
        self.table, self.resources, self._given = table, resources, given
        #: The calls that would bring new workers to the present state. It may be shortened.
        self.history: list[Call] = []
        self._workers: list[WorkerHandle] = []
        self._unsent: list[Call] = []
        self._actors: dict[str, Future] = {}
        self._n_losses = 0

    @property
    def workers(self) -> list[WorkerHandle]:
        """The workers that take part, once they have started."""
        if not self._workers:
            self.ask(_nothing)
        return self._workers

    def tell(self, step: Callable[..., Any], *arguments: Any) -> None:
        """Have every worker take a step that changes its state. It travels with the next call."""
        self.history.append((step, arguments))
        self._unsent.append((step, arguments))

    def ask(
        self,
        step: Callable[..., Any],
        *arguments: Any,
        combine: Combine | None = None,
        changes_state: bool = False,
    ) -> Any:
        """One round trip: a list of every worker's answer, or what `combine` makes of them."""
        while True:
            try:
                self._workers = self._workers or self._start_actors()
                calls, everyone = [*self._unsent, (step, arguments)], range(len(self._workers))
                answers = list(map(Reply.result, _relay(self._workers, everyone, calls, combine)))
                break
            except OSError as error:
                self._recover(error)
        self._unsent = []
        if step is not _nothing:
            self._n_losses = 0
        if changes_state:
            self.history.append((step, arguments))
        return combine(answers) if combine else answers

    def each_partition(self, step: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Every `Partition`'s answer to a step that may change it, in the order of the rows."""
        by_worker = self.ask(_on_partitions, step, arguments, changes_state=True)
        answers = {row: answer for own in by_worker for row, answer in own.items()}
        return [answers[row] for row in sorted(answers)]

    def distribute(
        self,
        jobs: Iterable[Job],
        call_for: Callable[[Job], Call],
        row_of: Callable[[Job], int] | None = None,
    ) -> Iterator[tuple[Job, Any]]:
        """Each job with its answer, as they finish. A worker has one job at a time.

        A job goes to the first worker that is free or, with `row_of`, to the one with that row.
        """
        waiting = deque(jobs)
        while waiting:
            self.ask(_nothing)
            running: dict[int, tuple[Job, Reply]] = {}
            try:
                while waiting or running:
                    for index, handle in enumerate(self._workers):
                        suited = (job for job in waiting if not row_of or _has(handle, row_of(job)))
                        if index not in running and (job := next(suited, None)) is not None:
                            reply = Reply(handle, "run", Request([call_for(job)]))
                            running[index] = job, reply
                            waiting.remove(job)
                    time.sleep(_GLANCE_SECONDS)
                    for index, (job, reply) in list(running.items()):
                        if reply.is_ready():
                            yield job, reply.result()
                            del running[index]
                            self._n_losses = 0
            except OSError as error:
                waiting.extendleft(job for job, _ in running.values())
                self._recover(error)

    def close(self) -> None:
        """Free the workers. After Ctrl-C, the traceback would otherwise keep the actors alive."""
        self.table.client.cancel(list(self._actors.values()))
        self._actors, self._workers = {}, []

    def _start_actors(self) -> list[WorkerHandle]:
        table, handles = self.table, []
        sizes = [rows.stop - rows.start for rows in table.rows]
        dealt = tasks.deal(table.client, table.parts, sizes)
        for worker, own in dealt.items():
            if own or self.uses_idle_workers:
                parts, given = [table.parts[at] for at in own], [self._given[at] for at in own]
                held = self.resources, parts, [table.rows[at].start for at in own], given
                self._actors[worker] = tasks.start_actor(table.client, worker, WorkerActor, *held)
        for worker, future in self._actors.items():
            rows = [table.rows[at] for at in dealt[worker]]
            handles.append(WorkerHandle(_started(future, worker), worker, rows))
        introduction = Request([(_introduce, (handles,))])
        for reply in [Reply(handle, "run", introduction) for handle in handles]:
            reply.result()
        self._unsent = list(self.history)
        return handles

    def _recover(self, error: OSError) -> None:
        """Dismiss the workers that are left, so that the next call starts them afresh."""
        client, addresses = self.table.client, set(self._actors)
        self.close()
        self._n_losses += 1
        if self._n_losses > _MOST_LOSSES:
            raise WorkerLostError(
                f"Workers were lost {self._n_losses} times at the same point of this fit. If they "
                "run out of memory, lower memory_limit or add workers."
            ) from error
        deadline = time.monotonic() + _REPLACEMENT_SECONDS
        while time.monotonic() < deadline:
            workers = set(client.nthreads())
            if not addresses <= workers and len(workers) >= len(addresses):
                return
            time.sleep(_PATIENCE_SECONDS / 4)


def _started(actor: Future, address: str) -> Actor:
    """If its worker dies, Dask waits for ever for an actor to start, and fails one that has."""
    while not actor.done():
        _check_alive(address)
        with suppress(TimeoutError):
            wait(actor, _PATIENCE_SECONDS)
    try:
        return actor.result()
    except RuntimeError:
        _check_alive(address)
        raise


def _relay(
    handles: Sequence[WorkerHandle], numbers: range, calls: list[Call], combine: Combine | None
) -> list[Reply]:
    """Send calls to the numbered handles. Where answers combine, a few handles pass them on."""
    size = -(-len(numbers) // FAN_IN) if combine else 1
    groups = (numbers[group] for group in spans(len(numbers), size))
    return [Reply(handles[group[0]], "run", Request(calls, group[1:], combine)) for group in groups]


def _check_alive(address: str) -> None:
    if address not in get_client().nthreads():
        raise WorkerLostError(address)


def _has(handle: WorkerHandle, row: int) -> bool:
    return any(rows.start <= row < rows.stop for rows in handle.rows)


def _introduce(state: WorkerState, handles: list[WorkerHandle]) -> None:
    state.peers = handles


def _on_partitions(state: WorkerState, step: Callable[..., Any], arguments: tuple) -> dict:
    return {each.first_row: step(each, *arguments) for each in state.partitions}


def _nothing(state: WorkerState) -> None:
    """Brings every worker up to date."""
