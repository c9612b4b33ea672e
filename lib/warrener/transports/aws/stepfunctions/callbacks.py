"""Tasks that a `sqs:sendMessage.waitForTaskToken` state puts in a queue."""

from typing import Annotated, Any

import msgspec

from warrener.errors import InvalidTaskError, WarrenerError
from warrener.protocol import payloads
from warrener.protocol.message import ATTEMPT
from warrener.transports.aws.client import Aws
from warrener.transports.aws.sqs.inbox import Loan
from warrener.transports.aws.stepfunctions.token import StateTask, task_message

_Token = Annotated[str, msgspec.Meta(min_length=1, max_length=2048)]


class _Envelope(msgspec.Struct, rename="camel"):
    task_token: _Token | None = None
    input: msgspec.Raw = msgspec.Raw(b"null")
    retries: int = 0
    # workit's form
    body: msgspec.Raw = msgspec.Raw(b"null")
    properties: dict[str, Any] = {}


_open: payloads.Decoder[_Envelope] = payloads.Decoder(_Envelope)


class Callback(StateTask):
    def __init__(self, aws: Aws, loan: Loan, heartbeat: float) -> None:
        """Raises `InvalidTaskError` if no state sent the message."""
        envelope = _open(loan.message.body)
        properties = envelope.properties
        token, body, retries = envelope.task_token, envelope.input, envelope.retries
        if token is None:
            token, body = properties.pop("jobKey", None), envelope.body
            retries = properties.get("retries", 0)
        if not (token and isinstance(token, str)):
            raise InvalidTaskError("the body has no task token, as taskToken or properties.jobKey")
        attempt = retries + 1 if isinstance(retries, int) else 1
        headers = {**loan.message.headers, **properties, ATTEMPT: attempt}
        super().__init__(aws, token, task_message(token, bytes(body), headers), heartbeat)
        self._loan = loan

    @property
    def held(self) -> bool:
        return super().held and self._loan.held

    async def renew(self) -> None:
        if not self._loan.held:
            raise WarrenerError("its lease on SQS ran out")
        await super().renew()

    async def forget(self) -> None:
        await self._loan.ack()

    async def put_off(self, delay: float) -> None:
        await self._loan.give_back(delay)
