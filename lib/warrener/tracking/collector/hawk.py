"""Hawk's endpoints: an event over HTTP, and events over a WebSocket."""

import asyncio
import time
from typing import Annotated

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from warrener import InvalidTaskError
from warrener.protocol import payloads
from warrener.tracking.collector.bodies import check_size, read_body
from warrener.tracking.collector.connections import connection_of
from warrener.tracking.collector.memory import Reservation
from warrener.tracking.collector.publisher import DEFAULT_QUEUE, Publisher
from warrener.tracking.collector.refusals import Malformed, Refusal
from warrener.tracking.collector.replies import OK, answer_hawk, reply_body
from warrener.tracking.events import Event
from warrener.tracking.tokens import key_of

_NULL = msgspec.Raw(b"null")
_PING_EVERY = 45  # seconds; under the minute after which proxies drop a quiet connection


class _HawkMessage(msgspec.Struct, rename="camel"):
    token: str
    catcher_type: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    payload: msgspec.Raw


_decode = payloads.Decoder[_HawkMessage](_HawkMessage)


class HawkEndpoints:
    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._settings = publisher.settings
        self._sockets: dict[web.WebSocketResponse, asyncio.Lock] = {}

    async def event(self, request: web.Request) -> web.Response:
        return await answer_hawk(self._accept_posted_event(request))

    async def socket(self, request: web.Request) -> web.WebSocketResponse:
        """One reply per frame, in order. A frame far past the limit closes the connection."""
        socket = web.WebSocketResponse(
            max_msg_size=2 * self._settings.event_size,
            heartbeat=_PING_EVERY,
            timeout=1,
            compress=False,  # aiohttp would unpack frames before we could count them
        )
        await socket.prepare(request)
        busy = self._sockets[socket] = asyncio.Lock()
        try:
            async for frame in socket:
                async with busy:
                    if frame.type in (WSMsgType.TEXT, WSMsgType.BINARY) and not socket.closed:
                        body = frame.data.encode() if frame.type is WSMsgType.TEXT else frame.data
                        await socket.send_frame(await self._reply_to_frame(body), WSMsgType.TEXT)
                        if connection := connection_of(request):
                            connection.answered(len(body))
                        del body
                del frame  # an idle socket must not keep its last one
        except ConnectionError:
            pass  # the page was closed before its reply
        finally:
            del self._sockets[socket]
        return socket

    async def close_sockets(self) -> None:
        """Close each WebSocket after it has answered its current frame."""

        async def close(socket: web.WebSocketResponse, busy: asyncio.Lock) -> None:
            async with busy:
                await socket.close(code=WSCloseCode.GOING_AWAY)

        await asyncio.gather(*(close(*each) for each in self._sockets.items()))

    async def _reply_to_frame(self, body: bytes) -> bytes:
        try:
            check_size(len(body), self._settings.event_size)
            with Reservation(self._publisher.memory) as reservation:
                await reservation.hold(len(body))
                await self._accept_event(body)
        except Refusal as refusal:
            return reply_body(refusal.hawk_status, str(refusal))
        return OK

    async def _accept_posted_event(self, request: web.Request) -> None:
        with Reservation(self._publisher.memory) as reservation:
            await self._accept_event(
                await read_body(request, self._settings.event_size, reservation)
            )

    async def _accept_event(self, body: bytes) -> None:
        try:
            message = _decode(body)
        except InvalidTaskError as error:
            raise Malformed(f"Expected {{token, catcherType, payload}}, but {error}") from None
        if message.payload == _NULL:
            raise Malformed("Payload is empty")
        project = await self._publisher.projects.find(key_of(message.token))
        kind = message.catcher_type
        queue = kind if kind in self._settings.dedicated_queues else DEFAULT_QUEUE
        event = Event(project.project_id, kind, message.payload, int(time.time()))
        await self._publisher.accept_event(project, queue, event)
