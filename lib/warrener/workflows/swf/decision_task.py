"""One decision task: applies the run's new events, then asks SWF to start its open steps.

The decider keeps no state between tasks, so whatever does not fit in one is done in the next.
"""

import json
import time
from collections import Counter
from collections.abc import Mapping

import msgspec

from warrener.errors import InvalidTaskError
from warrener.transports.aws.swf.namespace import Kind, Namespace
from warrener.transports.aws.swf.wire import YEAR, Request, seconds, text_of
from warrener.workflows import events
from warrener.workflows.blobs import Packed
from warrener.workflows.replay.run import Run
from warrener.workflows.replay.sequencer import Conditions, Sequencer
from warrener.workflows.steps.protocol import option_headers, step_id
from warrener.workflows.swf.history import LIMIT_TIMER, RETRY_SUFFIX, ParsedHistory, StepState
from warrener.workflows.swf.markers import Json, decision, markers_for

PAUSED = "paused: "  # the prefix of a paused run's execution context

_MAX_REQUEST = 900_000  # SWF takes 1 MB in a request
_MAX_TRANSITIONS = 100_000  # bytes of transitions, after which events wait for the next task
_MAX_OPEN = 999  # of each kind; SWF allows 1,000, and we may need a timer of our own
_MAX_LAMBDA_TIME = 900  # seconds


class DecisionTask:
    def __init__(
        self, swf: Namespace, functions: Mapping[str, str], run: Run, parsed: ParsedHistory
    ) -> None:
        self.types: set[tuple[Kind, str]] = set()
        """The types that must be registered before the response is sent."""
        self.children_to_terminate: list[str] = []
        """SWF has no decision that terminates a child, so the decider must call its API."""
        self._swf = swf
        self._functions = functions
        self._run = run
        self._parsed = parsed
        self._unfinished = False
        self._measured = self._size = 0

    async def respond(self, number: int) -> Json:
        """Make the response. `number` must be unique among the run's decision tasks."""
        history = self._run.history
        await self._apply_events()
        wake_up = history.wake_up
        starts = await self._starts()
        decisions = [*markers_for(self._run.unsaved), *self._cancellations()]
        if (size := _size(decisions)) > _MAX_REQUEST:
            error = "it asked for more at once than fits in SWF's 1 MB; start fewer steps together"
            return {"decisions": [_closing(events.Finish("failed", error=error))]}
        for start in starts:
            if (size := size + _size(start)) > _MAX_REQUEST:
                self._unfinished = True
                break
            decisions.append(start)
        if history.finish and not history.withdrawals.is_blocking:
            decisions.append(_closing(history.finish))
        else:
            if self._parsed.limit_to_set:
                decisions.append(_timer(LIMIT_TIMER, self._parsed.limit_to_set))
            if self._unfinished or wake_up:  # The timer makes another decision task.
                wait = wake_up.at - time.time() if wake_up and not self._unfinished else 0
                decisions.append(_timer(f"turn-{number}", max(wait, 0)))
        state = history.reported_state
        context = f"{PAUSED}{history.error}" if state == "paused" else state
        return {"decisions": decisions, "executionContext": context}

    async def _apply_events(self) -> None:
        run, history, steps = self._run, self._run.history, self._parsed.steps
        # A step has ended once SWF no longer has it open. It cannot cancel a function.
        acting = {n for n, step in steps.items() if step.open and step.open[0] == "activity"}
        known = Conditions(time.time(), is_complete=True, is_full=self._is_full)
        known.has_ended = lambda step: step not in acting
        sequencer = Sequencer(run, known)
        if history.wake_up and history.wake_up.at <= known.now:
            await sequencer.admit(events.Held("", 0, history.wake_up))
        for arrival in self._parsed.run_events:
            is_new = arrival.id not in history.by_cause and not history.finish
            if is_new and run.accepts(arrival.event):
                await sequencer.admit(arrival)
        await sequencer.finish()

    def _is_full(self) -> bool:
        unsaved = self._run.unsaved
        self._size += len(msgspec.json.encode(unsaved[self._measured :]))
        self._measured = len(unsaved)
        return self._size > _MAX_TRANSITIONS

    async def _starts(self) -> list[Json]:
        """Decisions that start the open steps. One that SWF cannot carry is failed instead."""
        run, steps = self._run, self._parsed.steps
        seen = {getattr(each.event, "step", None) for each in self._parsed.run_events}
        seen.update(run.history.withdrawals.unsent)
        planned: dict[int, tuple[str, Json]] = {}
        while idle := [n for n in run.history.open if not (steps[n].open or n in seen)]:
            for step in idle:
                seen.add(step)
                try:
                    if command := run.history.open.get(step):
                        planned[step] = self._start(command, steps[step])
                except InvalidTaskError as error:
                    if not run.history.finish:
                        await run.apply(events.Failed(step, str(error), type(error).__name__), "")
                        self._unfinished |= run.history.withdrawals.is_blocking
        open = Counter(each[0] for step in run.history.open if (each := steps[step].open))
        starts = []
        for step, (kind, start) in planned.items():
            # On SWF, only a child can go on after its run has finished.
            wanted = step in run.history.open and (kind == "child" or not run.history.finish)
            if wanted and open[kind] < _MAX_OPEN:
                open[kind] += 1
                starts.append(start)
        return starts

    def _start(self, command: events.StartStep, current: StepState) -> tuple[str, Json]:
        id = f"{command.step}-{current.attempts + 1}"
        if isinstance(command, events.StartTimer):
            left = self._run.history.deadlines.due[command.step] - time.time()
            return "timer", _timer(id, min(max(left, 0), command.seconds))
        if current.wait:
            return "timer", _timer(f"{id}-{RETRY_SUFFIX}", current.wait)
        if isinstance(command, events.RunChild):
            input = text_of(_inline(command.input), "the child's input")
            child = self._swf.new_run(command.type, command.id, input, command.time_limit)
            self.types.add(("workflow", command.type))
            child["control"] = str(command.step)
            return "child", decision("StartChildWorkflowExecution", **child)
        if name := self._functions.get(command.type):
            return "lambda", decision(
                "ScheduleLambdaFunction",
                id=id,
                name=name,
                input=text_of(_inline(command.input), "the step's input"),
                startToCloseTimeout=seconds(min(command.time_limit or YEAR, _MAX_LAMBDA_TIME)),
            )
        request = Request(
            step_id(self._run.token, command.step),
            _inline(command.input),
            current.headers or option_headers(command),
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
            # The worker enforces the time limit, and decides whether to retry.
            scheduleToStartTimeout=seconds(YEAR),
            startToCloseTimeout=seconds(YEAR),
            scheduleToCloseTimeout=seconds(YEAR),
        )

    def _cancellations(self) -> list[Json]:
        decisions = []
        for transition in self._run.unsaved:
            for step in (c.step for c in transition.commands if isinstance(c, events.CancelStep)):
                match self._parsed.steps[step].open:
                    case "timer", id:
                        decisions.append(decision("CancelTimer", timerId=id))
                    case "activity", id:
                        decisions.append(decision("RequestCancelActivityTask", activityId=id))
                    case "child", id if isinstance(transition.event, events.Terminated):
                        self.children_to_terminate.append(id)
                    case "child", id:
                        cancel = decision("RequestCancelExternalWorkflowExecution", workflowId=id)
                        decisions.append(cancel)
        return decisions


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
