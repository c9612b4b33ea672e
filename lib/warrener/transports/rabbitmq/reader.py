"""Takes messages from a queue one by one, and puts back those that were only looked at.

A quorum queue counts each requeue as a failed delivery, and a policy can make it drop a message
after any number of them, whatever the queue's arguments say. So there the reader replaces messages
with copies instead. Copies join at the back, so it goes through the whole queue to keep the order.
"""

import asyncio
from typing import Any

from aiormq.abc import AbstractChannel
from pamqp.commands import Basic
from pamqp.constants import FRAME_METHOD

from warrener._util.condition import Condition
from warrener.errors import BrokerError, WarrenerError
from warrener.log import get_logger
from warrener.protocol import queues
from warrener.protocol.message import REASON, Message, stash_reason
from warrener.transports.base import Delivery, Reader, Transport
from warrener.transports.rabbitmq.frames import Socket
from warrener.transports.rabbitmq.receiving import TAG_AND_FLAG, ReceivingChannel
from warrener.transports.rabbitmq.spool import Received, Spool

_GET_OK, _GET_EMPTY = (each.index.to_bytes(4) for each in (Basic.GetOk, Basic.GetEmpty))
_QUORUM_HEADERS = ("x-delivery-count", "x-acquired-count")
_BATCH_SIZE = 1000
_BATCH_BYTES = 8 * 2**20
_TIMEOUT = 10  # seconds with no progress


class QueueReader(ReceivingChannel, Reader):
    def __init__(
        self,
        channel: AbstractChannel,
        socket: Socket,
        transport: Transport,
        queue: str,
        *,
        quorum: bool,
        max_bytes: int,
    ) -> None:
        super().__init__(channel, socket)
        self._transport = transport
        self._queue = queue
        self._max_bytes = max_bytes
        self._is_suspects = queue.startswith(queues.suspects(""))
        self._sizes: dict[int, int] = {}  # of suspects, by tag
        self._copies = quorum and not self._is_suspects
        self._taken = Spool()
        self._new_ids: dict[int, str | None] = {}
        self._left = 0  # how many messages were behind the last one taken
        self._largest = 1
        self._answered = True
        self._got: Received | None = None
        self._changed = Condition()
        self._spool_error: OSError | None = None

    async def take(self) -> Delivery | None:
        if sum(self._sizes.values()) >= self._max_bytes:
            return None
        get = Basic.Get(queue=self._queue)
        self._answered = False
        self.write(self.frame(FRAME_METHOD, get.index.to_bytes(4) + get.marshal()))
        await self._changed.wait_for(lambda: self._answered or not self.is_open)
        if not self._answered:
            raise BrokerError(f"the broker closed the channel that was reading {self._queue!r}")
        got, self._got = self._got, None
        if got is None:
            return None
        delivery = self.to_delivery(*got)
        if self._is_suspects:  # A suspect's requeue counts a crash, so it is never replaced.
            self._sizes[got.tag] = len(got.body)
            return delivery
        if any(name in delivery.message.headers for name in _QUORUM_HEADERS):
            self._copies = True
        if self._copies:
            self._keep(got)
            if delivery.message.id is None:  # Its copy will have an id, so show that one.
                delivery.message = delivery.message.with_headers({})
                self._new_ids[got.tag] = delivery.message.id
        return delivery

    def ack(self, tag: int) -> None:
        super().ack(tag)
        self._sizes.pop(tag, None)

    async def close(self) -> None:
        try:
            if self._copies and self.ledger.unfinished and self.is_open:
                await self._replace_all()
        except (WarrenerError, OSError) as error:
            get_logger(queue=self._queue).warning(
                "tasks were requeued, which counts toward a delivery-limit policy",
                reason=str(error) or "the broker is not confirming",
            )
        finally:
            self._taken.clear()
            await super().close()

    def handle_frame(self, kind: int, payload: bytes) -> bool:
        if kind == FRAME_METHOD and payload.startswith(_GET_OK):
            self._incoming = TAG_AND_FLAG.unpack_from(payload, 4)
            self._left = int.from_bytes(payload[-4:])
        elif kind == FRAME_METHOD and payload.startswith(_GET_EMPTY):
            self._left, self._answered = 0, True
            self._changed.notify()
        else:
            return super().handle_frame(kind, payload)
        return True

    def receive(self, tag: int, redelivered: bool, header: bytes, body: bytes) -> None:
        received = Received(tag, redelivered, header, body)
        if self._consumers:
            self._left -= 1
            self._keep(received)
        else:
            self._got, self._answered = received, True
        self._changed.notify()

    def _keep(self, received: Received) -> None:
        self._largest = max(self._largest, len(received.body))
        try:
            self._taken.append(received)
            while self._taken.entries[0].tag not in self.ledger.unfinished:
                self._taken.drop()
        except OSError as error:
            self._spool_error = error

    async def _replace_all(self) -> None:
        await self._changed.wait_for(lambda: self._answered or not self.is_open, _TIMEOUT)
        if self._got is not None:  # `take` was cancelled.
            self._keep(self._got)
        await self._replace_taken(batch_size=1)
        while self._left > 0 and self._spool_error is None and await self._take_many():
            await self._replace_taken(_BATCH_SIZE)
        await self.flush()
        if self._spool_error is not None:
            raise self._spool_error

    async def _take_many(self) -> bool:
        """Consume, which is much faster than `take`, but never as far as our own copies."""
        count = max(min(self._left, _BATCH_SIZE, 4 * _BATCH_BYTES // self._largest), 1)
        await self.flush()
        await self._start_consumer(self._queue, count)
        await self._changed.wait_for(lambda: len(self._taken.entries) >= count, _TIMEOUT / 5)
        await self._stop_consumer()
        return bool(self._taken.entries)

    async def _replace_taken(self, batch_size: int) -> None:
        """Start with `batch_size`. A copy that we give up on may still arrive, as a duplicate."""
        while self._taken.entries:
            batch: dict[int, Message] = {}
            size = 0
            while self._taken.entries and len(batch) < batch_size and size < _BATCH_BYTES:
                if (taken := self._taken.pop()).tag in self.ledger.unfinished:
                    batch[taken.tag] = self._copy_of(taken)
                    size += len(taken.body)
            async with asyncio.timeout(_TIMEOUT):
                replacing = map(self._replace, batch, batch.values())
                failures = await asyncio.gather(*replacing, return_exceptions=True)
            for failure in filter(None, failures):
                raise failure
            batch_size = _BATCH_SIZE

    async def _replace(self, tag: int, copy: Message) -> None:
        if not self.is_open:
            raise BrokerError("the connection to the broker was lost")
        await self._transport.publish(self._queue, copy)
        self.ack(tag)

    def _copy_of(self, taken: Received) -> Message:
        message = self.to_delivery(*taken).message
        headers = dict(message.headers)
        if reason := stash_reason(message):  # A copy loses the broker's own record of it.
            headers[REASON] = reason
        id = self._new_ids.get(taken.tag, message.id)
        return Message(message.body, id, headers, message.properties)

    def _closed(self, closing: asyncio.Future[Any]) -> None:
        super()._closed(closing)
        self._changed.notify()
