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
from warrener.protocol.message import CRASHES, DUE, MAX_DELAY, Message
from warrener.transports.base import Deliver, Delivery, Transport
from warrener.transports.rabbitmq.connection import Connection
from warrener.transports.rabbitmq.lock import ConsumerLock
from warrener.transports.rabbitmq.prefetch import Prefetch
from warrener.transports.rabbitmq.subscription import Prepare, Subscription
from warrener.transports.rabbitmq.topology import Topology

_DELAYS = [2**power for power in range(int(math.log2(MAX_DELAY)) + 1)]
_MIN_QUEUED_DELAY = 0.05  # seconds; a shorter delay is slept in the worker
_MAX_FORWARDS, _MAX_FORWARD_BYTES = 256, 8 * 2**20  # at once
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
        prefetch: Prefetch,
        lock: ConsumerLock | None,
    ) -> None:
        # Copies would join the queue at the back, and an exclusive consumer must keep its order.
        give_back = None if lock else partial(self._give_back_to, type)
        super().__init__(
            connection, type, prepare, deliver, prefetch, give_back=give_back, lock=lock
        )
        due = queues.due(type)
        self._transport = transport
        self._forwards = Background()
        self._due = Subscription(
            connection,
            due,
            partial(transport.declare, due),
            lambda delivery: self._forwards.start(self._forward(delivery)),
            Prefetch(_MAX_FORWARDS, min(prefetch.max_bytes, _MAX_FORWARD_BYTES)),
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

    async def _give_back_to(self, queue: str, delivery: Delivery) -> None:
        copy = delivery.message.with_headers({})
        # A copy is not marked as redelivered, so it carries that crash in its count.
        if delivery.redelivered and not copy.number(CRASHES):
            copy = copy.with_headers({CRASHES: 1})
        await self._transport.move(delivery, queue, copy)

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
