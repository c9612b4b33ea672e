"""The replies that all endpoints share."""

from collections.abc import Awaitable, Callable, Mapping

import msgspec
from aiohttp import web

from warrener.log import get_logger
from warrener.tracking.collector.refusals import Refusal

Handler = Callable[[web.Request], Awaitable[web.Response]]

# Any origin may call, since tokens are public in web pages and no cookie is read.
_CORS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Expose-Headers": "Retry-After, X-Sentry-Rate-Limits, X-Sentry-Error",
}
_JSON = {**_CORS, "Content-Type": "application/json"}
_PREFLIGHT = {
    **_CORS,
    "Access-Control-Allow-Methods": "POST, OPTIONS",
    "Access-Control-Allow-Headers": "*, Authorization",  # the wildcard does not cover Authorization
    "Access-Control-Max-Age": "86400",
}


def reply_body(status: int, message: str) -> bytes:
    """The body of a reply, in Hawk's form."""
    return msgspec.json.encode({"code": status, "error": status != 200, "message": message})


OK = reply_body(200, "OK")


def reply(body: bytes, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(body=body, status=status, headers={**_JSON, **(headers or {})})


def refuse(refusal: Refusal, status: int) -> web.Response:
    get_logger().debug("refused a request", status=status, kind=type(refusal).__name__)
    return reply(reply_body(status, str(refusal)), status, refusal.headers)


async def answer_hawk(accepting: Awaitable[None]) -> web.Response:
    try:
        await accepting
    except Refusal as refusal:
        return refuse(refusal, refusal.hawk_status)
    return reply(OK)


async def preflight(_request: web.Request) -> web.Response:
    return web.Response(status=204, headers=_PREFLIGHT)
