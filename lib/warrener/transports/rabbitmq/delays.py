"""Delayed delivery, without a broker plugin.

Each delay queue holds a task for a power of two seconds, then dead-letters it to `due/<type>`. A
worker forwards it from there to the next delay queue or, once it is due, to the work queue.
"""

import asyncio
import math
import time
from functools import partial

from warrener._util.background import Background
from warrener.protocol import queues
from warrener.protocol.message import DUE, MAX_DELAY, Message
from warrener.transports.base import Deliver, Delivery, Transport
from warrener.transports.rabbitmq.connection import Connection
from warrener.transports.rabbitmq.subscription import Prepare, Subscription
from warrener.transports.rabbitmq.topology import Topology

_DELAYS = [2**power for power in range(int(math.log2(MAX_DELAY)) + 1)]
_MIN_QUEUED_DELAY = 0.05  # seconds; a shorter delay is slept in the worker
_MIN_FORWARDS, _MAX_FORWARDS = 32, 256  # at once
_MISSING_TTL = 30  # seconds; the broker logs an error for each look at a missing queue


def route_delayed(queue: str, message: Message, delay: float) -> tuple[str, Message]:
    """Return the delay queue to publish to, and the message stamped with its due time."""
    if DUE not in message.headers:
        message = message.with_headers({DUE: math.ceil((time.time() + delay) * 1000)})
    return queues.delay(queue, 2 ** int(math.log2(math.ceil(delay)))), message


class WorkConsumer(Subscription):
    """A work queue's consumer, which also forwards the type's delayed tasks as they fall due."""

    def __init__(
        self,
        transport: Transport,
        connection: Connection,
        type: str,
        prepare: Prepare,
        deliver: Deliver,
        prefetch: int,
    ) -> None:
        super().__init__(connection, type, prepare, deliver, prefetch)
        due = queues.due(type)
        self._transport = transport
        self._forwards = Background()
        self._due = Subscription(
            connection,
            due,
            partial(transport.declare, due),
            lambda delivery: self._forwards.start(self._forward(delivery)),
            # A small prefetch may mean large bodies, so this follows it to bound memory.
            min(max(prefetch, _MIN_FORWARDS), _MAX_FORWARDS),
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
        if 0 < left <= _MIN_QUEUED_DELAY:
            await asyncio.sleep(left)
        delay = left if left > _MIN_QUEUED_DELAY else 0
        await self._transport.move(delivery, self._queue, message, delay)


class DelayCounter:
    """Counts delayed tasks. AMQP cannot list queues, so it tries each possible name."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._missing_until: dict[str, float] = {}

    async def count(self, queue: str) -> int:
        total = 0
        for name in (*(queues.delay(queue, seconds) for seconds in _DELAYS), queues.due(queue)):
            if time.monotonic() < self._missing_until.get(name, 0):
                continue
            if (found := await self._topology.inspect(name)) is None:
                self._missing_until[name] = time.monotonic() + _MISSING_TTL
            total += found[0] if found else 0
        return total
