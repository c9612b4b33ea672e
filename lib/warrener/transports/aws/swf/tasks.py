"""Activity and decision tasks, and how their outcomes are reported to SWF."""

from typing import Any

import msgspec

from warrener.errors import InvalidTaskError, WarrenerError
from warrener.protocol.message import REASON, Message
from warrener.protocol.outcome import Done, Outcome, Release, Retry, Stash
from warrener.transports.aws.swf.namespace import Namespace
from warrener.transports.aws.swf.wire import LONGEST_REASON, Failure, Request, text_of
from warrener.transports.locks import LockedTask, sanitize


class ActivityTask(LockedTask):
    def __init__(self, swf: Namespace, task: dict[str, Any]) -> None:
        request = _request(task)
        message = Message(bytes(request.payload), request.id, request.headers)
        super().__init__(task["taskToken"], message, request.lease or swf.lease)
        self._aws = swf.aws

    async def renew(self) -> None:
        if (await self._send("record_activity_task_heartbeat"))["cancelRequested"]:
            await self._send("respond_activity_task_canceled")
            raise WarrenerError("its workflow cancelled it")

    async def report(self, outcome: Outcome) -> None:
        match outcome:
            case Done(value):
                try:
                    result = text_of(value, "the result")
                except InvalidTaskError as error:
                    return await self._fail(Failure(str(error), type(error).__name__))
                await self._send("respond_activity_task_completed", result=result)
            case Stash(message, cause):
                await self._fail(Failure(message.headers[REASON], type(cause).__name__))
            case Retry(message, delay, cause):
                text, headers = sanitize(str(cause), 500, message), dict(message.headers)
                await self._fail(Failure(text, type(cause).__name__, delay, headers))
            case Release():
                headers = dict(self.message.headers)
                await self._fail(Failure("the worker stopped", "Released", 0, headers))

    async def _fail(self, failure: Failure) -> None:
        reason, details = failure.error_type[:LONGEST_REASON], text_of(failure, "the failure")
        await self._send("respond_activity_task_failed", reason=reason, details=details)

    async def _send(self, operation: str, **fields: str) -> dict[str, Any]:
        return await self._aws.call(operation, taskToken=self.key, **fields)


class DecisionTask(LockedTask):
    """`message.properties` is the poll's reply; the result is the response."""

    def __init__(self, swf: Namespace, task: dict[str, Any]) -> None:
        self._aws = swf.aws
        token = task.pop("taskToken")
        id = swf.ours(task["workflowExecution"]["workflowId"])
        super().__init__(token, Message(b"", id, {}, task), swf.lease)

    async def renew(self) -> None:
        """A decision task's timeout cannot be extended."""

    async def report(self, outcome: Outcome) -> None:
        """A decision task can only be completed. Otherwise it times out and comes again."""
        if isinstance(outcome, Done):
            await self._aws.call(
                "respond_decision_task_completed", taskToken=self.key, **outcome.value
            )


def _request(task: dict[str, Any]) -> Request:
    body = task.get("input", "null").encode()
    try:
        return msgspec.json.decode(body, type=Request)
    except msgspec.DecodeError:  # another decider's task, whose input is the payload itself
        id = f"{task['workflowExecution']['runId']}/{task['activityId']}"
        return Request(id[:255], msgspec.Raw(body))
