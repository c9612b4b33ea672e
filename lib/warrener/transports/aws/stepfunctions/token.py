"""A state's task: kept alive by heartbeats, and ended by a report under its token."""

from abc import abstractmethod
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from warrener.bpmn import BpmnError
from warrener.errors import InvalidTaskError, Postponed, RefusedError
from warrener.protocol import payloads
from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome, Release, Retry, Stash
from warrener.stores.outages import is_outage
from warrener.transports.aws.client import Aws, AwsError
from warrener.transports.locks import RENEWALS_PER_LOCK, LockedTask, reportable

_MAX_JSON = 262_144
_SPENT = ("TaskTimedOut", "TaskDoesNotExist", "InvalidToken")


def describe_failure(error: BaseException) -> tuple[str, str]:
    """The name that a state's `Retry` and `Catch` match, and the cause."""
    name = "CriticalError" if is_outage(error) else type(error).__name__
    if isinstance(error, BpmnError):
        name = error.code
    return name[:256], reportable(str(error), 8000)


def json_of(value: Any, what: str) -> str:
    if len(json := payloads.encode(value)) > _MAX_JSON:
        raise InvalidTaskError(
            f"{what} has {len(json):,} bytes as JSON, and Step Functions takes {_MAX_JSON:,}. "
            "Store it elsewhere and pass its key."
        )
    return json.decode(errors="replace")


def task_message(token: str, body: bytes, headers: Mapping[str, Any] = {}) -> Message:
    # The token lets anyone end the task, and ids reach the log.
    return Message(body, sha256(token.encode()).hexdigest()[:32], headers)


class StateTask(LockedTask):
    def __init__(self, aws: Aws, token: str, message: Message, heartbeat: float) -> None:
        super().__init__(token, message, heartbeat * RENEWALS_PER_LOCK)
        self._aws = aws
        self._awaited = True

    @abstractmethod
    async def put_off(self, delay: float) -> None:
        """Have it come again, through no fault of its own."""

    async def forget(self) -> None:
        """The state has its report, or wants none."""

    async def renew(self) -> None:
        """A refused heartbeat only ends the heartbeats. The report may still be taken."""
        try:
            if self._awaited:
                await self._tell("send_task_heartbeat")
        except RefusedError as refusal:
            self._awaited = False
            self._warn("a task's heartbeat was refused", refusal)

    async def report(self, outcome: Outcome) -> None:
        match outcome:
            case Done(value):
                await self._succeed(value)
            case Release():
                await self.put_off(0)
            case Retry(delay=delay, error=Postponed()):
                await self.put_off(delay)
            case Retry(error=error) | Stash(error=error):
                await self.fail(error)

    async def fail(self, error: BaseException) -> None:
        name, cause = describe_failure(error)
        try:
            await self._tell("send_task_failure", error=name, cause=cause)
        except RefusedError as refusal:
            self._warn("a task's failure was refused", refusal)
        await self.forget()

    async def _succeed(self, value: Any) -> None:
        try:
            await self._tell("send_task_success", output=json_of(value, "the output"))
        except (InvalidTaskError, RefusedError) as error:
            self._warn("a task's output was refused", error)
            return await self.fail(error)
        await self.forget()  # only now: a task that is not reported must come again

    async def _tell(self, operation: str, **said: str) -> None:
        try:
            await self._aws.call(operation, taskToken=self.key, **said)
        except AwsError as error:
            if error.code not in _SPENT:
                raise
            self._awaited = False
            self._warn("the state no longer waits for this task", error)
