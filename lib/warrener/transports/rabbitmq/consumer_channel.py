"""A channel that consumes a queue, and hands over no more bytes than its prefetch allows.

AMQP cannot limit bytes, and RabbitMQ drops a connection that stops reading. So messages that
arrive over the limit wait in a spool on disk, and are handed over in order as acks make room.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from aiormq.abc import AbstractChannel

from warrener._util.background import Background
from warrener.errors import BrokerError
from warrener.log import get_logger
from warrener.transports.base import Deliver, Delivery
from warrener.transports.garbage import LARGE_BODY, count_delivered
from warrener.transports.rabbitmq.connection import close_quietly, watch_for_loss
from warrener.transports.rabbitmq.frames import Socket
from warrener.transports.rabbitmq.prefetch import Prefetch
from warrener.transports.rabbitmq.receiving import ReceivingChannel
from warrener.transports.rabbitmq.spool import Received, Spool

GiveBack = Callable[[Delivery], Awaitable[None]]
"""Returns a delivery to its queue as a copy. A plain requeue would count as a crash."""

_LONGEST_WAIT = 30  # seconds in the spool; the broker's timeout runs meanwhile
_GIVE_BACK_TIMEOUT = 5  # seconds with no progress, at close


class ConsumerChannel(ReceivingChannel):
    def __init__(
        self,
        channel: AbstractChannel,
        socket: Socket,
        prefetch: Prefetch,
        deliver: Deliver,
        give_back: GiveBack | None = None,
    ) -> None:
        super().__init__(channel, socket)
        self.spool_error: OSError | None = None
        self._queue = ""
        self._prefetch = prefetch
        self._deliver = deliver
        self._give_back = give_back
        self._sizes: dict[int, int] = {}  # by tag, of what is handed over and not acknowledged
        self._bytes = 0
        self._spool = Spool()
        self._cancelled = False
        self._lost = asyncio.Event()
        self._consumer_lock = asyncio.Lock()
        self._updating, self._giving_back = Background(), Background()
        self._expiry: asyncio.TimerHandle | None = None

    async def consume(self, queue: str) -> asyncio.Event:
        """Start consuming, and return an event that is set if the consumer is lost."""
        self._queue, self._lost = queue, watch_for_loss(self.amqp)
        async with self._consumer_lock:
            await self._start_consumer(queue, self._prefetch.count)
        return self._lost

    async def cancel(self) -> None:
        self._cancelled = True
        await close_quietly(self._update_consumer())
        self._give_back_soon()

    async def close(self) -> None:
        left = None
        while self._giving_back and left != (left := len(self._spool.entries)):
            await self._giving_back.wait(_GIVE_BACK_TIMEOUT)
        await self._giving_back.finish()
        await super().close()

    def receive(self, tag: int, redelivered: bool, header: bytes, body: bytes) -> None:
        if self.spool_error is not None:
            return  # It returns to the queue, in order, when the channel closes.
        prefetch = self._prefetch
        if prefetch.observe(len(header) + len(body)) and prefetch.adapts:
            self._updating.start(self._update_consumer())
        if self._has_room() and not self._spool.entries:
            self._hand_over(tag, redelivered, header, body)
        else:
            self._add_to_spool(Received(tag, redelivered, header, body))

    def ack(self, tag: int) -> None:
        super().ack(tag)
        self._bytes -= self._sizes.pop(tag, 0)
        if self._spool.entries or self.spool_error:
            asyncio.get_running_loop().call_soon(self._hand_over_spooled)

    def _has_room(self) -> bool:
        # After a change of count, the broker no longer counts what the earlier consumer got.
        prefetch = self._prefetch
        return self._bytes < prefetch.max_bytes and len(self._sizes) < prefetch.max_count

    def _hand_over(self, tag: int, redelivered: bool, header: bytes, body: bytes) -> None:
        size = self._sizes[tag] = len(header) + len(body)
        self._bytes += size
        if size > LARGE_BODY:
            count_delivered(size)
        self._deliver(self.to_delivery(tag, redelivered, header, body))

    def _hand_over_spooled(self) -> None:
        while self._spool.entries and self._has_room() and self.is_open and not self._cancelled:
            self._hand_over(*self._spool.pop())
        if self.spool_error and not self._sizes:
            self._lost.set()

    def _add_to_spool(self, received: Received) -> None:
        try:
            self._spool.append(received)
        except OSError as error:
            self.spool_error = error
            self._prefetch.fit(len(received.header) + len(received.body))
            self._updating.start(self._update_consumer())
            get_logger(queue=self._queue).warning(
                "cannot keep waiting tasks on disk, so fewer will be fetched; check TMPDIR",
                reason=str(error),
            )
        if self._cancelled or self._expiry is None:
            self._give_back_soon()

    async def _update_consumer(self) -> None:
        """A consumer's prefetch is fixed, so a new count takes a new consumer."""
        async with self._consumer_lock:
            try:
                if self._is_stopping() or self._prefetch.count != self._prefetch_count:
                    await self._stop_consumer()
                    if not self._is_stopping():
                        await self._start_consumer(self._queue, self._prefetch.count)
            except BrokerError:
                self._lost.set()

    def _is_stopping(self) -> bool:
        return self._cancelled or self.spool_error is not None or self._lost.is_set()

    def _give_back_soon(self) -> None:
        """Give back what is overdue, and look again while anything is in the spool."""
        if self._expiry is not None:
            self._expiry.cancel()
            self._expiry = None
        if self._give_back is None or not self._spool.entries:
            return
        if self._is_overdue() and not self._giving_back:
            self._giving_back.start(self._give_back_overdue(self._give_back))
        self._expiry = asyncio.get_running_loop().call_later(1, self._give_back_soon)

    def _is_overdue(self) -> bool:
        return self._cancelled or self._spool.longest_wait > _LONGEST_WAIT

    async def _give_back_overdue(self, give_back: GiveBack) -> None:
        while self._spool.entries and self._is_overdue():
            batch, size = [], 0
            while self._spool.entries and size < 2**20:
                received = self._spool.pop()
                size += len(received.header) + len(received.body)
                batch.append(self.to_delivery(*received))
            await asyncio.gather(*map(give_back, batch))

    def _closed(self, closing: asyncio.Future[Any]) -> None:
        super()._closed(closing)
        self._spool.clear()
