"""Reading a multipart form whose body is in memory already."""

import asyncio
from typing import NamedTuple

from aiohttp import BodyPartReader, MultipartReader, StreamReader, web
from aiohttp.http import HttpProcessingError

from warrener.tracking.collector.refusals import Malformed, TooLarge

_MAX_PARTS = 1000
# What aiohttp raises for a form that it cannot read.
_FORM_ERRORS = (ValueError, KeyError, AssertionError, RuntimeError, HttpProcessingError)


class Part(NamedTuple):
    name: str | None
    filename: str | None
    content: bytes


async def read_form(request: web.Request, body: bytes) -> list[Part]:
    if request.content_type != "multipart/form-data":
        raise Malformed("An upload is sent as multipart/form-data")
    stream = StreamReader(request.protocol, len(body) + 1, loop=asyncio.get_running_loop())
    stream.feed_data(body)
    stream.feed_eof()
    parts: list[Part] = []
    try:
        async for part in MultipartReader(request.headers, stream):
            if not isinstance(part, BodyPartReader):
                raise Malformed("A form inside a form is not accepted")
            if len(parts) == _MAX_PARTS:
                raise TooLarge(f"A form has at most {_MAX_PARTS} parts")
            filename = part.filename and part.filename.encode(errors="replace").decode()
            parts.append(Part(part.name, filename, bytes(await part.read())))
    except _FORM_ERRORS:
        raise Malformed("The multipart form is not valid") from None
    return parts
