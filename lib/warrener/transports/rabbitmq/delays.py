"""Waiting, without a plugin.

A delayed task goes through queues that each hold it for a power of two seconds and then expire it
into `due/<type>`. The type's workers forward it from there: to its next wait, or to the work queue.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial

from warrener._util.background import Background
from warrener.protocol import queues
from warrener.protocol.message import DUE, MAX_DELAY, Message
from warrener.transports.base import Delivery, Transport
from warrener.transports.rabbitmq.link import Link
from warrener.transports.rabbitmq.subscription import Subscription
from warrener.transports.rabbitmq.topology import Topology

_WAITS = [2**power for power in range(int(math.log2(MAX_DELAY)) + 1)]
_NOT_WORTH_A_QUEUE = 0.05  # seconds; a shorter wait is slept
_FEWEST_FORWARDED, _MOST_FORWARDED = 32, 256  # at once
_ABSENT_FOR = 30  # seconds; the broker logs an error for each look at a missing queue


def first_wait(queue: str, message: Message, delay: float) -> tuple[str, Message]:
    """The delay queue to publish to, and the message with the time that it is due."""
    if DUE not in message.headers:
        message = message.with_headers({DUE: math.ceil((time.time() + delay) * 1000)})
    return queues.delay(queue, 2 ** int(math.log2(math.ceil(delay)))), message


class WorkConsumer(Subscription):
    """A work queue's consumer, which also forwards the type's delayed tasks as they fall due."""

    def __init__(
        self,
        transport: Transport,
        link: Link,
        type: str,
        prepare: Callable[[], Awaitable[None]],
        deliver: Callable[[Delivery], None],
        prefetch: int,
    ) -> None:
        super().__init__(link, type, prepare, deliver, prefetch)
        due = queues.due(type)
        self._transport = transport
        self._forwards = Background()
        self._due = Subscription(
            link,
            due,
            partial(transport.declare, due),
            lambda delivery: self._forwards.start(self._forward(delivery)),
            # A worker with large bodies has a small prefetch, and no memory for many more.
            min(max(prefetch, _FEWEST_FORWARDED), _MOST_FORWARDED),
        )

    async def start(self) -> None:
        await super().start()
        await self._due.start()

    async def cancel(self) -> None:
        await asyncio.gather(super().cancel(), self._due.cancel())

    async def close(self) -> None:
        await self.cancel()
        await self._forwards.finish(timeout=1)
        await asyncio.gather(super().close(), self._due.close())

    async def _forward(self, delivery: Delivery) -> None:
        message = delivery.message
        left = min(message.number(DUE) / 1000 - time.time(), MAX_DELAY)
        if 0 < left <= _NOT_WORTH_A_QUEUE:
            await asyncio.sleep(left)
        delay = left if left > _NOT_WORTH_A_QUEUE else 0
        await self._transport.move(delivery, self._queue, message, delay)


class DelayCounter:
    """AMQP cannot list queues, so each that may exist is asked for by name."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._look_again: dict[str, float] = {}

    async def count(self, queue: str) -> int:
        total = 0
        for name in (*(queues.delay(queue, seconds) for seconds in _WAITS), queues.due(queue)):
            if time.monotonic() < self._look_again.get(name, 0):
                continue
            if (waiting := await self._topology.count(name)) is None:
                self._look_again[name] = time.monotonic() + _ABSENT_FOR
            total += waiting or 0
        return total
