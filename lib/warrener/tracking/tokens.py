"""A project's token, as Hawk's SDKs send it, and the key that stands for it in a Sentry DSN."""

import base64
import uuid
from urllib.parse import urlsplit

import msgspec

from warrener.env import Env

DEFAULT_COLLECTOR_URL = "http://127.0.0.1:3000"
NEEDS_UPLOADER = "uploadsNeedUploaderToken"
"""With this field set, a project refuses uploads under its own token, which is public."""

_LONGEST_TOKEN = 1024


class _Claims(msgspec.Struct, rename="camel"):
    integration_id: str
    secret: str


_decode = msgspec.json.Decoder(_Claims).decode


def new_token() -> tuple[str, str]:
    """Return a token, and the integration id inside it."""
    claims = _Claims(str(uuid.uuid4()), str(uuid.uuid4()))
    return base64.b64encode(msgspec.json.encode(claims)).decode(), claims.integration_id


def key_of(token: object) -> str | None:
    """The key that identifies a token's project, or None if the token is malformed."""
    if not isinstance(token, str) or len(token) > _LONGEST_TOKEN:
        return None
    try:
        claims = _decode(base64.b64decode(token))
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return (claims.integration_id + claims.secret).replace("-", "") or None


def dsn_of(token: object, collector_url: str) -> str | None:
    if (key := key_of(token)) is None:
        return None
    url = urlsplit(collector_url)
    return f"{url.scheme}://{key}@{url.netloc}{url.path.rstrip('/')}/0"


def collector_url(env: Env) -> str:
    """Where applications reach the collector."""
    url = Env(env, {"COLLECTOR_URL": DEFAULT_COLLECTOR_URL}).url("COLLECTOR_URL", ("http", "https"))
    return url.rstrip("/")
