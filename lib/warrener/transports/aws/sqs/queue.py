"""The calls on one SQS queue."""

import asyncio
from functools import partial
from typing import Any

from warrener.protocol.message import Message
from warrener.transports.aws.client import Aws, unless
from warrener.transports.aws.sqs.batches import Batches
from warrener.transports.aws.sqs.wire import to_entry

MISSING = ("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue")

_LONGEST_RETENTION = 14 * 24 * 3600
_TIME_TO_APPEAR = 1  # seconds; SQS may deny that it has a queue any younger


class Queue:
    def __init__(self, aws: Aws, name: str, made_on_send: bool = True) -> None:
        self.name = name
        self._aws = aws
        self._url: str | None = None
        self._finding = asyncio.Lock()
        self._sends = Batches(partial(self.call, "send_message_batch", make=made_on_send))
        self.deletions = Batches(partial(self.call, "delete_message_batch"))
        self.visibility = Batches(partial(self.call, "change_message_visibility_batch"))

    async def url(self, make: bool = False) -> str:
        """A queue that exists is used as it is."""
        async with self._finding:
            if self._url is None:
                self._url = (await self._find(make))["QueueUrl"]
            return self._url

    async def call(self, operation: str, make: bool = False, **parameters: Any) -> dict[str, Any]:
        url = self._url or await self.url(make)
        reply = await unless(self._aws.call(operation, QueueUrl=url, **parameters), *MISSING)
        if reply is not None:
            return reply
        self._url = None  # it was deleted since we found it
        return await self._aws.call(operation, QueueUrl=await self.url(make), **parameters)

    async def attributes(self, *names: str) -> dict[str, str]:
        reply = await self.call("get_queue_attributes", AttributeNames=list(names))
        return dict(reply.get("Attributes", {}))

    async def send(self, message: Message, delay: float = 0) -> None:
        if error := await self._sends.add(*to_entry(message, delay)):
            raise error

    async def close(self) -> None:
        for batches in (self._sends, self.deletions, self.visibility):
            await batches.close()

    async def _find(self, make: bool) -> dict[str, Any]:
        call = partial(self._aws.call, QueueName=self.name)
        if not make:
            return await call("get_queue_url")
        if found := await unless(call("get_queue_url"), *MISSING):
            return found
        retention = {"MessageRetentionPeriod": str(_LONGEST_RETENTION)}
        made = await unless(call("create_queue", Attributes=retention), "QueueNameExists")
        await asyncio.sleep(_TIME_TO_APPEAR)
        return made or await call("get_queue_url")
