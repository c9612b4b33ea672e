"""Sentry's endpoints. Both queue an envelope, which the `sentry` worker takes apart."""

import codecs
import re
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec
from aiohttp import web

from warrener.tracking.collector.bodies import read_body
from warrener.tracking.collector.memory import Reservation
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
_LONGEST_VALUE = 2048
_ABSENT = msgspec.Raw(b"null")


class _Header(msgspec.Struct):
    """What we read of an envelope's first line, or of a stored event.

    The values stay unparsed, since a parsed list can take thirty times the memory of its text.
    """

    event_id: msgspec.Raw = _ABSENT
    dsn: msgspec.Raw = _ABSENT

    @property
    def id(self) -> str | None:
        id = _short_text(self.event_id)
        return id if _EVENT_ID.fullmatch(id) else None


_decode_header = msgspec.json.Decoder(_Header).decode
_decode_text = msgspec.json.Decoder(str).decode

Unpack = Callable[[bytes], tuple[_Header, bytes]]


class SentryEndpoints:
    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._limit = publisher.settings.body_size

    async def envelope(self, request: web.Request) -> web.Response:
        return await self._answer(request, _open_envelope)

    async def store(self, request: web.Request) -> web.Response:
        return await self._answer(request, _wrap_event)

    async def _answer(self, request: web.Request, unpack: Unpack) -> web.Response:
        try:
            with Reservation(self._publisher.memory) as reservation:
                id = await self._accept(request, unpack, reservation)
        except Refusal as refusal:
            return _refuse(refusal)
        return reply(msgspec.json.encode({"id": id} if id else {}))

    async def _accept(
        self, request: web.Request, unpack: Unpack, reservation: Reservation
    ) -> str | None:
        # Check a key in the URL or headers first, so that a refused body is never read.
        key = _key_of(request)
        project = await self._admit(key) if key else None
        header, envelope = unpack(
            await read_body(request, self._limit, reservation, raven=unpack is _wrap_event)
        )
        if project is None:  # a tunnel forwards the bare envelope, with the DSN inside it
            if not (found := _KEY_IN_DSN.match(_short_text(header.dsn))):
                raise UnknownToken("Provide sentry_key in the query or in X-Sentry-Auth")
            project = await self._admit(found[1])
        # Most envelopes hold only sessions or traces, which must not use up the rate for errors.
        if _EVENT_ITEM.search(envelope):
            payload = {"envelope": envelope}
            event = Event(project.project_id, SENTRY_QUEUE, payload, int(time.time()))
            await self._publisher.accept_event(project, SENTRY_QUEUE, event)
        return header.id

    async def _admit(self, key: str) -> CachedProject:
        project = await self._publisher.projects.find(key)
        self._publisher.quotas.check(project)
        return project


def _wrap_event(event: bytes) -> tuple[_Header, bytes]:
    header = _read_header(event, "The event")
    header.event_id = msgspec.Raw(msgspec.json.encode(header.id or uuid.uuid4().hex))
    # Hawk's own worker needs the event on one line, and `sent_at` in the header.
    event = event.removeprefix(codecs.BOM_UTF8).replace(b"\n", b" ")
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
        return _decode_header(text.removeprefix(codecs.BOM_UTF8))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Malformed(f"{what} must be a JSON object") from None


def _short_text(value: msgspec.Raw) -> str:
    """A JSON string's text, or "" for a long string or any other value."""
    try:
        return _decode_text(value) if len(value) <= _LONGEST_VALUE else ""
    except (msgspec.DecodeError, UnicodeDecodeError):
        return ""


def _refuse(refusal: Refusal) -> web.Response:
    response = refuse(refusal, refusal.sentry_status)
    response.headers["X-Sentry-Error"] = str(refusal)
    if isinstance(refusal, OverQuota):  # an empty list of categories means all of them
        response.headers["X-Sentry-Rate-Limits"] = f"{refusal.headers['Retry-After']}::project"
    return response
