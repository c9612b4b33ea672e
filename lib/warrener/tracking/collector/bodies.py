"""Reading a request's body without ever holding more than its limit."""

import asyncio
import base64
import sys
import zlib
from collections.abc import Callable
from importlib import import_module

import brotli  # type: ignore[import-untyped]
from aiohttp import web
from aiohttp.http import HttpProcessingError

from warrener.tracking.collector.connections import connection_of
from warrener.tracking.collector.memory import SMALL_BODY, Reservation
from warrener.tracking.collector.refusals import Malformed, TooLarge, TooSlow, UnknownEncoding

_READ_TIMEOUT = 60  # seconds
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_NO_HEADER = -zlib.MAX_WBITS


async def read_body(
    request: web.Request, limit: int, reservation: Reservation, *, raven: bool = False
) -> bytes:
    """Read and decompress a body, which `reservation` then covers.

    Raven clients send base64 of zlib, without any header. With `raven`, that is decoded too.
    """
    check_size(request.content_length or 0, limit)
    encoding = request.headers.get("Content-Encoding", "").strip().lower()
    if encoding not in _DECOMPRESSORS:
        raise UnknownEncoding("Content-Encoding must be gzip, deflate, br or zstd")
    try:
        if request.content.is_eof():  # most bodies arrive with their headers
            body = request.content.read_nowait()
        else:
            largest = limit if encoding or raven else request.content_length or limit
            async with asyncio.timeout(_READ_TIMEOUT):
                body = await _read_stream(request, largest, reservation)
    except TimeoutError:
        raise TooSlow(f"The body did not arrive in {_READ_TIMEOUT} seconds") from None
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise Malformed("The body is incomplete") from None
    check_size(len(body), limit)
    if raven and not encoding and body.startswith(b"eJ"):
        try:
            body, encoding = base64.b64decode(body), "deflate"
        except ValueError:
            raise Malformed("The event is neither JSON nor base64") from None
    plain = decompress(body, encoding, limit)
    if reservation.try_hold(size := len(plain)):
        return plain
    del plain  # it must not wait outside the budget
    await reservation.hold(size)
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


async def _read_stream(request: web.Request, largest: int, reservation: Reservation) -> bytes:
    """A small body reserves nothing yet, so that slow clients cannot use up the budget."""
    body = bytearray()
    if (request.content_length or 0) <= SMALL_BODY:
        while len(body) <= SMALL_BODY and (chunk := await request.content.readany()):
            body += chunk
    if not request.content.at_eof():
        await reservation.hold(largest)
        if connection := connection_of(request):
            connection.exempt = request.content
        while chunk := await request.content.readany():
            body += chunk
            check_size(len(body), largest)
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


def _zstd(body: bytes, limit: int) -> tuple[bytes, bool]:
    zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    stream = zstd.ZstdDecompressor()
    try:
        return stream.decompress(body, limit), stream.eof and not stream.unused_data
    except zstd.ZstdError:
        return b"", False


_DECOMPRESSORS: dict[str, Callable[[bytes, int], tuple[bytes, bool]]] = {
    "": _identity,
    "identity": _identity,
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
}
