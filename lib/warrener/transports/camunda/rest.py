"""The engine's REST API: its address, its credentials and its errors."""

import pkgutil
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

import msgspec
from yarl import URL

from warrener.env import Env, invalid_url
from warrener.errors import BrokerError, RefusedError, SettingError, WarrenerError
from warrener.extras import needing
from warrener.transports.manager import NotFoundError

with needing("camunda"):
    import aiohttp

_TIMEOUT = 60  # seconds; completing a task also runs the process up to its next wait state
_PAGE = 200
_CONFLICTS = (1, 10_000)  # the engine's codes for an optimistic lock's failure, and a deadlock


class _Fault(msgspec.Struct):
    type: str | None
    message: str | None = None
    code: float | None = None


class Rest:
    """`camunda://[USER:PASSWORD@]HOST[:PORT][/PATH]`, or `camundas://` for TLS."""

    def __init__(self, url: str, env: Env) -> None:
        setting = "The engine's URL"
        try:
            address = URL(Env({setting: url}).url(setting, ("camunda", "camundas")))
        except ValueError:
            raise invalid_url(setting) from None
        if not address.host or address.query_string:
            raise SettingError(f"{setting} is like camunda://localhost:8080, with no options")
        self._base = URL.build(
            scheme="https" if address.scheme == "camundas" else "http",
            host=address.host,
            port=address.explicit_port,
            path=address.path.rstrip("/") or "/engine-rest",
        )
        self._headers = {"Accept": "application/json"}
        if address.user:
            login = aiohttp.encode_basic_auth(address.user, address.password or "")
            self._headers["Authorization"] = login
        elif token := env.get("CAMUNDA_TOKEN"):
            self._headers["Authorization"] = f"Bearer {token.strip()}"
        self._middlewares = _middlewares(env)
        self._session: aiohttp.ClientSession | None = None

    async def get(self, *path: str, **query: Any) -> Any:
        return await self.request("GET", *path, params=_without_none(query))

    async def post(self, *path: str, wait: float = 0, **body: Any) -> Any:
        return await self.request("POST", *path, wait=wait, json=_without_none(body))

    async def each(self, *path: str, **query: Any) -> AsyncIterator[Any]:
        """The items of a list, over all its pages."""
        first = 0
        while True:
            page = await self.get(*path, **query, firstResult=first, maxResults=_PAGE)
            for item in page:
                yield item
            if len(page) < _PAGE:
                return
            first += _PAGE

    async def upload(self, *path: str, filename: str, text: str, fields: dict[str, str]) -> Any:
        form = aiohttp.FormData(fields)
        form.add_field("data", text.encode(), filename=filename)
        return await self.request("POST", *path, data=form)

    async def request(self, method: str, *path: str, wait: float = 0, **options: Any) -> Any:
        """Each part of `path` is escaped as one URL segment."""
        if invalid := [part for part in path if "/" in part or not part.strip(".")]:
            raise NotFoundError(f"{invalid[0]!r:.80} is not an id")
        if self._session is None:
            self._session = aiohttp.ClientSession(
                headers=self._headers,
                middlewares=self._middlewares,
                connector=aiohttp.TCPConnector(limit=0),  # renewals must not queue behind polls
            )
        timeout = aiohttp.ClientTimeout(total=_TIMEOUT + wait, connect=10)
        url = self._base.joinpath(*path)
        try:
            async with self._session.request(
                method, url, timeout=timeout, allow_redirects=False, **options
            ) as response:
                body = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise BrokerError(f"cannot reach the engine at {self._base}: {cause}") from None
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._error_for(response.status, body)
        try:
            return msgspec.json.decode(body) if body else None
        except msgspec.DecodeError:
            raise self._not_an_engine(response.status) from None

    async def close(self) -> None:
        if self._session is not None:
            session, self._session = self._session, None
            await session.close()

    def _error_for(self, status: int, body: bytes) -> WarrenerError:
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return SettingError(
                f"the engine at {self._base} answered {status}. "
                "Check the user and password in its URL, or CAMUNDA_TOKEN, and their permissions."
            )
        busy = BrokerError(f"the engine at {self._base} answered {status}")
        if status > HTTPStatus.INTERNAL_SERVER_ERROR or status in (408, 429):
            return busy
        try:
            fault = msgspec.json.decode(body, type=_Fault)
        except msgspec.DecodeError:  # a proxy or the servlet container answered
            if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                return RefusedError(f"the request is too large for {self._base}")
            return busy if status >= 500 else self._not_an_engine(status)
        reason = f"the engine answered {status}: {fault.message or fault.type}"[:1000]
        if fault.code in _CONFLICTS:
            return BrokerError(reason)
        return (NotFoundError if status == HTTPStatus.NOT_FOUND else RefusedError)(reason)

    def _not_an_engine(self, status: int) -> SettingError:
        return SettingError(
            f"{self._base} answered {status}, and not as an engine does. "
            "Check the URL's scheme, port and path; the usual path is /engine-rest."
        )


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _middlewares(env: Env) -> list[Any]:
    try:
        return [pkgutil.resolve_name(name) for name in names_in(env, "CAMUNDA_MIDDLEWARE")]
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingError(f"CAMUNDA_MIDDLEWARE must name module:function: {error}") from None


def names_in(env: Env, setting: str) -> list[str]:
    return [name.strip() for name in env.get(setting, "").split(",") if name.strip()]
