"""The lock that lets one consumer at a time read a queue.

It is a quorum queue with a single active consumer, so it outlives any one node. AMQP does not tell
a consumer that it is the active one, so the queue holds a token: whoever receives it has the lock.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiormq.abc import AbstractChannel, DeliveredMessage

from warrener._util.background import Background
from warrener._util.condition import Condition
from warrener.errors import BrokerError, WarrenerError
from warrener.protocol import queues
from warrener.protocol.message import Message
from warrener.transports.rabbitmq.connection import (
    Connection,
    broker_errors,
    close_quietly,
    watch_for_loss,
)
from warrener.transports.rabbitmq.publisher import Publisher
from warrener.transports.rabbitmq.topology import Topology

# In seconds.
_POLL = 2
_RENEW_EVERY = 5
_HANDOVER = 0.5  # for the broker to requeue what the last holder held
_ELECTION = 3

_POLLS_UNTIL_LOST = 15


class ConsumerLock:
    def __init__(
        self, connection: Connection, topology: Topology, publisher: Publisher, queue: str
    ) -> None:
        self._connection = connection
        self._topology = topology
        self._publisher = publisher
        self._guarded = queue
        self._queue = queues.lock(queue)
        self._channel: AbstractChannel | None = None
        self._token: DeliveredMessage | None = None
        self._lost = asyncio.Event()
        self._changed = Condition()
        self._holding = Background()

    @property
    def held(self) -> bool:
        return bool(self._holding) and not self._lost.is_set()

    async def acquire(self, on_lost: Callable[[], Awaitable[None]]) -> None:
        """Wait for the lock. Call `release` afterwards, even if this fails or is cancelled."""
        await self._topology.declare(self._queue)
        channel = self._channel = await self._connection.channel()
        self._lost = watch_for_loss(channel, self._changed.notify)
        with broker_errors():
            await channel.basic_qos(prefetch_count=1)
            await channel.basic_consume(self._queue, self._receive)
        while not self._lost.is_set() and self._token is None:
            await self._add_spare_token()
            await self._wait_for_token()
        if self._token is None or self._lost.is_set():
            raise BrokerError(f"the broker stopped the consumer of {self._queue!r}")
        await self._wait_for_requeue(had_holder=bool(self._token.redelivered))
        self._holding.start(self._hold(channel, on_lost))

    async def release(self) -> None:
        channel, self._channel, self._token = self._channel, None, None
        if channel is not None:
            await asyncio.gather(close_quietly(channel.close()), self._holding.finish())

    async def _receive(self, token: DeliveredMessage) -> None:
        if token.channel is self._channel:
            self._token = token
            self._changed.notify()

    async def _wait_for_token(self) -> None:
        await self._changed.wait_for(lambda: self._token or self._lost.is_set(), _POLL)

    async def _wait_for_requeue(self, had_holder: bool) -> None:
        """What the last holder left must be back at the head of the queue before we read it."""
        # A queue that is electing a leader has requeued nothing yet, and looks empty.
        for _ in range(int(_ELECTION / _HANDOVER) if had_holder else 0):
            ready, consumers = await self._topology.inspect(self._guarded) or (0, 0)
            if ready and not consumers:
                break
            await asyncio.sleep(_HANDOVER)
        await asyncio.sleep(_HANDOVER)

    async def _hold(self, channel: AbstractChannel, on_lost: Callable[[], Awaitable[None]]) -> None:
        with suppress(BrokerError):
            while self._token is not None:
                await self._changed.wait_for(self._lost.is_set, _RENEW_EVERY)
                if self._lost.is_set():
                    break
                await self._renew(channel, self._token.delivery_tag or 0)
        self._lost.set()
        await on_lost()

    async def _renew(self, channel: AbstractChannel, tag: int) -> None:
        """Give up the token and wait for the next.

        The broker takes back a message that is held for long. And after a network partition it
        may have made another consumer the active one, which we learn only by getting no token.
        """
        has_spare = await self._add_spare_token()
        self._token = None
        with broker_errors():
            # The last token is requeued, since a broker under an alarm accepts no new one.
            await (channel.basic_ack(tag) if has_spare else channel.basic_nack(tag, requeue=True))
        for _ in range(_POLLS_UNTIL_LOST):  # A blocked event loop uses up only one poll.
            await self._wait_for_token()
            if self._token is None and not self._lost.is_set():
                await self._add_spare_token()

    async def _add_spare_token(self) -> bool:
        """Publish a token unless one is waiting. Return whether one is waiting now."""
        with suppress(WarrenerError, TimeoutError):
            ready, _ = await self._topology.inspect(self._queue) or (0, 0)
            if not ready:
                async with asyncio.timeout(_POLL):
                    await self._publisher.publish(self._queue, Message(b"null"))
            return True
        return False
