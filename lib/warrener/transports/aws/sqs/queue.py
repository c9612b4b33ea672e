"""The calls on one SQS queue."""

import asyncio
from functools import partial
from typing import Any

from warrener.protocol.message import Message
from warrener.transports.aws.client import Aws, unless
from warrener.transports.aws.sqs.batcher import Batcher
from warrener.transports.aws.sqs.wire import to_entry

MISSING = ("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue")

_MAX_RETENTION = 14 * 24 * 3600
_TIME_TO_APPEAR = 1  # seconds; SQS may report a younger queue as missing


class Queue:
    def __init__(self, aws: Aws, name: str, create_on_send: bool = True) -> None:
        self.name = name
        self._aws = aws
        self._url: str | None = None
        self._finding = asyncio.Lock()
        self._sends = Batcher(partial(self.call, "send_message_batch", create=create_on_send))
        self.deletions = Batcher(partial(self.call, "delete_message_batch"))
        self.visibility = Batcher(partial(self.call, "change_message_visibility_batch"))

    async def url(self, create: bool = False) -> str:
        """A queue that exists is used as it is."""
        async with self._finding:
            if self._url is None:
                self._url = (await self._find(create))["QueueUrl"]
            return self._url

    async def call(self, operation: str, create: bool = False, **parameters: Any) -> dict[str, Any]:
        url = self._url or await self.url(create)
        reply = await unless(self._aws.call(operation, QueueUrl=url, **parameters), *MISSING)
        if reply is not None:
            return reply
        self._url = None  # it was deleted since we found it
        return await self._aws.call(operation, QueueUrl=await self.url(create), **parameters)

    async def attributes(self, *names: str) -> dict[str, str]:
        reply = await self.call("get_queue_attributes", AttributeNames=list(names))
        return dict(reply.get("Attributes", {}))

    async def send(self, message: Message, delay: float = 0) -> None:
        if error := await self._sends.add(*to_entry(message, delay)):
            raise error

    async def close(self) -> None:
        for batcher in (self._sends, self.deletions, self.visibility):
            await batcher.close()

    async def _find(self, create: bool) -> dict[str, Any]:
        call = partial(self._aws.call, QueueName=self.name)
        if not create:
            return await call("get_queue_url")
        if found := await unless(call("get_queue_url"), *MISSING):
            return found
        retention = {"MessageRetentionPeriod": str(_MAX_RETENTION)}
        created = await unless(call("create_queue", Attributes=retention), "QueueNameExists")
        await asyncio.sleep(_TIME_TO_APPEAR)
        return created or await call("get_queue_url")
