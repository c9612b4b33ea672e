"""Sentry's endpoints. Both queue an envelope, which the `sentry` worker takes apart."""

import base64
import re
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
from aiohttp import web

from warrener import InvalidTaskError
from warrener.protocol import payloads
from warrener.tracking.collector.bodies import decompress, read_body
from warrener.tracking.collector.project_cache import CachedProject
from warrener.tracking.collector.publisher import Publisher
from warrener.tracking.collector.refusals import Malformed, OverQuota, Refusal, UnknownToken
from warrener.tracking.collector.replies import refuse, reply
from warrener.tracking.events import Event

SENTRY_QUEUE = "external/sentry"

_KEY_IN_HEADER = re.compile(r"sentry_key\s*=\s*([\w-]+)")
_KEY_IN_DSN = re.compile(r"https?://([\w-]+)[:@]")
_EVENT_ID = re.compile(r"[0-9a-fA-F-]{32,36}")
_EVENT_ITEM = re.compile(rb'"type"\s*:\s*"event"')


class _Header(msgspec.Struct):
    """What we read of an envelope's first line, or of a stored event."""

    event_id: Any = None
    dsn: Any = None

    @property
    def id(self) -> str | None:
        valid = isinstance(self.event_id, str) and _EVENT_ID.fullmatch(self.event_id)
        return str(self.event_id) if valid else None


_decode_header = payloads.Decoder[_Header](_Header)

Unpack = Callable[[bytes], tuple[_Header, bytes]]


class SentryEndpoints:
    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._limit = publisher.settings.body_size

    async def envelope(self, request: web.Request) -> web.Response:
        return await self._answer(request, _open_envelope)

    async def store(self, request: web.Request) -> web.Response:
        return await self._answer(request, self._wrap_event)

    async def _answer(self, request: web.Request, unpack: Unpack) -> web.Response:
        try:
            id = await self._accept(request, unpack)
        except Refusal as refusal:
            return _refuse(refusal)
        return reply(msgspec.json.encode({"id": id} if id else {}))

    async def _accept(self, request: web.Request, unpack: Unpack) -> str | None:
        # Check a key in the URL or headers first, so that a refused body is never read.
        key = _key_of(request)
        project = await self._admit(key) if key else None
        header, envelope = unpack(await read_body(request, self._limit))
        if project is None:  # a tunnel forwards the bare envelope, with the DSN inside it
            if not (found := _KEY_IN_DSN.match(str(header.dsn))):
                raise UnknownToken("Provide sentry_key in the query or in X-Sentry-Auth")
            project = await self._admit(found[1])
        # Most envelopes hold only sessions or traces, which must not use up the rate for errors.
        if _EVENT_ITEM.search(envelope):
            payload = {"envelope": envelope}
            event = Event(project.project_id, SENTRY_QUEUE, payload, int(time.time()))
            await self._publisher.accept_event(project, SENTRY_QUEUE, event, len(envelope))
        return header.id

    async def _admit(self, key: str) -> CachedProject:
        project = await self._publisher.projects.find(key)
        self._publisher.quotas.check(project)
        return project

    def _wrap_event(self, event: bytes) -> tuple[_Header, bytes]:
        if event.startswith(b"eJ"):  # Raven clients send base64 of zlib, without any header
            try:
                event = decompress(base64.b64decode(event), "deflate", self._limit)
            except ValueError:
                raise Malformed("The event is neither JSON nor base64") from None
        header = _read_header(event, "The event")
        header.event_id = header.id or uuid.uuid4().hex
        # Hawk's own worker needs the event on one line, and `sent_at` in the header.
        event = payloads.repair_json(event).replace(b"\n", b" ")
        lines = (
            msgspec.json.encode({"event_id": header.id, "sent_at": datetime.now(UTC)}),
            msgspec.json.encode({"type": "event", "length": len(event)}),
            event,
        )
        return header, b"\n".join(lines)


def _key_of(request: web.Request) -> str | None:
    if request.query_string and (key := request.query.get("sentry_key")):
        return key
    header = request.headers.get("X-Sentry-Auth") or request.headers.get("Authorization", "")
    found = _KEY_IN_HEADER.search(header)
    return found[1] if found else None


def _open_envelope(envelope: bytes) -> tuple[_Header, bytes]:
    return _read_header(envelope.partition(b"\n")[0], "The envelope's first line"), envelope


def _read_header(text: bytes, what: str) -> _Header:
    try:
        return _decode_header(text)
    except InvalidTaskError:
        raise Malformed(f"{what} must be a JSON object") from None


def _refuse(refusal: Refusal) -> web.Response:
    response = refuse(refusal, refusal.sentry_status)
    response.headers["X-Sentry-Error"] = str(refusal)
    if isinstance(refusal, OverQuota):  # an empty list of categories means all of them
        response.headers["X-Sentry-Rate-Limits"] = f"{refusal.headers['Retry-After']}::project"
    return response
