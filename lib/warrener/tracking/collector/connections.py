"""A limit on connections, and on the bytes that they hold outside the memory budget.

aiohttp buffers headers, WebSocket frames and the start of a body before a handler can refuse them.
It limits each connection, but not their sum. So each connection counts what it has received and not
yet answered, and past the limit the one that holds the most is dropped.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from typing import cast

from aiohttp import StreamReader, web
from aiohttp.typedefs import Handler

MAX_CONNECTIONS = 4000
MAX_BUFFERED = 32 * 2**20
READ_SIZE = 2**14

_FRAMING = 512  # allowed for the bytes around a message, which are received but not kept
_NEGLIGIBLE = 4096


class Connections:
    """The server's protocol factory."""

    def __init__(self, make_handler: Callable[[], asyncio.Protocol]) -> None:
        self._make_handler = make_handler
        self.open: OrderedDict[Connection, None] = OrderedDict()
        """The one that has been quiet for longest is first."""
        self.buffered = 0
        self.read_buffer = memoryview(bytearray(READ_SIZE))

    def __call__(self) -> "Connection":
        if len(self.open) >= MAX_CONNECTIONS:
            next(iter(self.open)).drop()
        return Connection(self, self._make_handler())


class Connection(asyncio.BufferedProtocol):
    """Stands between a socket and aiohttp's protocol."""

    def __init__(self, connections: Connections, handler: asyncio.Protocol) -> None:
        self._all = connections
        self._handler = handler
        self.buffered = 0
        self.exempt: StreamReader | None = None
        """A body that is not counted, since the budget covers it or it is being discarded."""

    def answered(self, size: int) -> None:
        """Stop counting a message of this size."""
        left = self.buffered - size - _FRAMING
        self._count(left if left > _NEGLIGIBLE else 0)

    def drop(self) -> None:
        self._forget()
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        self._all.open[self] = None
        self._handler.connection_made(transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._all.read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self not in self._all.open:
            return
        self._all.open.move_to_end(self)
        self._handler.data_received(bytes(self._all.read_buffer[:nbytes]))
        if self.exempt is None or self.exempt.is_eof():
            self._count(self.buffered + nbytes)
            while self._all.buffered > MAX_BUFFERED:
                max(self._all.open, key=lambda each: each.buffered).drop()

    def eof_received(self) -> bool | None:
        return self._handler.eof_received()

    def pause_writing(self) -> None:
        self.drop()  # replies are small, so this client has left a great many unread

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        self._handler.connection_lost(exc)

    def _forget(self) -> None:
        self._count(0)
        self.exempt = None
        self._all.open.pop(self, None)

    def _count(self, buffered: int) -> None:
        self._all.buffered += buffered - self.buffered
        self.buffered = buffered


def connection_of(request: web.Request) -> Connection | None:
    """None once the client has gone."""
    transport = request.transport
    protocol = transport.get_protocol() if transport else None
    return protocol if isinstance(protocol, Connection) else None


@web.middleware
async def count_as_answered(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    finally:
        if connection := connection_of(request):
            connection.exempt = request.content  # aiohttp discards what is left of it
            size = request.content.total_bytes
            if connection.buffered - size > _NEGLIGIBLE:
                size += len(request.raw_path) + sum(len(k + v) + 4 for k, v in request.raw_headers)
            connection.answered(size)
