"""Hawk's endpoints: an event over HTTP, events over a WebSocket, and a release."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Annotated

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from warrener import InvalidTaskError
from warrener.protocol import payloads
from warrener.tracking.collector.bodies import check_size, read_body
from warrener.tracking.collector.publisher import DEFAULT_QUEUE, Publisher
from warrener.tracking.collector.refusals import Malformed, Refusal
from warrener.tracking.collector.releases import read_release
from warrener.tracking.collector.replies import refuse, reply, reply_body
from warrener.tracking.events import Event
from warrener.tracking.tokens import key_of

RELEASE_QUEUE = "release"

_OK = reply_body(200, "OK")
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
        return await _answer(self._accept_posted_event(request))

    async def release(self, request: web.Request) -> web.Response:
        return await _answer(self._accept_release(request))

    async def socket(self, request: web.Request) -> web.WebSocketResponse:
        """One reply per frame, in order. A frame far past the limit closes the connection."""
        socket = web.WebSocketResponse(
            max_msg_size=2 * self._settings.event_size, heartbeat=_PING_EVERY, timeout=1
        )
        await socket.prepare(request)
        busy = self._sockets[socket] = asyncio.Lock()
        try:
            async for frame in socket:
                async with busy:
                    if frame.type in (WSMsgType.TEXT, WSMsgType.BINARY) and not socket.closed:
                        body = frame.data.encode() if frame.type is WSMsgType.TEXT else frame.data
                        await socket.send_frame(await self._reply_to_frame(body), WSMsgType.TEXT)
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
            await self._accept_event(body)
        except Refusal as refusal:
            return reply_body(refusal.hawk_status, str(refusal))
        return _OK

    async def _accept_posted_event(self, request: web.Request) -> None:
        await self._accept_event(await read_body(request, self._settings.event_size))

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
        await self._publisher.accept_event(project, queue, event, len(body))

    async def _accept_release(self, request: web.Request) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Malformed("Provide the header Authorization: Bearer <token>")
        project = await self._publisher.projects.find(key_of(token.strip()))
        self._publisher.quotas.check_not_blocked(project)
        body = await read_body(request, self._settings.release_size)
        release = await read_release(request, body)
        task = {"projectId": project.project_id, "type": "add-release", "payload": release}
        await self._publisher.publish(RELEASE_QUEUE, task, len(body))


async def _answer(accepting: Awaitable[None]) -> web.Response:
    try:
        await accepting
    except Refusal as refusal:
        return refuse(refusal, refusal.hawk_status)
    return reply(_OK)
