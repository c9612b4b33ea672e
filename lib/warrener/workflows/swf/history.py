"""Reads an SWF history into events for the run, and the state of each step in SWF."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from warrener.errors import InvalidTaskError
from warrener.retry import RetryPolicy
from warrener.transports.aws.swf.namespace import unescape
from warrener.transports.aws.swf.wire import YEAR, Failure
from warrener.workflows import events
from warrener.workflows.blobs import Packed, decode_value, pack
from warrener.workflows.events import Event, StartStep
from warrener.workflows.swf.markers import Json, attributes

# Histories carry these, so they never change. A step's ids in SWF are `STEP-ATTEMPT`.
RESUME = "@resume"  # a signal; `escape` keeps users' names from having an @
LIMIT_TIMER = "limit"  # the timer of a workflow's own `run_time_limit`
RETRY_SUFFIX = "wait"  # the suffix of the id of a timer between two attempts

_MAX_TIMEOUTS = 5  # a poll that is abandoned at shutdown also causes a timeout
_THROTTLED_DELAY = 5  # seconds
_CRITICAL = ("CriticalError", "BrokerError", "Postponed", "TooManyRequestsException")
_PERMANENT = ("NonCriticalError", "InvalidTaskError", "RefusedError")


@dataclass
class StepState:
    """One step's state in SWF, over all its attempts."""

    attempts: int = 0
    open: tuple[str, str] | None = None
    """The kind and the id of what SWF has open for it."""
    wait: float = 0
    """Seconds that must pass before its next attempt."""
    headers: dict[str, Any] | None = None
    """The headers for its next attempt, once a worker has asked for a retry."""
    failures: int = 0
    """The failures that no worker has counted: timeouts, and a Lambda function's errors."""


class ParsedHistory:
    def __init__(
        self, history: list[Json], issued: Mapping[int, StartStep], run_time_limit: float | None
    ) -> None:
        self.run_events: list[events.Held] = []
        """The run's events, each with the id of the SWF event that it came from."""
        self.steps: defaultdict[int, StepState] = defaultdict(StepState)
        self.limit_to_set: float | None = None
        self._issued = issued
        self._limit = run_time_limit
        self._step_by_event: dict[int, int] = {}
        for event in history:
            if found := self._read(event["eventType"], attributes(event), event["eventId"]):
                at = event["eventTimestamp"].timestamp()
                self.run_events.append(events.Held(str(event["eventId"]), at, found))

    def _read(self, kind: str, fields: Json, id: int) -> Event | None:
        match kind:
            case "WorkflowExecutionStarted":
                if int(fields["executionStartToCloseTimeout"]) == YEAR:  # its start set no limit
                    self.limit_to_set = self._limit
                return events.Started(pack_text(fields.get("input")))
            case "WorkflowExecutionSignaled" if fields["signalName"] == RESUME:
                return events.Resumed()
            case "WorkflowExecutionSignaled":
                name = unescape(fields["signalName"])
                return events.Signalled(str(id), name, pack_text(fields.get("input")))
            case "WorkflowExecutionCancelRequested":
                return events.Cancelled()
            case "StartTimerFailed" if fields["timerId"][0].isdecimal():
                return self._refused(_step_of(fields["timerId"]), fields["cause"])
            case "TimerStarted" | "TimerFired":
                return self._read_timer(kind, fields["timerId"])
            case "ActivityTaskScheduled":
                self._begin(id, _step_of(fields["activityId"]), "activity", fields["activityId"])
            case "LambdaFunctionScheduled":
                self._begin(id, _step_of(fields["id"]), "lambda", fields["id"])
            case "StartChildWorkflowExecutionInitiated":
                self._begin(id, int(fields["control"]), "child", fields["workflowId"])
            case "ScheduleActivityTaskFailed" | "ScheduleLambdaFunctionFailed":
                step = _step_of(fields.get("activityId") or fields["id"])
                return self._refused(step, fields["cause"])
            case "StartChildWorkflowExecutionFailed":
                return self._refused(int(fields["control"]), fields["cause"])
            case "StartLambdaFunctionFailed":
                cause = f"{fields.get('cause')}; check SWF_LAMBDA_ROLE where the run is started"
                return self._refused(self._step_by_event[fields["scheduledEventId"]], cause)
            case _ if kind.startswith(("ActivityTask", "LambdaFunction", "ChildWorkflow")):
                first_event = fields.get("scheduledEventId") or fields.get("initiatedEventId")
                if first_event and not kind.endswith("Started"):
                    return self._ended(self._step_by_event[first_event], kind, fields)
        return None

    def _read_timer(self, kind: str, id: str) -> Event | None:
        if id == LIMIT_TIMER and kind == "TimerStarted":
            self.limit_to_set = None
        elif id == LIMIT_TIMER and kind == "TimerFired":
            return events.Terminated("it passed its time limit", "timed_out")
        elif id[0].isdecimal():
            current = self.steps[_step_of(id)]
            current.open = ("timer", id) if kind == "TimerStarted" else None
            if kind == "TimerFired":
                current.wait = 0
                return None if id.endswith(RETRY_SUFFIX) else events.Completed(_step_of(id))
        return None

    def _begin(self, event: int, step: int, kind: str, id: str) -> None:
        self._step_by_event[event] = step
        self.steps[step].open = kind, id
        self.steps[step].attempts += 1

    def _refused(self, step: int, cause: str) -> Event | None:
        self.steps[step].open = None
        if not cause.endswith("_EXCEEDED"):
            return events.Failed(step, f"SWF would not start it: {cause}", "RefusedError")
        self.steps[step].wait = _THROTTLED_DELAY
        return None

    def _ended(self, step: int, kind: str, fields: Json) -> Event | None:
        current = self.steps[step]
        current.open = None
        if kind.endswith("Completed"):
            return events.Completed(step, pack_text(fields.get("result")))
        if kind.startswith("Child"):
            state, error = final_state(kind, fields)
            return events.Failed(step, error or f"it was {state}", state)
        if kind.startswith("Lambda"):
            policy = getattr(self._issued[step], "retry", None) or RetryPolicy()
            failure = _lambda_failure(fields, current, policy)
        elif kind.endswith("TimedOut"):
            failure = _timeout_failure(current)
        else:
            failure = _reported_failure(fields)
        if failure.retry_in is None:
            return events.Failed(step, failure.error, failure.error_type)
        current.wait, current.headers = failure.retry_in, failure.headers or current.headers
        return None


def final_state(kind: str, fields: Json) -> tuple[events.Ending, str | None]:
    """The state and error that an SWF event gives for a closed run, or for a closed child."""
    match kind.removeprefix("Child").removeprefix("WorkflowExecution"):
        case "Completed":
            return "completed", None
        case "Canceled":
            return "cancelled", None
        case "Terminated" if fields.get("cause") == "EVENT_LIMIT_EXCEEDED":
            return "terminated", "it passed SWF's 25,000 events; split its work into children"
        case "Terminated":
            return "terminated", fields.get("reason")
        case "TimedOut":
            return "timed_out", "it passed its time limit"
    return "timed_out" if fields.get("reason") == "timed_out" else "failed", fields.get("details")


def pack_text(text: str | None) -> Packed:
    """SWF's values are any text. What is not JSON is taken as a string."""
    try:
        return pack(decode_value(text.encode()) if text else None, {})
    except InvalidTaskError:
        return pack(text, {})


def _step_of(id: str) -> int:
    return int(id.partition("-")[0])


def _timeout_failure(current: StepState) -> Failure:
    current.failures += 1
    retry_in = 0 if current.failures < _MAX_TIMEOUTS else None
    return Failure(f"its worker died or went silent {_MAX_TIMEOUTS} times", "CrashError", retry_in)


def _lambda_failure(fields: Json, current: StepState, policy: RetryPolicy) -> Failure:
    """A function reports only the name of its error, so the decider applies the retry policy."""
    match decode_value(bytes(pack_text(fields.get("details")).json)):
        case {"errorType": str(name), "errorMessage": str(text)}:
            pass
        case _ if "timeoutType" in fields:
            name, text = "TimeLimitError", "the function passed its time limit"
        case other:
            name, text = fields.get("reason", ""), str(other or "the function failed")
    if name in _CRITICAL:
        return Failure(text, name, RetryPolicy().delay_after(current.attempts))
    current.failures += 1
    if name in _PERMANENT or current.failures >= (policy.attempts or float("inf")):
        return Failure(text[:500], name)
    return Failure(text, name, policy.delay_after(current.attempts))


def _reported_failure(fields: Json) -> Failure:
    try:
        return msgspec.json.decode(fields.get("details", ""), type=Failure)
    except msgspec.DecodeError:  # it is not one of our workers
        reason = fields.get("reason", "")
        return Failure((fields.get("details") or reason or "it was cancelled")[:500], reason)
