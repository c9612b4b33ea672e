"""The queue on which one client gets its results."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from warrener._util.background import Background
from warrener.protocol.message import new_id
from warrener.protocol.queues import REPLY_PREFIX
from warrener.transports import Consumer, Delivery, Transport

_PREFETCH = 256


class ReplyQueue:
    def __init__(self, transport: Transport) -> None:
        self.queue = REPLY_PREFIX + new_id()
        self._transport = transport
        self._awaited: dict[str | None, asyncio.Future[bytes]] = {}
        self._consumer: Consumer | None = None
        self._opening = asyncio.Lock()
        self._acks = Background()

    async def open(self) -> None:
        async with self._opening:
            if self._consumer is None:
                await self._transport.declare(
                    self.queue
                )  # In an outage this fails; `consume` waits.
                self._consumer = await self._transport.consume(
                    self.queue, self._on_reply, _PREFETCH
                )

    @contextmanager
    def expecting(self, id: str) -> Iterator[asyncio.Future[bytes]]:
        reply = self._awaited[id] = asyncio.Future()
        try:
            yield reply
        finally:
            del self._awaited[id]

    async def close(self) -> None:
        await self._acks.finish(timeout=1)
        if self._consumer is not None:
            consumer, self._consumer = self._consumer, None
            await consumer.close()

    def _on_reply(self, delivery: Delivery) -> None:
        reply = self._awaited.get(delivery.message.id)
        if reply is not None and not reply.done():
            reply.set_result(delivery.message.body)
        self._acks.start(delivery.ack())
