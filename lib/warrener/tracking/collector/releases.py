"""A release's multipart form, as the payload of its task."""

import asyncio
from typing import Any

from aiohttp import BodyPartReader, MultipartReader, StreamReader, web
from aiohttp.http import HttpProcessingError

from warrener import InvalidTaskError
from warrener.protocol import payloads
from warrener.tracking.collector.refusals import Malformed, TooLarge

_MAX_PARTS = 1000
# What aiohttp raises for a form that it cannot read.
_FORM_ERRORS = (ValueError, KeyError, AssertionError, RuntimeError, HttpProcessingError)

_decode_commits = payloads.Decoder[list[Any] | None](list[Any] | None)


async def read_release(request: web.Request, body: bytes) -> dict[str, Any]:
    if request.content_type != "multipart/form-data":
        raise Malformed("A release is sent as multipart/form-data")
    try:
        parts = await _read_parts(request, body)
    except _FORM_ERRORS:
        raise Malformed("The multipart form is not valid") from None

    names = [content for part, content in parts if part.name == "release" and not part.filename]
    if len(names) != 1 or not names[0].strip():
        raise Malformed("Provide a single `release` form value")
    release: dict[str, Any] = {"release": names[0].decode(errors="replace")}
    for part, content in parts:
        if part.filename:
            name = part.filename.encode(errors="replace").decode()
            release.setdefault("files", []).append({"name": name, "payload": content})
        elif part.name == "commits" and content.strip():
            try:
                release["commits"] = _decode_commits(content) or []
            except InvalidTaskError:
                raise Malformed("`commits` must be a JSON list") from None
    return release


async def _read_parts(request: web.Request, body: bytes) -> list[tuple[BodyPartReader, bytes]]:
    stream = StreamReader(request.protocol, len(body) + 1, loop=asyncio.get_running_loop())
    stream.feed_data(body)
    stream.feed_eof()
    parts: list[tuple[BodyPartReader, bytes]] = []
    async for part in MultipartReader(request.headers, stream):
        if not isinstance(part, BodyPartReader):
            raise Malformed("A form inside a form is not accepted")
        if len(parts) == _MAX_PARTS:
            raise TooLarge(f"A form has at most {_MAX_PARTS} parts")
        parts.append((part, bytes(await part.read())))
    return parts
