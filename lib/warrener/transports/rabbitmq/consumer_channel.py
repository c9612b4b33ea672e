"""A channel that receives deliveries and sends their acks. Tags are valid only on it."""

import asyncio
import struct
from contextlib import suppress

from aiormq.abc import AbstractChannel
from pamqp.commands import Basic
from pamqp.constants import FRAME_HEADER, FRAME_METHOD

from warrener.errors import BrokerError
from warrener.protocol.message import Message
from warrener.transports.base import Deliver, Delivery, Reader
from warrener.transports.rabbitmq.acks import AckLedger
from warrener.transports.rabbitmq.connection import broker_errors, close_quietly, watch_for_loss
from warrener.transports.rabbitmq.frames import FrameHandler, Socket
from warrener.transports.rabbitmq.wire import read_body_size, read_message, to_message

_CONSUMER_TAG = "warrener"
_MAX_ACK_BATCH = 64
_ACK_LINGER = 0.002  # seconds that an ack may wait for its batch to fill
_DELIVER = Basic.Deliver.index.to_bytes(4)
_ACK = Basic.Ack.index.to_bytes(4)
_TAG_AND_FLAG = struct.Struct(">Q?")


class ConsumerChannel(FrameHandler):
    def __init__(
        self,
        channel: AbstractChannel,
        socket: Socket,
        prefetch: int,
        deliver: Deliver = lambda _: None,
    ) -> None:
        super().__init__(channel, socket)
        self.ledger = AckLedger()
        self._prefetch = prefetch
        self._deliver = deliver
        # Acking a quarter of the prefetch at a time lets the broker refill it while we work.
        self._ack_batch = min(prefetch // 4, _MAX_ACK_BATCH)
        self._timer: asyncio.TimerHandle | None = None
        # A delivery arrives as a method frame, a header frame and any number of body frames.
        self._incoming: tuple[int, bool] | None = None
        self._header = b""
        self._parts: list[bytes] = []
        self._bytes_missing = 0

    async def consume(self, queue: str) -> asyncio.Event:
        """Start consuming, and return an event that is set if the consumer is lost."""
        lost = watch_for_loss(self.amqp)
        with broker_errors():
            await self.amqp.basic_qos(prefetch_count=self._prefetch)
            await self.amqp.basic_consume(queue, _never_called, consumer_tag=_CONSUMER_TAG)
        return lost

    async def cancel(self) -> None:
        await close_quietly(self.amqp.basic_cancel(_CONSUMER_TAG))

    def handle_frame(self, kind: int, payload: bytes) -> bool:
        if kind == FRAME_METHOD:
            if not payload.startswith(_DELIVER):
                return False
            # The delivery tag follows the consumer tag.
            self._incoming = _TAG_AND_FLAG.unpack_from(payload, 5 + payload[4])
            return True
        if self._incoming is None:
            return False  # it belongs to a `basic_get`
        if kind == FRAME_HEADER:
            self._header, self._bytes_missing = payload, read_body_size(payload)
        else:
            self._parts.append(payload)
            self._bytes_missing -= len(payload)
        if not self._bytes_missing:
            message = read_message(self._header, b"".join(self._parts))
            delivery = self.accept(message, *self._incoming)
            self._incoming, self._parts = None, []
            self._deliver(delivery)
        return True

    def accept(self, message: Message, tag: int, redelivered: bool) -> Delivery:
        delivery = _Delivery()
        delivery.message = message
        delivery.redelivered = redelivered
        delivery.channel = self
        delivery.tag = tag
        self.ledger.deliver(tag)
        return delivery

    def ack(self, tag: int) -> None:
        ledger = self.ledger
        if tag not in ledger.unfinished:
            return
        ledger.finish(tag)
        if len(ledger.finished) >= self._ack_batch:
            self._send_acks()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_ACK_LINGER, self._send_acks)

    async def flush(self) -> None:
        self._send_acks()
        with suppress(BrokerError), broker_errors():
            # The broker handles frames in order, so its reply proves that it has the acks.
            await self.amqp.basic_qos(prefetch_count=self._prefetch)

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
    __slots__ = ("channel", "tag")

    channel: ConsumerChannel
    tag: int

    @property
    def held(self) -> bool:
        return self.channel.is_open and self.tag in self.channel.ledger.unfinished

    @property
    def uninterrupted(self) -> bool:
        return self.channel.is_open

    async def ack(self) -> None:
        self.channel.ack(self.tag)

    async def flush(self) -> None:
        await self.channel.flush()


class QueueReader(Reader):
    def __init__(self, channel: ConsumerChannel, queue: str) -> None:
        self._channel = channel
        self._queue = queue

    async def take(self) -> Delivery | None:
        with broker_errors():
            got = await self._channel.amqp.basic_get(self._queue)
        if not isinstance(frame := got.delivery, Basic.GetOk):
            return None
        message = to_message(got.header.properties, got.body)
        return self._channel.accept(message, frame.delivery_tag or 0, frame.redelivered)

    async def flush(self) -> None:
        await self._channel.flush()


async def _never_called(delivered: object) -> None:
    """`handle_frame` takes each delivery before aiormq sees it."""
