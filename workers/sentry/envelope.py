"""Sentry's envelope: a header line, then items, each a header line and a payload.

No error raised here quotes the envelope, which holds keys and unmasked data.
"""

from collections.abc import Iterator
from typing import Any

from warrener import NonCriticalError
from warrener.errors import InvalidTaskError
from warrener.protocol import payloads

from .fields import Fields

MAX_ITEMS = 2000
MAX_EVENTS = 100
MAX_JSON_SIZE = 8 * 2**20  # as much as the grouper stores

_decode: payloads.Decoder[Any] = payloads.Decoder()


class Envelope:
    def __init__(self, content: bytes) -> None:
        self._content = content.lstrip()
        self._position = 0
        self.header = _object(self._line(), "the envelope's header")

    def events(self) -> Iterator[Fields]:
        """Yield the error events. Sessions, attachments and other items are passed over."""
        items = events = 0
        while self._position < len(self._content):
            items += 1
            if items > MAX_ITEMS:
                raise NonCriticalError(f"the envelope has more than {MAX_ITEMS:,} items")
            if not (line := self._line().strip()):
                continue
            header = _object(line, f"the header of item {items}")
            payload = self._payload(header.get("length"), items)
            if header.get("type") == "event":
                events += 1
                if events > MAX_EVENTS:
                    raise NonCriticalError(f"the envelope has more than {MAX_EVENTS} events")
                yield _object(payload, f"the event in item {items}")

    def _line(self) -> bytes:
        start = self._position
        end = self._content.find(b"\n", start)
        self._position = len(self._content) if end < 0 else end + 1
        return self._content[start : self._position]

    def _payload(self, length: Any, item: int) -> bytes:
        if length is None:
            return self._line()
        start, left = self._position, len(self._content) - self._position
        if type(length) is not int or not 0 <= length <= left:
            raise NonCriticalError(
                f"the length of item {item} is not a number from 0 to {left:,}, "
                "the bytes that are left in the envelope"
            )
        end = start + length
        self._position = end + self._content.startswith(b"\n", end)
        return self._content[start:end]


def _object(content: bytes, what: str) -> Fields:
    if len(content) > MAX_JSON_SIZE:
        raise NonCriticalError(f"{what} has {len(content):,} bytes; the limit is {MAX_JSON_SIZE:,}")
    if not content.isascii():
        # Some SDKs cut long text in the middle of a character.
        content = content.decode(errors="replace").encode()
    try:
        value = _decode(content)
    except InvalidTaskError as error:
        raise NonCriticalError(f"{what} cannot be read: {error}") from None
    if not isinstance(value, dict):
        raise NonCriticalError(f"{what} is not a JSON object")
    return value
