"""A channel that receives deliveries and sends their acks. Tags are valid only on it."""

import asyncio
import struct
from abc import abstractmethod
from typing import Any

from aiormq.abc import AbstractChannel
from aiormq.exceptions import ChannelPreconditionFailed
from pamqp.commands import Basic
from pamqp.constants import FRAME_HEADER, FRAME_METHOD

from warrener.errors import BrokerError
from warrener.transports.base import Delivery
from warrener.transports.rabbitmq.acks import AckLedger
from warrener.transports.rabbitmq.connection import broker_errors, close_quietly
from warrener.transports.rabbitmq.frames import FrameHandler, Socket
from warrener.transports.rabbitmq.wire import read_body_size, read_message

_MAX_ACK_BATCH = 64
TAG_AND_FLAG = struct.Struct(">Q?")
_ACK_LINGER = 0.002  # seconds that an ack may wait for its batch to fill
_DELIVER = Basic.Deliver.index.to_bytes(4)
_ACK = Basic.Ack.index.to_bytes(4)


class ReceivingChannel(FrameHandler):
    def __init__(self, channel: AbstractChannel, socket: Socket) -> None:
        super().__init__(channel, socket)
        self.ledger = AckLedger()
        self.timed_out = False
        """Whether the broker closed the channel because an ack was overdue."""
        self._ack_batch = _MAX_ACK_BATCH
        self._timer: asyncio.TimerHandle | None = None
        self._consumer_tag = ""
        self._consumers = 0
        self._prefetch_count = 1
        # A delivery arrives as a method frame, a header frame and any number of body frames.
        self._incoming = (0, False)
        self._header = b""
        self._parts: list[bytes] = []
        self._bytes_missing = 0

    @abstractmethod
    def receive(self, tag: int, redelivered: bool, header: bytes, body: bytes) -> None:
        """Take a message that has arrived whole."""

    def handle_frame(self, kind: int, payload: bytes) -> bool:
        if kind == FRAME_METHOD:
            if not payload.startswith(_DELIVER):
                return False
            # The delivery tag follows the consumer tag.
            self._incoming = TAG_AND_FLAG.unpack_from(payload, 5 + payload[4])
            return True
        if kind == FRAME_HEADER:
            self._header, self._bytes_missing = payload, read_body_size(payload)
        else:
            self._parts.append(payload)
            self._bytes_missing -= len(payload)
        if not self._bytes_missing:
            body, self._parts = b"".join(self._parts), []
            tag, redelivered = self._incoming
            self.ledger.deliver(tag)
            self.receive(tag, redelivered, self._header, body)
        return True

    def to_delivery(self, tag: int, redelivered: bool, header: bytes, body: bytes) -> Delivery:
        delivery = _Delivery()
        delivery.message = read_message(header, body)
        delivery.redelivered = redelivered
        delivery.channel = self
        delivery.tag = tag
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
        try:
            with broker_errors():
                # The broker handles frames in order, so its reply proves that it has the acks.
                await self.amqp.basic_qos(prefetch_count=self._prefetch_count)
        except BrokerError:
            self.is_open = False  # aiormq would tell us only after the caller had gone on.

    async def close(self) -> None:
        self._send_acks()
        await close_quietly(super().close())

    async def _start_consumer(self, queue: str, prefetch: int) -> None:
        self._consumers += 1
        self._consumer_tag, self._prefetch_count = f"warrener-{self._consumers}", prefetch
        # Acking a quarter of the prefetch at a time lets the broker refill it while we work.
        self._ack_batch = min(prefetch // 4, _MAX_ACK_BATCH)
        with broker_errors():
            await self.amqp.basic_qos(prefetch_count=prefetch)
            await self.amqp.basic_consume(queue, _never_called, consumer_tag=self._consumer_tag)

    async def _stop_consumer(self) -> None:
        tag, self._consumer_tag = self._consumer_tag, ""
        if tag:
            with broker_errors():
                await self.amqp.basic_cancel(tag)

    def _closed(self, closing: asyncio.Future[Any]) -> None:
        error = None if closing.cancelled() else closing.exception()
        self.timed_out = isinstance(error, ChannelPreconditionFailed) and "timed out" in str(error)
        super()._closed(closing)

    def _send_acks(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if acks := self.ledger.take_acks():
            methods = [_ACK + TAG_AND_FLAG.pack(*ack) for ack in acks]
            self.write(b"".join([self.frame(FRAME_METHOD, method) for method in methods]))


class _Delivery(Delivery):
    __slots__ = ("channel", "tag")

    channel: ReceivingChannel
    tag: int

    @property
    def held(self) -> bool:
        return self.channel.is_open and self.tag in self.channel.ledger.unfinished

    @property
    def uninterrupted(self) -> bool:
        return self.channel.is_open

    @property
    def timed_out(self) -> bool:
        return self.channel.timed_out and self.tag in self.channel.ledger.unfinished

    async def ack(self) -> None:
        self.channel.ack(self.tag)

    async def flush(self) -> None:
        await self.channel.flush()


async def _never_called(delivered: object) -> None:
    """`handle_frame` takes each delivery before aiormq sees it."""
