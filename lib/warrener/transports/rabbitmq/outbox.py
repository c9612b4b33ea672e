"""The publishes of one channel in confirm mode, and the broker's answer to each."""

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
from warrener.transports.rabbitmq.shortcut import Shortcut, Socket
from warrener.transports.rabbitmq.wire import read_properties, write_header

_ACK, _NACK, _RETURN = (each.index.to_bytes(4) for each in (Basic.Ack, Basic.Nack, Basic.Return))
_TAG_AND_FLAGS = struct.Struct(">QB")
_MULTIPLE = 1
_FRAME_OVERHEAD = 8
_MOST_UNDRAINED = 2**20  # bytes


class Answer(Enum):
    STORED = auto()
    RETURNED = auto()
    """There is no such queue."""
    REFUSED = auto()
    CLOSED = auto()
    """The channel closed first. `Outbox.why_closed` may say why."""


class Outbox(Shortcut):
    def __init__(self, channel: AbstractChannel, socket: Socket) -> None:
        super().__init__(channel, socket)
        self.why_closed: BaseException | None = None
        self.is_closed = False
        self._loop = asyncio.get_running_loop()
        self._frame_size = channel.connection.connection_tune.frame_max or 131072
        self._last_tag = 0
        self._unanswered: dict[int, asyncio.Future[Answer]] = {}  # oldest first
        # A returned message has no tag, so each publish's `message_id` ends in its own.
        self._id_start = new_id()[:20]
        self._gathered: list[bytes] = []
        self._undrained = 0
        self._waiting_for_room = 0
        self._turn = asyncio.Lock()

    @property
    def is_crowded(self) -> bool:
        return self._undrained > _MOST_UNDRAINED or self._waiting_for_room > 0

    async def wait_for_room(self) -> None:
        """Callers go on in the order they came.

        Without this, all that a slow or blocked broker has not read would pile up in memory.
        """
        self._waiting_for_room += 1
        try:
            async with self._turn:
                if self._undrained > _MOST_UNDRAINED:
                    self._write_gathered()
                    await self._socket.drain()
                    self._undrained = 0
        finally:
            self._waiting_for_room -= 1

    def publish(self, queue: str, message: Message) -> asyncio.Future[Answer]:
        answer = self._loop.create_future()
        if self.is_closed:
            answer.set_result(Answer.CLOSED)
            return answer
        tag, body = self._last_tag + 1, memoryview(message.body)
        step = self._frame_size - _FRAME_OVERHEAD
        header = write_header(message, f"{self._id_start}{tag:012x}", self._frame_size)
        frames = [self.frame(FRAME_METHOD, _method_for(queue)), self.frame(FRAME_HEADER, header)]
        for at in range(0, len(body), step):
            frames.append(self.frame(FRAME_BODY, body[at : at + step]))
        if not self._unanswered and not self._gathered:
            self.write(b"".join(frames))
        else:  # under load, those of one turn of the loop share a system call
            if not self._gathered:
                self._loop.call_soon(self._write_gathered)
            self._gathered += frames
        self._last_tag, self._unanswered[tag] = tag, answer
        self._undrained += len(header) + len(body)
        return answer

    def take(self, kind: int, payload: bytes) -> bool:
        if kind == FRAME_HEADER:  # the only content that comes here is what is returned
            self._answer(
                int((read_properties(payload).message_id or "")[-12:], 16), Answer.RETURNED
            )
        if kind != FRAME_METHOD or (method := payload[:4]) == _RETURN:
            return True
        if method not in (_ACK, _NACK):
            return False
        last, flags = _TAG_AND_FLAGS.unpack_from(payload, 4)
        tags = list(takewhile(last.__ge__, self._unanswered)) if flags & _MULTIPLE else [last]
        for tag in tags:
            self._answer(tag, Answer.STORED if method == _ACK else Answer.REFUSED)
        return True

    def _write_gathered(self) -> None:
        frames, self._gathered = self._gathered, []
        self.write(b"".join(frames))

    def _answer(self, tag: int, answer: Answer) -> None:
        waiting = self._unanswered.pop(tag, None)
        if waiting is not None and not waiting.done():
            waiting.set_result(answer)

    def _closed(self, closing: asyncio.Future[Any]) -> None:
        super()._closed(closing)
        self.is_closed = True
        self.why_closed = None if closing.cancelled() else closing.exception()
        for tag in list(self._unanswered):
            self._answer(tag, Answer.CLOSED)


@lru_cache(maxsize=1024)
def _method_for(queue: str) -> bytes:
    method = Basic.Publish(routing_key=queue, mandatory=True)
    return method.index.to_bytes(4) + method.marshal()
