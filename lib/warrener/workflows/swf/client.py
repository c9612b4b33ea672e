"""Starting, watching and steering runs on SWF, with the calls that `WorkflowClient` has."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from cachetools import LRUCache
from msgspec.structs import replace

from warrener.env import Env
from warrener.errors import InvalidTaskError, SettingError, WarrenerError
from warrener.protocol.message import check_id, new_id
from warrener.retry import retry_forever
from warrener.transports.aws.client import unless
from warrener.transports.aws.swf.namespace import MISSING, Namespace, escape
from warrener.transports.aws.swf.wire import text_of
from warrener.workflows.blobs import decode_value
from warrener.workflows.definition import NO_INPUT, BaseWorkflow, check_limit, type_of
from warrener.workflows.errors import UnknownRunError
from warrener.workflows.events import State
from warrener.workflows.info import RunInfo, StepInfo, Timeline, check_completed
from warrener.workflows.swf.decision_task import PAUSED
from warrener.workflows.swf.history import RESUME, final_state, pack_text
from warrener.workflows.swf.markers import Json, attributes, transitions_in

T = TypeVar("T")

_ANY_TIME = {"oldestDate": datetime.fromtimestamp(0, UTC)}
_LOOKUP_ATTEMPTS = 3  # SWF's answers are eventually consistent, so a new run may seem unknown
_CLOSINGS = ("Completed", "Failed", "Canceled", "Terminated", "TimedOut", "ContinuedAsNew")
_STATES: dict[str | None, State] = {
    None: "running",
    "COMPLETED": "completed",
    "CANCELED": "cancelled",
    "TERMINATED": "terminated",
    "TIMED_OUT": "timed_out",
}


class SwfClient:
    """`url` is the one that the deciders use. It defaults to SOURCE_URL."""

    def __init__(self, url: str | None = None, *, env: Env | None = None) -> None:
        env = Env.load(Path.cwd()) if env is None else env
        if not (url := (url or env.get("SOURCE_URL", "")).strip()).startswith("swf://"):
            raise SettingError("SWF is named by a URL such as SOURCE_URL=swf://eu-west-1/shop")
        self.namespace = Namespace(url, env)
        self._executions: LRUCache[str, Json] = LRUCache(10_000)

    async def start(
        self,
        type: str | builtins.type[BaseWorkflow[T]],
        input: T = NO_INPUT,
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
        if given and (known := await self._find(id)):  # SWF refuses only the id of an open run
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
        """Wait for a run's result. Raises `RunError` if it pauses, or ends without completing."""
        interval, describe = 0.05, partial(self._describe, id)
        async with asyncio.timeout(timeout):
            while (found := await retry_forever("reach SWF", describe))[0].state == "running":
                await asyncio.sleep(interval := min(interval * 1.2, 5))
        run, result = found
        check_completed(run)
        return decode_value(bytes(pack_text(result).json))

    async def get(self, id: str) -> RunInfo:
        return (await self._describe(id))[0]

    async def steps(self, id: str) -> builtins.list[StepInfo]:
        """Every step that the run has started, in order."""
        timeline = Timeline()
        timeline.add(transitions_in([event async for event in self._history(id)]))
        return list(timeline.steps.values())

    async def signal(self, id: str, name: str, value: Any = None) -> None:
        fields = {"signalName": escape(check_id(name)), "input": text_of(value, "the signal")}
        await self._call_on_run(id, "signal_workflow_execution", **fields)

    async def cancel(self, id: str) -> None:
        """Raise `CancelledError` in the workflow, which cancels its steps and may clean up."""
        await self._call_on_run(id, "request_cancel_workflow_execution")

    async def resume(self, id: str) -> None:
        """Go on with a paused run. One that has failed is closed, and SWF cannot reopen it."""
        await self._call_on_run(id, "signal_workflow_execution", signalName=RESUME, input="null")

    async def terminate(self, id: str, reason: str = "a client asked for it") -> None:
        """End the run and its children at once. No more of its code runs."""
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
        """List open runs and then closed ones, newest first. Paused runs show as running."""
        runs: builtins.list[RunInfo] = []
        filters = {"typeFilter": self.namespace.type(type)} if type else {}
        async for info in self._listed(("open",) if open_only else ("open", "closed"), **filters):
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

    async def _call_on_run(self, id: str, operation: str, **fields: str) -> None:
        swf = self.namespace
        tell = swf.call(operation, workflowId=swf.named(check_id(id)), **fields)
        if await unless(tell, MISSING) is None:
            raise _not_open(id)

    async def _describe(self, id: str) -> tuple[RunInfo, str | None]:
        """The run's state, and its result if it has one."""
        execution = await self._execution(id)
        describe = partial(self.namespace.call, "describe_workflow_execution", execution=execution)
        found = await _retry_unknown(id, lambda: unless(describe(), MISSING))
        run = self._info(found["executionInfo"])
        if run.state != "running":
            last = await anext(self._history(id, reverseOrder=True, maximumPageSize=1))
            if last["eventType"].removeprefix("WorkflowExecution") not in _CLOSINGS:
                return replace(run, state="running"), None  # its closing event is not visible yet
            state, error = final_state(last["eventType"], attributes(last))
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
            info = await _retry_unknown(id, partial(self._find, check_id(id)))
            self._executions[id] = info["execution"]
        return self._executions[id]

    async def _find(self, id: str) -> Json | None:
        wanted = {"workflowId": self.namespace.named(id)}
        async for info in self._listed(("open", "closed"), executionFilter=wanted):
            if wanted.items() <= info["execution"].items():
                return info
        return None

    async def _listed(self, which: Sequence[str], **filters: Json) -> AsyncIterator[Json]:
        for status in which:
            async for info in self.namespace.each(
                f"list_{status}_workflow_executions",
                "executionInfos",
                startTimeFilter=_ANY_TIME,
                **filters,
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


async def _retry_unknown(id: str, ask: Callable[[], Awaitable[Json | None]]) -> Json:
    for attempt in range(_LOOKUP_ATTEMPTS):
        await asyncio.sleep(attempt / 2)
        if found := await ask():
            return found
    raise UnknownRunError(id)


def _not_open(id: str) -> WarrenerError:
    return WarrenerError(f"SWF has no open run {id!r:.210}. It has ended, or was never started")
