"""Reading a request's body without ever holding more than its limit."""

import asyncio
import zlib
from collections.abc import Callable

import brotli  # type: ignore[import-untyped]
from aiohttp import web
from aiohttp.http import HttpProcessingError

from warrener.tracking.collector.refusals import Malformed, TooLarge, TooSlow, UnknownEncoding

_READ_TIMEOUT = 60  # seconds
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_NO_HEADER = -zlib.MAX_WBITS


async def read_body(request: web.Request, limit: int) -> bytes:
    check_size(request.content_length or 0, limit)
    encoding = request.headers.get("Content-Encoding", "").strip().lower()
    if encoding not in _DECOMPRESSORS:
        raise UnknownEncoding("Content-Encoding must be gzip, deflate or br")
    try:
        if request.content.is_eof():  # most bodies arrive with their headers
            body = request.content.read_nowait()
        else:
            async with asyncio.timeout(_READ_TIMEOUT):
                body = await _read_stream(request, limit)
    except TimeoutError:
        raise TooSlow(f"The body did not arrive in {_READ_TIMEOUT} seconds") from None
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise Malformed("The body is incomplete") from None
    check_size(len(body), limit)
    return decompress(body, encoding, limit)


def decompress(body: bytes, encoding: str, limit: int) -> bytes:
    """Stop at the limit, so that a small body cannot expand to gigabytes in memory."""
    try:
        plain, is_complete = _DECOMPRESSORS[encoding](body, limit + 1)
    except (zlib.error, brotli.error):
        plain, is_complete = b"", False
    check_size(len(plain), limit)
    if not is_complete:
        raise Malformed(f"The body is not valid {encoding}")
    return plain


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"Request is too large: the limit is {limit} bytes, uncompressed")


async def _read_stream(request: web.Request, limit: int) -> bytes:
    body = bytearray()
    while chunk := await request.content.readany():
        body += chunk
        check_size(len(body), limit)
    return bytes(body)


def _identity(body: bytes, _limit: int) -> tuple[bytes, bool]:
    return body, True


def _gzip(body: bytes, limit: int, window: int = _GZIP_OR_ZLIB) -> tuple[bytes, bool]:
    stream = zlib.decompressobj(window)
    return stream.decompress(body, limit), stream.eof and not stream.unused_data


def _deflate(body: bytes, limit: int) -> tuple[bytes, bool]:
    """HTTP's "deflate" is the zlib format, but many clients leave out its header."""
    try:
        return _gzip(body, limit)
    except zlib.error:
        return _gzip(body, limit, _NO_HEADER)


def _brotli(body: bytes, limit: int) -> tuple[bytes, bool]:
    stream = brotli.Decompressor()
    return stream.process(body, output_buffer_limit=limit), stream.is_finished()


_DECOMPRESSORS: dict[str, Callable[[bytes, int], tuple[bytes, bool]]] = {
    "": _identity,
    "identity": _identity,
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
}
