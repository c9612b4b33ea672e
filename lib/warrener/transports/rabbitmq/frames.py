"""A fast path around aiormq for the frames of deliveries, acks, publishes and confirms.

aiormq spends some 30 µs on a delivery and 50 on a publish, mostly in passing frames between queues.
It lets us supply its socket, so ours gives those frames straight to the channel's `FrameHandler`.
aiormq still handles login, heartbeats, other calls and closing.
"""

import asyncio
import struct
from abc import ABC, abstractmethod
from contextlib import suppress
from time import monotonic
from typing import Any

from aiormq.abc import AbstractChannel
from aiormq.connection import TransportFactory
from pamqp.commands import Channel
from pamqp.constants import FRAME_END_CHAR, FRAME_METHOD
from pamqp.heartbeat import Heartbeat
from yarl import URL

_FRAME_START = struct.Struct(">BHI")  # kind, channel, size
_CHANNEL_CLOSE = Channel.Close.index.to_bytes(4)
_HEARTBEAT_EVERY = 0.5  # seconds


class Socket(TransportFactory):
    """One connection's socket, and the frame handlers of its channels."""

    def __init__(self) -> None:
        self.handlers: dict[int, FrameHandler] = {}
        self.is_in_use = False
        self._loop = asyncio.get_running_loop()

    async def create(
        self, url: URL, **kwargs: Any
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        certificates = kwargs.pop("ssl_context_provider")
        tls = await certificates.get_context() if url.scheme == "amqps" else None
        reader = _FrameRouter(self.handlers)
        self._transport, protocol = await self._loop.create_connection(
            lambda: asyncio.StreamReaderProtocol(reader),
            url.host or "",
            url.port or 0,
            ssl=tls,
            **kwargs,
        )
        self._writer = asyncio.StreamWriter(self._transport, protocol, reader, self._loop)
        self.is_in_use = True
        return reader, self._writer

    def write(self, frames: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(frames)

    async def drain(self) -> None:
        """Wait until the network has taken what was written, or the connection is lost."""
        with suppress(OSError):
            await self._writer.drain()


class FrameHandler(ABC):
    def __init__(self, channel: AbstractChannel, socket: Socket) -> None:
        self.amqp = channel
        self.is_open = True
        """False once either side starts to close the channel. A write would then be fatal."""
        self._socket = socket
        self._number = channel.number
        socket.handlers[channel.number] = self
        channel.closing.add_done_callback(self._closed)

    @abstractmethod
    def handle_frame(self, kind: int, payload: bytes) -> bool:
        """Handle an incoming frame, or return False to leave it to aiormq."""

    def frame(self, kind: int, payload: bytes | memoryview) -> bytes:
        start = _FRAME_START.pack(kind, self._number, len(payload))
        return b"".join((start, payload, FRAME_END_CHAR))

    def write(self, frames: bytes) -> None:
        if self.is_open:
            self._socket.write(frames)

    async def close(self) -> None:
        self.is_open = False
        await self.amqp.close()

    def _closed(self, closing: asyncio.Future[Any]) -> None:
        self.is_open = False
        if self._socket.handlers.get(self._number) is self:
            del self._socket.handlers[self._number]


class _FrameRouter(asyncio.StreamReader):
    def __init__(self, handlers: dict[int, FrameHandler]) -> None:
        super().__init__()
        self._handlers = handlers
        self._partial = b""  # the start of a frame that has not fully arrived
        self._last_heartbeat = 0.0

    def feed_data(self, data: Any) -> None:
        data = self._partial + data
        at, others = 0, []
        while len(data) - at >= _FRAME_START.size:
            kind, channel, size = _FRAME_START.unpack_from(data, at)
            end = at + _FRAME_START.size + size + 1
            if end > len(data):
                break
            handler = self._handlers.get(channel)
            payload = data[at + _FRAME_START.size : end - 1]
            if handler is None or not handler.handle_frame(kind, payload):
                others.append(data[at:end])
                if handler and kind == FRAME_METHOD and payload.startswith(_CHANNEL_CLOSE):
                    handler.is_open = False
            at = end
        self._partial = data[at:]
        if others:
            super().feed_data(b"".join(others))
        # A busy broker sends no heartbeats. We fake one, or aiormq would drop the connection.
        elif self._handlers and (now := monotonic()) - self._last_heartbeat > _HEARTBEAT_EVERY:
            self._last_heartbeat = now
            super().feed_data(Heartbeat.value)
