"""A channel in confirm mode, which publishes messages and matches the broker's confirms."""

import asyncio
import struct
from enum import Enum, auto
from functools import lru_cache
from itertools import takewhile
from typing import Any

from aiormq.abc import AbstractChannel
from pamqp.commands import Basic
from pamqp.constants import FRAME_BODY, FRAME_HEADER, FRAME_METHOD

from warrener.protocol.message import Message, new_id
from warrener.transports.rabbitmq.frames import FrameHandler, Socket
from warrener.transports.rabbitmq.wire import read_properties, write_header

_ACK, _NACK, _RETURN = (each.index.to_bytes(4) for each in (Basic.Ack, Basic.Nack, Basic.Return))
_TAG_AND_FLAGS = struct.Struct(">QB")
_MULTIPLE = 1
_FRAME_OVERHEAD = 8
_MAX_UNDRAINED = 2**20  # bytes


class Confirm(Enum):
    STORED = auto()
    RETURNED = auto()
    """There is no such queue."""
    REFUSED = auto()
    CLOSED = auto()
    """The channel closed before the confirm came. `close_reason` may say why."""


class ConfirmChannel(FrameHandler):
    def __init__(self, channel: AbstractChannel, socket: Socket) -> None:
        super().__init__(channel, socket)
        self.close_reason: BaseException | None = None
        self.is_closed = False
        self._loop = asyncio.get_running_loop()
        self._frame_size = channel.connection.connection_tune.frame_max or 131072
        self._last_tag = 0
        self._unconfirmed: dict[int, asyncio.Future[Confirm]] = {}  # oldest first
        # A returned message has no delivery tag, so we put the tag at the end of `message_id`.
        self._id_prefix = new_id()[:20]
        self._buffer: list[bytes] = []
        self._undrained = 0
        self._drain_waiters = 0
        self._drain_lock = asyncio.Lock()

    @property
    def needs_drain(self) -> bool:
        return self._undrained > _MAX_UNDRAINED or self._drain_waiters > 0

    async def drain(self) -> None:
        """Wait, in order of arrival, until the socket's write buffer has drained.

        Otherwise everything that a slow or blocked broker has not read would pile up in memory.
        """
        self._drain_waiters += 1
        try:
            async with self._drain_lock:
                if self._undrained > _MAX_UNDRAINED:
                    self._flush_buffer()
                    await self._socket.drain()
                    self._undrained = 0
        finally:
            self._drain_waiters -= 1

    def publish(self, queue: str, message: Message) -> asyncio.Future[Confirm]:
        confirm = self._loop.create_future()
        if self.is_closed:
            confirm.set_result(Confirm.CLOSED)
            return confirm
        tag, body = self._last_tag + 1, memoryview(message.body)
        chunk = self._frame_size - _FRAME_OVERHEAD
        header = write_header(message, f"{self._id_prefix}{tag:012x}", self._frame_size)
        frames = [self.frame(FRAME_METHOD, _method_for(queue)), self.frame(FRAME_HEADER, header)]
        for at in range(0, len(body), chunk):
            frames.append(self.frame(FRAME_BODY, body[at : at + chunk]))
        if not self._unconfirmed and not self._buffer:
            self.write(b"".join(frames))
        else:  # under load, the publishes of one loop iteration share a system call
            if not self._buffer:
                self._loop.call_soon(self._flush_buffer)
            self._buffer += frames
        self._last_tag, self._unconfirmed[tag] = tag, confirm
        self._undrained += len(header) + len(body)
        return confirm

    def handle_frame(self, kind: int, payload: bytes) -> bool:
        if kind == FRAME_HEADER:  # on this channel, only a returned message has a header
            message_id = read_properties(payload).message_id or ""
            self._resolve(int(message_id[-12:], 16), Confirm.RETURNED)
        if kind != FRAME_METHOD or (method := payload[:4]) == _RETURN:
            return True
        if method not in (_ACK, _NACK):
            return False
        last, flags = _TAG_AND_FLAGS.unpack_from(payload, 4)
        tags = list(takewhile(last.__ge__, self._unconfirmed)) if flags & _MULTIPLE else [last]
        for tag in tags:
            self._resolve(tag, Confirm.STORED if method == _ACK else Confirm.REFUSED)
        return True

    def _flush_buffer(self) -> None:
        frames, self._buffer = self._buffer, []
        self.write(b"".join(frames))

    def _resolve(self, tag: int, confirm: Confirm) -> None:
        waiting = self._unconfirmed.pop(tag, None)
        if waiting is not None and not waiting.done():
            waiting.set_result(confirm)

    def _closed(self, closing: asyncio.Future[Any]) -> None:
        super()._closed(closing)
        self.is_closed = True
        self.close_reason = None if closing.cancelled() else closing.exception()
        for tag in list(self._unconfirmed):
            self._resolve(tag, Confirm.CLOSED)


@lru_cache(maxsize=1024)
def _method_for(queue: str) -> bytes:
    method = Basic.Publish(routing_key=queue, mandatory=True)
    return method.index.to_bytes(4) + method.marshal()
