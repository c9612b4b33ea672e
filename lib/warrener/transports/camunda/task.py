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
from warrener.transports.locks import LockedTask, sanitize

_MAX_MESSAGE = 666  # what the engine keeps
_MAX_BPMN_MESSAGE = 2000  # it may become a String variable, of 4,000 UTF-16 units
_MAX_TRACEBACK = 6000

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
        self._attempts = Attempts.from_task(task)
        properties = task.get("extensionProperties") or {}
        headers = {name: text for name, text in properties.items() if "warrener-" not in name}
        headers |= {name: task[key] for name, key in _HEADERS.items() if task.get(key) is not None}
        headers |= {routes.VERSION: version} | self._attempts.headers()
        body = msgspec.json.encode(variables.read(task.get("variables")))
        super().__init__(task["id"], Message(body, task["id"], headers, task), lock_time)

    async def renew(self) -> None:
        duration = milliseconds(self._lock_time)
        try:
            await self._send("extendLock", newDuration=duration)
        except RefusedError:  # the lock expired; locking again works unless another worker has it
            await self._send("lock", lockDuration=duration)

    async def report(self, outcome: Outcome) -> None:
        match outcome:
            case Done(value):
                await self._complete("complete", value)
            case Stash(error=BpmnError() as error):
                text = sanitize(str(error.message), _MAX_BPMN_MESSAGE, self.message)
                fields = {"errorCode": str(error.code), "errorMessage": text}
                await self._complete("bpmnError", error.variables, **fields)
            case Stash(message, error):
                await self._fail(self._attempts.exhausted(), message.headers[REASON], error)
            case Retry(delay=delay, error=error):
                reason = "".join(traceback.format_exception_only(error)).strip()
                await self._fail(self._attempts.for_retry(outcome), reason, error, delay)
            case Release():
                await self.renew()  # `unlock` checks no owner, so first prove that it is ours
                await self._rest.request("POST", "external-task", self.key, "unlock")

    async def _complete(self, action: str, value: Any, **fields: Any) -> None:
        try:
            await self._send(action, variables=variables.write(value), **fields)
        except (InvalidTaskError, RefusedError) as error:
            # The handler has already run, so raise an incident rather than run it again. If another
            # worker holds the lock, the engine refuses this too.
            reason = f"the result was not taken: {error}"
            await self._fail(self._attempts.exhausted(), reason, error)

    async def _fail(
        self, attempts: Attempts, reason: str, error: BaseException, delay: float = 0
    ) -> None:
        full_trace = without_known_secrets("".join(traceback.format_exception(error)), self.message)
        trace = full_trace[-_MAX_TRACEBACK:]  # cutting before masking could leave half a secret
        await self._send(
            "failure",
            errorMessage=sanitize(reason, _MAX_MESSAGE, self.message),
            errorDetails=f"{attempts.line()}\n{sanitize(trace, 2 * _MAX_TRACEBACK, self.message)}",
            retries=attempts.retries,
            retryTimeout=milliseconds(delay),
        )

    async def _send(self, action: str, **fields: Any) -> None:
        await self._rest.post("external-task", self.key, action, workerId=self._worker_id, **fields)


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
