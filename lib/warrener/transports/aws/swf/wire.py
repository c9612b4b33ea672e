"""Messages between deciders and activity workers. Histories store them, so they never change."""

import math
from typing import Any

import msgspec

from warrener.errors import InvalidTaskError
from warrener.protocol import payloads

LONGEST_TEXT = 32_768
LONGEST_REASON = 256
YEAR = 365 * 86400  # the longest run


class Request(msgspec.Struct, omit_defaults=True):
    """An activity's input."""

    id: str = msgspec.field(name="warrenerId")
    payload: msgspec.Raw
    headers: dict[str, Any] = {}
    lease: int = 0
    """The heartbeat timeout, which SWF's poll reply does not include."""


class Failure(msgspec.Struct, omit_defaults=True):
    """The details of a failed activity. The worker decides on a retry; the decider runs it."""

    error: str
    error_type: str = ""
    retry_in: float | None = None
    """Seconds. None means that it has failed for good."""
    headers: dict[str, Any] = {}
    """The headers of the next attempt."""


def text_of(value: Any, what: str) -> str:
    text = payloads.encode(value).decode()
    if (length := len(text.encode("utf-16-le")) // 2) > LONGEST_TEXT:  # an emoji may count twice
        raise InvalidTaskError(
            f"{what} has {length:,} characters as JSON, and SWF takes {LONGEST_TEXT:,}. "
            "Store it elsewhere and pass its key."
        )
    return text


def seconds(duration: float) -> str:
    return str(math.ceil(min(duration, YEAR)))
