"""Posting to an endpoint whose URL is a secret.

Errors never quote the URL, nor aiohttp's messages or the response's body, which may contain it.
"""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from warrener.errors import NonCriticalError, WarrenerError
from warrener.tracking.senders.addresses import SETTING, AllowList, ForbiddenAddressError
from warrener.tracking.senders.errors import UnavailableError

TIMEOUT = 10  # seconds

_LONGEST_WAIT = 24 * 3600
_MAX_BODY_READ = 4096
_NOT_A_URL = "the endpoint is not a valid http:// or https:// URL"


class HookClient:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._allowed = AllowList(env)
        self._restricted = _session(self._allowed.open_socket)
        self._unrestricted = _session(None)

    async def post(self, endpoint: str, *, trusted: bool = False, **request: Any) -> None:
        """Return once the endpoint has answered 2xx. A `trusted` one may have any address."""
        try:
            url = URL(endpoint)
            if url.scheme not in ("http", "https"):
                raise NonCriticalError(_NOT_A_URL)
            trusted = trusted or url.host in self._allowed.names
            session = self._unrestricted if trusted else self._restricted
            async with session.post(url, allow_redirects=False, **request) as response:
                await _check(response)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _explain(error) from None

    async def aclose(self) -> None:
        await self._restricted.close()
        await self._unrestricted.close()


def _session(open_socket: aiohttp.SocketFactoryType | None) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(socket_factory=open_socket, limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),  # projects must not share cookies
        timeout=aiohttp.ClientTimeout(total=TIMEOUT),
    )


async def _check(response: aiohttp.ClientResponse) -> None:
    status = response.status
    if 200 <= status < 300:
        return
    reason = f"the endpoint answered {status}"
    if status >= 500 or status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.REQUEST_TIMEOUT):
        wait = _wait_in_header(response) or await _wait_in_body(response)
        raise UnavailableError(reason, delay=min(wait, _LONGEST_WAIT) if wait > 0 else 0)
    if 300 <= status < 400:
        reason += ", and redirects are not followed: give the final URL"
    raise NonCriticalError(reason)


def _wait_in_header(response: aiohttp.ClientResponse) -> float:
    header = response.headers.get("Retry-After", "")
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0


async def _wait_in_body(response: aiohttp.ClientResponse) -> float:
    """Telegram gives the time to wait in the body."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        match msgspec.json.decode(await response.content.read(_MAX_BODY_READ)):
            case {"parameters": {"retry_after": int(wait) | float(wait)}}:
                return wait
            case {"retry_after": int(wait) | float(wait)}:
                return wait
    return 0


def _explain(error: Exception) -> WarrenerError:
    match error:
        case aiohttp.ClientConnectorError(os_error=ForbiddenAddressError(address=address)):
            return NonCriticalError(
                f"the endpoint leads to {address}, which is not a public address. "
                f"To allow it, add it to {SETTING}"
            )
        case aiohttp.ClientSSLError():
            return UnavailableError("TLS with the endpoint failed; check its certificate")
        case aiohttp.ClientConnectorDNSError():
            return UnavailableError("the endpoint's host name does not resolve")
        case TimeoutError():
            return UnavailableError(f"the endpoint did not answer in {TIMEOUT} s")
        case ValueError():
            return NonCriticalError(_NOT_A_URL)
        case OSError(errno=int(number)):
            return UnavailableError(f"cannot reach the endpoint: {os.strerror(number)}")
    return UnavailableError(f"cannot reach the endpoint: {type(error).__name__}")
