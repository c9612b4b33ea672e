"""One decision task: give the run its news, then ask SWF for whatever the run still lacks.

Nothing is remembered between turns, so what does not fit in this one is done in the next.
"""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from warrener.errors import InvalidTaskError
from warrener.protocol.message import RETRY, TIME_LIMIT
from warrener.transports.aws.swf.namespace import Kind, Namespace
from warrener.transports.aws.swf.wire import YEAR, Request, seconds, text_of
from warrener.workflows import events
from warrener.workflows.blobs import Packed
from warrener.workflows.run import Run
from warrener.workflows.steps.protocol import step_id
from warrener.workflows.swf.markers import Json, decision, markers_for
from warrener.workflows.swf.progress import LIMIT, WAIT, Progress, Standing

PAUSED = "paused: "  # starts a paused run's execution context

_MOST_BYTES = 900_000  # SWF takes 1 MB in a request
_ENOUGH_NEWS = 100_000  # bytes of journal after which further news waits for the next turn
_MOST_OPEN = 999  # of each kind; SWF allows 1,000, and we may need a timer of our own
_LONGEST_LAMBDA = 900  # seconds


class Turn:
    def __init__(
        self, swf: Namespace, functions: Mapping[str, str], run: Run, progress: Progress
    ) -> None:
        self.types: set[tuple[Kind, str]] = set()
        """Those that must be registered before the response is sent."""
        self.orphans: list[str] = []
        """Children to terminate, which no decision can do."""
        self._swf = swf
        self._functions = functions
        self._run = run
        self._progress = progress
        self._unfinished = False

    async def respond(self, number: int) -> Json:
        """`number` tells this turn from the run's others."""
        history = self._run.history
        await self._take_news()
        starts = await self._starts()
        decisions = [*markers_for(self._run.unsaved), *self._cancellations()]
        if (size := _size(decisions)) > _MOST_BYTES:
            error = "it asked for more at once than fits in SWF's 1 MB; start fewer steps together"
            return {"decisions": [_closing(events.Finish("failed", error=error))]}
        for start in starts:
            if (size := size + _size(start)) > _MOST_BYTES:
                self._unfinished = True
                break
            decisions.append(start)
        if history.finish:
            decisions.append(_closing(history.finish))
        else:
            if self._progress.limit_to_set:
                decisions.append(_timer(LIMIT, self._progress.limit_to_set))
            if self._unfinished:
                decisions.append(_timer(f"turn-{number}", 0))
        context = f"{PAUSED}{history.error}" if history.state == "paused" else history.state
        return {"decisions": decisions, "executionContext": context}

    async def _take_news(self) -> None:
        run, size = self._run, 0
        for cause, event in self._progress.news:
            if cause in run.history.by_cause or run.history.finish or not run.wants(event):
                continue
            if size > _ENOUGH_NEWS:
                self._unfinished = True
                return
            before = len(run.unsaved)
            await run.take(event, cause)
            size += len(msgspec.json.encode(run.unsaved[before:]))

    async def _starts(self) -> list[Json]:
        """A step that SWF cannot carry fails here, and the code may answer with other steps."""
        run, steps = self._run, self._progress.steps
        seen = {getattr(event, "step", None) for _, event in self._progress.news}
        planned: dict[int, tuple[str, Json]] = {}
        while idle := [n for n in run.history.open if not (steps[n].open or n in seen)]:
            for step in idle:
                seen.add(step)
                try:
                    if command := run.history.open.get(step):
                        planned[step] = self._start(command, steps[step])
                except InvalidTaskError as error:
                    if not run.history.finish:
                        await run.take(events.Failed(step, str(error), type(error).__name__), "")
        open = Counter(each[0] for step in run.history.open if (each := steps[step].open))
        starts = []
        for step, (kind, start) in planned.items():
            # A child outlives a parent that does not wait for it. Nothing else does, on SWF.
            wanted = step in run.history.open and (kind == "child" or not run.history.finish)
            if wanted and open[kind] < _MOST_OPEN:
                open[kind] += 1
                starts.append(start)
        return starts

    def _start(self, command: events.Work, standing: Standing) -> tuple[str, Json]:
        id = f"{command.step}-{standing.tries + 1}"
        if isinstance(command, events.StartTimer):
            return "timer", _timer(id, command.seconds)
        if standing.wait:
            return "timer", _timer(f"{id}-{WAIT}", standing.wait)
        if isinstance(command, events.RunChild):
            input = text_of(_inline(command.input), "the child's input")
            child = self._swf.new_run(command.type, command.id, input, command.time_limit)
            self.types.add(("workflow", command.type))
            return "child", decision(
                "StartChildWorkflowExecution", **child, control=str(command.step)
            )
        if name := self._functions.get(command.type):
            return "lambda", decision(
                "ScheduleLambdaFunction",
                id=id,
                name=name,
                input=text_of(_inline(command.input), "the step's input"),
                startToCloseTimeout=seconds(min(command.time_limit or YEAR, _LONGEST_LAMBDA)),
            )
        request = Request(
            step_id(self._run.token, command.step),
            _inline(command.input),
            standing.headers or _first_headers(command),
            self._swf.lease,
        )
        self.types.add(("activity", command.type))
        return "activity", decision(
            "ScheduleActivityTask",
            activityId=id,
            activityType=self._swf.type(command.type),
            taskList=self._swf.task_list(command.type),
            input=text_of(request, "the step's input"),
            heartbeatTimeout=str(self._swf.lease),
            # The worker keeps the time limit, and judges what follows from passing it.
            scheduleToStartTimeout=seconds(YEAR),
            startToCloseTimeout=seconds(YEAR),
            scheduleToCloseTimeout=seconds(YEAR),
        )

    def _cancellations(self) -> list[Json]:
        decisions = []
        for move in self._run.unsaved:
            for drop in (each for each in move.commands if isinstance(each, events.Drop)):
                match self._progress.steps[drop.step].open:
                    case "timer", id:
                        decisions.append(decision("CancelTimer", timerId=id))
                    case "activity", id:
                        decisions.append(decision("RequestCancelActivityTask", activityId=id))
                    case "child", id if isinstance(move.event, events.Terminated):
                        self.orphans.append(id)
                    case "child", id:
                        cancel = decision("RequestCancelExternalWorkflowExecution", workflowId=id)
                        decisions.append(cancel)
        return decisions


def _first_headers(task: events.RunTask) -> dict[str, Any]:
    headers: dict[str, Any] = {}
    if task.time_limit:
        headers[TIME_LIMIT] = max(1, round(task.time_limit * 1000))
    if task.retry:
        headers[RETRY] = msgspec.json.encode(task.retry).decode()
    return headers


def _closing(finish: events.Finish) -> Json:
    if finish.state == "cancelled":
        return decision("CancelWorkflowExecution")
    if finish.state != "completed":
        return decision("FailWorkflowExecution", reason=finish.state, details=finish.error or "")
    try:
        result = text_of(_inline(finish.value), "the run's result")
    except InvalidTaskError as error:
        return _closing(events.Finish("failed", error=str(error)))
    return decision("CompleteWorkflowExecution", result=result)


def _inline(value: Packed) -> msgspec.Raw:
    if value.blob:
        raise InvalidTaskError(
            "SWF carries only small JSON. Store large or binary values elsewhere, and pass a key."
        )
    return value.json


def _timer(id: str, duration: float) -> Json:
    return decision("StartTimer", timerId=id, startToFireTimeout=seconds(duration))


def _size(decisions: Json | list[Json]) -> int:
    return len(json.dumps(decisions))  # as botocore will write them
