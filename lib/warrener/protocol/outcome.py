"""What came of running a task. The runtime finds the outcome; the transport settles it."""

from typing import Any

import msgspec

from warrener.protocol.message import Message


class Done(msgspec.Struct, frozen=True):
    value: Any = None


class Retry(msgspec.Struct, frozen=True):
    message: Message
    """The next attempt."""
    delay: float
    error: BaseException
    attempts_left: int | None = None
    """Includes the next attempt. None means no limit."""


class Stash(msgspec.Struct, frozen=True):
    message: Message
    """The copy to keep, with the reason in its headers."""
    error: BaseException


class Release(msgspec.Struct, frozen=True):
    """The task returns to its queue unchanged, and loses no attempt."""


Outcome = Done | Retry | Stash | Release

CANCELLED = Done()
"""The task is no longer wanted. It is acknowledged, with no reply and no `on_success`."""
