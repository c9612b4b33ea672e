"""A task as it travels, and the headers that Warrener puts on it."""

import os
from collections.abc import Mapping
from typing import Any

import msgspec

from warrener.errors import InvalidTaskError

# Queued and stashed tasks carry these names, so they never change.
ID = "warrener-id"
ATTEMPT = "warrener-attempt"
FAILURES = "warrener-failures"  # the attempts that count toward a limit
CRASHES = "warrener-crashes"  # redeliveries without an outcome, since the last outcome
ALONE = "warrener-alone"  # its batch hung, so it is handled in a batch of one
DUE = "warrener-due"  # Unix milliseconds
REASON = "warrener-reason"
TRACEBACK = "warrener-traceback"
STASHED_AT = "warrener-stashed-at"  # Unix milliseconds
TIME_LIMIT = "warrener-time-limit"  # milliseconds; set by the sender
MAX_ATTEMPTS = "warrener-max-attempts"  # set by the sender
RETRY = "warrener-retry"  # a RetryPolicy as JSON; set by the sender
REPLY_TO = "warrener-reply-to"  # the queue that gets the result; set by the sender
TURN = "warrener-turn"  # the id of an ordered task's row in MongoDB

MAX_ID_LENGTH = 255
MAX_DELAY = 30 * 24 * 3600


class Message(msgspec.Struct, frozen=True):
    """A task's body, id and headers."""

    body: bytes
    id: str | None = None
    """The same at every attempt. None if a foreign producer gave none."""
    headers: Mapping[str, Any] = {}
    properties: Any = None
    """Transport-specific properties, which are kept when the message is republished."""

    @property
    def attempt(self) -> int:
        """Which attempt this is, from 1."""
        return self.number(ATTEMPT) or 1

    def number(self, header: str) -> int:
        """Read a count or a time from a header. A missing or invalid value reads as 0."""
        value = self.headers.get(header)
        return int(value) if isinstance(value, int | float) and 0 < value < 2**53 else 0

    def with_headers(self, changes: Mapping[str, Any]) -> "Message":
        """A copy, ready to publish. A header changed to None is removed."""
        headers = {**self.headers, **changes}
        for name, value in changes.items():
            if value is None:
                del headers[name]
        return Message(self.body, self.id or new_id(), headers, self.properties)


def stash_reason(message: Message) -> str | None:
    """Why a worker stashed it, or why the broker dead-lettered it."""
    if reason := message.headers.get(REASON):
        return str(reason)
    death = message.headers.get("x-first-death-reason")
    return f"dead-lettered by the broker: {death}" if death else None


def new_id() -> str:
    return os.urandom(16).hex()


def check_id(id: str) -> str:
    if not (isinstance(id, str) and 0 < len(id) <= MAX_ID_LENGTH and id.isprintable()):
        raise InvalidTaskError(
            f"a task's id is printable text of 1 to {MAX_ID_LENGTH} characters, not {id!r:.80}"
        )
    return id


def check_delay(delay: float) -> float:
    if not 0 <= delay <= MAX_DELAY:
        raise InvalidTaskError(f"a delay is 0 to {MAX_DELAY} seconds (30 days), not {delay!r}")
    return delay
