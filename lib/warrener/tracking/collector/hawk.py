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
from warrener.tracking.collector.intake import DEFAULT_QUEUE, Intake
from warrener.tracking.collector.refusals import Malformed, Refusal
from warrener.tracking.collector.releases import read_release
from warrener.tracking.collector.replies import refuse, reply, verdict
from warrener.tracking.events import Event
from warrener.tracking.tokens import key_of

RELEASE_QUEUE = "release"

_OK = verdict(200, "OK")
_NULL = msgspec.Raw(b"null")
_PING_EVERY = 45  # seconds; under the minute after which proxies drop a quiet connection


class _Report(msgspec.Struct, rename="camel"):
    token: str
    catcher_type: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    payload: msgspec.Raw


_decode = payloads.Decoder[_Report](_Report)


class HawkEndpoints:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._settings = intake.settings
        self._sockets: dict[web.WebSocketResponse, asyncio.Lock] = {}

    async def event(self, request: web.Request) -> web.Response:
        return await _answer(self._take_posted_event(request))

    async def release(self, request: web.Request) -> web.Response:
        return await _answer(self._take_release(request))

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
                        await socket.send_frame(await self._judge_frame(body), WSMsgType.TEXT)
        except ConnectionError:
            pass  # the page was closed before its reply
        finally:
            del self._sockets[socket]
        return socket

    async def close_sockets(self) -> None:
        """Close each, once it has answered the frame in hand."""

        async def close(socket: web.WebSocketResponse, busy: asyncio.Lock) -> None:
            async with busy:
                await socket.close(code=WSCloseCode.GOING_AWAY)

        await asyncio.gather(*(close(*each) for each in self._sockets.items()))

    async def _judge_frame(self, body: bytes) -> bytes:
        try:
            check_size(len(body), self._settings.event_size)
            await self._take_event(body)
        except Refusal as refusal:
            return verdict(refusal.hawk_status, str(refusal))
        return _OK

    async def _take_posted_event(self, request: web.Request) -> None:
        await self._take_event(await read_body(request, self._settings.event_size))

    async def _take_event(self, body: bytes) -> None:
        try:
            report = _decode(body)
        except InvalidTaskError as error:
            raise Malformed(f"Expected {{token, catcherType, payload}}, but {error}") from None
        if report.payload == _NULL:
            raise Malformed("Payload is empty")
        account = await self._intake.directory.find(key_of(report.token))
        kind = report.catcher_type
        queue = kind if kind in self._settings.own_queues else DEFAULT_QUEUE
        event = Event(account.project_id, kind, report.payload, int(time.time()))
        await self._intake.accept_event(account, queue, event, len(body))

    async def _take_release(self, request: web.Request) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Malformed("Provide the header Authorization: Bearer <token>")
        account = await self._intake.directory.find(key_of(token.strip()))
        self._intake.quotas.check_not_blocked(account)
        body = await read_body(request, self._settings.release_size)
        release = await read_release(request, body)
        task = {"projectId": account.project_id, "type": "add-release", "payload": release}
        await self._intake.publish(RELEASE_QUEUE, task, len(body))


async def _answer(taking: Awaitable[None]) -> web.Response:
    try:
        await taking
    except Refusal as refusal:
        return refuse(refusal, refusal.hawk_status)
    return reply(_OK)
