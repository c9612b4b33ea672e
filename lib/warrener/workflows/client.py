"""Starting, watching and steering runs."""

import asyncio
import builtins
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Self, get_args

from warrener._util.coalescing import Coalescer
from warrener.client import Client
from warrener.db import Document, Mongo
from warrener.env import Env
from warrener.errors import BrokerError, WarrenerError
from warrener.protocol.message import check_id, new_id
from warrener.workflows import events, mail, views
from warrener.workflows.blobs import Packed
from warrener.workflows.errors import RunError, UnknownRunError
from warrener.workflows.graph import Graph, Graphs
from warrener.workflows.journal import Journal, insert_new, start_request
from warrener.workflows.notices import Notices
from warrener.workflows.views import ACTIVE, RunInfo, Status, StepInfo, Timeline
from warrener.workflows.workflow import Workflow, check_limit, type_of

STATES = tuple(state for group in get_args(events.State) for state in get_args(group))
_UNFINISHED = (*ACTIVE, "paused")
_LONGEST_PAUSE = 0.5  # seconds between looks at the journal


class WorkflowClient:
    """Reads the same settings as the workers in the current directory. Connects when first used.

    A request returns once the broker has it, whether or not the workflow's process is running.
    """

    def __init__(self, url: str | None = None, *, env: Env | None = None, timeout: float = 30):
        self._client = Client(url, env=env)
        self._timeout = timeout
        self._db = Mongo(self._client.env)
        self._journal = Journal(self._db)
        self._statuses = Coalescer(partial(views.statuses, self._journal))
        self._starts = Coalescer(self._note_starts)
        self._notices = Notices(self._client.transport)

    async def start(
        self,
        type: str | builtins.type[Workflow[Any]],
        input: Any = None,
        *,
        id: str | None = None,
        time_limit: float | None = None,
    ) -> str:
        """Returns the run's id. If a run has that id already, no other is started."""
        type, limit = type_of(type), check_limit(time_limit)
        id = new_id() if id is None else check_id(id)
        packed, notify = await self._journal.blobs.save(id, input), await self._notices.expect(id)
        await self._tell(type, id, events.Started(packed, limit, notify=notify))
        if id in await self._starts.ask(start_request(type, id)):
            self._notices.forget(id)
            if (other := (await self.get(id)).type) != type:
                raise WarrenerError(f"the id {id!r} belongs to a run of {other}")
        return id

    async def start_graph(
        self, graph: Graph, *, id: str | None = None, time_limit: float | None = None
    ) -> str:
        """Refuses a faulty graph. The run needs a `Graphs` worker, in any process."""
        graph.check()
        return await self.start(Graphs, graph, id=id, time_limit=time_limit)

    async def result(self, id: str, *, timeout: float | None = None) -> Any:
        """Wait for it. Raises `RunError` if the run is paused, or has ended in any other way."""
        self._notices.wanted = True
        async with asyncio.timeout(timeout):
            result = await self._wait_for_result(id)
        return await self._journal.blobs.load(id, result)

    async def stream(self, id: str) -> AsyncGenerator[tuple[StepInfo, Any], None]:
        """Each task and child as it completes, from the first, with its value.

        Ends when the run does, and raises as `result` would.
        """
        timeline, position, pauses = Timeline(), 0, _pauses()
        while True:
            status = await self._status(id)  # first, so that the entries read are all of them
            async for moves in self._entries(status, position):
                position, pauses = position + 1, _pauses()
                for step, value in timeline.add(moves):
                    if step.kind in ("task", "child"):
                        yield step, await self._journal.blobs.load(id, value)
            if status.info.state not in ACTIVE:
                _check_completed(status.info)
                return
            await asyncio.sleep(next(pauses))

    async def signal(
        self, id: str, name: str, value: Any = None, *, signal_id: str | None = None
    ) -> None:
        """A run gets its signals in the order they were sent, and each `signal_id` once."""
        check_id(name)
        signal_id = new_id() if signal_id is None else check_id(signal_id)
        run = await self._expect(id, (*_UNFINISHED, "failed"), "signalled")
        request = await self._journal.requests.find_one({"_id": id}) or {}
        packed = await self._journal.blobs.save(id, value)
        signal = events.Signalled(signal_id, name, packed, after=request.get("signal"))
        await self._tell(run.info.type, id, signal)
        await self._note(id, signal=signal_id)

    async def cancel(self, id: str) -> None:
        """Raise `CancelledError` in the workflow, which cancels its steps and may clean up."""
        run = await self._expect(id, _UNFINISHED, "cancelled")
        await self._tell(run.info.type, id, events.Cancelled())

    async def terminate(self, id: str, reason: str = "a client asked for it") -> None:
        """End the run, its steps and its children, with no more of its code run."""
        run = await self._expect(id, _UNFINISHED, "terminated")
        await self._tell(run.info.type, id, events.Terminated(reason[:500]))

    async def resume(self, id: str) -> None:
        """Go on with a paused run, or with a failed one from the step that failed."""
        run = await self._expect(id, ("failed", "paused"), "resumed")
        await self._tell(run.info.type, id, events.Resumed())
        await self._note(id, resumed=run.position)

    async def get(self, id: str) -> RunInfo:
        return (await self._status(id)).info

    async def steps(self, id: str) -> builtins.list[StepInfo]:
        """All that the run has begun, in that order."""
        timeline = Timeline()
        async for moves in self._entries(await self._status(id), 0):
            timeline.add(moves)
        return list(timeline.steps.values())

    async def list(
        self, *, type: str | None = None, state: str | None = None, limit: int = 50
    ) -> builtins.list[RunInfo]:
        """The newest runs first."""
        if state is not None and state not in STATES:
            raise WarrenerError(f"a run's state is one of {', '.join(STATES)}, not {state!r:.80}")
        return await views.list_runs(self._journal, type, state, limit)

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            for part in (self._client, self._db, self._statuses, self._starts, self._notices):
                stack.push_async_callback(part.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    async def _wait_for_result(self, id: str) -> Packed:
        pauses = _pauses()
        while True:
            if id in self._notices:
                finish = await self._notices.hear(id, _LONGEST_PAUSE)
                if finish and finish.state == "completed":
                    return finish.value
            if (status := await self._status(id)).info.state not in ACTIVE:
                self._notices.forget(id)
                _check_completed(status.info)
                return status.result
            if id not in self._notices:
                await asyncio.sleep(next(pauses))

    async def _status(self, id: str) -> Status:
        if (status := (await self._statuses.ask(check_id(id))).get(id)) is None:
            raise UnknownRunError(id)
        return status

    async def _expect(self, id: str, states: tuple[str, ...], deed: str) -> Status:
        status = await self._status(id)
        if status.info.state not in states:
            raise WarrenerError(f"the run {id!r} is {status.info.state}, so it cannot be {deed}")
        return status

    async def _entries(
        self, status: Status, position: int
    ) -> AsyncIterator[builtins.list[events.Move]]:
        id, token = status.info.id, status.token
        if token is None:
            return
        first = await self._journal.first_entries([] if position else [id])
        rest = await self._journal.entries_from({token: position or 1})
        for entry in (*first.values(), *rest[token]):
            yield await self._journal.moves_in(id, entry)

    async def _tell(self, type: str, id: str, event: events.Event) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                await self._client.transport.publish(*mail.tell(type, id, event))
        except TimeoutError:
            raise BrokerError(
                f"the broker did not confirm the request in {self._timeout:g} s; it may yet arrive"
            ) from None

    async def _note(self, id: str, **facts: Any) -> None:
        await self._journal.requests.update_one({"_id": id}, {"$set": facts}, upsert=True)

    async def _note_starts(self, requests: builtins.list[Document]) -> set[str]:
        taken = await insert_new(self._journal.requests, requests)
        return {requests[index]["_id"] for index in taken}


def _check_completed(run: RunInfo) -> None:
    if run.state != "completed":
        raise RunError(run.id, run.state, run.error)


def _pauses() -> Iterator[float]:
    """A quick run is seen quickly, and a slow one cheaply."""
    pause = 0.003
    while True:
        yield pause
        pause = min(pause * 1.2, _LONGEST_PAUSE)
