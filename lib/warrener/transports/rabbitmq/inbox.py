"""The deliveries of one channel. Their tags mean nothing on any other, so they end with it."""

import asyncio
import struct
from collections.abc import Callable
from contextlib import suppress

from aiormq.abc import AbstractChannel
from pamqp.commands import Basic
from pamqp.constants import FRAME_HEADER, FRAME_METHOD

from warrener.errors import BrokerError
from warrener.protocol.message import Message
from warrener.transports.base import Delivery, Reader
from warrener.transports.rabbitmq.acks import AckLedger
from warrener.transports.rabbitmq.link import close_quietly, link_errors
from warrener.transports.rabbitmq.shortcut import Shortcut, Socket
from warrener.transports.rabbitmq.wire import body_size_in, read_message, to_message

_MOST_JOINED = 64
_LONGEST_WAIT = 0.002  # seconds that an ack waits for others to join it
_DELIVER = Basic.Deliver.index.to_bytes(4)
_ACK = Basic.Ack.index.to_bytes(4)
_TAG_AND_FLAG = struct.Struct(">Q?")


class Inbox(Shortcut):
    def __init__(
        self,
        channel: AbstractChannel,
        socket: Socket,
        prefetch: int,
        deliver: Callable[[Delivery], None] = lambda _: None,
    ) -> None:
        super().__init__(channel, socket)
        self.ledger = AckLedger()
        self._prefetch = prefetch
        self._deliver = deliver
        # Early enough that the broker refills the window while we work on the rest.
        self._join = min(prefetch // 4, _MOST_JOINED)
        self._timer: asyncio.TimerHandle | None = None
        # A delivery comes as a method, a header and the parts of its body.
        self._arriving: tuple[int, bool] | None = None
        self._header = b""
        self._parts: list[bytes] = []
        self._missing = 0

    def take(self, kind: int, payload: bytes) -> bool:
        if kind == FRAME_METHOD:
            if not payload.startswith(_DELIVER):
                return False
            self._arriving = _TAG_AND_FLAG.unpack_from(payload, 5 + payload[4])  # past the consumer
            return True
        if self._arriving is None:
            return False  # it belongs to a `basic_get`
        if kind == FRAME_HEADER:
            self._header, self._missing = payload, body_size_in(payload)
        else:
            self._parts.append(payload)
            self._missing -= len(payload)
        if not self._missing:
            message = read_message(self._header, b"".join(self._parts))
            delivery = self.accept(message, *self._arriving)
            self._arriving, self._parts = None, []
            self._deliver(delivery)
        return True

    def accept(self, message: Message, tag: int, redelivered: bool) -> Delivery:
        delivery = _Delivery()
        delivery.message = message
        delivery.redelivered = redelivered
        delivery.inbox = self
        delivery.tag = tag
        self.ledger.deliver(tag)
        return delivery

    def ack(self, tag: int) -> None:
        ledger = self.ledger
        if tag not in ledger.unfinished:
            return
        ledger.finish(tag)
        if len(ledger.finished) >= self._join:
            self._send_acks()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LONGEST_WAIT, self._send_acks)

    async def flush(self) -> None:
        self._send_acks()
        with suppress(BrokerError), link_errors():
            # The broker answers in order, so its answer shows that it has the acks.
            await self.channel.basic_qos(prefetch_count=self._prefetch)

    async def close(self) -> None:
        self._send_acks()
        await close_quietly(super().close())

    def _send_acks(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if acks := self.ledger.take_acks():
            methods = [_ACK + _TAG_AND_FLAG.pack(*ack) for ack in acks]
            self.write(b"".join([self.frame(FRAME_METHOD, method) for method in methods]))


class _Delivery(Delivery):
    __slots__ = ("inbox", "tag")

    inbox: Inbox
    tag: int

    @property
    def held(self) -> bool:
        return self.inbox.is_open and self.tag in self.inbox.ledger.unfinished

    async def ack(self) -> None:
        self.inbox.ack(self.tag)

    async def flush(self) -> None:
        await self.inbox.flush()


class QueueReader(Reader):
    def __init__(self, inbox: Inbox, queue: str) -> None:
        self._inbox = inbox
        self._queue = queue

    async def take(self) -> Delivery | None:
        with link_errors():
            got = await self._inbox.channel.basic_get(self._queue)
        if not isinstance(frame := got.delivery, Basic.GetOk):
            return None
        message = to_message(got.header.properties, got.body)
        return self._inbox.accept(message, frame.delivery_tag or 0, frame.redelivered)

    async def flush(self) -> None:
        await self._inbox.flush()
