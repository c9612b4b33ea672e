"""What a history says: the news for the run, and where each of its steps stands in SWF."""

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
from warrener.workflows.blobs import Packed, pack, read_any
from warrener.workflows.events import Event, Work
from warrener.workflows.swf.markers import Json, attributes

# Histories carry these, so they never change. A step's own ids are `STEP-TRY`.
RESUME = "@resume"  # a signal; `escape` keeps users' names from having an @
LIMIT = "limit"  # the timer of a workflow's own `run_time_limit`
WAIT = "wait"  # ends the id of a timer between two tries

_MOST_SILENCES = 5  # a poll that is abandoned at a shutdown causes one too
_PAUSE_WHEN_BUSY = 5  # seconds
_CRITICAL = ("CriticalError", "BrokerError", "Postponed", "TooManyRequestsException")
_HOPELESS = ("NonCriticalError", "InvalidTaskError", "RefusedError")


@dataclass
class Standing:
    """One step, over all its tries."""

    tries: int = 0
    open: tuple[str, str] | None = None
    """The kind and the id of what SWF has open for it."""
    wait: float = 0
    """Seconds that must pass before its next try."""
    headers: dict[str, Any] | None = None
    """Those of its next try, once a worker has asked for one."""
    failures: int = 0
    """Those that no worker has counted: silences, and the failures of a Lambda function."""


class Progress:
    def __init__(
        self, history: list[Json], issued: Mapping[int, Work], run_time_limit: float | None
    ) -> None:
        self.news: list[tuple[str, Event]] = []
        """Each with the id of the event that it came from."""
        self.steps: defaultdict[int, Standing] = defaultdict(Standing)
        self.limit_to_set: float | None = None
        self._issued = issued
        self._limit = run_time_limit
        self._step_begun_by: dict[int, int] = {}
        for event in history:
            if news := self._read(event["eventType"], attributes(event), event["eventId"]):
                self.news.append((str(event["eventId"]), news))

    def _read(self, kind: str, said: Json, id: int) -> Event | None:
        match kind:
            case "WorkflowExecutionStarted":
                if int(said["executionStartToCloseTimeout"]) == YEAR:  # its start set no limit
                    self.limit_to_set = self._limit
                return events.Started(packed(said.get("input")))
            case "WorkflowExecutionSignaled" if said["signalName"] == RESUME:
                return events.Resumed()
            case "WorkflowExecutionSignaled":
                name = unescape(said["signalName"])
                return events.Signalled(str(id), name, packed(said.get("input")))
            case "WorkflowExecutionCancelRequested":
                return events.Cancelled()
            case "StartTimerFailed" if said["timerId"][0].isdecimal():
                return self._refused(_step(said["timerId"]), said["cause"])
            case "TimerStarted" | "TimerFired":
                return self._read_timer(kind, said["timerId"])
            case "ActivityTaskScheduled":
                self._begin(id, _step(said["activityId"]), "activity", said["activityId"])
            case "LambdaFunctionScheduled":
                self._begin(id, _step(said["id"]), "lambda", said["id"])
            case "StartChildWorkflowExecutionInitiated":
                self._begin(id, int(said["control"]), "child", said["workflowId"])
            case "ScheduleActivityTaskFailed" | "ScheduleLambdaFunctionFailed":
                return self._refused(_step(said.get("activityId") or said["id"]), said["cause"])
            case "StartChildWorkflowExecutionFailed":
                return self._refused(int(said["control"]), said["cause"])
            case "StartLambdaFunctionFailed":
                cause = f"{said.get('cause')}; check SWF_LAMBDA_ROLE where the run is started"
                return self._refused(self._step_begun_by[said["scheduledEventId"]], cause)
            case _ if kind.startswith(("ActivityTask", "LambdaFunction", "ChildWorkflow")):
                begun_by = said.get("scheduledEventId") or said.get("initiatedEventId")
                if begun_by and not kind.endswith("Started"):
                    return self._ended(self._step_begun_by[begun_by], kind, said)
        return None

    def _read_timer(self, kind: str, id: str) -> Event | None:
        if id == LIMIT and kind == "TimerStarted":
            self.limit_to_set = None
        elif id == LIMIT and kind == "TimerFired":
            return events.Terminated("it passed its time limit", "timed_out")
        elif id[0].isdecimal():
            standing = self.steps[_step(id)]
            standing.open = ("timer", id) if kind == "TimerStarted" else None
            if kind == "TimerFired":
                standing.wait = 0
                return None if id.endswith(WAIT) else events.Completed(_step(id))
        return None

    def _begin(self, event: int, step: int, kind: str, id: str) -> None:
        self._step_begun_by[event] = step
        self.steps[step].open = kind, id
        self.steps[step].tries += 1

    def _refused(self, step: int, cause: str) -> Event | None:
        self.steps[step].open = None
        if not cause.endswith("_EXCEEDED"):
            return events.Failed(step, f"SWF would not start it: {cause}", "RefusedError")
        self.steps[step].wait = _PAUSE_WHEN_BUSY
        return None

    def _ended(self, step: int, kind: str, said: Json) -> Event | None:
        standing = self.steps[step]
        standing.open = None
        if kind.endswith("Completed"):
            return events.Completed(step, packed(said.get("result")))
        if kind.startswith("Child"):
            state, error = ending(kind, said)
            return events.Failed(step, error or f"it was {state}", state)
        if kind.startswith("Lambda"):
            policy = getattr(self._issued[step], "retry", None) or RetryPolicy()
            failure = _lambda_failure(said, standing, policy)
        else:
            failure = _silence(standing) if kind.endswith("TimedOut") else _reported_failure(said)
        if failure.retry_in is None:
            return events.Failed(step, failure.error, failure.error_type)
        standing.wait, standing.headers = failure.retry_in, failure.headers or standing.headers
        return None


def ending(kind: str, said: Json) -> tuple[events.Ending, str | None]:
    """The state and the error of a run that closed with this event, or whose parent got it."""
    match kind.removeprefix("Child").removeprefix("WorkflowExecution"):
        case "Completed":
            return "completed", None
        case "Canceled":
            return "cancelled", None
        case "Terminated" if said.get("cause") == "EVENT_LIMIT_EXCEEDED":
            return "terminated", "it passed SWF's 25,000 events; split its work into children"
        case "Terminated":
            return "terminated", said.get("reason")
        case "TimedOut":
            return "timed_out", "it passed its time limit"
    return "timed_out" if said.get("reason") == "timed_out" else "failed", said.get("details")


def packed(text: str | None) -> Packed:
    """SWF's values are any text. What is not JSON is taken as a string."""
    try:
        return pack(read_any(text.encode()) if text else None, {})
    except InvalidTaskError:
        return pack(text, {})


def _step(id: str) -> int:
    return int(id.partition("-")[0])


def _silence(standing: Standing) -> Failure:
    standing.failures += 1
    retry_in = 0 if standing.failures < _MOST_SILENCES else None
    return Failure(f"its worker died or went silent {_MOST_SILENCES} times", "CrashError", retry_in)


def _lambda_failure(said: Json, standing: Standing, policy: RetryPolicy) -> Failure:
    """A function tells only the name of its error, so here it is the decider that judges."""
    match read_any(bytes(packed(said.get("details")).json)):
        case {"errorType": str(name), "errorMessage": str(text)}:
            pass
        case _ if "timeoutType" in said:
            name, text = "TimeLimitError", "the function passed its time limit"
        case other:
            name, text = said.get("reason", ""), str(other or "the function failed")
    if name in _CRITICAL:
        return Failure(text, name, RetryPolicy().delay_after(standing.tries))
    standing.failures += 1
    if name in _HOPELESS or standing.failures >= (policy.attempts or float("inf")):
        return Failure(text[:500], name)
    return Failure(text, name, policy.delay_after(standing.tries))


def _reported_failure(said: Json) -> Failure:
    try:
        return msgspec.json.decode(said.get("details", ""), type=Failure)
    except msgspec.DecodeError:  # it is not one of our workers
        reason = said.get("reason", "")
        return Failure((said.get("details") or reason or "it was cancelled")[:500], reason)
