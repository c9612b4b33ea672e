"""Starting, watching and steering runs on SWF, with the calls that `WorkflowClient` has."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self

from cachetools import LRUCache
from msgspec.structs import replace

from warrener.env import Env
from warrener.errors import InvalidTaskError, SettingError, WarrenerError
from warrener.protocol.message import check_id, new_id
from warrener.retry import retry_forever
from warrener.transports.aws.client import unless
from warrener.transports.aws.swf.namespace import MISSING, Namespace, escape
from warrener.transports.aws.swf.wire import text_of
from warrener.workflows.blobs import read_any
from warrener.workflows.errors import RunError, UnknownRunError
from warrener.workflows.events import State
from warrener.workflows.swf.markers import Json, attributes, moves_in
from warrener.workflows.swf.progress import RESUME, ending, packed
from warrener.workflows.swf.turn import PAUSED
from warrener.workflows.views import RunInfo, StepInfo, Timeline
from warrener.workflows.workflow import Workflow, check_limit, type_of

_EVER = {"oldestDate": datetime.fromtimestamp(0, UTC)}
_LOOKS = 3  # all that SWF tells of a run lags behind it
_CLOSINGS = ("Completed", "Failed", "Canceled", "Terminated", "TimedOut", "ContinuedAsNew")
_STATES: dict[str | None, State] = {
    None: "running",
    "COMPLETED": "completed",
    "CANCELED": "cancelled",
    "TERMINATED": "terminated",
    "TIMED_OUT": "timed_out",
}


class SwfClient:
    """`url` is the deciders' SOURCE_URL, which is also its default."""

    def __init__(self, url: str | None = None, *, env: Env | None = None) -> None:
        env = Env.load(Path.cwd()) if env is None else env
        if not (url := (url or env.get("SOURCE_URL", "")).strip()).startswith("swf://"):
            raise SettingError("SWF is named by a URL such as SOURCE_URL=swf://eu-west-1/shop")
        self.namespace = Namespace(url, env)
        self._executions: LRUCache[str, Json] = LRUCache(10_000)

    async def start(
        self,
        type: str | builtins.type[Workflow[Any]],
        input: Any = None,
        *,
        id: str | None = None,
        time_limit: float | None = None,
        tags: Sequence[str] = (),
        priority: int = 0,
    ) -> str:
        """Returns the run's id. If a run has that id already, no other is started."""
        type, swf = type_of(type), self.namespace
        if isinstance(tags, str) or len(tags) > 5:
            raise InvalidTaskError("tags are a list of up to 5 strings")
        given, id = id is not None, new_id() if id is None else check_id(id)
        request = swf.new_run(type, id, text_of(input, "the input"), check_limit(time_limit))
        if given and (known := await self._find(id)):  # SWF itself refuses only while it is open
            if (other := self._info(known).type) != type:
                raise WarrenerError(f"the id {id!r} belongs to a run of {other}")
            return id
        await swf.register("workflow", type)
        request |= {"tagList": list(tags), "taskPriority": str(int(priority))}
        start = swf.call("start_workflow_execution", **request)
        if started := await unless(start, "WorkflowExecutionAlreadyStartedFault"):
            self._executions[id] = {"workflowId": swf.named(id), "runId": started["runId"]}
        return id

    async def result(self, id: str, *, timeout: float | None = None) -> Any:
        """Wait for it. Raises `RunError` if the run is paused, or has ended in any other way."""
        pause, look = 0.05, partial(self._look, id)
        async with asyncio.timeout(timeout):
            while (found := await retry_forever("reach SWF", look))[0].state == "running":
                await asyncio.sleep(pause := min(pause * 1.2, 5))
        run, result = found
        if run.state != "completed":
            raise RunError(id, run.state, run.error)
        return read_any(bytes(packed(result).json))

    async def get(self, id: str) -> RunInfo:
        return (await self._look(id))[0]

    async def steps(self, id: str) -> builtins.list[StepInfo]:
        """All that the run has begun, in that order."""
        timeline = Timeline()
        timeline.add(moves_in([event async for event in self._history(id)]))
        return list(timeline.steps.values())

    async def signal(self, id: str, name: str, value: Any = None) -> None:
        said = {"signalName": escape(check_id(name)), "input": text_of(value, "the signal")}
        await self._tell(id, "signal_workflow_execution", **said)

    async def cancel(self, id: str) -> None:
        """Raise `CancelledError` in the workflow, which cancels its steps and may clean up."""
        await self._tell(id, "request_cancel_workflow_execution")

    async def resume(self, id: str) -> None:
        """Go on with a paused run. One that has failed is closed, and SWF cannot reopen it."""
        await self._tell(id, "signal_workflow_execution", signalName=RESUME, input="null")

    async def terminate(self, id: str, reason: str = "a client asked for it") -> None:
        """End the run and its children, with no more of its code run."""
        if not await self.namespace.terminate(self.namespace.named(check_id(id)), reason):
            raise _not_open(id)

    async def terminate_all(self, reason: str = "a client asked for it") -> int:
        """End every open run in the namespace, and return how many there were."""
        runs = await self.list(open_only=True, limit=None)
        for run in runs:
            await self.namespace.terminate(self.namespace.named(run.id), reason)
        return len(runs)

    async def list(
        self, *, type: str | None = None, open_only: bool = False, limit: int | None = 50
    ) -> builtins.list[RunInfo]:
        """The open runs and then the closed, newest first. Only `get` tells paused from running."""
        runs: builtins.list[RunInfo] = []
        narrow = {"typeFilter": self.namespace.type(type)} if type else {}
        async for info in self._listed(("open",) if open_only else ("open", "closed"), **narrow):
            if len(runs) == limit:
                break
            runs.append(self._info(info))
        return runs

    async def close(self) -> None:
        await self.namespace.aws.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    async def _tell(self, id: str, operation: str, **said: str) -> None:
        swf = self.namespace
        tell = swf.call(operation, workflowId=swf.named(check_id(id)), **said)
        if await unless(tell, MISSING) is None:
            raise _not_open(id)

    async def _look(self, id: str) -> tuple[RunInfo, str | None]:
        """With its result, if it has one."""
        execution = await self._execution(id)
        describe = partial(self.namespace.call, "describe_workflow_execution", execution=execution)
        found = await _once_known(id, lambda: unless(describe(), MISSING))
        run = self._info(found["executionInfo"])
        if run.state != "running":
            last = await anext(self._history(id, reverseOrder=True, maximumPageSize=1))
            if last["eventType"].removeprefix("WorkflowExecution") not in _CLOSINGS:
                return replace(run, state="running"), None  # its history has yet to say how
            state, error = ending(last["eventType"], attributes(last))
            return replace(run, state=state, error=error), attributes(last).get("result")
        context = found.get("latestExecutionContext", "")
        if context.startswith(PAUSED) and not found["openCounts"]["openDecisionTasks"]:
            return replace(run, state="paused", error=context.removeprefix(PAUSED)), None
        return run, None

    async def _history(self, id: str, **options: Any) -> AsyncIterator[Json]:
        options["execution"] = await self._execution(id)
        async for event in self.namespace.each(
            "get_workflow_execution_history", "events", **options
        ):
            yield event

    async def _execution(self, id: str) -> Json:
        if id not in self._executions:
            info = await _once_known(id, partial(self._find, check_id(id)))
            self._executions[id] = info["execution"]
        return self._executions[id]

    async def _find(self, id: str) -> Json | None:
        wanted = {"workflowId": self.namespace.named(id)}
        async for info in self._listed(("open", "closed"), executionFilter=wanted):
            if wanted.items() <= info["execution"].items():
                return info
        return None

    async def _listed(self, which: Sequence[str], **narrow: Json) -> AsyncIterator[Json]:
        for status in which:
            async for info in self.namespace.each(
                f"list_{status}_workflow_executions",
                "executionInfos",
                startTimeFilter=_EVER,
                **narrow,
            ):
                if self.namespace.ours(info["execution"]["workflowId"]):
                    yield info

    def _info(self, info: Json) -> RunInfo:
        ours, started = self.namespace.ours, info["startTimestamp"]
        return RunInfo(
            id=ours(info["execution"]["workflowId"]) or "",
            type=ours(info["workflowType"]["name"]) or "",
            state=_STATES.get(info.get("closeStatus"), "failed"),
            started=started,
            since=info.get("closeTimestamp") or started,
            parent=ours(info.get("parent", {}).get("workflowId", "")),
        )


async def _once_known(id: str, ask: Callable[[], Awaitable[Json | None]]) -> Json:
    for look in range(_LOOKS):
        await asyncio.sleep(look / 2)
        if found := await ask():
            return found
    raise UnknownRunError(id)


def _not_open(id: str) -> WarrenerError:
    return WarrenerError(f"SWF has no open run {id!r:.210}. It has ended, or was never started")
