"""Starting, watching and steering runs."""

import asyncio
import builtins
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Self, TypeVar, get_args

from warrener._util.coalescing import Coalescer
from warrener.client import Client
from warrener.db import Document, Mongo
from warrener.env import Env
from warrener.errors import BrokerError, WarrenerError
from warrener.protocol.message import check_id, new_id
from warrener.transports import Transport
from warrener.workflows import events
from warrener.workflows.blobs import Packed
from warrener.workflows.definition import NO_INPUT, BaseWorkflow, check_input, check_limit, type_of
from warrener.workflows.engine import messages
from warrener.workflows.engine.journal import Journal, insert_new, start_request
from warrener.workflows.engine.listener import FinishListener
from warrener.workflows.engine.status import RunStatus, list_runs, read_statuses
from warrener.workflows.errors import UnknownRunError
from warrener.workflows.graph import Graph, Graphs
from warrener.workflows.info import RunInfo, StepInfo, Timeline, check_completed

T = TypeVar("T")

STATES = tuple(state for group in get_args(events.State) for state in get_args(group))
_ACTIVE = ("pending", "running")
_UNFINISHED = (*_ACTIVE, "paused")
_RECENT_SIGNALS = 20
_MAX_POLL_INTERVAL = 0.5  # seconds


class _Connections:
    """What a client uses beside one of its transports: on one event loop, or in one sandbox."""

    def __init__(self, env: Env, transport: Transport) -> None:
        self.loop = asyncio.get_running_loop()
        self.db = Mongo(env)
        self.journal = Journal(self.db)
        self.statuses = Coalescer(partial(read_statuses, self.journal))
        self.starts = Coalescer(self._save_starts)
        self.listener = FinishListener(transport)

    async def _save_starts(self, requests: list[Document]) -> set[str]:
        taken = await insert_new(self.journal.requests, requests)
        return {requests[index]["_id"] for index in taken}


class WorkflowClient:
    """Reads the same settings as the workers in the current directory. Connects when first used.

    A request returns once the broker has it, whether or not the workflow's process is running.
    """

    def __init__(self, url: str | None = None, *, env: Env | None = None, timeout: float = 30):
        self._client = Client(url, env=env)
        self._timeout = timeout
        self._connections: dict[Transport, _Connections] = {}

    async def start(
        self,
        type: str | builtins.type[BaseWorkflow[T]],
        input: T = NO_INPUT,
        *,
        id: str | None = None,
        time_limit: float | None = None,
    ) -> str:
        """Returns the run's id. If a run has that id already, no other is started."""
        if not isinstance(type, str):
            check_input(type, input)
        type, limit = type_of(type), check_limit(time_limit)
        if id is None:
            id = new_id()
        elif taken := (await self._own.statuses.ask(check_id(id))).get(id):
            _check_type(taken.info, type)
        packed, notify = (
            await self._own.journal.blobs.save(id, input),
            await self._own.listener.expect(id),
        )
        await self._send(type, id, events.Started(packed, limit, notify=notify))
        if id in await self._own.starts.ask(start_request(type, id)):
            self._own.listener.forget(id)
            _check_type(await self.get(id), type)
        return id

    async def start_graph(
        self, graph: Graph, *, id: str | None = None, time_limit: float | None = None
    ) -> str:
        """Check a graph and start it. Some process must be running the `Graphs` workflow."""
        graph.check()
        return await self.start(Graphs, graph, id=id, time_limit=time_limit)

    async def result(self, id: str, *, timeout: float | None = None) -> Any:
        """Wait for a run's result. Raises `RunError` if it pauses, or ends without completing."""
        self._own.listener.enabled = True
        async with asyncio.timeout(timeout):
            result = await self._wait_for_result(id)
        return await self._own.journal.blobs.load(id, result)

    async def stream(self, id: str) -> AsyncGenerator[tuple[StepInfo, Any], None]:
        """Yield each task and child with its value as it completes, starting from the first.

        The stream ends when the run does, and raises as `result` would.
        """
        timeline, position, intervals = Timeline(), 0, _poll_intervals()
        while True:
            status = await self._status(id)  # read first, so that no entry before it is missed
            async for number, transitions in self._read_entries(status, position):
                position, intervals = number + 1, _poll_intervals()
                for step, value in timeline.add(transitions):
                    if step.kind in ("task", "child"):
                        yield step, await self._own.journal.blobs.load(id, value)
            if status.info.state not in _ACTIVE:
                check_completed(status.info)
                return
            await asyncio.sleep(next(intervals))

    async def signal(
        self, id: str, name: str, value: Any = None, *, signal_id: str | None = None
    ) -> None:
        """A run gets its signals in the order they were sent, and each `signal_id` once."""
        check_id(name)
        signal_id = new_id() if signal_id is None else check_id(signal_id)
        run = await self._require_state(id, (*_UNFINISHED, "failed"), "signalled")
        request = await self._own.journal.requests.find_one({"_id": id}) or {}
        packed = await self._own.journal.blobs.save(id, value)
        signal = events.Signalled(signal_id, name, packed, after=request.get("signal"))
        await self._send(run.info.type, id, signal)
        # A signal that is sent again keeps its first place, so the next one does not follow it.
        if signal_id not in (recent := request.get("signals", [request.get("signal")])):
            recent = [*recent[-_RECENT_SIGNALS:], signal_id]
            await self._save_request(id, signal=signal_id, signals=recent)

    async def cancel(self, id: str) -> None:
        """Raise `CancelledError` in the workflow, which cancels its steps and may clean up.

        A paused run is cancelled once it goes on. `terminate` ends it without its code.
        """
        run = await self._require_state(id, _UNFINISHED, "cancelled")
        await self._send(run.info.type, id, events.Cancelled())

    async def terminate(self, id: str, reason: str = "a client asked for it") -> None:
        """End the run, its steps and its children at once. No more of its code runs."""
        run = await self._require_state(id, _UNFINISHED, "terminated")
        await self._send(run.info.type, id, events.Terminated(reason[:500]))

    async def resume(self, id: str) -> None:
        """Go on with a paused run, or with a failed one from the step that failed."""
        run = await self._require_state(id, ("failed", "paused"), "resumed")
        await self._send(run.info.type, id, events.Resumed())
        await self._save_request(id, resumed=run.position)

    async def get(self, id: str) -> RunInfo:
        return (await self._status(id)).info

    async def steps(self, id: str) -> builtins.list[StepInfo]:
        """Every step that the run has started since it last continued as new, in order."""
        timeline = Timeline()
        async for _, transitions in self._read_entries(await self._status(id), 0):
            timeline.add(transitions)
        return list(timeline.steps.values())

    async def list(
        self, *, type: str | None = None, state: str | None = None, limit: int = 50
    ) -> builtins.list[RunInfo]:
        """List runs, the newest first."""
        if state is not None and state not in STATES:
            raise WarrenerError(f"a run's state is one of {', '.join(STATES)}, not {state!r:.80}")
        return await list_runs(self._own.journal, type, state, limit)

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._client.close)
            if own := self._connections.pop(self._client.transport, None):
                for part in (own.db, own.statuses, own.starts, own.listener):
                    stack.push_async_callback(part.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    @property
    def _own(self) -> _Connections:
        transport = self._client.transport
        if transport not in self._connections:
            kept = {key: own for key, own in self._connections.items() if not own.loop.is_closed()}
            self._connections = kept | {transport: _Connections(self._client.env, transport)}
        return self._connections[transport]

    async def _wait_for_result(self, id: str) -> Packed:
        intervals = _poll_intervals()
        while True:
            if id in self._own.listener:
                finish = await self._own.listener.wait(id, _MAX_POLL_INTERVAL)
                if finish and finish.state == "completed":
                    return finish.value
            if (status := await self._status(id)).info.state not in _ACTIVE:
                self._own.listener.forget(id)
                check_completed(status.info)
                return status.result
            if id not in self._own.listener:
                await asyncio.sleep(next(intervals))

    async def _status(self, id: str) -> RunStatus:
        if (status := (await self._own.statuses.ask(check_id(id))).get(id)) is None:
            raise UnknownRunError(id)
        return status

    async def _require_state(self, id: str, states: tuple[str, ...], verb: str) -> RunStatus:
        status = await self._status(id)
        if status.info.state not in states:
            raise WarrenerError(f"the run {id!r} is {status.info.state}, so it cannot be {verb}")
        return status

    async def _read_entries(
        self, status: RunStatus, position: int
    ) -> AsyncIterator[tuple[int, builtins.list[events.Transition]]]:
        """Yield each entry's position and transitions, from `position` or else from the base."""
        id, token, journal = status.info.id, status.token, self._own.journal
        if token is None:
            return
        position = position or status.base
        first = await journal.first_entries([] if position else [id])
        rest = (await journal.entries_from({token: position or 1}))[token]
        if not rest and position < status.base:  # They have been deleted.
            rest = (await journal.entries_from({token: status.base}))[token]
        for entry in (*first.values(), *rest):
            yield entry["n"], await journal.transitions_in(id, entry)

    async def _send(self, type: str, id: str, event: events.Event) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                message = messages.for_run(type, id, event, at=time.time())
                await self._client.transport.publish(*message)
        except TimeoutError:
            raise BrokerError(
                f"the broker did not confirm the request in {self._timeout:g} s; it may yet arrive"
            ) from None

    async def _save_request(self, id: str, **fields: Any) -> None:
        await self._own.journal.requests.update_one({"_id": id}, {"$set": fields}, upsert=True)


def _check_type(run: RunInfo, type: str) -> None:
    if run.type != type:
        raise WarrenerError(f"the id {run.id!r} belongs to a run of {run.type}")


def _poll_intervals() -> Iterator[float]:
    """Intervals that grow, so that a short run is seen soon and a long one costs few queries."""
    interval = 0.003
    while True:
        yield interval
        interval = min(interval * 1.2, _MAX_POLL_INTERVAL)
