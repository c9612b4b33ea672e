"""One external task: what the worker sees of it, and what each outcome tells the engine."""

import traceback
from typing import Any

import msgspec

from warrener import routes
from warrener.bpmn import BpmnError
from warrener.errors import InvalidTaskError, RefusedError
from warrener.log import without_known_secrets
from warrener.protocol.message import REASON, Message
from warrener.protocol.outcome import Done, Outcome, Release, Retry, Stash
from warrener.transports.camunda import variables
from warrener.transports.camunda.attempts import Attempts
from warrener.transports.camunda.rest import Rest
from warrener.transports.locks import LockedTask, reportable

_LONGEST_MESSAGE = 666  # what the engine keeps
_LONGEST_BPMN_MESSAGE = 2000  # it may become a String variable, of 4,000 UTF-16 units
_LONGEST_TRACEBACK = 6000

_HEADERS = {
    routes.ACTIVITY: "activityId",
    routes.PROCESS: "processDefinitionKey",
    routes.INSTANCE: "processInstanceId",
    "versionTag": "processDefinitionVersionTag",
    "businessKey": "businessKey",
    "tenantId": "tenantId",
    "priority": "priority",
    "retries": "retries",
    "lockExpirationTime": "lockExpirationTime",
}


class ExternalTask(LockedTask):
    def __init__(self, rest: Rest, task: dict[str, Any], version: int, lock_time: float) -> None:
        self._rest = rest
        self._worker_id = task["workerId"]
        self._attempts = Attempts.of(task)
        properties = task.get("extensionProperties") or {}
        headers = {name: text for name, text in properties.items() if "warrener-" not in name}
        headers |= {name: task[key] for name, key in _HEADERS.items() if task.get(key) is not None}
        headers |= {routes.VERSION: version} | self._attempts.headers()
        body = msgspec.json.encode(variables.read(task.get("variables")))
        super().__init__(task["id"], Message(body, task["id"], headers, task), lock_time)

    async def renew(self) -> None:
        duration = milliseconds(self._lock_time)
        try:
            await self._tell("extendLock", newDuration=duration)
        except RefusedError:  # it has expired; this works unless another worker has it
            await self._tell("lock", lockDuration=duration)

    async def report(self, outcome: Outcome) -> None:
        match outcome:
            case Done(value):
                await self._conclude("complete", value)
            case Stash(error=BpmnError() as error):
                text = reportable(str(error.message), _LONGEST_BPMN_MESSAGE)
                said = {"errorCode": str(error.code), "errorMessage": text}
                await self._conclude("bpmnError", error.variables, **said)
            case Stash(message, error):
                await self._fail(self._attempts.spent(), message.headers[REASON], error)
            case Retry(delay=delay, error=error):
                reason = "".join(traceback.format_exception_only(error)).strip()
                await self._fail(self._attempts.before(outcome), reason, error, delay)
            case Release():
                await self.renew()  # `unlock` checks no owner, so first prove that it is ours
                await self._rest.request("POST", "external-task", self.key, "unlock")

    async def _conclude(self, action: str, value: Any, **fields: Any) -> None:
        try:
            await self._tell(action, variables=variables.write(value), **fields)
        except (InvalidTaskError, RefusedError) as error:
            # The handler has run, so it must not run again unasked. If the refusal was because
            # the lock is another's, this is refused too.
            await self._fail(self._attempts.spent(), f"the result was not taken: {error}", error)

    async def _fail(
        self, attempts: Attempts, reason: str, error: BaseException, delay: float = 0
    ) -> None:
        whole = without_known_secrets("".join(traceback.format_exception(error)))
        trace = whole[-_LONGEST_TRACEBACK:]  # only now, or half a secret could be left
        await self._tell(
            "failure",
            errorMessage=reportable(reason, _LONGEST_MESSAGE),
            errorDetails=f"{attempts.line()}\n{reportable(trace, 2 * _LONGEST_TRACEBACK)}",
            retries=attempts.retries,
            retryTimeout=milliseconds(delay),
        )

    async def _tell(self, action: str, **fields: Any) -> None:
        await self._rest.post("external-task", self.key, action, workerId=self._worker_id, **fields)


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
