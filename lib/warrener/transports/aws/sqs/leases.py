"""Received messages, kept invisible to other consumers by renewing their leases."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from warrener._util.background import Background
from warrener.log import get_logger
from warrener.transports.aws.client import unless
from warrener.transports.aws.sqs.batcher import Result
from warrener.transports.aws.sqs.queue import MISSING, Queue
from warrener.transports.aws.sqs.wire import decode_message
from warrener.transports.base import Delivery, Reader

_MAX_VISIBILITY = 6 * 3600  # seconds; SQS allows 12 hours from the receipt
_CLOSE_TIMEOUT = 10


class SqsDelivery(Delivery):
    __slots__ = ("expires", "leases", "receipt", "remaining_delay")

    def __init__(self, leases: "Leases", received: dict[str, Any]) -> None:
        attributes = received.get("MessageAttributes", {})
        texts = {name: v["StringValue"] for name, v in attributes.items() if "StringValue" in v}
        self.message, self.remaining_delay = decode_message(received["Body"], texts)
        self.redelivered = int(received["Attributes"]["ApproximateReceiveCount"]) > 1
        self.receipt = received["ReceiptHandle"]
        self.expires = monotonic() + leases.lease
        self.leases = leases

    @property
    def held(self) -> bool:
        return self in self.leases.deliveries and monotonic() < self.expires

    async def ack(self) -> None:
        if self.held:
            self.leases.delete(self)

    async def flush(self) -> None:
        await self.leases.flush()

    async def requeue(self, delay: float = 0) -> None:
        """Make the message visible again after `delay`. It will arrive marked as redelivered."""
        if self.held:
            self.leases.forget(self)
            await self.leases.set_visibility(self, min(math.ceil(delay), _MAX_VISIBILITY))


class Leases:
    def __init__(
        self, queue: Queue, lease: int, on_end: Callable[[SqsDelivery], None] = lambda _: None
    ) -> None:
        self.queue = queue
        self.lease = lease
        self.deliveries: set[SqsDelivery] = set()
        self.linger = 0.0
        """Seconds that a deletion waits for others to fill its batch."""
        self._on_end = on_end
        self._background = Background()
        self._background.start(self._keep_renewing())

    async def receive(self, limit: int, wait: int, create: bool = False) -> list[SqsDelivery]:
        reply = await self.queue.call(
            "receive_message",
            create,
            MaxNumberOfMessages=limit,
            WaitTimeSeconds=wait,
            VisibilityTimeout=self.lease,
            MessageAttributeNames=["All"],
            MessageSystemAttributeNames=["ApproximateReceiveCount"],
        )
        deliveries = [SqsDelivery(self, each) for each in reply.get("Messages", ())]
        self.deliveries.update(deliveries)
        return deliveries

    def delete(self, delivery: SqsDelivery) -> None:
        linger = min(self.linger, self.lease / 8)
        result = self.queue.deletions.add({"ReceiptHandle": delivery.receipt}, linger=linger)
        result.add_done_callback(self._deleted)
        self.forget(delivery)

    def set_visibility(self, delivery: SqsDelivery, seconds: int) -> Result:
        fields = {"ReceiptHandle": delivery.receipt, "VisibilityTimeout": seconds}
        return self.queue.visibility.add(fields)

    def forget(self, delivery: SqsDelivery) -> None:
        self.deliveries.discard(delivery)
        self._on_end(delivery)

    async def flush(self) -> None:
        await self.queue.deletions.flush()

    async def close(self) -> None:
        """Requeue the held messages. If SQS is unreachable, they return when their leases end."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                held = [delivery for delivery in self.deliveries if delivery.held]
                self.deliveries = set()
                await self.queue.visibility.flush()  # a late renewal would hide them again
                await asyncio.gather(self.flush(), *(self.set_visibility(each, 0) for each in held))
        await self._background.finish()

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(self.lease / 8)
            for delivery in list(self.deliveries):
                if not delivery.held:
                    id = delivery.message.id
                    self._warn("a task's lease ran out, so it will run again", id=id)
                    self.forget(delivery)
                elif delivery.expires - monotonic() < self.lease * 2 / 3:
                    self._background.start(self._renew(delivery))

    async def _renew(self, delivery: SqsDelivery) -> None:
        expires = monotonic() + self.lease
        if delivery.held and await self.set_visibility(delivery, self.lease) is None:
            delivery.expires = max(delivery.expires, expires)

    def _deleted(self, result: Result) -> None:
        if error := result.result():
            self._warn("cannot delete a task, so it will run again", reason=str(error))

    def _warn(self, event: str, **fields: object) -> None:
        get_logger().warning(event, queue=self.queue.name, **fields)


class QueueReader(Reader):
    def __init__(self, leases: Leases, batch_size: int) -> None:
        self._leases = leases
        self._batch_size = batch_size
        self._received: deque[SqsDelivery] = deque()

    async def take(self) -> Delivery | None:
        if not self._received:
            # A short poll samples only some of SQS's servers, and may miss messages.
            poll = self._leases.receive(self._batch_size, wait=1)
            self._received += await unless(poll, *MISSING) or ()
        return self._received.popleft() if self._received else None

    async def flush(self) -> None:
        await self._leases.flush()
