"""Showing a task without its secrets: in its body, and wherever an error or a log quotes them."""

from collections.abc import Iterable
from typing import Any

from warrener._util.lazy_pattern import lazy_pattern
from warrener.errors import InvalidTaskError
from warrener.masking import FILTERED, Secrets, mask
from warrener.protocol import payloads
from warrener.protocol.message import Message

_LARGEST_DECODED = 2**20  # bytes
_SHOWN_TEXT = 10_000  # bytes of a body that is not JSON
_BASE64 = lazy_pattern(r"[A-Za-z0-9+/]{100,}={0,2}")
_SECRET_LINKS = ("endpoint", "inviteLink", "webhook", "webhook_url", "webhookUrl")
_LINK = lazy_pattern(rf'"({"|".join(_SECRET_LINKS)})": ?"([^"]*)"')

_decode: payloads.Decoder[Any] = payloads.Decoder()


def masked_body(body: bytes) -> Any:
    try:
        value = _decode(body)
    except InvalidTaskError:
        value = _as_text(body[:_SHOWN_TEXT])
    found: list[Any] = []
    masked = _shorten_base64(mask(_mask_links(value, found), found))
    return Secrets(found).hide(masked)


def secrets_of(messages: Iterable[Message]) -> Secrets:
    """Return the values that `masked_body` hides in these tasks."""
    found: list[Any] = []
    for message in messages:
        mask(_mask_links(_searchable(message.body), found), found)
    return Secrets(found)


def _searchable(body: bytes) -> Any:
    """Decoding a large body could exhaust memory, so only its two ends are read, as text."""
    if len(body) > _LARGEST_DECODED:
        half = _LARGEST_DECODED // 2
        ends = [_as_text(body[:half]), _as_text(body[-half:])]
        return [*ends, *({name: link} for end in ends for name, link in _LINK.findall(end))]
    try:
        return _decode(body)
    except InvalidTaskError:
        return _as_text(body)


def _as_text(body: bytes) -> str:
    return body.decode(errors="backslashreplace")


def _mask_links(value: Any, found: list[Any]) -> Any:
    """In a task, links under these names grant access."""
    if isinstance(value, list):
        return [_mask_links(item, found) for item in value]
    if isinstance(value, dict):
        found += [value[name] for name in _SECRET_LINKS if name in value]
        return {
            name: FILTERED if name in _SECRET_LINKS else _mask_links(item, found)
            for name, item in value.items()
        }
    return value


def _shorten_base64(value: Any) -> Any:
    """Base64 may encode secrets, and says nothing to a reader."""
    match value:
        case str():
            return _BASE64.sub(lambda found: f"[{len(found[0])} characters of base64]", value)
        case list():
            return [_shorten_base64(item) for item in value]
        case dict():
            return {name: _shorten_base64(item) for name, item in value.items()}
    return value
