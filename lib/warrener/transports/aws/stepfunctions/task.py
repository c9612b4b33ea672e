"""A state's task. Its heartbeats and its outcome are sent with its task token."""

from abc import abstractmethod
from collections.abc import Mapping
from hashlib import sha256
from typing import Annotated, Any

import msgspec

from warrener.bpmn import BpmnError
from warrener.errors import InvalidTaskError, Postponed, RefusedError, WarrenerError
from warrener.protocol import payloads
from warrener.protocol.message import ATTEMPT, Message
from warrener.protocol.outcome import Done, Outcome, Release, Retry, Stash
from warrener.stores.outages import is_outage
from warrener.transports.aws.client import Aws, AwsError
from warrener.transports.aws.sqs.leases import SqsDelivery
from warrener.transports.locks import RENEWALS_PER_LOCK, LockedTask, sanitize

_MAX_JSON = 262_144
_TOKEN_GONE = ("TaskTimedOut", "TaskDoesNotExist", "InvalidToken")

_Token = Annotated[str, msgspec.Meta(min_length=1, max_length=2048)]


class _Envelope(msgspec.Struct, rename="camel"):
    task_token: _Token | None = None
    input: msgspec.Raw = msgspec.Raw(b"null")
    retries: int = 0
    # The workit library sends these two instead.
    body: msgspec.Raw = msgspec.Raw(b"null")
    properties: dict[str, Any] = {}


_decode_envelope: payloads.Decoder[_Envelope] = payloads.Decoder(_Envelope)


def describe_failure(error: BaseException, task: Message) -> tuple[str, str]:
    """Return the error name that a state's `Retry` and `Catch` match, and the cause."""
    name = "CriticalError" if is_outage(error) else type(error).__name__
    if isinstance(error, BpmnError):
        name = error.code
    return name[:256], sanitize(str(error), 8000, task)


def to_json(value: Any, what: str) -> str:
    if len(json := payloads.encode(value)) > _MAX_JSON:
        raise InvalidTaskError(
            f"{what} has {len(json):,} bytes as JSON, and Step Functions takes {_MAX_JSON:,}. "
            "Store it elsewhere and pass its key."
        )
    return json.decode(errors="replace")


def task_message(token: str, body: bytes, headers: Mapping[str, Any] = {}) -> Message:
    # The id is a hash, since ids are logged and the token lets anyone end the task.
    return Message(body, sha256(token.encode()).hexdigest()[:32], headers)


class StateTask(LockedTask):
    def __init__(self, aws: Aws, token: str, message: Message, heartbeat: float) -> None:
        super().__init__(token, message, heartbeat * RENEWALS_PER_LOCK)
        self._aws = aws
        self._state_waits = True

    @abstractmethod
    async def postpone(self, delay: float) -> None:
        """Have the task delivered again, though it did not fail."""

    async def delete_message(self) -> None:
        """Delete the message that carried the task, if there is one."""

    async def renew(self) -> None:
        """A refused heartbeat only ends the heartbeats. The report may still be taken."""
        try:
            if self._state_waits:
                await self._send("send_task_heartbeat")
        except RefusedError as refusal:
            self._state_waits = False
            self._warn("a task's heartbeat was refused", refusal)

    async def report(self, outcome: Outcome) -> None:
        match outcome:
            case Done(value):
                await self._succeed(value)
            case Release():
                await self.postpone(0)
            case Retry(delay=delay, error=Postponed()):
                await self.postpone(delay)
            case Retry(error=error) | Stash(error=error):
                await self.fail(error)

    async def fail(self, error: BaseException) -> None:
        name, cause = describe_failure(error, self.message)
        try:
            await self._send("send_task_failure", error=name, cause=cause)
        except RefusedError as refusal:
            self._warn("a task's failure was refused", refusal)
        await self.delete_message()

    async def _succeed(self, value: Any) -> None:
        try:
            await self._send("send_task_success", output=to_json(value, "the output"))
        except (InvalidTaskError, RefusedError) as error:
            self._warn("a task's output was refused", error)
            return await self.fail(error)
        await self.delete_message()  # only after the report, so that an unreported task comes again

    async def _send(self, operation: str, **fields: str) -> None:
        try:
            await self._aws.call(operation, taskToken=self.key, **fields)
        except AwsError as error:
            if error.code not in _TOKEN_GONE:
                raise
            self._state_waits = False
            self._warn("the state no longer waits for this task", error)


class ActivityTask(StateTask):
    async def postpone(self, delay: float) -> None:
        # An activity task cannot be requeued, so fail it and rely on the state's `Retry`.
        await self.fail(Postponed("the worker gave the task back"))


class CallbackTask(StateTask):
    """A task that a `sqs:sendMessage.waitForTaskToken` state puts in a queue."""

    def __init__(self, aws: Aws, delivery: SqsDelivery, heartbeat: float) -> None:
        """Raises `InvalidTaskError` if no state sent the message."""
        envelope = _decode_envelope(delivery.message.body)
        properties = envelope.properties
        token, body, retries = envelope.task_token, envelope.input, envelope.retries
        if token is None:
            token, body = properties.pop("jobKey", None), envelope.body
            retries = properties.get("retries", 0)
        if not (token and isinstance(token, str)):
            raise InvalidTaskError("the body has no task token, as taskToken or properties.jobKey")
        attempt = retries + 1 if isinstance(retries, int) else 1
        headers = {**delivery.message.headers, **properties, ATTEMPT: attempt}
        super().__init__(aws, token, task_message(token, bytes(body), headers), heartbeat)
        self._delivery = delivery

    @property
    def held(self) -> bool:
        return super().held and self._delivery.held

    async def renew(self) -> None:
        if not self._delivery.held:
            raise WarrenerError("its lease on SQS ran out")
        await super().renew()

    async def delete_message(self) -> None:
        await self._delivery.ack()

    async def postpone(self, delay: float) -> None:
        await self._delivery.requeue(delay)
