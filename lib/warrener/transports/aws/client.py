"""The AWS client, with the URLs, settings and errors that all services share."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Collection
from contextlib import AsyncExitStack
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from warrener.env import Env
from warrener.errors import BrokerError, RefusedError, SettingError, WarrenerError
from warrener.extras import needing

with needing("aws"):
    from aiobotocore.config import AioConfig
    from aiobotocore.session import AioSession
    from aiohttp import ClientError as HttpError
    from botocore import exceptions as boto
    from botocore.parsers import ResponseParserError

T = TypeVar("T")

_READ_TIMEOUT = 75  # seconds; the longest polls wait 60
_FAILURES = (boto.ClientError, boto.BotoCoreError, ResponseParserError, HttpError, OSError)
_TRANSIENT = re.compile(
    "Throttl|TooManyRequests|OverLimit|LimitExceeded|Timeout|DeletedRecently|Expired"
)
_DENIED = re.compile(
    "AccessDenied|NotPermitted|Signature|ClientTokenId|UnrecognizedClient|InvalidSecurity|Kms|KMS"
)


class AwsError(WarrenerError):
    """A call failed. `code` is AWS's name for why, such as `QueueDoesNotExist`."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class AwsUnavailableError(AwsError, BrokerError):
    """The same call may work later."""


class AwsRefusedError(AwsError, RefusedError):
    """The call itself is wrong."""


class AwsDeniedError(AwsError, SettingError):
    """The credentials are missing or wrong, or they or an encryption key do not allow the call."""


class AwsUrl:
    """`SCHEME://[REGION][/PATH][?OPTION=VALUE]`. Without a region, AWS's own settings name it."""

    def __init__(self, url: str, options: Collection[str] = ()) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            raise SettingError("an AWS URL is SCHEME://[REGION][/PREFIX][?OPTIONS]") from None
        self.region = parts.netloc or None
        self.path = unquote(parts.path).strip("/")
        self.options = Env(dict(given := parse_qsl(parts.query)))
        if self.region and not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", self.region):
            raise SettingError(
                f"{parts.scheme}:// is followed by a region, as in {parts.scheme}://eu-west-1. "
                "Keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "and another server in AWS_ENDPOINT_URL."
            )
        if unknown := [name for name, _ in given if name not in options]:
            known = ", ".join(options) or "none"
            raise SettingError(f"{parts.scheme}:// has no option {unknown[0]!r}; it has: {known}")


class Aws:
    """One service's client, made when it is first used. Its failures are `AwsError`."""

    def __init__(self, service: str, env: Env, region: str | None = None) -> None:
        self._service = service
        self._env = env
        self._region = region or env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or None
        self._client: Any = None
        self._opening = asyncio.Lock()
        self._to_close = AsyncExitStack()

    async def call(self, operation: str, /, **parameters: Any) -> dict[str, Any]:
        """`operation` is botocore's name for it, such as `send_message`."""
        try:
            client = self._client or await self._open()
            reply: dict[str, Any] = await getattr(client, operation)(**parameters)
        except _FAILURES as error:
            token = parameters.get("taskToken")
            raise _translate(error, f"{self._service} {operation}", token) from None
        return reply

    async def each(self, operation: str, key: str, /, **parameters: Any) -> AsyncIterator[Any]:
        """The items under `key`, over all the pages of a Step Functions or SWF call."""
        more = "nextPageToken" if self._service == "swf" else "nextToken"
        while True:
            page = await self.call(operation, **parameters)
            for item in page.get(key, ()):
                yield item
            if not page.get(more):
                return
            parameters[more] = page[more]

    async def close(self) -> None:
        self._client = None
        await self._to_close.aclose()

    async def _open(self) -> Any:
        async with self._opening:
            if self._client is None:
                try:
                    self._client = await self._to_close.enter_async_context(self._new_client())
                except ValueError:  # its message would quote the URL
                    raise AwsDeniedError("AWS_ENDPOINT_URL or AWS_REGION is not valid") from None
        return self._client

    def _new_client(self) -> Any:
        # botocore reads os.environ alone, and a worker's settings have more layers than that.
        def setting(name: str) -> str | None:
            return self._env.get(name) or None

        attempts = self._env.integer("AWS_MAX_ATTEMPTS", 3, minimum=1)
        return AioSession(profile=setting("AWS_PROFILE")).create_client(
            self._service,
            region_name=self._region,
            endpoint_url=setting("AWS_ENDPOINT_URL")
            and self._env.url("AWS_ENDPOINT_URL", ("http", "https")),
            aws_access_key_id=setting("AWS_ACCESS_KEY_ID"),
            aws_secret_access_key=setting("AWS_SECRET_ACCESS_KEY"),
            aws_session_token=setting("AWS_SESSION_TOKEN"),
            config=AioConfig(
                connect_timeout=10,
                read_timeout=_READ_TIMEOUT,
                max_pool_connections=256,  # long polls must not keep other calls waiting
                retries={"mode": "standard", "total_max_attempts": attempts},
            ),
        )


async def unless(call: Awaitable[T], *codes: str) -> T | None:
    """Return the call's result, or None if it fails with one of these codes."""
    try:
        return await call
    except AwsError as error:
        if error.code not in codes:
            raise
        return None


def error_for(code: str, message: str, server_fault: bool) -> AwsError:
    """Classify an error by its code, as AWS marks even throttling as the sender's fault."""
    if server_fault or _TRANSIENT.search(code):
        return AwsUnavailableError(message, code)
    return (AwsDeniedError if _DENIED.search(code) else AwsRefusedError)(message, code)


def _translate(error: Exception, call: str, token: str | None) -> AwsError:
    def redact(text: str) -> str:
        """Hide the task token: errors are logged, and the token lets anyone end the task."""
        return (text.replace(token, "[token]") if token else text)[:500]

    match error:
        case boto.ClientError(response=reply):
            detail = reply.get("Error", {})
            code = detail.get("QueryErrorCode") or detail.get("Code") or ""
            message = f"{call} failed: {code}: {redact(detail.get('Message') or '')}"
            return error_for(code, message, reply["ResponseMetadata"]["HTTPStatusCode"] >= 500)
        case boto.NoRegionError():
            return AwsDeniedError("AWS needs a region. Put it in the URL, or set AWS_REGION.")
        case boto.NoCredentialsError() | boto.PartialCredentialsError() | boto.ProfileNotFound():
            return AwsDeniedError(
                f"{error}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            )
        case boto.ParamValidationError():
            return AwsRefusedError(f"{call} was not sent: {redact(str(error))}")
    return AwsUnavailableError(f"{call} failed: {str(error) or type(error).__name__}")
